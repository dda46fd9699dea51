"""The state of a search: a row for each trial, so that no view has to open the trials' folders."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field

from ..config.search import Search
from ..runtime.event_stream import Event
from ..runtime.spaces import Point
from .series import Series
from .snapshot import Failure, Snapshot, Status, from_known_fields


@dataclass
class Trial:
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
    revision: int = 0


@dataclass(kw_only=True)
class SearchSnapshot(Snapshot):
    """An event costs the same however many trials there are."""

    search: Search
    trials: dict[str, Trial] = field(default_factory=dict)  # by key, in order of number
    active: dict[str, Trial] = field(default_factory=dict)
    counts: collections.Counter[Status] = field(default_factory=collections.Counter)
    best: Trial | None = None
    # These two leave out the trials that a resumed search has taken over.
    own_counts: collections.Counter[Status] = field(default_factory=collections.Counter)
    failures: dict[str, Trial] = field(default_factory=dict)  # the first with each code
    importance: dict[str, float] = field(default_factory=dict)
    revision: int = 0  # counts the changes of rows

    def name_of(self, trial: Trial) -> str:
        return f"{self.name}-{trial.key}"

    @property
    def ended_count(self) -> int:
        return len(self.trials) - len(self.active)

    @property
    def planned(self) -> int:
        """How many trials there will be, as far as can be told."""
        if self.status.is_final:
            return len(self.trials)
        search = self.search
        return max((search.covers_space and search.space.size) or search.trials, len(self.trials))

    @property
    def fraction(self) -> float:
        return self.ended_count / max(self.planned, 1)

    @property
    def last_number(self) -> int:
        return next((trial.number for trial in reversed(self.trials.values())), 0)

    def ranked(self) -> list[Trial]:
        """Those that could be the best, in order of number."""
        return [trial for trial in self.trials.values() if not self.cost(trial)[0]]

    def cost(self, trial: Trial) -> tuple[bool, float, int]:
        """Orders trials from the best. Of equals, the earlier is better."""
        is_unranked = trial.status is not Status.SUCCEEDED or trial.value is None
        value = float("inf") if trial.value is None else self.search.objective.cost(trial.value)
        return is_unranked, value, trial.number

    def apply(self, event: Event) -> None:
        match event["type"]:
            case "trial":
                self._add(Trial(str(event["key"]), int(event["number"]), dict(event["params"])))
            case "trial-state":
                self._update(self.trials[event["key"]], event)
            case "trial-points":
                trial = self._changing(self.trials[event["key"]])
                series = trial.curves.setdefault(event["metric"], Series())
                series.truncate(event["start"])
                series.steps.extend(event["steps"])
                series.values.extend(map(float, event["values"]))
            case "importance":
                self.importance = dict(event["shares"])
            case _:
                super().apply(event)

    def _add(self, trial: Trial) -> None:
        if trial.key not in self.trials:
            self.trials[trial.key] = self.active[trial.key] = self._changing(trial)
            self.counts[trial.status] += 1

    def _update(self, trial: Trial, event: Event) -> None:
        status = Status(event["status"])
        self.counts[trial.status] -= 1
        self.counts[status] += 1
        self._changing(trial).status = status
        trial.value, trial.reason = event["value"], event["reason"]
        trial.started, trial.finished = event["started"], event["finished"]
        is_new = event.get("is_new", True)
        if trial.started and is_new:
            self._start(event | {"time": trial.started})
        if status.is_final:
            self.active.pop(trial.key, None)
            trial.metrics = {name: float(value) for name, value in event["metrics"].items()}
            trial.failure = event["failure"] and from_known_fields(Failure, event["failure"])
            self.own_counts[status] += is_new
            if trial.failure and is_new:
                self.failures.setdefault(trial.failure.code, trial)
            cost = self.cost(trial)
            if not cost[0] and (self.best is None or cost < self.cost(self.best)):
                self.best = trial

    def _changing(self, trial: Trial) -> Trial:
        trial.revision = self.revision = self.revision + 1
        return trial

    def _end(self, event: Event) -> None:
        if failure := event.get("failure"):  # it quotes the first trial that failed
            self.findings = [f for f in self.findings if f.message not in failure["message"]]
        super()._end(event)
        while self.active:  # they could not be followed to their end
            _, trial = self.active.popitem()
            self.counts[trial.status] -= 1
            self.counts[Status.STOPPED] += 1
            self._changing(trial).status = Status.STOPPED
