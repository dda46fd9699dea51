"""The values of `--set` and of trials reach the code, in variables and in the fields of configs."""

import dataclasses
import json
from pathlib import Path

import pytest
from support.commands import mltrain
from support.files import write_notebook

import jupyter_mltrain as mlt

pytestmark = pytest.mark.usefixtures("plain_python")

CONFIGS = """
import argparse, collections, dataclasses, types
as_dict = {"lr": 0.1, "opt": {"lr": 0.1}}
namespace = argparse.Namespace(lr=0.1, opt=types.SimpleNamespace(lr=0.1))
pair = collections.namedtuple("Pair", "lr size")(0.1, 1)
@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    lr: float = 0.1
frozen = Frozen()
@dataclasses.dataclass
class Derived:
    size: int = 2
    steps: int = dataclasses.field(init=False)
    def __post_init__(self):
        self.steps = 1000 // self.size
derived = Derived()
class CFG:
    lr = 0.1
"""
READS = """(
    as_dict["lr"], as_dict["opt"]["lr"], namespace.lr, namespace.opt.lr, pair.lr, frozen.lr, CFG.lr,
    derived.steps,
)"""
HOLDERS = ["as_dict", "as_dict.opt", "namespace", "namespace.opt", "pair", "frozen", "CFG"]
SET_ALL = " ".join(f"--set {name}.lr=0.5" for name in HOLDERS) + " --set derived.size=1e2"
CHANGED = (0.5,) * 7 + (10,)


def test_fields_are_set_without_changing_the_notebooks_objects(notebook):
    notebook.run(f"{CONFIGS}\nalias = as_dict")
    line = f"%%tfjob --framework none --as run {SET_ALL}"
    notebook.run(f"{line}\ngot = {READS}\nas_dict['seen'] = 1\nheld = [frozen, CFG]")

    assert notebook.value("got") == CHANGED
    assert notebook.value(READS) == (0.1,) * 7 + (500,)
    assert notebook.value("alias is as_dict, alias['seen']") == (True, 1)
    assert notebook.value("[each.lr for each in held]") == [0.5, 0.5]
    assert notebook.value("run.parameters['frozen.lr'], run.parameters['pair.size']") == (0.5, 1)
    assert notebook.value("run.clone(**{'pair.lr': 2}).wait().outputs['got'][3:5]") == (0.5, 2)


def test_fields_are_set_in_configs_that_the_cell_makes(notebook):
    more = (
        "import json\nloaded = json.loads('{\"n\": 1}')\nbuilt = {}\nbuilt['n'] = 1\n"
        "class Steps:\n    size = 2\n    count = 10 // size\n"
    )
    line = f"%%tfjob --framework none {SET_ALL} --set loaded.n=2,built.n=3,Steps.size=5"
    notebook.run(f"{line}{CONFIGS}{more}got = {READS}, loaded['n'], built['n'], Steps.count")
    assert notebook.value("got") == (CHANGED, 2, 3, 2)

    error = notebook.fail(f"%%tfjob --framework none --set loaded.m=2\n{more}print(loaded)")
    assert "`loaded.m` cannot be set" in error


def test_a_notebooks_parameters_keep_their_types_and_reach_its_configs():
    parameters = (
        f"{CONFIGS}from pathlib import Path\n"
        f"hidden, weights, out = (64, 32), {{0: 1.0}}, Path('a')\n"
        "width = hidden[0] * 2"
    )
    cell = f"got = {READS}, hidden, weights, out, width"
    write_notebook("typed.ipynb", cell, parameters=parameters)
    others = ["--set", "hidden=(8,", "4)", "\u2013set", "weights={0: 5.0}", "--set", "out=b/c"]
    mltrain("run", "typed.ipynb", *SET_ALL.split(), *others)

    run = mlt.get("typed")
    assert run.outputs["got"] == (CHANGED, (8, 4), {0: 5.0}, Path("b/c"), 16)
    clone = mltrain("clone", "typed", "--set", "hidden=[1,2]", "--detach").stdout.strip()
    assert mlt.get(clone).wait().outputs["got"][1] == (1, 2)


