"""What an Experiment is doing, pieced together from its Trials, its Suggestion and their pods.

Katib's own ranking and verdict are not believed: NaN can win there, and a search in which every
trial failed has Succeeded.
"""

from __future__ import annotations

import contextlib
import math
import threading
from dataclasses import dataclass, field

from ....runtime import events
from ....runtime.events import Event, Failure, Finding, Outcome
from ....runtime.objective import Objective
from .. import labels
from ..client.resources import EVENTS, EXPERIMENTS, PODS, SUGGESTIONS, TRIALS, Object
from ..monitoring import diagnosis
from ..monitoring.diagnosis import Problem
from ..monitoring.workload_state import ended_at, is_about, joint_ending, moment, true_conditions

EXPERIMENT_LABEL, TRIAL_LABEL = "katib.kubeflow.org/experiment", "katib.kubeflow.org/trial"

_SUGGESTION_LABEL = "katib.kubeflow.org/suggestion"
_ENDINGS = ("EarlyStopped", "Failed", "MetricsUnavailable", "Killed", "Succeeded")  # in this order
_ALGORITHM = "The pod of Katib's algorithm"
_FOR_ADMINISTRATOR = "Tell your administrator, or use `--engine optuna`, which needs no Katib."


@dataclass
class KatibTrial:
    name: str
    created: float
    assignments: dict[str, str]
    job: Object
    ending: str | None  # the type of its last condition
    finished: float | None
    message: str
    metrics: dict[str, Object]  # by name: `min`, `max` and `latest`
    cause: Problem | None  # of its pod's failure

    def last_events(self, objective: Objective) -> list[Event]:
        """Once it has ended. Katib keeps one value of each metric."""
        points = {name: (1, _number(m.get("latest"))) for name, m in self.metrics.items()}
        found, score = self.metrics.get(objective.metric, {}), self._score(objective)
        points = {name: point for name, point in points.items() if math.isfinite(point[1])}
        points |= {objective.metric: (1, score)} if math.isfinite(score) else {}
        is_stopped = self.ending in ("EarlyStopped", "Killed")
        is_fine = is_stopped or (self.ending == "Succeeded" and math.isfinite(score))
        outcome = Outcome(
            failure=None if is_fine else self._failure(objective.metric, found),
            finished=self.finished,
            stopped=is_stopped,
            pruned=self.ending == "EarlyStopped",
        )
        return [events.MetricsLogged(points), events.OutcomeDecided(outcome)]

    def _score(self, objective: Objective) -> float:
        found = self.metrics.get(objective.metric, {})
        extreme = "max" if objective.maximizes else "min"
        latest = _number(found.get("latest"))
        return (
            _number(found.get(extreme))
            if objective.counts == "best" and latest == latest
            else latest
        )

    def _failure(self, metric: str, found: Object) -> Failure:
        if self.ending == "Failed":
            hint = "Its log shows what it printed, if the Experiment has `retain: true`."
            if self.cause:
                return Failure(self.cause.code, f"It {self.cause.what}.", self.cause.hint)
            return Failure("replica-lost", self.message, hint)
        if self.ending == "Succeeded" and found.get("latest") != "unavailable":
            message = f"`{metric}` ended as something that is not a finite number."
            return Failure("not-finite", message, "Katib may rank it first. We do not.")
        hint = f"Check `metricsCollectorSpec`: the default reads only lines such as `{metric}=0.1`."
        return Failure("no-objective", f"Katib's collector found no `{metric}`.", hint)


@dataclass
class KatibReport:
    exists: bool = False
    is_ignored: bool = False  # no controller has reacted to it
    is_over: bool = False  # it has ended, and we have heard of all its trials
    finished: float | None = None
    failure: Finding | None = None  # of its algorithm
    trial_count: int = 0
    suspicions: list[Finding] = field(default_factory=list)  # obstacles, if they last


