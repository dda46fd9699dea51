"""Waits for a run in a notebook, and brings its outputs in."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

from ..api.pipeline import Pipeline
from ..capture.kernel import is_headless
from ..display import watching
from ..errors import Error, RunFailed
from ..monitor.baseline import Baseline
from ..monitor.delivery import Delivery, LateDelivery, Originals
from ..monitor.live import LiveRun
from ..pipelines.declarations import Declared
from ..runtime.events import Status

# The objects that went to runs whose outputs have not come back, to be updated when they do.
_originals: dict[str, Originals] = {}
_REMEMBERED_RUNS = 4
# What the notebook held when it went on without the outputs of a run that it had started.
_baselines: dict[str, Baseline] = {}


def remember_originals(run: LiveRun, originals: Originals) -> None:
    """Keep the objects that have gone to a run, and let go of those of old runs."""
    _originals[run.name] = originals
    for name in list(_originals)[:-_REMEMBERED_RUNS]:
        del _originals[name]


def attach_to(shell: Any, run: LiveRun, detach: bool) -> None:
    """Show a run that has just started. Unless `detach`, wait for it and bring its outputs in."""
    if detach:
        _note_baseline(shell, run)
        watching.show(run)
        return
    try:
        _watch(run)
    except Error:
        _note_baseline(shell, run)
        raise
    if run.partial_outputs():
        _note_baseline(shell, run)
    _bring_outputs(shell, run, is_late=False)


def attach_later(shell: Any, run: LiveRun, partial: bool) -> None:
    """Wait for a run that was started before, and bring its outputs or its partial ones in."""
    _watch(run)
    if partial and run.snapshot().status is not Status.SUCCEEDED:
        _bring_partial_outputs(shell, run)
    else:
        _bring_outputs(shell, run, is_late=True)


def _note_baseline(shell: Any, run: LiveRun) -> None:
    was_sent = bool(_originals.get(run.name))
    _baselines[run.name] = Baseline(shell.user_ns, run.folder, run.home.blobs, was_sent=was_sent)


def _watch(run: LiveRun) -> None:
    """Show a run until it is over."""
    if not run.trusted and run.record.options and not run.snapshot().status.is_final:
        print("It was started elsewhere, so its outputs will need `--trust`.", file=sys.stderr)
    try:
        with watching.stopped_if_nobody_is_there(run):
            watching.watch(run)
    except KeyboardInterrupt:
        raise _interrupted(run) from None


def _bring_outputs(shell: Any, run: LiveRun, *, is_late: bool) -> None:
    """Put the outputs of a run that is over in the notebook, and raise if it has not succeeded."""
    try:
        run.wait()
    except RunFailed:
        if run.record.is_pipeline and run.trusted:  # they help to find the cause
            _bring_step_outputs(shell, run, is_late=is_late)
        elif not run.partial_outputs():
            _originals.pop(run.name, None)
        raise
    if run.record.is_pipeline:
        _bring_step_outputs(shell, run, is_late=is_late)
        return
    outputs = run.outputs()
    delivery = _delivery(shell, run, outputs.variables, is_late=is_late)
    _finish(delivery, outputs.deliver(delivery))


def _bring_partial_outputs(shell: Any, run: LiveRun) -> None:
    outputs = run.partial_outputs()
    if not outputs:
        raise Error(
            "no-such-output",
            f"{run.name} has no partial outputs.",
            "Only a job whose chief has raised an error keeps its variables. "
            f"`mltrain show {run.name}` says how it ended.",
        )
    delivery = _delivery(shell, run, outputs.variables, is_late=True, source="partial_outputs")
    _finish(delivery, outputs.deliver(delivery))


def _bring_step_outputs(shell: Any, run: LiveRun, *, is_late: bool) -> None:
    if run.record.plan.foreign:
        return
    outputs = Pipeline(run).outputs
    delivery = _delivery(shell, run, list(outputs), is_late=is_late)
    declared = Declared.of(shell.user_ns)
    before = declared.without_results(shell.user_ns)
    values, problems = outputs.load_into(shell.user_ns)
    problems += delivery.put(values)
    declared.note_results(delivery.taken, before)
    _finish(delivery, problems)


def _delivery(
    shell: Any, run: LiveRun, names: Collection[str], *, is_late: bool, source: str = "outputs"
) -> Delivery:
    """Return what puts these variables of a run in the notebook, and forget the run."""
    originals = _originals.pop(run.name, [])
    baseline = _baselines.pop(run.name, None)
    if run.record.search and run.record.search.resumes:
        originals = []  # its best trial may have been made from other objects
    if not is_late:
        return Delivery(shell.user_ns, originals)
    if baseline is None:
        originals = []  # nothing says whether they have changed
    blobs = run.home.blobs
    return LateDelivery(shell.user_ns, originals, run.folder, blobs, baseline, names, source)


def _finish(delivery: Delivery, problems: list[Error]) -> None:
    """Say what was not brought in. What an `attach` has brought, the next one may replace."""
    for problem in problems:
        print(problem, file=sys.stderr)
    if isinstance(delivery, LateDelivery):
        for baseline in _baselines.values():
            baseline.accept(delivery.taken)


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