def test_both_ways_that_the_hint_gives_for_a_key_work(notebook):
    notebook.run("config = original = {'rate': 0.9}")
    search = "%%experiment --minimize loss --param {}=0.2,0.1\n{}\nloss = config['rate']"
    hint = notebook.fail(search.format("rate", ""))
    assert "`--param config.rate=" in hint
    assert '`config["rate"] = rate`' in hint

    notebook.run(search.format("config.rate", ""))
    assert notebook.value("loss, config, original") == (0.1, {"rate": 0.1}, {"rate": 0.9})
    notebook.run("loss = None")
    notebook.run(search.format("rate", 'config["rate"] = rate'))
    assert notebook.value("loss") == 0.1


def test_a_field_flows_through_a_pipeline(notebook):
    notebook.run("%%step make\ncfg = {'size': 1, 'scale': 1}")
    notebook.run("%%step tune --minimize loss --param cfg.size=3,2\nloss = cfg['size']")
    notebook.run("%%step use\ntotal = cfg['size'] * cfg['scale']")
    notebook.run("%pipeline --set cfg.scale=10")
    assert notebook.value("total") == 20


@dataclasses.dataclass(frozen=True)
class Settings:
    size: int = 1
    folder: Path = Path("a")


def test_a_function_gets_fields_and_paths():
    def train(settings=Settings(), out=None):
        return {"got": (settings.size, settings.folder, out)}

    run = mlt.tfjob(train, set=["settings.size=2,settings.folder=b", {"out": Path("c")}]).wait()
    assert run.outputs["got"] == (2, Path("b"), Path("c"))
    assert run.parameters == {"settings.size": 2, "settings.folder": "b", "out": "c"}


def test_a_large_or_circular_dict_is_data_and_adds_no_parameters(notebook):
    notebook.run("words = {f'w{n}': n for n in range(999)}\nloop = {}")
    notebook.run("loop.update({f'k{n}': loop for n in range(99)})")
    notebook.run("%%tfjob --framework none --as run\ncount = len(words) + len(loop)")
    assert notebook.value("run.parameters") == {}


def test_secrets_among_the_fields_reach_no_record(notebook):
    notebook.run("""
        class CFG:
            api_key, size = "first-hidden", 3
        db = {"pwd": "second-hidden", "password": 987654321, "credentials": {"id": "third-hidden"}}
    """)
    notebook.run("""
        %%tfjob --framework none --as run --set db.credentials.id=fourth-hidden
        print(CFG.api_key, db["pwd"], db["credentials"])
    """)
    folder = Path(notebook.value("str(run.folder)"))
    assert json.loads((folder / "run.json").read_text())["parameters"]["CFG.size"] == 3
    for path in (folder / "run.json", folder / "events.jsonl", *(folder / "logs").iterdir()):
        assert b"-hidden" not in path.read_bytes()
        assert b"987654321" not in path.read_bytes()


def test_fields_that_may_be_credentials_are_not_recorded(notebook):
    notebook.run("""
        kaggle = {"name": "me", "key": "0123456789abcdef0123", "sort_key": "created_at"}
        api_key = {"production": "hidden"}
        store = {"login": "Name=a;AccountKey=hidden", "url": "https://example.com/a?sig=hidden"}
    """)
    notebook.run("%%tfjob --framework none --as run\ncount = len([kaggle, api_key, store])")
    expected = {"kaggle.name": "me", "kaggle.sort_key": "created_at"}
    assert notebook.value("run.parameters") == expected


def test_the_code_for_the_best_parameters_assigns_fields(notebook):
    notebook.run(CONFIGS)
    params = " ".join(f"--param {name}.lr=0.5" for name in HOLDERS)
    notebook.run(f"%%experiment --as run --minimize loss {params}\nloss = sum({READS})")
    notebook.run(CONFIGS)
    notebook.run("""
        from jupyter_mltrain.monitor import live
        exec(live.find(run.name).view().search.best_code)
    """)
    assert notebook.value(READS) == (0.5, 0.5, 0.5, 0.5, 0.1, 0.1, 0.5, 500)


EARLIER = """
import types
lr, cfg = 0.1, {"lr": 0.1, "unused": 1}
def build(size=1, lr=lr): return lr
def from_field(rate=cfg["lr"]): return rate
def make(): return lr * 2
class Net:
    def __init__(self, rate=lr): self.rate = rate
class Lazy:
    def rate(self): return lr
class Sizes:
    def __init__(self):
        self.batch = 2
        self.steps = 10 // self.batch
scaled, unrelated = lr * 2, [lr for lr in (1, 2)]
made, lazy, sizes = make(), Lazy(), Sizes()
twice = scaled * 2
options = {"lr": lr, "other": 1}
optimizer = types.SimpleNamespace(lr=lr)
"""


