"""Parameters that are only varied under a condition, and points to start from."""

import pytest
from support.commands import mltrain
from support.files import write

import jupyter_mltrain as mlt

CODE = "kind = 'adam'; momentum = 0.25 * 2; size = 1\nloss = momentum + size + len(kind)"
SPACE = {"momentum": "0.0..0.1:0.1 if kind == 'sgd'", "kind": "adam,sgd"}


def test_a_cell_has_its_own_value_where_a_parameter_is_not_varied(notebook):
    notebook.run("momentum = 7.0; size = 1; cfg = {'decay': 0.5}")
    notebook.run("""
        %%experiment --maximize score --param "momentum=0.0..0.9:0.9 if kind == 'sgd'" \\
            --param kind=adam,sgd --param size=1,2 --param "cfg.decay=1,2 if size > 1" \\
            --start kind=sgd,momentum=0.9,size=1 --start {dict(size=2, kind="adam")} --as run
        score = momentum + size * len(kind) + cfg["decay"]
    """)
    points = notebook.value("[trial.params for trial in run.trials]")

    assert points[0] == {"kind": "sgd", "momentum": 0.9, "size": 1}
    assert points[1].items() >= {"kind": "adam", "size": 2}.items()
    assert len(points) == 9
    assert notebook.value("[trial.value for trial in run.trials]") == [
        each.get("momentum", 7) + each["size"] * len(each["kind"]) + each.get("cfg.decay", 0.5)
        for each in points
    ]
    assert notebook.value("kind, momentum, run.best.clone().wait().outputs['score']") == (
        "adam",
        7,
        17,
    )
    assert notebook.value("sorted(run.importance())") == ["cfg.decay", "kind", "momentum", "size"]
    assert notebook.value("int(run.to_dataframe()['momentum'].isna().sum())") == 3
    assert notebook.value("len(run.plot(kind='parallel').data[0].dimensions)") == 5


def test_conditions_hold_for_a_function_and_when_it_is_resumed():
    def train(kind, momentum=0.5):
        return momentum + len(kind)

    first = mlt.experiment(train, minimize="loss", params=SPACE, algorithm="grid", trials=1).wait()
    run = mlt.experiment(train, resume=first.name).wait()

    assert sorted(trial.value for trial in run.trials) == [3, 3.1, 4.5]


def test_conditions_and_a_start_from_a_shell():
    script = write("cond.py", CODE)
    space = [word for pair in SPACE.items() for word in ("--param", "=".join(pair))]
    mltrain("run", script, "--minimize", "loss", *space, "--start", "kind=adam", "--trials", "1")

    assert [(t.params, t.value) for t in mlt.get("cond").trials] == [({"kind": "adam"}, 5.5)]
    assert "momentum" in mltrain("trials", "cond").stdout


def test_a_later_step_reads_what_the_best_trial_had():
    tune = mlt.step(CODE, "tune", maximize="loss", params=SPACE, start={"kind": "sgd"})
    run = mlt.pipeline([tune, mlt.step("seen = kind, momentum", "use")]).wait()

    assert run.outputs["seen"] == ("adam", 0.5)


def test_katib_refuses_both():
    options = {"on": "cluster", "dry_run": True}
    for more, words in [
        ({"params": SPACE}, "condition"),
        ({"params": {"size": "1..3"}, "start": "size=2"}, "--start"),
    ]:
        with pytest.raises(mlt.Error, match=f"Katib .*{words}"):
            mlt.experiment(CODE, minimize="loss", engine="katib", **more, **options)


def test_what_cannot_be_meant_is_refused_before_any_trial(notebook):
    refusals = {
        '--param "momentum=0..1 if kind == sgd"': "reads `sgd`, which the search does not vary",
        "--param \"momentum=0..1 if kind == 'SGD'\"": "is never true",
        "--param \"momentum=0..1 if kind = 'sgd'\"": "cannot be read",
        '--param "momentum=0..1 if len(kind) > 3"': "cannot be read",
        '--param "momentum=0..1 if"': "cannot be read",
        '--param "momentum=0..1 if size" --param "size=1,2 if momentum"': "in a circle",
        "--start knd=sgd": "`kind`",
        "--start kind=other": "not in its space",
        "--start sgd": "NAME=VALUE",
        "--param size=1..9:2 --start size=2": "not in its space",
        "--param size=1..9 --start size=1e400": "size",
        "--start kind=adam --start kind=sgd --trials 1": "--trials 2",
        "--param \"size=1,2 if kind == 'sgd'\" --start kind=adam,size=1": "only varied if",
        "--minimize size": "one objective",
    }
    before = mlt.runs()
    for options, words in refusals.items():
        line = f"%%experiment --minimize loss --param kind=adam,sgd {options}"
        assert words in notebook.fail(f"{line}\n{CODE}"), options
    for objectives in (["loss", "size"], "loss,size"):
        with pytest.raises(mlt.Error, match="one objective"):
            mlt.experiment(CODE, minimize=objectives, params=SPACE)
    assert mlt.runs() == before
