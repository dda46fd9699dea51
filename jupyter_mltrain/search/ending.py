"""Decides when a search is over, and with what outcome. That follows from its rows alone."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ..records.trials import SearchSnapshot, Trial
from ..runtime.events import Event, Failure, Finding, FindingAdded, Outcome, OutcomeDecided, Status
from ..runtime.spaces import Range, Space
from ..views import wording

# Failures that other parameters would not fix, unless some trial has shown that they do.
CODES_OF_EVERY_TRIAL = (
    "no-objective",
    "missing-package",
    "cannot-restore",
    "cannot-store",
    "bad-option",
    "start-timeout",
    "image-pull",
    "no-python",
    "refused",
    "quota",
    "too-few-gpus",
    "recorder-failed",
    "results-lost",
    "pip-failed",
    "broken-package",
)
FOLDER_GONE = "folder-gone"  # no later trial could run, whatever the earlier ones did
_ENOUGH_TO_COMPARE = 3  # scores


@dataclass
class Ending:
    """How a search ends, and what the user is told about that."""

    outcome: Outcome
    findings: list[Finding] = field(default_factory=list)

    def events(self) -> list[Event]:
        return [*map(FindingAdded, self.findings), OutcomeDecided(self.outcome)]


def early(state: SearchSnapshot) -> Ending | None:
    """Return the ending of a search whose remaining trials are to be stopped, or else None."""
    search = state.search
    if search.is_foreign:
        return None
    best = state.best
    if best and best.value is not None and search.reaches_goal(best.value):
        message = f"Trial {best.number} has reached the goal of {wording.number(search.goal or 0)}."
        hint = "`--resume` with another `--goal` goes on from here."
        return Ending(Outcome(), [Finding("goal-reached", message, hint)])
    if FOLDER_GONE in state.failures:
        return _failed_because_of(state.failures[FOLDER_GONE])
    has_any_worked = state.own_counts[Status.SUCCEEDED] or state.own_counts[Status.PRUNED]
    if not has_any_worked:
        for code, trial in state.failures.items():
            if code in CODES_OF_EVERY_TRIAL:
                return _failed_because_of(trial)
    failed_count = state.own_counts[Status.FAILED]
    if search.max_failed and failed_count >= search.max_failed:
        trials = wording.counted(failed_count, "trial")
        opening = f"{trials} failed, which `--max-failed` does not allow. "
        return _failed_because_of(_first_failed(state), opening, "too-many-failures")
    return None


def after_last_trial(state: SearchSnapshot, *, has_budget: bool) -> Ending:
    """Return the ending of a search with no more trials. `has_budget` means `--trials` is given."""
    if state.best is None and state.failures:
        return _failed_because_of(_first_failed(state), "No trial succeeded. ")
    if state.best is None:
        hint = "Every trial was stopped or reported no score. `--resume` tries again."
        return Ending(Outcome(Failure("no-result", "No trial succeeded.", hint)))
    findings = []
    scores = [trial.value for trial in state.ranked()]
    if len(scores) >= _ENOUGH_TO_COMPARE and len(set(scores)) == 1:
        message = f"All {len(scores)} trials that succeeded have the same score."
        hint = (
            "Check that the parameters reach the training. A model, a dict or a default argument "
            "that an earlier cell made from them keeps the old values: make it in this cell."
        )
        findings.append(Finding("same-score", message, hint))
    search = state.search
    if has_budget and len(state.trials) < search.trials and search.covers_space:
        points = wording.counted(search.space.size or 0, "point")
        message = f"The space has only {points}, and each has been tried."
        findings.append(Finding("space-covered", message, _how_to_widen(search.space)))
    return Ending(Outcome(), findings)


def _how_to_widen(space: Space) -> str:
    hint = "To try more, widen a `--param` and add `--resume`."
    for name, dimension in space.items():
        if str(dimension) in ("0..1", "-1..1") and isinstance(dimension, Range):
            real = Range(float(dimension.low), float(dimension.high))
            return f"{hint} `{dimension}` has only whole numbers: `{name}={real}` has all between."
    return hint


def _first_failed(state: SearchSnapshot) -> Trial:
    return next(iter(state.failures.values()))


def _failed_because_of(trial: Trial, opening: str = "", code: str | None = None) -> Ending:
    """Return an ending with the trial's failure. `opening` goes in front of its message."""
    assert trial.failure
    message = opening + wording.trial_failure(trial)
    return Ending(Outcome(replace(trial.failure, code=code or trial.failure.code, message=message)))
