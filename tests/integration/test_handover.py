"""`mltrain export`, `import` and `get`."""

import hashlib
import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from stored.homes import unpack
from support.commands import mltrain
from support.runs import codes
from support.waiting import gate

import jupyter_mltrain as mlt
from jupyter_mltrain.cli.commands import mltrain as commands

pytestmark = pytest.mark.usefixtures("plain_python")

INDEX = "mltrain-archive.json"


def command(*arguments):
    """What a command prints. It runs in this process, which saves starting one."""
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False).output


def error_of(function, *arguments, **keywords):
    with pytest.raises(mlt.Error) as caught:
        function(*arguments, **keywords)
    return caught.value


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def go_to_other_home(tmp_path, monkeypatch):
    def go():
        monkeypatch.setenv("MLTRAIN_HOME", str(tmp_path / "theirs"))
        return tmp_path / "theirs"

    yield go
    go()
    command("clean")


def test_a_pipeline_is_viewed_and_with_trust_cloned_elsewhere(go_to_other_home, monkeypatch):
    data = np.arange(100_000)

    def scale(factor=2):
        return {"scaled": data * factor}

    def total(scaled):
        mlt.log(total=int(scaled[:3].sum()))
        return {"n": int(scaled.sum())}

    here = Path.cwd()
    Path("mine").mkdir()
    monkeypatch.chdir("mine")
    run = mlt.pipeline([scale, total], "handed", tag="best").wait()
    monkeypatch.chdir(here)
    mltrain("export", "handed", "-o", "run.zip")
    shutil.rmtree("mine")

    home = go_to_other_home()
    shutil.copytree(run.folder, home / "runs" / run.name)
    assert error_of(mlt.get(run.name, trust=True).clone).code == "inputs-missing"
    assert error_of(command, "import", "run.zip").code == "run-exists"
    mlt.get(run.name).delete()

    assert f"Imported {run.name}." in mltrain("import", "run.zip").stdout
    assert mlt.runs(filter="tag=best total=6") == [mlt.get("handed")]
    assert error_of(mlt.get("handed").clone).code == "untrusted-run"
    assert error_of(command, "get", "handed", "n").code == "untrusted-run"
    assert mlt.get("handed", trust=True).outputs["n"] == 2 * data.sum()
    mltrain("clone", "handed", "--trust", "--set", "factor=3")
    assert mlt.get("handed").outputs["n"] == 3 * data.sum()


def test_an_archive_has_no_credentials(notebook, go_to_other_home, monkeypatch):
    notebook.run("""
        import dataclasses, os
        @dataclasses.dataclass
        class Login:
            user: str
            password: str
        login = Login("ann", "swordfish")
        api_key = "k3y-in-a-variable"
        pins = {"pwd": 7654321, "port": 5432}
        words = ["a", "swordfish", "password", "token"]
        os.environ["KERNEL_TOKEN"] = "t0ken-of-the-kernel"
    """)
    notebook.run("""
        %%tfjob private --framework none --env SERVICE_TOKEN=t0ken-in-an-option
        url = "postgres://ann:in-the-c0de@db/sales"
        used = (api_key, os.environ.get("SERVICE_TOKEN"), login.user, pins["port"], len(words))
        access_token = os.environ.get("KERNEL_TOKEN")
        for token in ["learning"]:
            print(access_token)
        with open("settings.txt", "w") as file:
            file.write(f"password: {login.password}")
        mlt.log_file("settings.txt")
    """)
    notebook.run("del os.environ['KERNEL_TOKEN']")
    run = mlt.get("private")
    record = json.loads((run.folder / "run.json").read_text())
    assert "`login`" in command("export", "private", "-o", "run.zip")

    members = members_of("run.zip")
    secrets = [b"k3y-in", b"t0ken-", b"in-the-c0de", b"7654321", (7654321).to_bytes(4, "little")]
    for secret in [*secrets, record["token"].encode(), record["seal"].encode()]:
        assert [name for name, content in members.items() if secret in content] == []
    [word_list] = [content for content in members.values() if b"swordfish" in content]
    assert b"words" in word_list

    go_to_other_home()
    command("import", "run.zip")
    theirs = mlt.get("private", trust=True)
    assert theirs.outputs["token"] == "learning"
    refusal = error_of(theirs.clone)
    assert refusal.code == "credential-needed"
    own = dict.fromkeys(re.findall("`(.+?)`", refusal.message), "theirs")
    assert list(own) == ["api_key", "login.password", "pins.pwd"]
    monkeypatch.setenv("SERVICE_TOKEN", "their-own")
    clone = theirs.clone(**own | {"pins.pwd": 1}).wait()
    assert clone.outputs["used"] == ("theirs", "their-own", "ann", 5432, 4)
    assert codes(clone) == ["credentials-masked"]


