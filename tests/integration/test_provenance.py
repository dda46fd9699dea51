"""What a run records of its code, commit, packages and data, and what is made of that."""

import hashlib
import importlib.metadata
import json
import platform
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from support.commands import mltrain
from support.files import ROOT, write
from support.runs import codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def digests(*paths):
    return {str(Path(path).absolute()): sha256(path) for path in paths}


def git(*arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def test_a_run_keeps_what_it_was_made_from_and_diff_shows_what_differs(notebook):
    write("aid.py", "def twice(v): return 2 * v")
    write("labels.txt", "a")
    Path("sales").mkdir()
    pd.DataFrame({"a": [1]}).to_parquet("sales/1.parquet")
    git("init"), git("add", "aid.py"), git("commit", "-m", "First")
    notebook.run("import aid\nrate = 1\ndef labels(): return open('labels.txt').read()")
    cell = """
        %%tfjob --framework none --as run
        import pyarrow.parquet as pq
        api_key = "very-secret-value"
        total = aid.twice(len(pq.read_table("sa" + "les"))) * rate, labels()
        open("made.txt", "w").close(); open("made.txt").read()
    """
    notebook.run(cell)
    first = mlt.get(notebook.value("run.name"))

    assert first.code.startswith("import pyarrow.parquet as pq\n")
    assert "def labels()" in first.code
    assert "def twice(v)" in first.code
    assert "very-secret-value" not in first.code
    assert (first.commit, first.dirty) == (git("rev-parse", "HEAD"), False)
    assert first.data == digests("labels.txt", "sales/1.parquet")
    assert first.packages["pyarrow"] == importlib.metadata.version("pyarrow")
    assert first.packages["python"] == platform.python_version()
    assert "do not differ" in mltrain("diff", first.name, first.name).stdout

    write("aid.py", "def twice(v): return v + v")
    write("labels.txt", "a")  # written anew, with the same content
    pd.DataFrame({"a": [2]}).to_parquet("sales/2.parquet")
    notebook.run("rate = 3")
    notebook.run(cell)
    second = mlt.get(notebook.value("run.name"))
    shown = " ".join(mltrain("diff", first.name, second.name).stdout.split())

    assert f"commit {first.commit} {first.commit} (dirty)" in shown
    assert "rate 1 3" in shown
    assert f"sales/2.parquet - {sha256('sales/2.parquet')[:12]}" in shown
    assert "-def twice(v): return 2 * v +def twice(v): return v + v" in shown
    assert "/labels.txt" not in shown
    as_json = json.loads(mltrain("diff", first.name, second.name, "--json").stdout)
    assert as_json["parameters"] == {"rate": ["1", "3"]}
    assert "two runs" in mltrain("diff", first.name, status=2).stderr


def test_a_clone_says_which_files_have_changed_before_it_starts():
    write("data/a.csv", "1"), write("data/b.csv", "2"), write("data/c.csv", "3")
    code = "import pathlib; rows = [p.read_text() for p in pathlib.Path('data').iterdir()]"
    job = mlt.tfjob(code).wait()
    pipeline = mlt.pipeline([mlt.step(code, "load")]).wait()
    write("data/a.csv", "1")
    assert codes(job.clone().wait()) == []

    write("data/a.csv", "4"), Path("data/b.csv").unlink(), write("data/d.csv", "5")
    for original in (job, pipeline):
        clone = original.clone()
        [finding] = clone.findings
        assert finding.code == "data-changed"
        for phrase in ("a.csv has changed", "b.csv is gone", "d.csv is new"):
            assert phrase in finding.message
        assert "c.csv" not in finding.message
        assert clone.wait().data == digests("data/a.csv", "data/c.csv", "data/d.csv")
    assert pipeline.code == f"# %%step load\n{code}\n"
    assert "a.csv has changed" in mltrain("clone", job.name, "--detach").stderr


def test_the_code_of_an_inner_function_is_only_that_function():
    def count():
        return len(Path("in.txt").read_text())

    write("in.txt", "1")
    run = mlt.tfjob(count).wait()

    assert run.code == 'def count():\n    return len(Path("in.txt").read_text())\n'
    assert run.data == digests("in.txt")


def test_a_run_that_fails_or_is_stopped_keeps_what_it_had_read():
    write("in.txt", "1")
    read = "open('in.txt').read()\n"
    failed = mlt.tfjob(read + "1 / 0")
    stopped = mlt.tfjob(read + "print('waiting', flush=True)\n" + gate())
    failure_of(failed)
    until(lambda: "waiting" in stopped.logs())
    stopped.stop()

    for run in (failed, stopped):
        assert (run.data, run.commit) == (digests("in.txt"), None)
        assert "cloudpickle" in run.packages


def test_a_file_is_read_once_for_its_digest_and_a_huge_one_never():
    for name, size in (("large", 20 << 20), ("huge", 40 << 30)):
        with Path(name).open("wb") as file:
            file.truncate(size)
    code = """
        import atexit, re
        open("large").close(); open("huge").close()
        def bytes_read(): return int(re.search(r"\\d+", open("/proc/self/io").read())[0])
        before = bytes_read()
        atexit.register(lambda: print(bytes_read() - before))
    """
    first, second = (mlt.tfjob(code).wait() for _ in range(2))

    assert int(second.logs()) < 20 << 20 <= int(first.logs())
    assert first.data == second.data
    assert first.data[str(Path("large").absolute())] == sha256("large")
    assert first.data[str(Path("huge").absolute())].startswith("stamp:")
    Path("huge").unlink()


def test_a_run_of_the_release_has_blanks(own_home):
    shutil.copytree(ROOT / "tests/stored/format-3", own_home)
    run = mlt.get("stored")

    assert (run.code, run.packages, run.commit, run.dirty, run.data) == ("", {}, None, None, {})
    assert "has no record of its code" in mltrain("diff", "stored", "stored").stdout
