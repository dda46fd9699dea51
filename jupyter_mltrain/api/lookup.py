"""Finds runs, and gives each its handle."""

from __future__ import annotations

import copyreg
import warnings
from typing import Any

from ..errors import Error, only_our_errors
from ..monitor import listing
from ..monitor.live import LiveRun, find, open_all
from ..monitor.remote import Place
from ..records.home import Home
from ..submit.schedules import Schedule
from ..views.run_table import FIXED_COLUMNS, TIME_COLUMNS, RunTable
from .experiment import Experiment, Trial
from .pipeline import Pipeline, SearchStep, Step, step_of
from .run import Run


def as_run(live: LiveRun) -> Run:
    """Return the handle of the class that fits the run."""
    if live.parent:
        key = live.name.removeprefix(f"{live.parent.name}-")
        if live.parent.record.is_pipeline:
            return step_of(live.parent, key)
        return Trial(live.parent, key)
    if live.record.is_pipeline:
        return Pipeline(live)
    return Experiment(live) if live.record.search else Run(live)


def handles_of(started: list[LiveRun | Schedule]) -> Any:
    """Return the handle of what a file of specs has started, or a list if there are several."""
    handles = [as_run(each) if isinstance(each, LiveRun) else each for each in started]
    return handles if len(handles) > 1 else handles[0]


def get(
    name: str, *, trust: bool = False, on: str | None = None, namespace: str | None = None
) -> Run:
    """Return the run of that name, or the latest run of the job of that name.

    If the run is not on this machine, the cluster is searched too. Loading outputs can run code,
    so those of a run that was started elsewhere need `trust=True`.
    """
    if isinstance(name, Run):
        name = name.name
    _check_text("name", name, "the name of a run or a job")
    if not isinstance(trust, bool):  # the text "false" must not count as consent
        raise Error("bad-option", f"`trust` cannot be {trust!r:.80}.", "It takes True or False.")
    with only_our_errors():
        return as_run(find(name, trust=trust, place=Place(on, namespace)))


def runs(job: str | None = None, *, filter: str | None = None) -> list[Run]:
    """Return the runs on this machine, or those of one job, newest first.

    `filter` is text such as "tag=baseline auc>0.9". A damaged run is left out, with a warning.
    """
    home = Home()
    with only_our_errors():
        if job is None and filter is None:  # so no run's events have to be read
            readable, damaged = open_all(home)
            _warn_of(damaged, stacklevel=3)
        else:
            rows = _table(home, job, filter).rows
            readable = [LiveRun(home, home.folder(row.summary.name)) for row in rows]
        return [as_run(live) for live in readable]


def runs_dataframe(job: str | None = None, *, filter: str | None = None) -> Any:
    """Return a pandas frame with a row for each run that `runs` would return.

    It has the name, status, tags, times and size, and a column for each parameter and each last
    metric. A search has those of its best trial, and a pipeline the metrics of its steps. Times
    are in UTC, and sizes in bytes.
    """
    try:
        import pandas
    except ImportError:
        message = "`runs_dataframe` needs pandas, which is not installed."
        raise Error("missing-package", message, "Run `pip install pandas`.") from None
    with only_our_errors():
        table = _table(Home(), job, filter)
    cells = [table.cells(row) for row in table.rows]
    columns = dict.fromkeys([*FIXED_COLUMNS, *(name for own in cells for name in own)])
    frame = pandas.DataFrame(cells, columns=list(columns)).drop(columns="age")
    for name in TIME_COLUMNS:
        frame[name] = pandas.to_datetime(frame[name].astype(float), unit="s", utc=True)
    return frame


def _table(home: Home, job: str | None, words: str | None) -> RunTable:
    """Return the runs of a job that pass a filter, and warn of those that are damaged."""
    if job is not None:
        _check_text("job", job, "the name of a job")
    if words is not None:
        _check_text("filter", words, 'text such as "auc>0.9"')
    rows, damaged = listing.rows(home, job)
    _warn_of(damaged, stacklevel=4)
    table = RunTable(rows)
    if words:
        table.keep(words)
    return table


def _warn_of(damaged: list[Error], stacklevel: int) -> None:
    for error in damaged:
        warnings.warn(str(error), stacklevel=stacklevel)


def _check_text(keyword: str, value: Any, expected: str) -> None:
    if not isinstance(value, str):
        raise Error("bad-option", f"`{keyword}` cannot be {value!r:.80}.", f"It takes {expected}.")


def _reduce(run: Run) -> tuple[Any, ...]:
    """Pickle a handle as the name of its run."""
    return get, (run.name,)


for _handle in (Run, Experiment, Trial, Pipeline, Step, SearchStep):
    copyreg.pickle(_handle, _reduce)
