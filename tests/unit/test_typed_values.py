"""What is typed arrives with the type that was meant, or is refused with a form that works."""

import ast
import contextlib
import re
import shlex

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.files import ROOT, write

import jupyter_mltrain as mlt
from jupyter_mltrain.capture.parameters import read_overrides, read_space
from jupyter_mltrain.config import settings as mltrain_settings
from jupyter_mltrain.config.options import OPTIONS
from jupyter_mltrain.config.parsers import Text
from jupyter_mltrain.config.words import repaired
from jupyter_mltrain.errors import only_our_errors
from jupyter_mltrain.magics.line import Line

seeded = settings(derandomize=True, deadline=None, database=None)


def typed(text, current):
    return read_overrides({"x": Text(text)}, {"x": current}, ["x"])["x"]


def space(text, current):
    return str(read_space({"x": text}, {"x": current}, ["x"])["x"])


@pytest.mark.parametrize(
    ("current", "text", "expected"),
    [
        (5, "1e2", 100),
        (5, "2.5E3", 2500),
        (5, "1_000", 1000),
        (5, "2.0", 2.0),
        (0, "1e-4", 0.0001),
        (3, "(3, 5)", (3, 5)),
        (0.1, "1e2", 100.0),
        (0.1, "\u22120.5", -0.5),
        (0.1, "1e\u20133", 0.001),
        (0.1, "inf", float("inf")),
        (0.5, "'sqrt'", "sqrt"),
        (5, "null", None),
        (True, "No", False),
        (True, "None", None),
        (None, "false", False),
        (None, "TRUE", True),
        (None, "none", None),
        (None, "0.5", 0.5),
        (None, "007", "007"),
        (None, "8,4", (8, 4)),
        (None, "runs/a b.ckpt", "runs/a b.ckpt"),
        (None, "2024-01-05", "2024-01-05"),
        (None, "'false'", "false"),
        (..., "none", "none"),
        ("a", "1.10", "1.10"),
        ("mean", "none", "none"),
        ("auto", "False", False),
        ("a", "\u201chello\u201d", "hello"),
        ("a", "it\u2019s", "it\u2019s"),
        ("a", r"C:\new\Users", r"C:\new\Users"),
        ("a", "[draft]", "[draft]"),
        ((64, 32), "[8, 4]", (8, 4)),
        ((64, 32), "8", (8,)),
        ([64], "(1e2, 4,)", [100, 4]),
        (["a"], "[b, \u2018c, d\u2019]", ["b", "c, d"]),
        ([], "true,null,0.5", [True, None, 0.5]),
        ([(1, 2)], "(3,4),(5,6)", [(3, 4), (5, 6)]),
        ({0: 1.0}, "{0: 5.0}", {0: 5.0}),
        ({0: 1.0}, '{"1": 5.0}', {1: 5.0}),
        ({}, '{"a": true, b: {c: s3://d}}', {"a": True, "b": {"c": "s3://d"}}),
    ],
)
def test_text_takes_the_type_that_was_meant(current, text, expected):
    assert repr(typed(text, current)) == repr(expected)


