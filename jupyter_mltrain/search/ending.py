"""When a search is over, and with what verdict. It follows from the rows alone."""

from __future__ import annotations

from dataclasses import asdict

from ..records.snapshot import Status
from ..records.trials import SearchSnapshot, Trial
from ..runtime import event_stream, failures
from ..views import wording

# Failures that other parameters would not mend, unless some trial has shown that they do.
OF_EVERY_TRIAL = (
    *("no-objective", "missing-package", "cannot-restore", "cannot-store", "bad-option"),
    *("start-timeout", "image-pull", "no-python", "refused", "quota", "too-few-gpus"),
    *("recorder-failed", "results-lost", "pip-failed", "broken-package"),
)
_ENOUGH_TO_COMPARE = 3


def early(state: SearchSnapshot) -> list[event_stream.Event] | None:
    """The last events, if the trials that still run are to be stopped."""
    search, best = state.search, state.best
    if search.is_foreign:
        return None
    if best and best.value is not None and search.reaches_goal(best.value):
        message = f"Trial {best.number} has reached the goal of {wording.number(search.goal or 0)}."
        hint = "`--resume` with another `--goal` goes on from here."
        note = event_stream.event("finding", code="goal-reached", message=message, hint=hint)
        return [note, event_stream.event("verdict", failure=None)]
    if not (state.own_counts[Status.SUCCEEDED] or state.own_counts[Status.PRUNED]):
        for code in (code for code in state.failures if code in OF_EVERY_TRIAL):
            return [_failed(state.failures[code], "", code)]
    if search.max_failed and (count := state.own_counts[Status.FAILED]) >= search.max_failed:
        opening = f"{wording.counted(count, 'trial')} failed, which `--max-failed` does not allow. "
        return [_failed(next(iter(state.failures.values())), opening, "too-many-failures")]
    return None


def after_last_trial(state: SearchSnapshot, *, has_budget: bool) -> list[event_stream.Event]:
    search, events = state.search, []
    if state.best is None and state.failures:
        return [_failed(next(iter(state.failures.values())), "No trial succeeded. ", None)]
    if state.best is None:
        hint = "Each was stopped or gave no value. `--resume` tries again."
        failure = failures.failure("no-result", "No trial succeeded.", hint)
        return [event_stream.event("verdict", failure=failure)]
    scores = [trial.value for trial in state.ranked()]
    if len(scores) >= _ENOUGH_TO_COMPARE and len(set(scores)) == 1:
        message = f"All {len(scores)} trials that succeeded have the same score."
        hint = (
            "Check that the parameters reach the training. A model, a dict or a default argument "
            "that an earlier cell made from them keeps the old values: make it in this cell."
        )
        events.append(event_stream.event("finding", code="same-score", message=message, hint=hint))
    if has_budget and len(state.trials) < search.trials and search.covers_space:
        message = f"The space has only {wording.counted(search.space.size or 0, 'point')}, "
        message += "and each has been tried."
        hint = "To try more, widen a `--param` and add `--resume`."
        events.append(
            event_stream.event("finding", code="space-covered", message=message, hint=hint)
        )
    return [*events, event_stream.event("verdict", failure=None)]


def _failed(trial: Trial, opening: str, code: str | None) -> event_stream.Event:
    assert trial.failure
    words = {"code": code or trial.failure.code, "message": opening + wording.trial_failure(trial)}
    return event_stream.event("verdict", failure=asdict(trial.failure) | words)
