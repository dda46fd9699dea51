"""Reads one of Katib's Trials, and works out its score and its outcome."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ....runtime import events
from ....runtime.events import Event, Failure, Outcome
from ....runtime.objective import Objective
from ....runtime.spaces import Point, Space
from ..client.resources import Object
from ..monitoring.diagnosis import Problem
from ..monitoring.workload_state import ended_at, parse_time, true_conditions

# If several are true, the first counts.
_FINAL_CONDITIONS = ("EarlyStopped", "Failed", "MetricsUnavailable", "Killed", "Succeeded")


@dataclass
class KatibTrial:
    """What Katib says about one trial."""

    name: str
    created: float
    assignments: dict[str, str]  # the value of each parameter
    job: Object
    final_condition: str | None  # the type of the condition that has ended it
    finished: float | None
    message: str  # of that condition
    metrics: dict[str, Object]  # by name: `min`, `max` and `latest`
    cause: Problem | None  # of its pod's failure

    @staticmethod
    def read(trial: Object, cause: Problem | None) -> KatibTrial:
        """Read a Trial object. `cause` is what its pods have shown to be wrong."""
        conditions = true_conditions(trial)
        final_condition = next((name for name in _FINAL_CONDITIONS if name in conditions), None)
        condition = conditions.get(final_condition or "", {})
        spec = trial.get("spec", {})
        assignments = spec.get("parameterAssignments", ())
        observation = trial.get("status", {}).get("observation") or {}
        return KatibTrial(
            name=trial["metadata"]["name"],
            created=parse_time(trial["metadata"]["creationTimestamp"]),
            assignments={each["name"]: str(each["value"]) for each in assignments},
            job=spec.get("runSpec", {}),
            final_condition=final_condition,
            finished=ended_at(condition),
            message=condition.get("message", ""),
            metrics={metric["name"]: metric for metric in observation.get("metrics", ())},
            cause=cause,
        )

    @property
    def has_succeeded(self) -> bool:
        return self.final_condition == "Succeeded"

    @property
    def is_pruned(self) -> bool:
        return self.final_condition == "EarlyStopped"

    def point_in(self, space: Space) -> Point:
        """Return its point in the space of one of our searches."""
        return space.read([self.assignments[name] for name in space])

    def last_events(self, objective: Objective) -> list[Event]:
        """Return the metrics and the outcome of a trial that has ended."""
        score = self._score(objective)
        points = {}  # Katib keeps one value of each metric
        for name in self.metrics:
            latest = self._value(name, "latest")
            if math.isfinite(latest):
                points[name] = (1, latest)
        if math.isfinite(score):
            points[objective.metric] = (1, score)

        if self.is_pruned or self.final_condition == "Killed":
            outcome = Outcome(finished=self.finished, stopped=True, pruned=self.is_pruned)
        elif self.has_succeeded and math.isfinite(score):
            outcome = Outcome(finished=self.finished)
        else:
            outcome = Outcome(self._failure(objective.metric), self.finished)
        return [events.MetricsLogged(points), events.OutcomeDecided(outcome)]

    def _score(self, objective: Objective) -> float:
        """Return the objective's value that counts. It is NaN if the last value is."""
        latest = self._value(objective.metric, "latest")
        if objective.counts != "best" or math.isnan(latest):
            return latest
        return self._value(objective.metric, "max" if objective.maximizes else "min")

    def _value(self, metric: str, statistic: str) -> float:
        """Return a metric's `min`, `max` or `latest`, or NaN if Katib has no such number."""
        text = self.metrics.get(metric, {}).get(statistic)
        try:
            return float(text or "nan")
        except ValueError:
            return math.nan

    def _failure(self, metric: str) -> Failure:
        """Return why the trial has no score."""
        if self.final_condition == "Failed":
            if self.cause:
                return Failure(self.cause.code, f"It {self.cause.what}.", self.cause.hint)
            hint = "Its log shows what it printed, if the Experiment has `retain: true`."
            return Failure("replica-lost", self.message, hint)
        is_unavailable = self.metrics.get(metric, {}).get("latest") == "unavailable"
        if self.has_succeeded and not is_unavailable:
            message = f"`{metric}` ended as something that is not a finite number."
            return Failure(
                "not-finite",
                message,
                "Katib's own pages may show this trial as the best. It is not ranked here.",
            )
        hint = f"Check `metricsCollectorSpec`: the default reads only lines such as `{metric}=0.1`."
        return Failure("no-objective", f"Katib's collector found no `{metric}`.", hint)
