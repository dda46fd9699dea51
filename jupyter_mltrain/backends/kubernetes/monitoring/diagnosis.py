"""Why a pod waits or has ended, in the user's terms. It reads objects and asks nothing."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..client.resources import Object
from ..objects.pod_spec import GPU

_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_START_REASONS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_SETUP_EVENTS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_ABSENT = re.compile(r'(secret|configmap|persistentvolumeclaim|serviceaccount) "([^"]+)" not found')
_ABSENT_NAMES = {
    "secret": ("missing-secret", "Secret"),
    "configmap": ("missing-config-map", "config map"),
    "persistentvolumeclaim": ("missing-claim", "claim"),
    "serviceaccount": ("missing-account", "service account"),
}
NO_SERVICE = "no-service"
_MESH_PROXIES = ("istio-proxy", "linkerd-proxy")
COLLECTORS = ("metrics-logger-and-collector", "metrics-collector")  # Katib's
ARGO_LABEL = "workflows.argoproj.io/workflow"
_RETRY = "`--retries` restarts a job that loses a pod, and `fit` resumes from its last epoch."


@dataclass(frozen=True)
class Problem:
    code: str
    what: str  # follows the name of a replica
    hint: str
    is_hopeless: bool = False  # waiting cannot help
    is_deleted: bool = False


def container_status(pod: Object, container: str) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((status for status in statuses if status["name"] == container), {"state": {}})


def main_container(pod: Object, preferred: str) -> str:
    names = [c["name"] for c in pod["spec"]["containers"] if c["name"] not in _MESH_PROXIES]
    return preferred if preferred in names or not names else str(names[0])


def collector(pod: Object) -> str | None:
    return next((c["name"] for c in pod["spec"]["containers"] if c["name"] in COLLECTORS), None)


def gpus_of(pod: Object) -> int:
    limits = (c.get("resources", {}).get("limits", {}) for c in pod["spec"]["containers"])
    return sum(int(limit.get(GPU, 0)) for limit in limits)


def why_waiting(pod: Object, container: str, warnings: list[Object]) -> Problem | None:
    status = pod.get("status", {})
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return _unscheduled(pod, condition)
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if problem := _container_waits(pod, each):
            return problem
    if container_status(pod, container)["state"].keys() <= {"waiting"}:
        for event in reversed(warnings):
            if event["reason"] in _SETUP_EVENTS and "failed to sync" not in event["message"]:
                return _absent(event["message"]) or _cannot_start(event["message"])
    return None


def why_lost(pod: Object, container: str) -> Problem | None:
    """None while it runs, and after it has succeeded."""
    status, own = pod.get("status", {}), container_status(pod, container)
    ended = own["state"].get("terminated")
    if ended and ended["exitCode"] == 0:
        return None
    if status.get("reason") == "DeadlineExceeded":
        return Problem("timeout", "reached its time limit", "Raise `--timeout`.")
    conditions = (c for c in status.get("conditions", ()) if c["status"] == "True")
    disruptions = [c for c in conditions if c["type"] == "DisruptionTarget"]
    if disruptions or (status.get("phase") == "Failed" and status.get("reason")):
        source = disruptions[0] if disruptions else status
        detail = source.get("message") or source.get("reason", "")
        return Problem("evicted", f"was evicted ({_short(detail)})", _RETRY)
    ended = ended or own.get("lastState", {}).get("terminated")
    if ended and ended.get("reason") == "OOMKilled":
        return _out_of_memory(pod, container)
    if "deletionTimestamp" in pod["metadata"]:  # its exit status then says only that it was killed
        return Problem("evicted", "was evicted or deleted", _RETRY, is_deleted=True)
    if ended:
        return _exited(pod, container, ended)
    if status.get("phase") == "Failed":
        return Problem("replica-lost", "failed before its code started", "See its init containers.")
    return None


def why_not_created(event: Object) -> Problem | None:
    """From a warning about the workload."""
    if event["reason"] not in ("FailedCreate", "FailedCreatePod", "FailedCreateService"):
        return None
    text = re.sub(r"^.*?(is forbidden|is invalid): ", "", event["message"])
    if found := re.match(r"exceeded quota: ([^,]+), (.*)", text):
        what = f"does not fit in the quota `{found[1]}` ({_short(found[2])})"
        return Problem("quota", what, "Ask for less, or stop other jobs. It starts once it fits.")
    if text.startswith("failed quota"):
        what = f"must state what it needs, for a quota ({_short(text)})"
        return Problem("quota", what, "Add `--cpu` and `--memory`.", is_hopeless=True)
    hint = "Mend the option or the pod template that this names."
    if event["reason"] == "FailedCreateService":
        hint = "Its peers cannot find it, and the job's own status will not change."
        return Problem(NO_SERVICE, f"has no Service ({_short(text.rpartition(': ')[2])})", hint)
    is_final = bool(
        re.search("violates PodSecurity|is invalid|denied the request", event["message"])
    )
    return _absent(text) or Problem("refused", f"was refused ({_short(text)})", hint, is_final)


def lingering_sidecar(pod: Object, container: str) -> Problem | None:
    """A mesh's proxy as soon as it is there, and any other container once it outlives the code."""
    is_argos = ARGO_LABEL in pod["metadata"].get("labels", {})
    expected = (container, *COLLECTORS, *["wait"] * is_argos)
    others = [c["name"] for c in pod["spec"]["containers"] if c["name"] not in expected]
    has_ended = "terminated" in container_status(pod, container)["state"]
    for name in others:
        if name in _MESH_PROXIES or (
            has_ended and "running" in container_status(pod, name)["state"]
        ):
            return Problem(
                "sidecar",
                f"has the sidecar `{name}`, which keeps the pod alive after its code has ended",
                "Turn injection off for these pods, or make it an init container with "
                "`restartPolicy: Always`. Stop frees the pod.",
            )
    return None


