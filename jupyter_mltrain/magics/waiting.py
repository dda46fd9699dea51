"""Waits for a run in a notebook, and brings its outputs in."""

from __future__ import annotations

import sys
from typing import Any

from ..api.pipeline import Pipeline
from ..capture.kernel import is_headless
from ..display import watching
from ..errors import Error, RunFailed
from ..monitor.live import LiveRun
from ..monitor.outputs import Originals
from ..pipelines.declarations import Declared

# The objects that went to runs whose outputs have not come back, to be updated when they do.
_originals: dict[str, Originals] = {}
_REMEMBERED_RUNS = 4


def remember_originals(run: LiveRun, originals: Originals) -> None:
    """Keep the objects that have gone to a run, and let go of those of old runs."""
    _originals[run.name] = originals
    for name in list(_originals)[:-_REMEMBERED_RUNS]:
        del _originals[name]


def attach_to(shell: Any, run: LiveRun, detach: bool) -> None:
    """Show a run. Unless `detach`, wait for it and then bring its outputs into the notebook."""
    if detach:
        watching.show(run)
        return
    if not run.trusted and run.record.options and not run.snapshot().status.is_final:
        print("It was started elsewhere, so its outputs will need `--trust`.", file=sys.stderr)
    try:
        with watching.stopped_if_nobody_is_there(run):
            watching.watch(run)
    except KeyboardInterrupt:
        raise _interrupted(run) from None
    originals = _originals.pop(run.name, [])
    try:
        run.wait()
    except RunFailed:
        if run.record.is_pipeline and run.trusted:  # they help to find the cause
            _bring_outputs(shell, run, originals)
        raise
    _bring_outputs(shell, run, originals)


def _bring_outputs(shell: Any, run: LiveRun, originals: Originals) -> None:
    """Put a run's outputs in the notebook, and say which could not be loaded."""
    record = run.record
    if record.is_pipeline and record.plan.foreign:
        return
    if record.is_pipeline:
        declared = Declared.of(shell.user_ns)
        before = declared.without_results(shell.user_ns)
        values, problems = Pipeline(run).outputs.load_into(shell.user_ns)
        declared.note_results(values, before)
        shell.user_ns.update(values)
    else:
        if record.search and record.search.resumes:
            originals = []  # its best trial may have been made from other objects
        problems = run.outputs().put_into(shell.user_ns, originals)
    for problem in problems:
        print(problem, file=sys.stderr)


def _interrupted(run: LiveRun) -> Error:
    """Return the error for an interrupted wait. In an unattended notebook, stop the run first.

    It is an error so that the cells queued behind this one do not run without its outputs.
    """
    if is_headless() and run.started_here:
        run.stop()
        hint = "Nobody is there to pick it up in an unattended notebook. Its logs are kept."
        return Error("interrupted", f"{run.name} was stopped by an interrupt.", hint)
    return Error(
        "interrupted",
        f"The wait was interrupted, and {run.name} goes on.",
        f"`%mltrain attach {run.name}` waits for its outputs, and `%mltrain stop {run.name}` "
        "ends it.",
    )
