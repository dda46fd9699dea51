"""Finds runs, and gives each its handle."""

from __future__ import annotations

import copyreg
import warnings
from typing import Any

from ..monitor.live import LiveRun, find, open_all
from ..monitor.remote import Place
from ..records.home import Home
from ..submit.schedules import Schedule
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

    One that this home folder does not have is looked for on the cluster.

    Outputs are pickles. Those of a run that this home folder did not start need `trust=True`.
    """
    return as_run(find(str(name), trust=trust, place=Place(on, namespace)))


def runs() -> list[Run]:
    """Return all runs, newest first. A damaged one is left out, with a warning."""
    readable, damaged = open_all(Home())
    for error in damaged:
        warnings.warn(str(error), stacklevel=2)
    return [as_run(live) for live in readable]


def _reduce(run: Run) -> tuple[Any, ...]:
    """Pickle a handle as the name of its run."""
    return get, (run.name,)


for _handle in (Run, Experiment, Trial, Pipeline, Step, SearchStep):
    copyreg.pickle(_handle, _reduce)
