"""What a notebook saves of a large search or pipeline is small, and keeps what matters."""

import random
from dataclasses import asdict, replace

import nbformat
import pytest
from support.files import ROOT

from jupyter_mltrain.records.folder import EventReader, RunFolder
from jupyter_mltrain.records.steps import Node
from jupyter_mltrain.runtime import events
from jupyter_mltrain.runtime.events import Failure, Status
from jupyter_mltrain.runtime.spaces import Range, Space
from jupyter_mltrain.views import browser, html, table, text

MESSAGE = "worker-0 raised RuntimeError: The batch of 512 images does not fit in the memory."
FAILURE = Failure("code-error", MESSAGE, "The traceback shows where.", traceback="line\n" * 900)


def stored(path):
    folder = RunFolder(ROOT / "tests/stored" / path)
    record = folder.read_record()
    return folder, record, EventReader(folder, record).refresh()


def saved(folder, record, state):
    """Return the view, and the size of a notebook that has all the forms of its output."""
    view = browser.saved_view(folder, record, state)
    forms = {"text/html": html.render(state, []), "text/plain": text.render(state, [])}
    forms["application/vnd.mltrain.run+json"] = asdict(view)
    cell = nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("display_data", forms)])
    return view, len(nbformat.writes(nbformat.v4.new_notebook(cells=[cell])).encode())


@pytest.mark.parametrize(("count", "parameters"), [(60, 4), (5000, 4), (300, 40)])
def test_a_search(count, parameters):
    folder, record, state = stored("format-2/runs/stored-grjw")
    space = Space({f"learning_rate_{n}": Range(0.0, 1.0) for n in range(parameters)})
    state.search = replace(state.search, space=space)
    chance = random.Random(1).random
    for number in range(4, count + 1):
        key = str(number)
        state.apply(events.TrialAdded(key, number, {name: repr(chance()) for name in space}))
        for metric in (state.search.objective.metric, "val_loss") if count < 1000 else ():
            values = [chance() for _ in range(100)]
            state.apply(events.TrialCurveChanged(key, metric, 0, list(range(100)), values))
        ending = (Status.SUCCEEDED, chance(), "") if number % 7 else (Status.FAILED, None, MESSAGE)
        metrics = {f"validation_{n}": chance() for n in range(8)}
        state.apply(events.TrialChanged(key, *ending, 1, 9, metrics, failure=None))

    view, size = saved(folder, record, state)

    assert size < 100_000
    numbers = {row.number for row in view.search.rows}
    assert {7, state.best.number} <= numbers
    if parameters == 4:
        assert {number for number, _ in table.best_so_far(state)[:-1]} <= numbers
    if count == 60:
        assert len(numbers) == count


@pytest.mark.parametrize("count", [30, 60, 100, 500])
def test_a_pipeline(count):
    folder, record, state = stored("format-3/runs/stored-pq6w")
    state.nodes = {}
    for n in range(count):
        after = [f"train-{other}" for other in (n - 20, n - 19) if other >= 0]
        node = Node(f"train-{n}", f"train_efficientnet_v2_{n}", after=after, started=1, finished=9)
        node.status = Status.SUCCEEDED
        node.inputs = {f"table_{other}": "DataFrame of 60,000 rows" for other in range(50)}
        if n >= count - 12:
            node = replace(node, status=Status.FAILED, reason=MESSAGE, failure=FAILURE)
        state.nodes[node.key] = node

    view, size = saved(folder, record, state)

    assert size < 100_000
    assert len(view.pipeline.nodes) + view.pipeline.left_out == count
    assert sum(node.status is Status.FAILED for node in view.pipeline.nodes) == 12
