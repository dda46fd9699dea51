"""A working folder that is renamed or deleted while a run needs it. Searches have theirs too."""

import shutil
from pathlib import Path

import pytest
from support.runs import failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt


@pytest.fixture
def held(notebook, tmp_path):
    """Puts the notebook in the folder `work`. Gives code that waits for the file `go`."""
    Path("work").mkdir()
    Path("work/data").write_text("10")
    notebook.run("%cd -q work")
    return f"open('{tmp_path}/up', 'w').close()\n{gate(f'{tmp_path}/go')}"


def started(notebook):
    run = mlt.get(notebook.value("run.name"))
    until(Path("up").exists)
    return run


def test_later_steps_and_their_trials_follow_a_renamed_folder(notebook, held):
    notebook.run(f"%%step first --framework none\n{held}a = k = 1")
    notebook.run("%%step second --framework none\nb = a + int(open('data').read())")
    search = "--param n=1,2 --minimize loss --framework none"
    notebook.run(f"%%step third {search}\nn = 0\nloss = b + n + int(open('data').read())")
    notebook.run("%pipeline --detach --as run")
    run = started(notebook)
    Path("work").rename("renamed")
    Path("go").touch()

    assert run.wait().outputs["loss"] == 22


def test_a_retry_follows_a_renamed_folder(notebook, held):
    code = "if not os.path.exists('tried'):\n    os.mkdir('tried')\n    raise ValueError\n"
    line = "%%tfjob --framework none --retries 1 --detach --as run"
    notebook.run(f"{line}\nimport os\n{held}{code}data = open('data').read()")
    run = started(notebook)
    Path("work").rename("renamed")
    Path("go").touch()

    assert run.wait().outputs["data"] == "10"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("open('result', 'w')", "folder-gone"),
        ("import sqlite3; sqlite3.connect('results.db')", "code-error"),
    ],
)
def test_a_folder_that_was_deleted_and_made_again_is_named(notebook, held, code, expected):
    notebook.run(f"%%tfjob --framework none --detach --as run\n{held}{code}")
    run = started(notebook)
    notebook.run("%cd -q ..")
    shutil.rmtree("work")
    Path("work").mkdir()
    Path("go").touch()

    failure = failure_of(run)
    assert failure.code == expected
    assert f"{Path('work').resolve()} has been deleted" in f"{failure.message} {failure.hint}"