@pytest.mark.parametrize(
    ("current", "text", "form"),
    [
        (100, "10,000", "Write it as 10000."),
        (100, "10 000", "10000"),
        (100, "10,500", "10500 or 10.500"),
        (0.1, "0,5", "Write it as 0.5."),
        (0.1, "20%", "0.2"),
        (0.1, "1/3", "Give a number"),
        (None, "0,5", "0.5"),
        (None, "1,000,000", "1000000"),
        (None, "no", "Write False"),
        (True, "maybe", "true or false"),
        ([1], "1,000", "10000"),
        ([1], "[1 2]", "commas"),
        ([1], "[1, 2", "Close the bracket"),
        ({}, "a=1", "{0: 1.0}"),
        (None, "{1, 2}", "Give each key a value"),
        (None, "[" * 2000 + "]" * 2000, "less deeply"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_doubtful_text_is_refused_with_the_form_that_works(current, text, form):
    with pytest.raises(mlt.Error) as refusal:
        typed(text, current)
    assert refusal.value.code == "bad-parameter"
    assert form in refusal.value.hint


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
DATA = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(st.integers() | st.text(), inner, max_size=3)
    ),
    max_leaves=8,
)


@seeded
@given(DATA)
def test_what_python_prints_is_read_back_as_it_was(value):
    for current in (None, ..., value):
        assert repr(typed(repr(value), current)) == repr(value)


@seeded
@given(st.text("01.,e-[]{}():'\"\\ a\u201c\u201d\0", max_size=10) | st.text(max_size=6), DATA)
def test_any_text_gives_plain_data_or_our_own_error(text, current):
    with contextlib.suppress(mlt.Error):
        ast.literal_eval(re.sub("inf|nan", "0", repr(typed(text, current))))
    with contextlib.suppress(mlt.Error):
        assert space(text, current)
    with contextlib.suppress(mlt.Error):
        Line(f"--set x={text}".replace("\0", ""), {})


@pytest.mark.parametrize(
    ("current", "text", "expected"),
    [
        ("sqrt", "sqrt,None,0.5", "'sqrt', None, 0.5"),
        (0.5, "sqrt,None,0.5", "'sqrt', None, 0.5"),
        ("auto", "auto,true,false", "'auto', True, False"),
        ("1.0", "1.0,1.10", "'1.0', '1.10'"),
        ("a", "a,'1',007", "'a', '1', '007'"),
        ("a", "\u201cadam\u201d,\u201csgd\u201d", "'adam', 'sgd'"),
        (0.1, "[1e-3, 1e-2]", "0.001, 0.01"),
        (5, "1e2,1e3", "100, 1000"),
        (5, "1e2..1e4:log", "100..10000:log"),
        (0.5, "1e2..1e4", "100.0..10000.0"),
        (0.5, "\u22121..1", "-1.0..1.0"),
        ((1,), "[8,4],(16,)", "(8, 4), (16,)"),
    ],
)
def test_a_space_has_the_types_that_were_meant(current, text, expected):
    assert space(text, current) == expected


@pytest.mark.parametrize(
    ("current", "text", "meant"),
    [
        (0.1, "0.001-0.1", "0.001..0.1"),
        (0.1, "1e-4\u20131e-1", "1e-4..1e-1"),
        (0.1, "0.1\u20260.5", "0.1..0.5"),
        (0.1, "loguniform(1e-4, 1e-1)", "1e-4..1e-1:log"),
        (0.1, "0,1..0,5", "0.1..0.5"),
        (0.1, "0,1,0,2", "0.1,0.2"),
        (1, "range(1,5)", "1..4"),
        (1, "1,000..10,000", "1000..10000"),
        (1, "1,000,10,000", "10000"),
    ],
)
def test_a_misspelled_space_is_refused_with_one_that_works(current, text, meant):
    with pytest.raises(mlt.Error) as refusal:
        space(text, current)
    assert meant in refusal.value.hint
    assert space(meant, current)


@pytest.mark.parametrize(
    ("option", "value", "expected"),
    [
        ("memory", "4gb", 4 * 10**9),
        ("memory", "512 mb", 512 * 10**6),
        ("memory", "4gib", 4 << 30),
        ("timeout", "90min", 5400),
        ("timeout", "1 hour 30 minutes", 5400),
        ("timeout", "1:30:00", 5400),
        ("trials", "1e2", 100),
        ("workers", 2.0, 2),
        ("algorithm", "TPE", "tpe"),
        ("when", "kind == \u201ca\u201d", 'kind == "a"'),
        ("pip", "numpy>=1,pandas", ["numpy>=1", "pandas"]),
        ("pip", "a[b,c]>=1,<2", ["a[b,c]>=1,<2"]),
        ("env", "A=1,B=2", {"A": "1", "B": "2"}),
        ("env", "LOG=info,app=debug", {"LOG": "info,app=debug"}),
        ("node_selector", "a=b,c/d=e", {"a": "b", "c/d": "e"}),
        ("set", "a=1,2,cfg['b']=[3,4], c=x", {"a": "1,2", "cfg.b": "[3,4]", "c": "x"}),
        ("set", "query=a=1,b=2", {"query": "a=1,b=2"}),
        ("set", "note='a, b=2'", {"note": "'a, b=2'"}),
        ("param", "opt=adam,sgd,epochs=1,2", {"opt": "adam,sgd", "epochs": "1,2"}),
    ],
)
def test_an_option_takes_the_usual_spellings(option, value, expected):
    assert OPTIONS[option].read(value) == expected


@pytest.mark.parametrize(
    ("option", "value", "form"),
    [
        ("memory", "512m", "512Mi"),
        ("timeout", "500ms", "90s"),
        ("trials", "1,000", "digits alone"),
        ("goal", "0,9", "0.95"),
        ("pip", "numpy pandas", "one requirement"),
        ("set", "title=First try, lr=0.1", "quotes of its own"),
        ("set", "learning-rate=1", "learning_rate"),
    ],
)
def test_an_option_refuses_what_could_be_misread(option, value, form):
    with pytest.raises(mlt.Error, match=form):
        OPTIONS[option].read(value)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("\u2013workers 2 \u2014dry\u2011run", ["--workers", "2", "--dry-run"]),
        ("--param lr=[1e-3, 1e-2] name", ["--param", "lr=[1e-3, 1e-2]", "name"]),
        ("--param lr=0.1, 0.01 --detach", ["--param", "lr=0.1, 0.01", "--detach"]),
        ("--set lr = 0.1 name", ["--set", "lr = 0.1", "name"]),
        ("--set x=1, --detach", ["--set", "x=1,", "--detach"]),
        ("--set sep=, name", ["--set", "sep=,", "name"]),
        ("--timeout 90 min name", ["--timeout", "90 min", "name"]),
        ("--description \u201cfirst try\u201d name", ["--description", "first try", "name"]),
        ("--env A=\u2018b c\u2019", ["--env", "A=b c"]),
        ("--set face=:( name", ["--set", "face=:(", "name"]),
        ("a.py -- \u2013own 1, 2", ["a.py", "--", "\u2013own", "1,", "2"]),
    ],
)
def test_a_magic_and_a_shell_give_the_same_words(line, expected):
    assert Line(line, {}).words == repaired(shlex.split(line)) == expected