def _unscheduled(pod: Object, condition: Object) -> Problem:
    text = condition.get("message", "")
    if condition.get("reason") == "SchedulingGated":
        return Problem("queued", "waits at a scheduling gate", "It starts when it is let through.")
    if problem := _absent(text):
        return problem
    if "unbound immediate PersistentVolumeClaims" in text or "persistent volumes to bind" in text:
        hint = "It usually takes seconds. `kubectl describe pvc` says why one takes longer."
        return Problem("claim-pending", "waits for a claim to get its volume", hint)
    detail = _short(re.split(r"\. (?:no new claims|preemption)", text)[0])
    if f"Insufficient {GPU}" in text:
        count = gpus_of(pod)
        what = f"needs {count} GPU{'s' * (count != 1)} on one node, and none has that many free"
        hint = "Lower `--gpus` or `--workers`, or wait: it starts when GPUs are free."
        return Problem("too-few-gpus", f"{what} ({detail})", hint)
    hint = "Check `--node-selector` and `--toleration`."
    if "Insufficient" in text:
        hint = "Lower `--cpu` or `--memory`, or wait: it starts when a node has room."
    return Problem("unschedulable", f"fits on no node ({detail})", hint)


def _container_waits(pod: Object, status: Object) -> Problem | None:
    waiting = status["state"].get("waiting", {})
    reason, text = waiting.get("reason"), waiting.get("message", "")
    if reason in _IMAGE_REASONS:
        what = f"cannot pull the image {status['image']} ({_short(text.rpartition(': ')[2])})"
        hint = "Check `--image`. A private registry needs `--pull-secret`."
        return Problem("image-pull", what, hint, is_hopeless=reason == "InvalidImageName")
    if reason in _START_REASONS:
        return _absent(text) or _cannot_start(text)
    if reason == "CrashLoopBackOff":
        last = status.get("lastState", {}).get("terminated", {"exitCode": "unknown"})
        cause = _exited(pod, status["name"], last)
        return Problem("crash-loop", f"keeps restarting: it {cause.what}", cause.hint)
    return None


def _exited(pod: Object, container: str, ended: Object) -> Problem:
    text = ended.get("message", "")
    if ended.get("reason") == "OOMKilled":
        return _out_of_memory(pod, container)
    if ended.get("reason") in ("StartError", "ContainerCannotRun"):
        return _cannot_start(text)
    what = f"exited with status {ended['exitCode']}{f' ({_short(text)})' if text else ''}"
    return Problem("replica-lost", what, "Its log shows what it printed.")


def _out_of_memory(pod: Object, container: str) -> Problem:
    spec: Object = next((c for c in pod["spec"]["containers"] if c["name"] == container), {})
    limit = spec.get("resources", {}).get("limits", {}).get("memory")
    what = f"used more than its {limit} of memory" if limit else "ran its node out of memory"
    return Problem("out-of-memory", what, "Raise `--memory`, or use smaller batches.")


def _cannot_start(text: str) -> Problem:
    if '"python3": executable file not found' in text:
        hint = "Use an `--image` with Python 3.9 or later on its PATH."
        return Problem("no-python", "has an image with no `python3`", hint, is_hopeless=True)
    hint = "`kubectl describe pod` has the whole story."
    return Problem("cannot-start", f"cannot start ({_short(text)})", hint)


def _absent(text: str) -> Problem | None:
    if not (found := _ABSENT.search(text)):
        return None
    code, kind = _ABSENT_NAMES[found[1]]
    hint = "Check the name and the namespace, or create it: the job then goes on."
    return Problem(code, f"needs the {kind} `{found[2]}`, which does not exist", hint)


def _short(text: str) -> str:
    return " ".join(text.split()).rstrip(".")[:300]
