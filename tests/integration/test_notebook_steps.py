"""A pipeline follows the notebook's cells, in a front end that lacks our extension."""

import random

import pytest
from support.random_pipelines import VARIABLES, RandomNotebook

TOP = "%load_ext jupyter_mltrain"
PIPELINE = "%pipeline --as run"
TEN, DOUBLE, TWO = "%%step ten\nv = 10", "%%step double\nv = v * 2", "%%step two\nv = v + 2"
HUNDRED, LAST = "%%step hundred\nv = v + 100", "%%step last\nresult = v"


def run_cells(notebook, *cells, metadata=lambda cell: {}):
    """Send them all at once, as Run All does."""
    requests = []
    for cell in cells:
        content = {"code": cell, "silent": False, "store_history": True}
        message = notebook.client.session.msg("execute_request", content, metadata=metadata(cell))
        notebook.client.shell_channel.send(message)
        requests.append(message["header"]["msg_id"])
    shown = [notebook.finish(request) for request in requests]
    assert [cell.error for cell in shown if cell.error] == []
    return shown[-1]


def outcome(notebook, *cells, **keywords):
    run_cells(notebook, *cells, PIPELINE, **keywords)
    return notebook.value("result, [finding.code for finding in run.findings]")


def test_run_all_is_enough_and_a_doubt_is_said(notebook):
    assert outcome(notebook, TOP, TEN, DOUBLE, TWO, LAST) == (22, [])
    assert outcome(notebook, TOP, TEN, TWO, DOUBLE, LAST) == (24, [])
    assert outcome(notebook, TEN, DOUBLE, TWO, LAST) == (22, [])

    for cells in ([HUNDRED], []):
        assert outcome(notebook, *cells) == (22, ["step-order"])
    assert "around `hundred`" in notebook.value("run.findings[0].message")
    assert outcome(notebook, TOP, TEN, DOUBLE, TWO, HUNDRED, LAST) == (122, [])

    assert outcome(notebook, TOP, TEN, TWO, HUNDRED, LAST) == (112, ["step-left-out"])
    assert outcome(notebook, TOP, TEN, DOUBLE, TWO, HUNDRED, LAST) == (122, [])

    # Neither edits in any order nor a step with variables of its own raise a doubt.
    edits = [f"{cell} + 0" for cell in (TWO, DOUBLE)]
    assert outcome(notebook, *edits, "%%step apart\nother = 1") == (122, [])
    assert outcome(notebook, HUNDRED, TEN) == (122, ["step-order"])


def test_a_deletion_that_is_undone_is_reported_with_every_cell(notebook):
    def metadata(cell):
        return {"cellId": cell, "deletedCells": [DOUBLE]}

    run_cells(notebook, TOP, TEN, DOUBLE, TWO, LAST, metadata=lambda cell: {"cellId": cell})
    assert outcome(notebook, metadata=metadata) == (12, [])
    assert outcome(notebook, TOP, TEN, DOUBLE, TWO, LAST, metadata=metadata) == (22, [])


def test_one_cell_can_declare_several_steps(notebook):
    loop = "for n in 'ab': get_ipython().run_cell_magic('step', n, 'v = v * 3')"
    assert outcome(notebook, TEN, loop, LAST, metadata=lambda cell: {"cellId": cell}) == (90, [])


@pytest.mark.parametrize(
    "seed", [2, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(3, 13))]
)
def test_an_edited_pipeline_agrees_with_a_fresh_run(notebook, seed):
    def run_all(options=""):
        run_cells(notebook, *random_notebook.cells(), f"%pipeline {options}")
        return notebook.value(f"{{name: globals().get(name) for name in {VARIABLES}}}")

    random_notebook = RandomNotebook(random.Random(seed))
    edits = []
    for _ in range(5):
        assert run_all() == random_notebook.expected(), edits
        edits += [random_notebook.edit(), random_notebook.edit()]
    edited = run_all()
    notebook.run("%reset -f")

    assert edited == run_all("--no-cache") == random_notebook.expected(), edits