class ExperimentState:
    """Watches call `apply` from their own threads."""

    def __init__(self, name: str) -> None:
        self._name, self._lock = name, threading.RLock()
        self._experiment: Object = {}
        self._suggestion: Object = {}
        self._trials: dict[str, Object] = {}
        self._pods: dict[str, Object] = {}
        self._refusals: dict[str, Object] = {}  # warnings, by the ReplicaSet that they are about
        self._causes: dict[str, Problem] = {}  # by trial
        self._heard_of: dict[str, bool] = {}  # each trial, and whether it has been taken

    def apply(self, change: str, item: Object) -> None:
        name, is_there = item["metadata"]["name"], change != "DELETED"
        with self._lock:
            if item["kind"] == EXPERIMENTS.kind:
                self._experiment = item if is_there else {}
            elif item["kind"] == SUGGESTIONS.kind:
                self._suggestion = item if is_there else {}
            elif item["kind"] == TRIALS.kind:
                self._heard_of.setdefault(name, False)
                _put(self._trials, name, item, is_there)
            elif item["kind"] == PODS.kind:
                _put(self._pods, name, item, is_there)
                self._note_cause(item)
            elif item["kind"] == EVENTS.kind and is_about(item, self._name):
                _put(self._refusals, item["involvedObject"]["name"], item, is_there)

    def take_new(self) -> list[KatibTrial]:
        """The trials since the last call, oldest first."""
        with self._lock:
            names = [name for name, is_taken in self._heard_of.items() if not is_taken]
            self._heard_of |= dict.fromkeys(names, True)
            return sorted(filter(None, map(self.trial, names)), key=lambda trial: trial.created)

    def trial(self, name: str) -> KatibTrial | None:
        """None once it has been deleted."""
        with self._lock:
            if (item := self._trials.get(name)) is None:
                return None
            true, spec = true_conditions(item), item.get("spec", {})
            ending = next((word for word in _ENDINGS if word in true), None)
            last = true.get(ending or "", {})
            metrics = (item.get("status", {}).get("observation") or {}).get("metrics", ())
            return KatibTrial(
                name,
                moment(item["metadata"]["creationTimestamp"]),
                {each["name"]: str(each["value"]) for each in spec.get("parameterAssignments", ())},
                spec.get("runSpec", {}),
                ending,
                ended_at(last),
                last.get("message", ""),
                {metric["name"]: metric for metric in metrics},
                self._causes.get(name),
            )

    def report(self) -> KatibReport:
        with self._lock:
            experiment, status = self._experiment, self._experiment.get("status", {})
            report = KatibReport(exists=bool(experiment), trial_count=len(self._heard_of))
            report.is_ignored = report.exists and not status.get("conditions")
            if ended := joint_ending([experiment]):
                report.is_over = len(self._heard_of) >= status.get("trials", 0)
                report.finished = ended_at(ended[1])
            failed = true_conditions(self._suggestion).get("Failed")
            if ended and "Suggestion has failed" in ended[1].get("message", "") and not failed:
                failed = None if self._suggestion else ended[1]
                report.is_over = bool(failed)  # or else the reason is on its way
            if failed:
                message = f"Katib's algorithm has failed: {failed.get('message', '')[:300]}"
                report.failure = Finding("katib-failed", message, _FOR_ADMINISTRATOR)
            report.suspicions = [] if ended else self._suspicions(report)
        return report

    def _suspicions(self, report: KatibReport) -> list[Finding]:
        found = []
        if report.is_ignored:
            message = "Nothing has picked up the Experiment: Katib is not running."
            found.append(Finding("no-operator", message, _FOR_ADMINISTRATOR))
        if problem := self._why_no_algorithm():
            found.append(Finding(problem.code, f"{_ALGORITHM} {problem.what}.", _FOR_ADMINISTRATOR))
        running = self._experiment.get("status", {}).get("runningTrialList") or ()
        for name in running:
            pods = [pod for pod in self._pods.values() if labels.on(pod, TRIAL_LABEL) == name]
            if name not in self._trials:
                hint = "Change `parallelTrialCount` to wake it. To end a trial, delete its pod."
                message = f"Katib still waits for {name}, which has been deleted."
                found.append(Finding("katib-stuck", message, hint))
            elif problem := self._why_stuck(self._trials[name], pods):
                found.append(Finding(problem.code, f"{name} {problem.what}.", problem.hint))
        return found

    def _why_no_algorithm(self) -> Problem | None:
        pods = [pod for pod in self._pods.values() if labels.on(pod, _SUGGESTION_LABEL)]
        problems = [diagnosis.why_waiting(pod, "suggestion", []) for pod in pods]
        refusals = map(diagnosis.why_not_created, self._refusals.values())
        return next(filter(None, problems or refusals), None)

    def _why_stuck(self, trial: Object, pods: list[Object]) -> Problem | None:
        """Its code has ended well, and Katib has not taken the result."""
        main = trial["spec"].get("primaryContainerName", "")
        done = [pod for pod in pods if _exit_status(pod, main) == 0]
        for pod in done:
            if problem := diagnosis.lingering_sidecar(pod, main) or _why_no_collection(pod):
                return problem
        kind = trial["spec"].get("metricsCollector", {}).get("collector", {}).get("kind")
        is_needed = kind not in ("Push", "None", "Custom")
        if is_needed and done and done == pods and not any(map(diagnosis.collector, pods)):
            what = "has trained, but has no metrics collector, so Katib waits for ever"
            return Problem("katib-stuck", what, "Make `primaryPodLabels` match its leading pod.")
        return None

    def _note_cause(self, pod: Object) -> None:
        name = labels.on(pod, TRIAL_LABEL) or ""
        main = self._trials.get(name, {}).get("spec", {}).get("primaryContainerName")
        if main and name not in self._causes:
            is_done = _exit_status(pod, main) == 0
            if problem := _why_no_collection(pod) if is_done else diagnosis.why_lost(pod, main):
                self._causes[name] = problem


def _why_no_collection(pod: Object) -> Problem | None:
    if (collector := diagnosis.collector(pod)) is None:
        return None
    status = diagnosis.container_status(pod, collector)
    if _exit_status(pod, collector) or (
        status.get("restartCount") and "running" not in status["state"]
    ):
        what = "has trained, but Katib's metrics collector has failed"
        hint = "It does that when the code ends before it has started. Let the code wait a little."
        return Problem("katib-stuck", what, hint)
    return diagnosis.why_waiting(pod, collector, [])


def _exit_status(pod: Object, container: str) -> int | None:
    ended = diagnosis.container_status(pod, container)["state"].get("terminated")
    return int(ended["exitCode"]) if ended else None


def _put(table: dict[str, Object], name: str, item: Object, is_there: bool) -> None:
    table[name] = item
    if not is_there:
        del table[name]


def _number(text: str | None) -> float:
    with contextlib.suppress(ValueError):
        return float(text or "nan")
    return math.nan
