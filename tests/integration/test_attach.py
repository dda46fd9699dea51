"""`attach` brings a run's changes in, and loses none that the notebook has made since."""

import pytest
from support.kernels import Notebook
from support.runs import DIGITS

SET_UP = """
import dataclasses, random, numpy as np
@dataclasses.dataclass
class Config:
    lr: float = 0.1
    size: int = 1
results, log, seen = {"base": 0, "old": 0, "nested": {}}, [0], {0}
scores, config = np.full(3, np.nan), Config()
alias = log
"""
CHANGE = """
results["{name}"] = results["nested"]["{name}"] = {n}
log.append({n}); alias.append(-{n}); seen.add({n}); scores[{n}] = {n}
"""
STATE = "results, log, alias is log, seen, scores.tolist(), vars(config)"


def detach(notebook, name, code):
    notebook.run(f"%%tfjob {name} --framework none --detach\n{code}")


def test_changes_to_different_parts_are_merged(notebook):
    notebook.run(SET_UP)
    detach(notebook, "a", CHANGE.format(name="a", n=1) + "config.lr = 0.5; last = 'a'")
    detach(notebook, "b", CHANGE.format(name="b", n=2) + "del results['old']; last = 'b'")
    notebook.run(
        "results['own'] = 3; log.append(3); seen.remove(0); scores[0] = 3; config.size = 3"
    )
    assert not notebook.run("%mltrain attach a\n%mltrain attach b").stderr
    assert notebook.value(STATE) == (
        {"base": 0, "nested": {"a": 1, "b": 2}, "own": 3, "a": 1, "b": 2},
        [0, 3, 1, -1, 2, -2],
        True,
        {1, 2},
        [3, 1, 2],
        {"lr": 0.5, "size": 3},
    )
    assert notebook.value("last") == "b"


def test_in_a_conflict_the_notebooks_value_stays_and_is_named(notebook):
    notebook.run(SET_UP + "total = gone = 0; history = []; shared = [1]; holder = {'s': shared}")
    code = "results['base'] = 1; total += 1; fresh = free = 1; history = [1]; del gone\n"
    detach(notebook, "c", code + "summary = [results]; shared.append(2); holder; random.random()")
    notebook.run("results['base'] = total = fresh = gone = holder['t'] = 5; history.append(5)")
    notebook.run("random.seed(1); expected = random.random(); random.seed(1)")
    said = notebook.run("%mltrain attach c").stderr
    for name in ("results", "total", "fresh", "gone", "history"):
        assert f"`{name}` was not updated" in said
    assert notebook.value("results['base'], total, fresh, gone, history") == (5, 5, 5, 5, [5])
    assert notebook.value("free, holder, holder['s'] is shared") == (1, {"s": [1, 2], "t": 5}, True)
    assert notebook.value("random.random() == expected")
    notebook.run(next(line for line in said.split("`") if line.startswith("total = ")))
    assert notebook.value("total") == 1


def test_a_new_kernel_merges_what_it_can_and_sets_the_rest_aside(notebook):
    notebook.run(SET_UP)
    detach(notebook, "d", CHANGE.format(name="d", n=1) + "config.lr = 0.5; score = 1")
    with Notebook() as other:
        other.run(f"%load_ext jupyter_mltrain\n{SET_UP}")
        other.run("results['own'] = config.size = score = 3; scores[:] = [3, np.nan, 3]")
        assert "`score`" in other.run("%mltrain attach d").stderr
        assert other.value("score, before_attach") == (1, {"score": 3})
        other.run("log.append(3)")
        assert not other.run("%mltrain attach d").stderr
        assert other.value(STATE) == (
            {"base": 0, "old": 0, "nested": {"d": 1}, "own": 3, "d": 1},
            [0, 1, -1, 3],
            True,
            {0, 1},
            [3, 1, 3],
            {"lr": 0.5, "size": 3},
        )


def test_attributes_of_modules_and_classes_keep_the_notebooks_changes(notebook, tmp_path):
    (tmp_path / "attach_helpers.py").write_text("SEEN = {}\nFREE = 0")
    notebook.run("import attach_helpers as helpers\nclass Settings: lr = size = 0")
    detach(notebook, "e", "helpers.SEEN['run'] = helpers.FREE = Settings.lr = Settings.size = 1")
    notebook.run("helpers.SEEN['own'] = Settings.lr = 2")
    said = notebook.run("%mltrain attach e").stderr
    assert "`attach_helpers.SEEN` was not updated" in said
    assert "`Settings.lr` was not updated" in said
    state = "helpers.SEEN, helpers.FREE, Settings.lr, Settings.size"
    assert notebook.value(state) == ({"own": 2}, 1, 2, 1)
    notebook.run("%mltrain attach e")
    assert notebook.value("helpers.SEEN") == {"run": 1}
    assert notebook.value("before_attach['attach_helpers.SEEN']") == {"own": 2}


@pytest.mark.thorough
def test_a_model_that_was_only_used_meanwhile_is_trained_in_place(notebook):
    notebook.run(DIGITS + "model = same = build()")
    notebook.run("other = build()")
    code = "model.fit(x, y, batch_size=120); other.fit(x, y)"
    notebook.run(f"%%tfjob trained --detach\n{code}")
    notebook.run("model.predict(x); model.evaluate(x, y); other.set_weights(model.get_weights())")
    said = notebook.run("%mltrain attach trained").stderr
    assert "`other` was not updated" in said
    assert "`model`" not in said
    assert notebook.value("gap(other, model) > 0, int(other.optimizer.iterations)") == (True, 0)
    assert notebook.value("same is model, int(model.optimizer.iterations)") == (True, 2)