def write_archive(members, *, is_indexed=True):
    """Write these members as an archive, whose index agrees with them if that is asked for."""
    if is_indexed:
        files = {name: hashlib.sha256(content).hexdigest() for name, content in members.items()}
        del files[INDEX]
        members = members | {INDEX: json.dumps(json.loads(members[INDEX]) | {"files": files})}
    with zipfile.ZipFile("bad.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return Path("bad.zip").read_bytes()


def test_a_bad_archive_is_refused_and_leaves_nothing(go_to_other_home, tmp_path):
    run = mlt.tfjob("mlt.log_markdown('Notes'); y = 1").wait()
    command("export", run.name, "-o", "run.zip")
    whole = Path("run.zip").read_bytes()
    good = members_of("run.zip")
    blob = next(name for name in good if name.startswith("blobs/"))
    link = zipfile.ZipInfo("run/link")
    link.external_attr = 0o120777 << 16

    def changed(name, old, new):
        assert old.encode() in good[name]
        return good | {name: good[name].replace(old.encode(), new.encode())}

    def without(name):
        return {other: content for other, content in good.items() if other != name}

    middle = whole.index(b"run/events.jsonl") + 40
    cases = {
        "not a zip file": whole[: len(whole) // 2],
        "valid archive": whole[:middle] + b"\xff" * 8 + whole[middle + 8 :],
        "no mltrain-archive.json": write_archive(without(INDEX), is_indexed=False),
        "'../out' leads out": write_archive(good | {"../out": b"x"}),
        "'run/../../out' leads out": write_archive(good | {"run/../../out": b"x"}),
        "leads out": write_archive(good | {str(tmp_path / "out"): b"x"}),
        "is a link": write_archive(good | {link: b".."}, is_indexed=False),
        "not the name of a run": write_archive(changed(INDEX, run.name, "../out")),
        "has been changed": write_archive(good | {"run/events.jsonl": b""}, is_indexed=False),
        "is missing": write_archive(without(blob), is_indexed=False),
        "lacks the blob": write_archive(without(blob)),
        "not named after its content": write_archive(good | {blob: b"other"}),
        "run.json cannot be read": write_archive(good | {"run/run.json": b"{"}),
        "has not ended": write_archive(good | {"run/events.jsonl": b""}),
        "out of its folder": write_archive(changed("run/events.jsonl", "artifacts/", "../../")),
    }
    home = go_to_other_home()
    for reason, content in cases.items():
        Path("bad.zip").write_bytes(content)
        error = error_of(command, "import", "bad.zip")
        assert (error.code, reason in error.message) == ("bad-archive", True), error.message
    assert [*home.glob("*/*"), *tmp_path.rglob("out")] == []


def test_an_archive_that_comes_back_is_not_trusted_even_with_our_seal():
    run = mlt.tfjob("y = 1").wait()
    command("export", run.name)
    sealed = {"run/run.json": (run.folder / "run.json").read_bytes()}
    write_archive(members_of(f"{run.name}.zip") | sealed)
    run.delete()

    command("import", "bad.zip")
    assert error_of(mlt.get(run.name).outputs.__getitem__, "y").code == "untrusted-run"


def test_a_file_that_is_named_like_a_checksum_keeps_its_name():
    code = """
from pathlib import Path
cache = Path(mlt.checkpoint_dir(), "cache"); cache.mkdir()
(cache / ("a" * 64)).write_text("kept")
"""
    run = mlt.tfjob(code).wait()
    command("export", run.name, "-o", "run.zip")
    cached = {Path(name).name: data for name, data in members_of("run.zip").items()}
    assert cached["a" * 64] == b"kept"


def test_only_a_whole_run_that_has_ended_is_exported():
    run = mlt.experiment(gate() + "loss = x", minimize="loss", params={"x": [1]})
    assert error_of(command, "export", run.name).code == "cannot-export"
    Path("go").touch()
    assert error_of(command, "export", run.wait().best.name).code == "cannot-export"
    assert [path.name for path in Path().iterdir()] == ["go"]


def test_stored_runs_are_handed_over_whole(own_home, go_to_other_home):
    unpack(own_home)
    before = {run.name: (run.logs(), run.history, list(run.outputs)) for run in mlt.runs()}
    for name in before:
        command("export", name)

    go_to_other_home()
    for name in before:
        command("import", f"{name}.zip")
    assert {run.name: (run.logs(), run.history, list(run.outputs)) for run in mlt.runs()} == before
    search = mlt.get("stored-search", trust=True)
    assert search.best.clone().wait().history == search.history


def test_outputs_are_saved_in_their_own_formats():
    code = """
import numpy as np, pandas as pd
weights = np.eye(2)
scores = pd.DataFrame({"name": ["a", "b"], "auc": [0.5, 0.75]})
summary = {"auc": np.float32(0.5), "sizes": np.arange(2)}
odd = {"function": len}
"""
    name = mlt.tfjob(code).wait().name

    assert command("get", name, "weights") == "weights.npy\n"
    assert np.load("weights.npy").tolist() == [[1, 0], [0, 1]]
    assert error_of(command, "get", name, "weights").code == "file-exists"
    command("get", name, "scores", "-o", "scores.CSV")
    assert pd.read_csv("scores.CSV").to_dict("list") == {"name": ["a", "b"], "auc": [0.5, 0.75]}
    command("get", name, "summary", "-o", "out.json")
    assert error_of(command, "get", name, "odd", "-o", "out.json").code == "cannot-save"
    assert json.loads(Path("out.json").read_text()) == {"auc": 0.5, "sizes": [0, 1]}
    assert ".csv, .parquet" in error_of(command, "get", name, "scores", "-o", "s.keras").hint
    assert error_of(command, "get", name, "wieghts").code == "no-such-output"
    assert {path.name for path in Path().iterdir()} == {"weights.npy", "scores.CSV", "out.json"}


def test_a_keras_model_is_saved_as_keras_saves_it(notebook):
    notebook.run("""
        %%tfjob small
        import keras, numpy as np
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((4, 2)), np.ones(4), verbose=0)
    """)
    notebook.run("%mltrain get small model -o model.keras")
    weights = "[each.tolist() for each in {}.get_weights()]"
    saved = notebook.value(weights.format("keras.saving.load_model('model.keras')"))
    assert saved == notebook.value(weights.format("model"))
