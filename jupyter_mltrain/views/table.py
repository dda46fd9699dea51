"""A search's trials as a table: its columns, its order, its filter, and CSV."""

from __future__ import annotations

import csv
import heapq
import io
import itertools
import re
import time
from collections.abc import Callable, Iterable
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from ..errors import Error, did_you_mean
from ..records.trials import SearchSnapshot, Trial
from ..runtime.spaces import value_of
from . import wording

BEST_MARK = "★"

Columns = dict[str, Callable[[Trial], Any]]

_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|<|>|=)(.+)")
_AROUND_SIGN = re.compile(r"\s*(<=|>=|!=|==?|<|>)\s*")
_TESTS = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq, "!=": ne}
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def columns(state: SearchSnapshot, trials: Iterable[Trial]) -> Columns:
    """The objective, the parameters, and then the last values of the other metrics."""
    own: Columns = {"trial": lambda t: t.number, "name": state.name_of}
    own["status"] = lambda t: str(t.status)
    last: Columns = {"seconds": seconds, "reason": lambda t: t.reason}
    objective = state.search.objective.metric

    def add(group: str, name: str, read: Callable[[Trial], Any]) -> None:
        own[f"{group}.{name}" if name in own or name in last else name] = read

    def add_named(group: str, name: str, read: Callable[[Trial, str], Any]) -> None:
        add(group, name, lambda trial: read(trial, name))

    add("objective", objective, lambda t: t.value)
    for name in state.search.space:
        add_named("params", name, lambda t, n: value_of(t.params[n]) if n in t.params else None)
    for name in dict.fromkeys(name for t in trials for name in t.metrics if name != objective):
        add_named("metrics", name, lambda t, n: t.metrics.get(n))
    return own | last


def seconds(trial: Trial) -> float | None:
    return trial.started and round(max((trial.finished or time.time()) - trial.started, 0), 3)


def leading(state: SearchSnapshot, count: int) -> list[Trial]:
    """What a short table shows: the trials that are going, and then the best."""
    active = list(itertools.islice(state.active.values(), count // 2))
    ended = (trial for trial in state.trials.values() if trial.status.is_final)
    return [*active, *heapq.nsmallest(count - len(active), ended, key=state.cost)]


def best_so_far(state: SearchSnapshot) -> list[tuple[int, float]]:
    """By trial number: each new record, and the last one again at the end."""
    records: list[Trial] = []
    for trial in state.ranked():
        if not records or state.cost(trial) < state.cost(records[-1]):
            records.append(trial)
    points = [(trial.number, trial.value or 0) for trial in records]
    return [*points, *((state.last_number, value) for _, value in points[-1:])]


def select(state: SearchSnapshot, sort: str | None, words: str | None) -> list[Trial]:
    known = columns(state, state.trials.values())
    chosen = sorted(state.trials.values(), key=state.cost)
    for word in _AROUND_SIGN.sub(r"\1", words or "").replace("==", "=").split():
        chosen = list(filter(_test(known, word), chosen))
    if sort:
        read = _column(known, sort)
        chosen.sort(key=lambda trial: _in_order(read(trial)))
    return chosen


def records(state: SearchSnapshot, trials: list[Trial]) -> tuple[list[str], list[list[Any]]]:
    known = columns(state, trials)
    return list(known), [[read(trial) for read in known.values()] for trial in trials]


def as_csv(state: SearchSnapshot, trials: list[Trial]) -> str:
    heading, rows = records(state, trials)
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in [heading, *rows])
    return text.getvalue()


def as_text(state: SearchSnapshot, trials: list[Trial]) -> list[tuple[str, ...]]:
    """For people: a heading, and rows with short numbers."""
    names = list(state.search.space)
    rows = [
        (
            f"{trial.number}{f' {BEST_MARK}' * (trial is state.best)}",
            wording.status(trial.status),
            "" if trial.value is None else wording.number(trial.value),
            *(wording.parameter(trial.params.get(name, "''")) for name in names),
            "" if (taken := seconds(trial)) is None else wording.duration(taken),
            wording.shortened(trial.reason, 70),
        )
        for trial in trials
    ]
    return [("Trial", "Status", state.search.objective.metric, *names, "Time", ""), *rows]


def _column(known: Columns, name: str) -> Callable[[Trial], Any]:
    if name not in known:
        hint = f"{did_you_mean(name, known)}The columns are: {wording.listed(list(known))}."
        raise Error("bad-option", f"The trials have no column `{name}`.", hint)
    return known[name]


def _test(known: Columns, word: str) -> Callable[[Trial], bool]:
    if not (condition := _CONDITION.fullmatch(word)):

        def mentions(trial: Trial) -> bool:
            texts = (trial.status, trial.reason, *trial.params.values())
            return word == str(trial.number) or word.lower() in " ".join(texts).lower()

        return mentions
    read, holds = _column(known, condition[1]), _TESTS[condition[2]]
    try:
        wanted: Any = float(condition[3])
    except ValueError:
        wanted = condition[3]
    goal = _in_order(wanted)
    return lambda trial: (value := read(trial)) is not None and holds(_in_order(value), goal)


def _in_order(value: Any) -> tuple[int, float, str]:
    """Numbers, then all else as text, then what is missing."""
    if type(value) in (int, float) and value == value:
        return 0, value, ""
    return 1 + (value is None), 0, str(value).lower()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run such text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) else cell
