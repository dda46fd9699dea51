"""Waits for a run in a notebook, and brings its outputs in."""

from __future__ import annotations

import sys
from collections.abc import Collection
from typing import Any

from ..api.pipeline import Pipeline
from ..capture.kernel import is_headless
from ..display import watching
from ..errors import Error, RunFailed
from ..monitor import unattached
from ..monitor.baseline import Baseline
from ..monitor.delivery import Delivery, LateDelivery, Originals
from ..monitor.live import LiveRun
from ..pipelines.notebook_results import NotebookResults
from ..runtime.events import Status
from ..views import wording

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
        _watch_from_kernel(run)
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


def _watch_from_kernel(run: LiveRun) -> None:
    unattached.watch_from_kernel(run.folder, lambda: run.snapshot().status.is_final)


def _watch(run: LiveRun) -> None:
    """Show a run until it is over."""
    if not run.trusted and run.record.options and not run.snapshot().status.is_final:
        print("It was started elsewhere, so its outputs will need `--trust`.", file=sys.stderr)
    _watch_from_kernel(run)
    try:
        with watching.stopped_if_nobody_is_there(run):
            watching.watch(run)
    except KeyboardInterrupt:
        raise _interrupted(run) from None
    unattached.note_attached(run.folder)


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
            "Its code had assigned nothing, or was killed before a `fit` had a checkpoint. "
            f"`mltrain show {run.name}` says how it ended.",
        )
    delivery = _delivery(shell, run, outputs.variables, is_late=True, source="partial_outputs")
    _finish(delivery, outputs.deliver(delivery))


def _bring_step_outputs(shell: Any, run: LiveRun, *, is_late: bool) -> None:
    if run.record.plan.foreign:
        return
    outputs = Pipeline(run).outputs
    made_by = outputs.steps_by_name
    results = NotebookResults(shell.user_ns)
    before = results.namespace_without()
    delivery = _delivery(shell, run, made_by, is_late=is_late)
    values, problems = outputs.load_into(shell.user_ns)
    problems += delivery.put(values, outputs.deleted)
    deleted = [name for name in outputs.deleted if name not in shell.user_ns]
    results.note({name: made_by[name] for name in (*delivery.taken, *deleted)}, run.name, before)
    not_run = [node.title for node in run.steps().steps if node.status is not Status.SUCCEEDED]
    assigned = {name for step in run.record.steps for name in step.assigns}
    if withdrawn := results.withdraw(not_run, assigned, renewed=[*values, *deleted]):
        problems.append(_old_results_removed(withdrawn, run))
    _finish(delivery, problems)


def _old_results_removed(runs_by_name: dict[str, str], run: LiveRun) -> Error:
    name, earlier = next(iter(runs_by_name.items()))
    return Error(
        "old-result-removed",
        f"{run.name} did not assign {wording.quoted(list(runs_by_name))}, so what an earlier run "
        "left there is gone from the notebook.",
        f'That run still has it: `mlt.get("{earlier}").outputs["{name}"]`.',
    )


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
        hint = "In an unattended notebook, nobody could attach to it later. Its logs are kept."
        return Error("interrupted", f"{run.name} was stopped by an interrupt.", hint)
    return Error(
        "interrupted",
        f"The wait was interrupted, and {run.name} goes on.",
        f"`%mltrain attach {run.name}` waits for its outputs, and `%mltrain stop {run.name}` "
        "ends it.",
    )
