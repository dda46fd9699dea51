"""The trials of a local search share a folder, but not their checkpoints."""

import shutil
import textwrap
from pathlib import Path

import pytest
from support.runs import codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

# Both trials have written before either reads.
MEET = "open(f'wrote-{k}', 'w').close()\n" + gate("wrote-1") + gate("wrote-2")


def search(*parts, parallel=2, **options):
    code = "\n".join(["k = 0", *map(textwrap.dedent, parts)])
    params = {"k": "1,2"}
    return mlt.experiment(
        code, minimize="loss", params=params, algorithm="grid", parallel=parallel, **options
    )


def scores(run):
    return {trial.params["k"]: trial.value for trial in run.wait().trials}


def test_each_trial_reads_what_it_has_written():
    Path("data").write_text("10")
    Path("best").write_text("left by an earlier search")
    write = """
        import os, pathlib, numpy as np
        pathlib.Path("best").write_text(str(k))
        np.save("array", k)
        with open(f"new-{k}", "w") as file: file.write(str(k))
        os.replace(f"new-{k}", "renamed")
        with open("log", "a") as file: file.write(str(k))
    """
    read = """
        read = {int(open("best").read()), int(np.load("array.npy")), int(open("renamed").read())}
        loss = int(open("data").read()) + sum(read)
    """
    run = search(write, MEET, read)
    assert scores(run) == {1: 11, 2: 12}
    assert codes(run) == ["file-overwritten"]
    assert Path("best").read_text() in ("1", "2")
    assert sorted(Path("log").read_text()) == ["1", "2"]
    assert not list(Path().glob(".*"))


def test_each_trial_loads_its_own_keras_checkpoints():
    write = """
        import keras, numpy as np
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, use_bias=False)])
        model.set_weights([np.full((1, 1), k)])
        model.save_weights("best.weights.h5")
        model.save("best.keras")
    """
    read = """
        model.load_weights("best.weights.h5")
        both = [model, keras.models.load_model("best.keras")]
        loss = sum(each.get_weights()[0].item() for each in both)
    """
    assert scores(search(write, MEET, read, framework="tensorflow")) == {1: 2, 2: 4}


def test_a_file_that_cannot_be_kept_apart_is_named():
    run = search("import os; os.system(f'echo {k} > weights.bin')", MEET, "loss = k").wait()
    assert codes(run) == ["file-shared"]
    assert "weights.bin" in run.findings[0].message


def test_a_file_in_a_folder_that_the_code_names_is_named():
    Path("output").mkdir()
    write = """
        import subprocess
        command = f"echo {k} | tee model.bin own-{k}.bin"
        subprocess.run(command, shell=True, cwd="output")
    """
    run = search(write, MEET, "loss = k").wait()
    assert codes(run) == ["file-shared"]
    assert "output/model.bin" in run.findings[0].message


def test_a_file_that_is_held_open_gets_what_is_written_to_its_name():
    code = """
        import pathlib, tempfile
        with tempfile.NamedTemporaryFile() as file:
            pathlib.Path(file.name).write_text(str(k))
            loss = int(file.read())
    """
    assert scores(search(code)) == {1: 1, 2: 2}


def test_a_file_that_an_earlier_trial_has_left_is_named():
    code = """
        import pathlib
        if k == 1: pathlib.Path("last.ckpt").write_text("1")
        loss = int(pathlib.Path("last.ckpt").read_text()) + k
    """
    run = search(code, parallel=1).wait()
    assert codes(run) == ["file-shared"]
    assert "last.ckpt" in run.findings[0].message


@pytest.fixture
def held_search(tmp_path, monkeypatch):
    """A search in the folder `work`, whose first trial waits for the file `go`."""
    (tmp_path / "work").mkdir()
    (tmp_path / "work/data").write_text("10")
    with monkeypatch.context() as patch:
        patch.chdir("work")
        code = f"loss = int(open('data').read()) + k\nopen('{tmp_path}/up', 'w').close()"
        run = search(code, gate(f"{tmp_path}/go"), parallel=1)
    until(Path("up").exists)
    return run


def test_a_renamed_folder_is_followed(held_search):
    Path("work").rename("renamed")
    Path("go").touch()
    assert scores(held_search) == {1: 11, 2: 12}


def test_a_deleted_folder_ends_the_search_and_is_named(held_search, tmp_path):
    shutil.rmtree("work")
    Path("go").touch()
    failure = failure_of(held_search)
    assert failure.code == "folder-gone"
    assert str(tmp_path / "work") in failure.message
