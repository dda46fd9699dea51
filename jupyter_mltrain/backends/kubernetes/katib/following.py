"""Keeps the state of an Experiment current, and tells lasting problems from passing ones."""

from __future__ import annotations

from ....runtime.events import Finding
from ..client.connection import Cluster
from ..client.resources import EVENTS, EXPERIMENTS, PODS, SUGGESTIONS, TRIALS
from ..client.waiting import Timers
from ..client.watch import Watch
from .experiment_state import EXPERIMENT_LABEL, ExperimentReport, ExperimentState
from .trial_state import KatibTrial

LASTING_SECONDS = 4.0  # a controller reacts within 0.1 s, and a container within 2 s

_REPORT_SECONDS = 0.1
# How long no trial may run before Katib counts as stalled: with a known cause, and with none.
_BLOCKED_SECONDS = 20.0
_SILENT_SECONDS = 300.0


class ExperimentFollower:
    """Watches one Experiment, with its Trials, its Suggestion and their pods."""

    def __init__(self, cluster: Cluster, name: str) -> None:
        self.experiment_state = ExperimentState(name)
        self.blocking_findings: list[Finding] = []
        self._timers = Timers()
        self._report: ExperimentReport | None = None
        self._suspected_codes: set[str] = set()

        apply = self.experiment_state.apply
        by_name = f"metadata.name={name}"
        by_label = f"{EXPERIMENT_LABEL}={name}"
        warnings = "type=Warning,involvedObject.kind=ReplicaSet"
        self._required_watches = [
            Watch(cluster, EXPERIMENTS, apply, fieldSelector=by_name),
            Watch(cluster, TRIALS, apply, labelSelector=by_label),
        ]
        self._watches = [
            *self._required_watches,
            # These only explain what the others show.
            Watch(cluster, SUGGESTIONS, apply, fieldSelector=by_name),
            Watch(cluster, PODS, apply, labelSelector=by_label),
            Watch(cluster, EVENTS, apply, fieldSelector=warnings),
        ]

    @property
    def waiting_reason(self) -> str:
        """What the search waits for before its first trial, or "" after that."""
        if self._report and not self._report.trial_count:
            return "Katib is starting its algorithm, in a pod of its own"
        return ""

    def report(self) -> ExperimentReport | None:
        """Return a recent report, or None before the first. Raise while the cluster is away."""
        for watch in self._required_watches:
            if error := watch.error:
                raise error
        have_all_answered = all(watch.has_listed or watch.error for watch in self._watches)
        if have_all_answered and self._timers.every("report", _REPORT_SECONDS):
            self._report = self.experiment_state.report()
            self._update_blocking_findings(self._report.suspicions)
        return self._report

    def take_new_trials(self) -> list[KatibTrial]:
        """Return the trials since the last call, oldest first, once there is a report."""
        return self.experiment_state.take_new() if self._report else []

    def why_stalled(self, *, is_idle: bool, timeout: float | None) -> Finding | None:
        """Return the cause, once Katib cannot be expected to start another trial.

        `is_idle` says that no trial runs. A `timeout` replaces the usual times to wait.
        """
        report = self._report
        if is_idle and report and report.failure:
            return report.failure

        is_over = report is not None and report.is_over
        if self._timers.held("over", is_idle and is_over, LASTING_SECONDS):
            message = "Katib has ended the search early: it counts more failures than there were."
            return Finding("katib-failed", message, "")

        cause = self.blocking_findings[0] if self.blocking_findings else None
        is_katib_absent = cause is not None and cause.code == "no-operator"
        usual_seconds = 0 if is_katib_absent else _BLOCKED_SECONDS
        if self._timers.held("blocked", is_idle and cause is not None, timeout or usual_seconds):
            return cause

        seconds = timeout or _SILENT_SECONDS
        if self._timers.held("silent", is_idle, seconds):
            return Finding("katib-stuck", f"Katib has started no trial for {seconds:g} s.", "")
        return None

    def close(self) -> None:
        for watch in self._watches:
            watch.close()

    def _update_blocking_findings(self, suspicions: list[Finding]) -> None:
        """Keep the suspicions that have lasted."""
        # They are told apart by code, as the words change while a container is restarted.
        codes = {finding.code for finding in suspicions}
        lasting = set()
        for code in codes | self._suspected_codes:  # a code that has gone resets its timer
            if self._timers.held(f"suspected {code}", code in codes, LASTING_SECONDS):
                lasting.add(code)
        self._suspected_codes = codes
        self.blocking_findings = [finding for finding in suspicions if finding.code in lasting]
