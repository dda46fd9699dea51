"""Makes a table of a search's trials: its columns, its order, and its forms as text and CSV."""

from __future__ import annotations

import csv
import heapq
import io
import itertools
import math
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from ..records.trials import SearchSnapshot, Trial
from ..runtime.spaces import value_of
from . import trial_filter, wording
from .trial_filter import Searchable

BEST_MARK = "★"

Column = Callable[[Trial], Any]  # reads a trial's value
Columns = dict[str, Column]

# labextension/src/csv.ts has the same rule.
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?|-inf", re.ASCII)


def columns(state: SearchSnapshot, metrics: Iterable[str]) -> Columns:
    """Return the columns, with the objective, the parameters and these metrics in the middle.

    One whose name is taken gets its group as a prefix, as in `params.status`.
    """
    first: Columns = {
        "trial": lambda trial: trial.number,
        "name": state.name_of,
        "status": lambda trial: str(trial.status),
    }
    last: Columns = {"seconds": seconds, "reason": lambda trial: trial.reason}

    def add(group: str, name: str, column: Column) -> None:
        is_taken = name in first or name in last
        first[f"{group}.{name}" if is_taken else name] = column

    add("objective", state.search.objective.metric, lambda trial: trial.value)
    for name in state.search.space:
        add("params", name, partial(_parameter, name))
    for name in metrics:
        add("metrics", name, partial(_metric, name))
    return first | last


def other_metrics(state: SearchSnapshot, trials: Iterable[Trial]) -> list[str]:
    """Return the names of the metrics that these trials have beside the objective."""
    names = dict.fromkeys(name for trial in trials for name in (*trial.metrics, *trial.curves))
    names.pop(state.search.objective.metric, None)
    return list(names)


def seconds(trial: Trial) -> float | None:
    """Return how long a trial has run, or None if it has not started."""
    if not trial.started:
        return None
    end = trial.finished or time.time()
    return round(max(end - trial.started, 0), 3)


def leading(state: SearchSnapshot, count: int) -> list[Trial]:
    """Return what a short table shows: the trials that are active, and then the best."""
    active = list(itertools.islice(state.active.values(), count // 2))
    ended = (trial for trial in state.trials.values() if trial.status.is_final)
    return [*active, *heapq.nsmallest(count - len(active), ended, key=state.cost)]


def best_so_far(state: SearchSnapshot) -> list[tuple[int, float]]:
    """Return the number and value of each trial that beat all before it.

    The last value comes again at the last trial, so that a line reaches the end of the plot.
    """
    improvements: list[Trial] = []
    for trial in state.ranked():
        if not improvements or state.cost(trial) < state.cost(improvements[-1]):
            improvements.append(trial)
    points = [(trial.number, trial.value or 0) for trial in improvements]
    if points:
        points.append((state.last_number, points[-1][1]))
    return points


def searchable(known: Columns, trial: Trial, longest: int | None = None) -> Searchable:
    """Return what a filter sees of a trial, with each value cut to `longest` characters."""
    values = {name: column(trial) for name, column in known.items()}
    fields = {name: str(value)[:longest] for name, value in values.items() if value is not None}
    for name, text in trial.params.items():
        if text == "None":  # a value, unlike that of a parameter which was not varied
            fields[_column_of_parameter(name, known)] = text
    texts = (str(trial.status), trial.reason, *trial.params.values())
    return Searchable(fields, " ".join(text[:longest] for text in texts).lower())


def select(state: SearchSnapshot, sort: str | None, words: str | None) -> tuple[list[Trial], str]:
    """Return the trials that pass a filter, in the order of a column or else from the best.

    With them comes a note on why none has passed, or "".
    """
    known = columns(state, other_metrics(state, state.trials.values()))
    chosen = sorted(state.trials.values(), key=state.cost)
    note = ""
    if words:
        seen = [searchable(known, trial) for trial in chosen]
        terms = trial_filter.Filter(words, known, seen)
        chosen = [trial for trial, each in zip(chosen, seen, strict=True) if terms.passes(each)]
        note = "" if chosen else terms.why_none()
    if sort:
        column = known[trial_filter.column_named(sort, known)]
        chosen.sort(key=lambda trial: sort_key(column(trial)))
    return chosen, note


def records(state: SearchSnapshot, trials: list[Trial]) -> tuple[list[str], list[list[Any]]]:
    """Return the names of all columns, and each trial's values in them."""
    known = columns(state, other_metrics(state, trials))
    rows = [[column(trial) for column in known.values()] for trial in trials]
    return list(known), rows


def mixed_parameters(state: SearchSnapshot) -> list[str]:
    """Return the columns of the parameters whose values are not all of one type.

    A float that some trials lack is not among them, as NaN can stand for that.
    """
    known = columns(state, ())
    mixed = []
    for name in state.search.space:
        texts = {trial.params.get(name) for trial in state.trials.values()}
        kinds = {type(value_of(text)) for text in texts if text is not None}
        if len(kinds) > 1 or (None in texts and kinds != {float}):
            mixed.append(_column_of_parameter(name, known))
    return mixed


def _column_of_parameter(name: str, known: Columns) -> str:
    return f"params.{name}" if f"params.{name}" in known else name


def as_csv(state: SearchSnapshot, trials: list[Trial]) -> str:
    heading, rows = records(state, trials)
    return csv_text([heading, *rows])


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Return rows as CSV, in which text stays text."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_escape_formula, row) for row in rows)
    return text.getvalue()


def as_text(state: SearchSnapshot, trials: list[Trial]) -> list[tuple[str, ...]]:
    """Return a heading and rows for people to read, with short numbers."""
    heading = ("Trial", "Status", state.search.objective.metric, *state.search.space, "Time", "")
    values = {
        name: wording.parameter_values(trial.params.get(name, "''") for trial in trials)
        for name in state.search.space
    }
    return [heading, *(_text_row(state, trial, values) for trial in trials)]


def _text_row(
    state: SearchSnapshot, trial: Trial, values: dict[str, dict[str, str]]
) -> tuple[str, ...]:
    """Return a trial's cells. `values` has the short forms of each parameter's values."""
    taken = seconds(trial)
    return (
        f"{trial.number} {BEST_MARK}" if trial is state.best else str(trial.number),
        wording.status(trial.status),
        "" if trial.value is None else wording.number(trial.value),
        *(short[trial.params.get(name, "''")] for name, short in values.items()),
        "" if taken is None else wording.duration(taken),
        wording.shortened(wording.cause(trial.reason), 70),
    )


def _parameter(name: str, trial: Trial) -> Any:
    return value_of(trial.params[name]) if name in trial.params else None


def _metric(name: str, trial: Trial) -> float | None:
    """Return a metric's last value. Until the trial has ended, only its curves tell that."""
    curve = trial.curves.get(name)
    return trial.metrics.get(name, curve.values[-1] if curve and curve.values else None)


def sort_key(value: Any) -> tuple[int, float, str]:
    """Return a key that puts numbers first, then all else as text, and then what is missing."""
    if value is None:
        return 2, 0, ""
    if type(value) is int or (type(value) is float and not math.isnan(value)):
        return 0, value, ""
    return 1, 0, str(value).lower()


def _escape_formula(cell: Any) -> Any:
    """Put a quote before text that a spreadsheet would run as a formula, unless it is a number."""
    if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
