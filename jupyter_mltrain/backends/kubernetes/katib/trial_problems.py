"""Tells from a trial's pods why it has failed, or why Katib does not take its result."""

from __future__ import annotations

from ..client.resources import Object
from ..monitoring import diagnosis
from ..monitoring.diagnosis import Problem

_KINDS_WITHOUT_SIDECAR = ("Push", "None", "Custom")  # of a metrics collector


def why_failed(pod: Object, main_container: str) -> Problem | None:
    """Return what has gone wrong with a trial's code or, if that ended well, with its collector."""
    if _exit_status(pod, main_container) == 0:
        return _why_not_collected(pod)
    return diagnosis.why_lost(pod, main_container)


def why_stuck(trial: Object, pods: list[Object]) -> Problem | None:
    """Return why Katib has not taken the result of a trial whose code has ended well."""
    main_container = trial["spec"].get("primaryContainerName", "")
    done = [pod for pod in pods if _exit_status(pod, main_container) == 0]
    for pod in done:
        problem = diagnosis.lingering_sidecar(pod, main_container) or _why_not_collected(pod)
        if problem:
            return problem
    kind = trial["spec"].get("metricsCollector", {}).get("collector", {}).get("kind")
    needs_collector = kind not in _KINDS_WITHOUT_SIDECAR
    are_all_done = bool(pods) and done == pods
    if needs_collector and are_all_done and not any(map(diagnosis.collector, pods)):
        what = "has trained, but has no metrics collector, so Katib waits for ever"
        return Problem("katib-stuck", what, "Make `primaryPodLabels` match its chief's pod.")
    return None


def _why_not_collected(pod: Object) -> Problem | None:
    """Return what is wrong with a pod's metrics collector, if it has one."""
    collector = diagnosis.collector(pod)
    if collector is None:
        return None
    status = diagnosis.container_status(pod, collector)
    is_restarting = bool(status.get("restartCount")) and "running" not in status["state"]
    if _exit_status(pod, collector) or is_restarting:
        what = "has trained, but Katib's metrics collector has failed"
        hint = "It does that when the code ends before it has started. Let the code wait a little."
        return Problem("katib-stuck", what, hint)
    return diagnosis.why_waiting(pod, collector, [])


def _exit_status(pod: Object, container: str) -> int | None:
    """Return a container's exit status, or None if it has not ended."""
    termination = diagnosis.container_status(pod, container)["state"].get("terminated")
    return int(termination["exitCode"]) if termination else None
