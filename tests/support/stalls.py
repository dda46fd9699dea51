"""Code that hangs, or fills its memory, until a test lets it go on."""

from support.waiting import until

# worker-1 waits in C code that keeps the interpreter's lock. A signal would make `poll` return -1.
HANGS = """\
import ctypes, os, struct, time
import jupyter_mltrain as mlt
if mlt.replica().index == 1:
    os.mkfifo(pipe)
    waited_for = struct.pack("ihh", os.open(pipe, os.O_RDWR), 1, 0)
    ready = ctypes.PyDLL(None).poll(ctypes.create_string_buffer(waited_for), 1, -1)
    assert ready == 1
    while not os.path.exists(go): print("working again"); time.sleep(0.1)
while not os.path.exists(go): time.sleep(0.05)
"""

HOLDS_UP_A_FIT = """\
import keras, numpy as np, os, time, jupyter_mltrain as mlt
def batches():
    for step in range(30):
        if step == 20 and mlt.replica().index == 1:
            while not os.path.exists("go"): time.sleep(0.05)
        yield np.ones((4, 2), "float32"), np.full((4, 1), np.nan, "float32")
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(batches())
"""

FILLS_MEMORY = """\
import os, time
import jupyter_mltrain as mlt
data = bytearray(b"x") * (megabytes << 20)
mlt.log(loss=1.0)
mlt.log(loss=float("nan"))
mlt.log(loss=float("nan"))
while not os.path.exists(go): time.sleep(0.05)
"""


def finding(run, code, *words):
    """Wait until the run has a finding with this code and these words."""

    def look():
        is_over = run.status.is_final
        found = [each for each in run.findings if each.code == code]
        found = [each for each in found if all(word in each.message for word in words)]
        assert found or not is_over, run.findings
        return found

    try:
        return until(look)[0]
    except AssertionError as error:
        error.add_note(f"The run has {run.findings}")
        raise


def assert_names_both_hangs(run):
    """Check a run of `HANGS` in a cell, whose first line is the magic's."""
    stall = finding(run, "stalled", "line 7: `ready = ctypes.PyDLL", "line 10: `while not")
    assert "worker-1 waits at" in stall.message
    assert "in C code" in stall.message
    assert f"mltrain stack {run.name}" in stall.hint

    stacks = run.stacks()
    assert list(stacks) == ["worker-0", "worker-1"]
    assert "line 10, in <module>\n    while not os.path.exists(go)" in stacks["worker-0"]
    assert "line 7, in <module>\n    ready = ctypes.PyDLL" in stacks["worker-1"]
    assert "interpreter's lock" in stacks["worker-1"]
    assert "jupyter_mltrain" not in "".join(stacks.values())
