"""Works out what an Experiment is doing from its Trials, its Suggestion and their pods.

Katib's own ranking and outcome are not believed: NaN can win there, and a search in which every
trial failed has Succeeded.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from ....runtime.events import Finding
from .. import labels
from ..client.resources import EVENTS, EXPERIMENTS, PODS, SUGGESTIONS, TRIALS, Object
from ..monitoring import diagnosis
from ..monitoring.diagnosis import Problem
from ..monitoring.workload_state import ended_at, is_about, joint_ending, true_conditions
from . import trial_problems
from .trial_state import KatibTrial

EXPERIMENT_LABEL = "katib.kubeflow.org/experiment"
TRIAL_LABEL = "katib.kubeflow.org/trial"

_SUGGESTION_LABEL = "katib.kubeflow.org/suggestion"
_ASK_ADMINISTRATOR = "Tell your administrator, or use `--engine optuna`, which needs no Katib."


@dataclass
class ExperimentReport:
    """The state of an Experiment at one moment."""

    exists: bool = False
    is_ignored: bool = False  # no controller has reacted to it
    is_over: bool = False  # it has ended, and we have heard of all its trials
    finished: float | None = None
    failure: Finding | None = None  # of its algorithm
    trial_count: int = 0
    suspicions: list[Finding] = field(default_factory=list)  # blocking findings, if they last


class ExperimentState:
    """The objects of one Experiment. Watches call `apply` from their own threads."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.RLock()
        self._experiment: Object = {}
        self._suggestion: Object = {}
        self._trials: dict[str, Object] = {}
        self._pods: dict[str, Object] = {}
        self._warnings: dict[str, Object] = {}  # by the ReplicaSet that they are about
        self._causes: dict[str, Problem] = {}  # of failures, by trial
        self._seen_trials: set[str] = set()  # with those that have been deleted
        self._new_trials: list[str] = []  # those that `take_new` has yet to return

    def apply(self, change: str, item: Object) -> None:
        """Take in one change that a watch has seen."""
        name = item["metadata"]["name"]
        is_deleted = change == "DELETED"
        with self._lock:
            if item["kind"] == EXPERIMENTS.kind:
                self._experiment = {} if is_deleted else item
            elif item["kind"] == SUGGESTIONS.kind:
                self._suggestion = {} if is_deleted else item
            elif item["kind"] == TRIALS.kind:
                if name not in self._seen_trials:
                    self._seen_trials.add(name)
                    self._new_trials.append(name)
                _update(self._trials, name, item, is_deleted)
            elif item["kind"] == PODS.kind:
                _update(self._pods, name, item, is_deleted)
                self._record_cause(item)
            elif item["kind"] == EVENTS.kind and is_about(item, self._name):
                _update(self._warnings, item["involvedObject"]["name"], item, is_deleted)

    def take_new(self) -> list[KatibTrial]:
        """Return the trials that have come since the last call, oldest first."""
        with self._lock:
            names = self._new_trials
            self._new_trials = []
            trials = [trial for trial in map(self.trial, names) if trial]
            return sorted(trials, key=lambda trial: trial.created)

    def trial(self, name: str) -> KatibTrial | None:
        """Return the trial of this name, or None if it has been deleted."""
        with self._lock:
            if name not in self._trials:
                return None
            return KatibTrial.read(self._trials[name], self._causes.get(name))

    def report(self) -> ExperimentReport:
        """Return the Experiment's state as it is now."""
        with self._lock:
            status = self._experiment.get("status", {})
            report = ExperimentReport(bool(self._experiment), trial_count=len(self._seen_trials))
            report.is_ignored = report.exists and not status.get("conditions")
            failed_condition = true_conditions(self._suggestion).get("Failed")
            ending = joint_ending([self._experiment])
            if ending is None:
                report.suspicions = self._suspicions(is_ignored=report.is_ignored)
            else:
                _, final_condition = ending
                report.is_over = report.trial_count >= status.get("trials", 0)
                report.finished = ended_at(final_condition)
                blames_algorithm = "Suggestion has failed" in final_condition.get("message", "")
                if blames_algorithm and not failed_condition:
                    if self._suggestion:  # the reason is on its way
                        report.is_over = False
                    else:
                        report.is_over = True
                        failed_condition = final_condition
            if failed_condition:
                reason = failed_condition.get("message", "")[:300]
                message = f"Katib's algorithm has failed: {reason}"
                report.failure = Finding("katib-failed", message, _ASK_ADMINISTRATOR)
        return report

    def _suspicions(self, *, is_ignored: bool) -> list[Finding]:
        """Return what seems to hold up an Experiment that has not ended."""
        findings = []
        if is_ignored:
            message = "Nothing has picked up the Experiment: Katib is not running."
            findings.append(Finding("no-operator", message, _ASK_ADMINISTRATOR))
        if problem := self._why_no_algorithm():
            message = f"The pod of Katib's algorithm {problem.what}."
            findings.append(Finding(problem.code, message, _ASK_ADMINISTRATOR))
        for name in self._experiment.get("status", {}).get("runningTrialList") or ():
            if finding := self._why_still_running(name):
                findings.append(finding)
        return findings

    def _why_no_algorithm(self) -> Problem | None:
        """Return why the algorithm's pod waits or, if there is none, why it was not created."""
        pods = [pod for pod in self._pods.values() if labels.on(pod, _SUGGESTION_LABEL)]
        if pods:
            problems = [diagnosis.why_waiting(pod, "suggestion", []) for pod in pods]
        else:
            problems = [diagnosis.why_not_created(event) for event in self._warnings.values()]
        return next((problem for problem in problems if problem), None)

    def _why_still_running(self, name: str) -> Finding | None:
        """Return why Katib lists a trial as running that no longer does."""
        if name not in self._trials:
            message = f"Katib still waits for {name}, which has been deleted."
            hint = (
                "Any change of `parallelTrialCount` makes Katib look again. Next time, end a "
                "trial by deleting its pod."
            )
            return Finding("katib-stuck", message, hint)
        pods = [pod for pod in self._pods.values() if labels.on(pod, TRIAL_LABEL) == name]
        problem = trial_problems.why_stuck(self._trials[name], pods)
        return problem.as_finding(name) if problem else None

    def _record_cause(self, pod: Object) -> None:
        """Keep the first problem that a trial's pods show, as Katib may delete them."""
        name = labels.on(pod, TRIAL_LABEL) or ""
        main_container = self._trials.get(name, {}).get("spec", {}).get("primaryContainerName")
        if not main_container or name in self._causes:
            return
        if problem := trial_problems.why_failed(pod, main_container):
            self._causes[name] = problem


def _update(objects: dict[str, Object], name: str, item: Object, is_deleted: bool) -> None:
    if is_deleted:
        objects.pop(name, None)
    else:
        objects[name] = item
