"""The state of a search: a row for each trial, so that no view has to open the trials' folders."""

from __future__ import annotations

import collections
import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ..config.search import Search
from ..runtime import events
from ..runtime.events import Event, Failure, Status
from ..runtime.spaces import Point
from .series import Series
from .snapshot import Snapshot


@dataclass
class Trial:
    """One row of a search."""

    key: str  # its name is the search's, a dash and this
    number: int
    params: Point
    status: Status = Status.PENDING
    value: float | None = None  # so far, unless it has succeeded
    reason: str = ""  # why it waits or has failed, or how far it has got
    started: float | None = None
    finished: float | None = None
    failure: Failure | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # the last values, once it has ended
    curves: dict[str, Series] = field(default_factory=dict, repr=False)
    revision: int = 0  # the search's, when this row last changed


class Cost(NamedTuple):
    """Sorts trials from the best. Of equals, the earlier is better."""

    is_unranked: bool  # it has not succeeded, or has no value
    value: float  # lower is better, whichever way the objective goes
    number: int


@dataclass(kw_only=True)
class SearchSnapshot(Snapshot):
    """The state of a search. Applying an event costs the same however many trials there are."""

    search: Search
    trials: dict[str, Trial] = field(default_factory=dict)  # by key, in order of number
    active: dict[str, Trial] = field(default_factory=dict)  # those that have not ended
    counts: collections.Counter[Status] = field(default_factory=collections.Counter)
    best: Trial | None = None
    # These two leave out the trials that a resumed search has taken over.
    own_counts: collections.Counter[Status] = field(default_factory=collections.Counter)
    failures: dict[str, Trial] = field(default_factory=dict)  # the first with each code
    importance: dict[str, float] = field(default_factory=dict)
    revision: int = 0  # counts the changes of rows

    def name_of(self, trial: Trial) -> str:
        """Return the name of a trial's run."""
        return f"{self.name}-{trial.key}"

    @property
    def ended_count(self) -> int:
        return len(self.trials) - len(self.active)

    @property
    def planned(self) -> int:
        """How many trials there will be, or would have been had it not stopped or failed."""
        if self.status is Status.SUCCEEDED:
            return len(self.trials)
        expected = self.search.trials
        if self.search.covers_space and self.search.space.size:
            expected = self.search.space.size
        return max(expected, len(self.trials))

    @property
    def fraction(self) -> float:
        """The share of its trials that have ended."""
        return self.ended_count / max(self.planned, 1)

    @property
    def last_number(self) -> int:
        """The number of the latest trial, or 0."""
        return next((trial.number for trial in reversed(self.trials.values())), 0)

    def ranked(self) -> list[Trial]:
        """Return the trials that could be the best, in order of number."""
        return [trial for trial in self.trials.values() if not self.cost(trial).is_unranked]

    def cost(self, trial: Trial) -> Cost:
        """Return the key that sorts trials from the best."""
        is_unranked = trial.status is not Status.SUCCEEDED or trial.value is None
        value = math.inf if trial.value is None else self.search.objective.cost(trial.value)
        return Cost(is_unranked, value, trial.number)

    def apply(self, event: Event) -> None:
        match event:
            case events.TrialCurveChanged():
                self._update_curve(self.trials[event.key], event)
            case events.TrialChanged():
                self._update_trial(self.trials[event.key], event)
            case events.TrialAdded():
                self._add_trial(Trial(event.key, event.number, event.params))
            case events.ImportanceEstimated():
                self.importance = event.shares
            case _:
                super().apply(event)

    def _add_trial(self, trial: Trial) -> None:
        if trial.key in self.trials:
            return
        self._mark_changed(trial)
        self.trials[trial.key] = trial
        self.active[trial.key] = trial
        self.counts[trial.status] += 1

    def _update_curve(self, trial: Trial, event: events.TrialCurveChanged) -> None:
        self._mark_changed(trial)
        series = trial.curves.setdefault(event.metric, Series())
        series.truncate(event.start)
        series.steps.extend(event.steps)
        series.values.extend(event.values)

    def _update_trial(self, trial: Trial, event: events.TrialChanged) -> None:
        self._set_status(trial, event.status)
        trial.value = event.value
        trial.reason = event.reason
        trial.started = event.started
        trial.finished = event.finished
        if trial.started and event.is_new:
            self._start(trial.started)
        if trial.status.is_final:
            self._end_trial(trial, event)

    def _end_trial(self, trial: Trial, event: events.TrialChanged) -> None:
        self.active.pop(trial.key, None)
        trial.metrics = {name: float(value) for name, value in event.metrics.items()}
        trial.failure = event.failure
        if event.is_new:
            self.own_counts[trial.status] += 1
            if trial.failure:
                self.failures.setdefault(trial.failure.code, trial)
        cost = self.cost(trial)
        if not cost.is_unranked and (self.best is None or cost < self.cost(self.best)):
            self.best = trial

    def _set_status(self, trial: Trial, status: Status) -> None:
        self.counts[trial.status] -= 1
        self.counts[status] += 1
        trial.status = status
        self._mark_changed(trial)

    def _mark_changed(self, trial: Trial) -> None:
        self.revision += 1
        trial.revision = self.revision

    def _end(self, event: events.RunEnded) -> None:
        if failure := event.failure:  # it quotes the first trial that failed
            self.findings = [finding for finding in self.findings if not failure.quotes(finding)]
        super()._end(event)
        while self.active:  # they could not be followed to their end
            _, trial = self.active.popitem()
            self._set_status(trial, Status.STOPPED)
