"""How values flow through a pipeline: branches, loops, deletions, metrics and stopping."""

import json

import pytest
from support.commands import mltrain
from support.runs import codes, failure_of
from support.waiting import gate, until

import jupyter_mltrain as mlt

EITHER = {"left": ("w = 10", {"when": "big"}), "right": ("w = 20", {"when": "not big"})}


def start(options=None, /, **sources):
    """Each step is source text, or that with options."""
    pairs = {name: s if isinstance(s, tuple) else (s, {}) for name, s in sources.items()}
    steps = [mlt.step(source, name, **given) for name, (source, given) in pairs.items()]
    return mlt.pipeline(steps, **options or {})


def skipped(run):
    until(lambda: run.status.is_final)
    return [name for name, step in run.steps.items() if step.status == "Skipped"]


def test_either_or_branches_are_joined():
    after = {"join": "w = w + 1", "last": "result = w", "only_left": ("pass", {"after": "left"})}
    run = start(size="big = False", **EITHER, **after).wait()
    assert (run.outputs["result"], skipped(run), codes(run)) == (21, ["left", "only_left"], [])

    ordered = EITHER | {"right": ("w = 20", {"when": "not big", "after": "left"})}
    assert start(size="big = False", **ordered, **after).wait().outputs["result"] == 21
    assert start(size="big = True", **ordered, **after).wait().outputs["result"] == 11


def test_a_join_of_no_branch_of_both_and_of_one_that_failed():
    def joined(left, right, size="big = 1"):
        branches = {"left": ("w = 10", {"when": left}), "right": ("w = 20", {"when": right})}
        return start(size=size, **branches, join="result = w")

    run = joined("False", "False")
    assert skipped(run) == ["left", "right", "join"]
    assert "`w`, and every step that assigns it was skipped" in run.steps["join"].reason
    run = joined("True", "True").wait()
    assert (run.outputs["result"], codes(run)) == (20, ["several-branches"])
    run = joined("True", "big", size="big = 1 / 0")
    assert skipped(run) == ["right", "join"]


def test_steps_under_the_same_condition_are_no_either_or():
    with pytest.raises(mlt.Error, match="both `a` and `b`"):
        start(gate=("x = 1", {"when": "True"}), a="w = x", b="w = -x", c="print(w)")


def test_items_change_a_value_as_a_loop_does():
    loop = "scores[n] = total\ntotal += n\nsquare = n * n"
    sources = {
        "make": "scores = {}; total = 0; report = {'scores': scores}",
        "each": (loop, {"for_each": "n=[3, 1, 2]"}),
        "none": ("total += n", {"for_each": "n=[]"}),
        "use": "seen = list(scores.items()), total, square",
    }
    for is_cached in (False, True):
        run = start(**sources).wait()
        assert run.outputs["seen"] == ([(3, 0), (1, 3), (2, 4)], 6, [9, 1, 4])
        assert (run.outputs["report"], run.outputs["total"]) == ({"scores": {3: 0, 1: 3, 2: 4}}, 6)
        assert run.steps["each"].cached == is_cached

    each = ("box.append(1 / n); size = len(box)", {"for_each": "n=[1, 0, 2]", "out": "size"})
    run = start(make="box = []", each=each)
    assert "ZeroDivisionError" in failure_of(run).message
    assert [item.status for item in run.steps["each"].items] == ["Succeeded", "Failed", "Skipped"]


def test_a_change_that_the_text_does_not_show_is_never_lost():
    make = "numbers = iter([5, 6, 7])"
    run = start(make=make, each=("x = next(numbers)", {"for_each": "n=range(2)"}))
    failure = failure_of(run)
    assert (failure.code, "`numbers`" in failure.message) == ("changed-in-loop", True)

    each = ("x = next(numbers)", {"for_each": "n=range(2)", "parallel": 1})
    run = start(make=make, each=each, use="rest = list(numbers), x").wait()
    assert run.outputs["rest"] == ([7], [5, 6])

    with pytest.raises(mlt.Error, match="changes its item `box` in place"):
        start(make="boxes = [[]]", each=("box.append(1)", {"for_each": "box=boxes"}))


