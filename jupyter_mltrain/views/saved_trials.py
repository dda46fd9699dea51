"""Chooses the rows of a search that a notebook saves: all that fit, from the most telling."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable

from ..records.trials import SearchSnapshot, Trial
from ..runtime.events import Status
from . import table
from .model import TrialRow

_BUDGET = 46_000  # bytes in the notebook's file
_BYTES_OF_A_PARAMETER = 400  # in the rest of the output
_LEAST_BUDGET = 10_000
_MARGIN = 8  # the spaces before each line of a row in that file
_MOST_ROWS = 200  # more never fit
_MOST_METRICS = 5


def rows(state: SearchSnapshot, row_of: Callable[[Trial], TrialRow]) -> list[TrialRow]:
    """Return the rows. Of what the filter sees, each has only the metrics that its cells lack."""
    trials = _most_telling(state)
    columns = table.columns(state, table.other_metrics(state, trials)[:_MOST_METRICS])
    in_cells = table.columns(state, ())
    metrics = {name: column for name, column in columns.items() if name not in in_cells}
    budget = max(_BUDGET - _BYTES_OF_A_PARAMETER * len(state.search.space), _LEAST_BUDGET)
    kept = []
    size = 0
    for trial in trials:
        row = row_of(trial)
        values = {name: column(trial) for name, column in metrics.items()}
        row.fields = {name: str(value) for name, value in values.items() if value is not None}
        text = json.dumps(vars(row), indent=1)
        size += len(text) + _MARGIN * text.count("\n")
        if size > budget:
            break
        kept.append(row)
    return kept


def _most_telling(state: SearchSnapshot) -> list[Trial]:
    """Return, in turn, a leading trial, one that beat all before it, and one that has failed."""
    improving = {number for number, _ in table.best_so_far(state)}
    trials = state.trials.values()
    groups = [
        table.leading(state, _MOST_ROWS),
        [trial for trial in trials if trial.number in improving][:_MOST_ROWS],
        [trial for trial in trials if trial.status is Status.FAILED][:_MOST_ROWS],
    ]
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*groups))
    return list({trial.key: trial for trial in in_turn if trial}.values())[:_MOST_ROWS]