@pytest.mark.parametrize(
    ("name", "cell", "words"),
    [
        ("lr", "print(lr)\nloss = build(2)", "`build(lr=lr)`"),
        ("lr", "loss = Net().rate + lr", "`Net(rate=lr)`"),
        ("cfg.lr", "loss = from_field() + cfg['lr']", "`from_field(rate=cfg['lr'])`"),
        ("lr", "print(lr)\nloss = twice", "`twice` has the earlier value"),
        ("lr", "print(f'{lr}')\nloss = made", "`made` has the earlier value"),
        ("lr", "mlt.log(lr=lr)\nloss = options['lr']", "`options.lr` has the earlier value"),
        ("sizes.batch", "loss = sizes.steps", "`__init__`"),
        ("lr", "lr = 0.1\nprint(lr)\nlr = 0.2\nloss = lr", "line 4 assigns `lr` again"),
        ("cfg.unused", "loss = cfg['lr']", "nothing reads it"),
    ],
)
def test_a_parameter_that_cannot_reach_the_code_is_refused(notebook, name, cell, words):
    notebook.run(EARLIER)
    error = notebook.fail(f"%%experiment --dry-run --minimize loss --param {name}=1,2\n{cell}")
    assert "[parameter-not-used]" in error
    assert words in error


@pytest.mark.parametrize(
    ("name", "cell", "findings"),
    [
        ("lr", "train(Model(), lr)\nTrainer().fit(lr)", []),
        ("cfg.lr", "Layers(cfg)", []),
        ("lr", "build(1, lr), build(2)", ["stale-value"]),
        ("lr", "!echo {lr}\nname = scaled", ["stale-value"]),
    ],
)
def test_a_parameter_that_reaches_the_code_is_not_refused(notebook, name, cell, findings):
    notebook.run(EARLIER)
    notebook.run("""
        class Model:
            def train(self): pass
            def fit(self): pass
        def train(model, lr=lr): model.train()
        class Trainer:
            def fit(self, lr=lr): Model().fit()
        class Layers:
            def __init__(self, cfg):
                self.lr = cfg["lr"]
                self.rates = [self.lr]
    """)
    notebook.run(f"%%tfjob --framework none --as run --set {name}=3\n{cell}")
    assert notebook.value("[finding.code for finding in run.findings]") == findings


def test_only_a_value_that_stays_stale_is_reported(notebook):
    notebook.run(EARLIER)
    notebook.run("""
        %%tfjob --framework none --as run --set lr=3
        options["lr"] = optimizer.lr = lr
        got = build(1, lr), Net(rate=lr).rate, make(), lazy.rate(), options["lr"], optimizer.lr
        print(unrelated)
    """)
    assert notebook.value("got, run.findings") == ((3, 3, 6, 3, 3, 3), [])

    notebook.run("%%tfjob --framework none --as run --set lr=3\ntotal = lr + scaled")
    assert notebook.value("[finding.code for finding in run.findings]") == ["stale-value"]


@pytest.mark.parametrize("cell", ["loss = 1", "size = 5\nloss = size"])
def test_a_notebooks_parameter_that_has_no_effect_is_refused(cell):
    path = write_notebook("unused.ipynb", cell, parameters="size = 1")
    with pytest.raises(mlt.Error) as refusal:
        mlt.experiment(path, minimize="loss", param="size=1,2")
    assert refusal.value.code == "parameter-not-used"


def test_the_command_line_shows_no_traceback(tmp_path, monkeypatch):
    gone = tmp_path / "gone"
    gone.mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    message, _hint = mltrain("config", status=2).stderr.splitlines()
    assert message.endswith("[no-folder]")


def test_the_form_of_a_notebook_has_its_fields_and_each_is_one_value(jupyter):
    parameters = "cfg = {'size': (1,), 'token': 'well-hidden'}\nnote = 'a'"
    write_notebook(jupyter.root / "form.ipynb", "got = cfg['size'], note", parameters=parameters)
    _, form = jupyter.call("GET", "notebook?path=form.ipynb")
    assert form["parameters"] == {"cfg.size": "(1,)", "cfg.token": "********", "note": "a"}

    edits = {"cfg.size": "1e2, 4", "note": "b,c=1"}
    _, run = jupyter.call("POST", "notebook?path=form.ipynb", {"parameters": edits})
    assert mlt.get(run["name"]).wait().outputs["got"] == ((100, 4), "b,c=1")
