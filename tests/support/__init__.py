"""The front doors that tests go through: a real kernel and the real command."""

import ast
import contextlib
import json
import re
import shutil
import subprocess
import sys
import textwrap
import time
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import nbformat
import psutil
import pytest
from jupyter_client.manager import start_new_kernel

import jupyter_mltrain as mlt

ROOT = Path(__file__).parents[1]
PATIENCE = 240

DIGITS = """
import keras, numpy as np, tensorflow as tf
from sklearn.datasets import load_digits
x, y = load_digits(return_X_y=True)
x, y = (x[:240] / 16).astype("float32"), y[:240]

def build(lr=0.01):
    model = keras.Sequential(
        [keras.Input((64,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(10, "softmax")]
    )
    model.compile(keras.optimizers.Adam(lr), "sparse_categorical_crossentropy")
    return model

def gap(a, b):
    return max(float(np.abs(u - v).max()) for u, v in zip(a.get_weights(), b.get_weights()))
"""


@dataclass
class Cell:
    """What a cell showed."""

    stdout: str = ""
    stderr: str = ""
    error: str = ""
    displays: list = field(default_factory=list)  # as they stand after their updates
    updates: list = field(default_factory=list)
    order: list = field(default_factory=list)
    _by_id: dict = field(default_factory=dict)

    def receive(self, message):
        kind, content = message["msg_type"], message["content"]
        display_id = (content.get("transient") or {}).get("display_id")
        if kind == "stream":
            setattr(self, content["name"], getattr(self, content["name"]) + content["text"])
            self.order.append(content["text"])
        elif kind == "error":
            self.error = "\n".join(content["traceback"])
        elif kind in ("display_data", "execute_result"):
            self._by_id[display_id] = len(self.displays)
            self.displays.append(content["data"])
            self.order.append(content["data"].get("text/plain", ""))
        elif kind == "update_display_data" and display_id in self._by_id:
            self.displays[self._by_id[display_id]] = content["data"]
            self.updates.append(content["data"])


class Notebook:
    def __init__(self, kernel="python3"):
        self.manager, self.client = start_new_kernel(PATIENCE, kernel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def start(self, code, *, headless=False):
        return self.client.execute(
            textwrap.dedent(code).lstrip("\n"), allow_stdin=not headless, stop_on_error=False
        )

    def finish(self, request):
        cell = Cell()
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") == request:
                if message["content"].get("execution_state") == "idle":
                    return cell
                cell.receive(message)

    def run(self, code):
        cell = self.finish(self.start(code))
        assert not cell.error, cell.error
        return cell

    def fail(self, code):
        """The error that the cell shows."""
        cell = self.finish(self.start(code))
        assert cell.error, f"The cell did not fail. It printed: {cell.stdout}"
        return cell.error

    def value(self, expression):
        return ast.literal_eval(self.run(f"print(repr(({expression})))").stdout)


def mltrain(*arguments, status=0, **keywords):
    command = [Path(sys.executable).with_name("mltrain"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **keywords)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def write_wheel(name, version, code="", requires=(), module=None):
    """A package of one module, in the current folder."""
    path, about = Path(f"{name}-{version}-py3-none-any.whl"), f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        f"{module or name}/__init__.py": code,
        f"{about}/METADATA": "\n".join([*fields, *(f"Requires-Dist: {r}" for r in requires)]),
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text)
        archive.writestr(f"{about}/RECORD", "".join(f"{file},,\n" for file in files))
    return path


def until(condition):
    """Wait for a true value, and return it."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < PATIENCE, "The condition never held."
        time.sleep(min(0.02 + waited / 10, 0.25))  # looking takes a core from what we wait for
    return value


def gate(name="go"):
    """A line of code that waits until the test makes a file."""
    return f"while not __import__('os').path.exists({name!r}): __import__('time').sleep(0.02)\n"


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def processes_with(*words):
    """Our background processes, found by the arguments that they were started with."""
    found = psutil.process_iter(["cmdline"])
    return [p for p in found if all(w in " ".join(p.info["cmdline"] or ()) for w in words)]


def failure_of(run):
    with pytest.raises(mlt.RunFailed) as caught:
        run.wait()
    return caught.value


def codes(run):
    return [finding.code for finding in run.findings]


def example_cells(name):
    cells = json.loads((ROOT / "examples" / name).read_text())["cells"]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def write_notebook(path, *cells, parameters=None):
    code = [nbformat.v4.new_code_cell(textwrap.dedent(cell).strip()) for cell in cells]
    if parameters:
        code.insert(0, nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]}))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=code, metadata=kernel), path)
    return Path(path)


def papermill(notebook, *arguments, status=0, python=sys.executable):
    """Its log. The output is `out.ipynb`."""
    command = [python, "-m", "papermill", notebook, "out.ipynb", "--log-output", *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr


def outputs_of(path):
    return [o for cell in nbformat.read(path, 4).cells for o in cell.get("outputs", ())]


def accuracy_of_example(name, *arguments, **keywords):
    """Run a copy of it, and read the percentage that it prints last."""
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    log = papermill(name, *arguments, **keywords)
    return float(re.findall(r"accuracy[\w ]*: ([\d.]+)%", log)[-1])
