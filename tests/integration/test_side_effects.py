"""Steps and jobs that act on files and on their process, and not only on variables."""

import pytest
from support.runs import codes

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

PIPELINE = "%pipeline effects --framework none"


def declare(notebook, *cells):
    for cell in cells:
        notebook.run(f"%%step {cell}")


def test_a_step_appends_again_to_a_file_that_has_been_made_anew(notebook):
    declare(
        notebook,
        "start\npath = 'r.csv'\nwith open(path, 'w') as f: f.write('score\\n')",
        "score\nwith open(path, 'a') as g: g.write('0.9\\n')\ndone = True",
        "report\nrows = done and len(open(path).readlines())",
    )
    for _ in range(2):
        notebook.run(PIPELINE)
        assert notebook.value("rows") == 2


def test_items_that_assign_what_they_read_end_as_a_loop_does(notebook):
    notebook.run("best = total = 0")
    declare(notebook, "loop --for-each s=[1,9,3]\nif s > best: best = s\ntotal = total + s")
    notebook.run(PIPELINE)

    assert notebook.value("best, total") == (9, 13)


def test_a_change_that_other_steps_do_not_see_is_told(notebook):
    declare(notebook, "mode\nimport os\nos.environ['MODE'] = 'fast'")
    notebook.run(PIPELINE)

    assert "stays-in-the-job" in codes(mlt.get("effects"))


def test_a_step_that_lists_a_folder_beside_its_writer_is_told(notebook):
    notebook.run("import glob, os, time; os.mkdir('parts')")
    declare(
        notebook,
        "write\nopen('parts/a.csv', 'w').close()",
        "count\nfound = len(glob.glob('parts/*.csv'))",
    )
    notebook.run(PIPELINE)

    assert "shared-file" in codes(mlt.get("effects"))


def test_watching_reads_leaves_an_odd_import_path_and_a_slow_timer_alone():
    def train():
        import os
        import signal
        import sys
        import tempfile
        import threading

        sys.path += [None, "src"]
        ticks = []
        enough = threading.Event()
        signal.signal(signal.SIGALRM, lambda *_: enough.set() if ticks else ticks.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
        enough.wait()
        signal.setitimer(signal.ITIMER_REAL, 0)
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
        return len(ticks)

    assert mlt.tfjob(train, timeout=200).wait().outputs["result"] == 1
