"""Keeps the picture of an Experiment current, and tells what lasts from what passes."""

from __future__ import annotations

import contextlib

from ....runtime.events import Finding
from ....runtime.spaces import Point, Space
from ..client.connection import Cluster
from ..client.resources import EVENTS, EXPERIMENTS, PODS, SUGGESTIONS, TRIALS
from ..client.waiting import Timers
from ..client.watch import Watch
from .experiment_state import EXPERIMENT_LABEL, ExperimentState, KatibReport

LASTING_SECONDS = 4.0  # a controller reacts within a tenth of one, and a container within two

_REPORT_SECONDS = 0.1
# With no trial running, before it counts as stalled: with a known cause, and with none.
_TROUBLE_SECONDS, _SILENCE_SECONDS = 20.0, 300.0


class Following:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self.experiment_state, self._timers = ExperimentState(name), Timers()
        by_name = {"fieldSelector": f"metadata.name={name}"}
        by_label = {"labelSelector": f"{EXPERIMENT_LABEL}={name}"}
        wanted = {EXPERIMENTS: by_name, TRIALS: by_label, SUGGESTIONS: by_name, PODS: by_label}
        wanted[EVENTS] = {"fieldSelector": "type=Warning,involvedObject.kind=ReplicaSet"}
        self._watches = [
            Watch(cluster, r, self.experiment_state.apply, **s) for r, s in wanted.items()
        ]
        self._report: KatibReport | None = None
        self._suspected: set[str] = set()
        self.blocking_findings: list[Finding] = []

    @property
    def reason(self) -> str:
        is_starting = self._report and not self._report.trial_count
        return "Katib is starting its algorithm, in a pod of its own" if is_starting else ""

    def report(self) -> KatibReport | None:
        """None until it is known. Raises while the cluster is out of reach."""
        for error in filter(None, (watch.error for watch in self._watches[:2])):  # the rest explain
            raise error
        is_known = all(watch.has_listed or watch.error for watch in self._watches)
        if is_known and self._timers.every("report", _REPORT_SECONDS):
            self._report = self.experiment_state.report()
            self._keep_what_lasts(self._report.suspicions)
        return self._report

    def new_points(self, space: Space) -> list[tuple[float, str, Point]]:
        """Of our own Experiment's trials: when each was made, its name and its point."""
        found = []
        for trial in self.experiment_state.take_new() if self._report else ():
            with contextlib.suppress(KeyError, ValueError):  # made by hand, with our label
                point = space.read([trial.assignments[name] for name in space])
                found.append((trial.created, trial.name, point))
        return found

    def why_stalled(self, *, is_idle: bool, patience: float | None) -> Finding | None:
        """Once Katib cannot be expected to start another trial."""
        held, trouble = self._timers.held, next(iter(self.blocking_findings), None)
        if is_idle and self._report and self._report.failure:
            return self._report.failure
        if held("over", is_idle and self._report and self._report.is_over, LASTING_SECONDS):
            message = "Katib has ended the search early: it counts more failures than there were."
            return Finding("katib-failed", message, "")
        is_absent = trouble and trouble.code == "no-operator"
        if held("trouble", is_idle and trouble, patience or (0 if is_absent else _TROUBLE_SECONDS)):
            return trouble
        if held("silence", is_idle, seconds := patience or _SILENCE_SECONDS):
            return Finding("katib-stuck", f"Katib has started no trial for {seconds:g} s.", "")
        return None

    def close(self) -> None:
        for watch in self._watches:
            watch.close()

    def _keep_what_lasts(self, suspicions: list[Finding]) -> None:
        """By code, as the words change while a container is restarted."""
        now, before = {finding.code for finding in suspicions}, self._suspected
        lasting = {c for c in now | before if self._timers.held(c, c in now, LASTING_SECONDS)}
        self._suspected = now
        self.blocking_findings = [finding for finding in suspicions if finding.code in lasting]