def test_a_magic_keeps_pythons_own_lists_and_dicts():
    line = Line("""a=["1", '{x}', {x}] cfg.w={0: 5.0} b={x}""", {"x": 7})
    assert line.as_value(line.words, assigns=True) == [
        """a=["1", '{x}', 7]""",
        {"cfg.w": {0: 5.0}},
        {"b": 7},
    ]


def plan_of(capsys, start, **options):
    start("lr = 0.1\nloss = lr", dry_run=True, **options)
    printed = capsys.readouterr()
    return next(yaml.safe_load_all(printed.out)), printed.err


def test_the_options_of_a_search_are_settings_that_leave_a_job_alone(capsys, monkeypatch):
    write("mltrain.toml", "trials = 5\nminimize = 'loss'\nkeep-warm = '10min'\ndescription = 'x'")
    monkeypatch.setenv("MLTRAIN_PARALLEL", "'2'")

    plan, warnings = plan_of(capsys, mlt.experiment, param="lr=0.1..1", maximize="lr")
    assert (plan["search"]["trials"], plan["search"]["parallel"], warnings) == (5, 2, "")
    assert "search" not in plan_of(capsys, mlt.tfjob, framework="none")[0]
    plan_of(capsys, mlt.experiment, param="lr=0.1..1", on="cluster", image="python:3.11")


@pytest.mark.parametrize(
    ("variable", "advice"),
    [
        ("MLTRAIN_WOKERS", "Did you mean MLTRAIN_WORKERS?"),
        ("mltrain_workers", "Did you mean MLTRAIN_WORKERS?"),
        ("MLTRAIN_DRY_RUN", "`--dry-run`"),
        ("MLTRAIN_SET", "`--set`"),
    ],
)
def test_a_variable_that_is_no_setting_is_warned_of(capsys, monkeypatch, variable, advice):
    monkeypatch.setenv(variable, "2")
    _, warning = plan_of(capsys, mlt.tfjob, framework="none")
    assert warning.startswith(f"Warning: {variable} is ignored")
    assert advice in warning


def test_no_variable_that_the_product_reads_is_warned_of(monkeypatch, tmp_path):
    sources = (path.read_text() for path in (ROOT / "jupyter_mltrain").rglob("*.py"))
    variables = {name for source in sources for name in re.findall(r'"(MLTRAIN_\w+)"', source)}
    with monkeypatch.context() as patch:
        for variable in variables:
            patch.setenv(variable, "1")
        assert mltrain_settings.load(tmp_path).warnings == []
    assert "MLTRAIN_NCCL" in variables


def test_set_keeps_a_variable_reference_as_text_in_a_spec(capsys):
    container = {
        "name": "main",
        "image": "python:3.11",
        "command": ["echo", "--label=a", "b"],
        "env": [{"name": "TAG", "value": "c"}],
    }
    pod = {"restartPolicy": "Never", "containers": [container]}
    spec = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "text"}}
    changes = ["label=$(TAG)", "TAG=$$5", "spec.template.spec.containers.0.command.2=$(TAG)"]

    run = mlt.apply(spec | {"spec": {"template": {"spec": pod}}}, on="local", set=changes).wait()
    assert run.logs() == "--label=$(TAG) $(TAG)\n"
    assert run.parameters == {"label": "$(TAG)", "TAG": "$$5"}


def test_set_keeps_a_variable_reference_as_text_in_submarines_fields(capsys):
    meta = {"name": "text", "framework": "TensorFlow", "cmd": "true", "envVars": {"TAG": "a"}}
    tasks = {"Worker": {"replicas": 1, "resources": "cpu=1,memory=512M"}}
    spec = {"meta": meta, "environment": {"image": "python:3.11"}, "spec": tasks}
    changes = ["meta.cmd=echo $(TAG)", "meta.envVars.TAG=$(HOME)"]

    mlt.apply(spec, on="cluster", dry_run=True, set=changes)
    printed = capsys.readouterr().out
    assert "- $$(TAG)\n" in printed
    assert "value: $$(HOME)\n" in printed


def test_a_deleted_folder_and_a_fault_of_ours_are_coded_errors(tmp_path, monkeypatch):
    with pytest.raises(mlt.Error) as fault, only_our_errors():
        OPTIONS["absent"]
    assert (fault.value.code, len(fault.value.lines())) == ("internal-error", 2)

    gone = tmp_path / "gone"
    gone.mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(mlt.Error) as refusal:
        mlt.tfjob("pass")
    assert refusal.value.code == "no-folder"