@pytest.mark.thorough
def test_reading_a_model_or_groups_is_no_change_and_training_is():
    make = """
        import keras, numpy as np, pandas as pd
        x = np.ones((4, 2))
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        groups = pd.DataFrame({"a": [1], "b": [2]}).groupby("a")
        def use(model, how): return getattr(model, how)(x, x[:, 0] + 5, verbose=0)
    """
    each = ("groups.get_group(1); use(model, how);", {"for_each": "how=evaluate,fit"})
    run = start(make=make, each=each)

    assert "how='fit', worker-0: It changed `model` in place" in failure_of(run).message
    assert run.steps["each"].items[0].status == "Succeeded"


def test_the_items_of_a_set_are_in_the_notebooks_order(notebook):
    notebook.run("words = set('abcd')\nlabels = list('vwxyz')")
    notebook.run("%%step own --for-each word=words\nloud = word.upper()")
    notebook.run("%%step made --for-each label=set(labels)\nseen = label")
    notebook.run("%%step make\nletters = set('ghij')")
    notebook.run("%%step passed --for-each letter=letters\npassed = letter")
    notebook.run("%pipeline --as run")

    assert notebook.value("loud == [word.upper() for word in words]")
    assert notebook.value("seen == list(set(labels)), passed == list(letters)") == (True, True)
    assert notebook.value("run.findings") == []
    built_later = ("pass", {"for_each": "letter=set(letters)"})
    assert codes(start(make="letters = 'ab'", each=built_later).wait()) == ["set-order"]


def test_del_reaches_later_steps_and_the_notebook(notebook):
    notebook.run("own, temporary = 1, 2")
    notebook.run("%%step make\na = 1")
    notebook.run("%%step drop\ndel a, own\ntemporary = 3\ndel temporary")
    notebook.run("%%step look\ntry: seen = a\nexcept NameError: seen = 'gone'")
    for _ in range(2):  # the second run must not miss `own`
        notebook.run("%pipeline --as run")
        left = "[name for name in ('a', 'own', 'temporary') if name in globals()]"
        assert notebook.value(f"dict(run.outputs), {left}") == ({"seen": "gone"}, [])


def test_a_skipped_step_leaves_no_earlier_value(notebook):
    notebook.run("quality, note = 0.95, 'draft'")
    notebook.run("%%step score\nauc = quality")
    notebook.run('%%step publish --when "auc > 0.9"\nreleased = note = kept = auc')
    notebook.run("%pipeline --as first")
    notebook.run("quality, kept = 0.5, 'mine'")
    cell = notebook.run("%pipeline")

    assert notebook.value("auc, 'released' in dir(), note, kept") == (0.5, False, "draft", "mine")
    assert "`released`" in cell.stderr
    assert notebook.value("first.name") in cell.stderr


def test_what_steps_log_is_the_pipelines_too():
    log = "import jupyter_mltrain as mlt\n"
    sources = {
        "train": log + "def f(): pass\nfor x in (3, 2): mlt.log(loss=x)",
        "more": ("mlt.log(loss=n)", {"for_each": "n=[1, 0.5]"}),
        "test": "mlt.log(auc=0.75)",
        "never": ("pass", {"when": "False"}),
    }
    for _ in range(2):  # then with all reused
        run = start({"name": "logging"}, **sources).wait()
        assert run.history == {"loss": [3, 2, 1, 0.5], "auc": [0.75]}
        assert run.steps["more"].history == {"loss": [1, 0.5]}
        assert (dict(run.outputs), run.outputs["f"].__name__) == ({"x": 2}, "f")

    assert list(run.plot("loss").data[0].x) == [1, 2, 3, 4]
    assert "loss=0.5 auc=0.75 steps=3/4 skipped=1" in mltrain("list", "logging").stdout
    shown = json.loads(mltrain("show", run.name, "--json").stdout)
    assert (shown["history"], shown["steps"][0]["outputs"]) == (run.history, {"x": "2"})


def test_stop_on_a_step_with_items_stops_them_all():
    each = (gate() + "y = n", {"for_each": "n=range(4)", "parallel": 2})
    waiting = ("pass", {"after": "other"})
    run = start(each=each, use="z = y", other=gate(), waiting=waiting, also_waiting=waiting)
    step = run.steps["each"]
    until(lambda: [item.status for item in step.items].count("Running") == 2)
    assert "Stopped" in mltrain("stop", step.name).stdout
    run.steps["waiting"].stop()

    assert [item.status for item in step.items] == ["Stopped"] * 4
    assert (step.status, run.steps["use"].status, run.status) == ("Stopped", "Skipped", "Running")
    until(lambda: run.steps["other"].status == "Running")
    run.stop()
    assert "2 of 5 steps · 2 stopped, 1 skipped, 2 not started" in run._repr_html_()
