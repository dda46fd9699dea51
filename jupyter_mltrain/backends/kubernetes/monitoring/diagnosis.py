"""Explains why a pod waits or has ended. It reads objects, and makes no requests."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ....runtime.events import Failure, Finding
from ....runtime.storage.layout import JOB_HAS_FAILED
from .. import labels
from ..client.resources import Object
from ..objects import lost_nodes
from ..objects.devices import GPU_RESOURCE
from ..objects.pod_spec import quantity

NO_SERVICE = "no-service"
NODE_LOST = "node-lost"
# What autoscalers say of a pod, with whether it means that a node is on its way.
SCALE_UP_REASONS = {
    "TriggeredScaleUp": True,
    "Nominated": True,
    "NotTriggerScaleUp": False,
    "FailedScaleUp": False,
}
COLLECTORS = ("metrics-logger-and-collector", "metrics-collector")  # Katib's containers
ARGO_LABEL = "workflows.argoproj.io/workflow"

_ARGO_SIDECAR = "wait"
_MESH_PROXIES = ("istio-proxy", "linkerd-proxy")
_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_START_REASONS = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_SETUP_REASONS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_FINAL_REFUSAL = re.compile(
    "violates PodSecurity|is invalid|denied (the )?request|security context constraint"
    "|usage per (Container|Pod)|limit to request ratio"
)
_NOT_FOUND = re.compile(
    r'(secret|configmap|persistentvolumeclaim|serviceaccount) "([^"]+)" not found'
)
# For each kind of object that can be missing: our code, and what we call the kind.
_MISSING_KINDS = {
    "secret": ("missing-secret", "Secret"),
    "configmap": ("missing-config-map", "config map"),
    "persistentvolumeclaim": ("missing-claim", "claim"),
    "serviceaccount": ("missing-account", "service account"),
}
_RETRY_HINT = "`--retries` restarts a job that loses a pod, and `fit` resumes from its last epoch."
_LONGEST_DETAIL = 300


@dataclass(frozen=True)
class Problem:
    """Why a pod waits or has ended, in words that follow the name of its replica."""

    code: str
    summary: str
    advice: str
    detail: str | None = None  # what Kubernetes says
    outlook: str | None = None  # how the job goes on, which is true only until it has failed
    is_hopeless: bool = False  # waiting cannot help
    is_deleted: bool = False  # all that is known is that the pod was deleted
    is_consequence: bool = False  # it has only passed on that the job has failed

    @property
    def what(self) -> str:
        """The summary, followed by any detail."""
        if self.detail is None:
            return self.summary
        return f"{self.summary} ({self.detail})"

    @property
    def hint(self) -> str:
        """The advice, followed by any outlook."""
        if self.outlook is None:
            return self.advice
        return f"{self.advice.removesuffix('.')}: {self.outlook}"

    def as_finding(self, replica: str) -> Finding:
        return Finding(self.code, f"{replica} {self.what}.", self.hint)

    def as_failure(self, replica: str) -> Failure:
        return Failure(self.code, f"{replica} {self.what}.", self.hint, replica)


def container_status(pod: Object, container: str) -> Object:
    """Return a container's status, with an empty state if it has none yet."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((status for status in statuses if status["name"] == container), {"state": {}})


def main_container(pod: Object, preferred: str) -> str:
    """Return the preferred name, or if the pod lacks it, its first container that is no proxy."""
    names = [name for name in _container_names(pod) if name not in _MESH_PROXIES]
    if preferred in names or not names:
        return preferred
    return names[0]


def collector(pod: Object) -> str | None:
    """Return the name of Katib's metrics collector, if the pod has one."""
    return next((name for name in _container_names(pod) if name in COLLECTORS), None)


def gpus_of(pod: Object) -> int:
    """Return how many GPUs the pod's containers have together."""
    names = {name for container in pod["spec"]["containers"] for name in limits_of(container)}
    return sum(_count_of(pod, name) for name in names if GPU_RESOURCE.search(name))


def limits_of(container: Object) -> Object:
    """Return the resource limits in a container's spec."""
    limits: Object = container.get("resources", {}).get("limits", {})
    return limits


def why_waiting(pod: Object, container: str, warnings: list[Object]) -> Problem | None:
    """Return what keeps a container from starting. `warnings` are the pod's, oldest first."""
    status = pod.get("status", {})
    for condition in status.get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return _awaited_node(warnings) or _why_unscheduled(pod, condition)
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        if problem := _why_container_waits(pod, each):
            return problem
    has_not_started = container_status(pod, container)["state"].keys() <= {"waiting"}
    if has_not_started:
        for event in reversed(warnings):
            if event["reason"] in _SETUP_REASONS and "failed to sync" not in event["message"]:
                return _missing_object(event["message"]) or _cannot_start(event["message"])
    return None


def why_lost(pod: Object, container: str) -> Problem | None:
    """Return why a container has failed, or None while it runs and after it has succeeded."""
    pod_status = pod.get("status", {})
    status = container_status(pod, container)
    termination = status["state"].get("terminated")
    if termination and termination["exitCode"] == 0:
        return None
    if lost_nodes.is_stranded(pod):
        summary = f"was lost with the node `{pod['spec']['nodeName']}`, which stopped answering"
        return Problem(NODE_LOST, summary, _RETRY_HINT)
    if pod_status.get("reason") == "DeadlineExceeded":
        return Problem("timeout", "reached its time limit", "Raise `--timeout`.")
    if eviction := _eviction(pod_status):
        detail = eviction.get("message") or eviction.get("reason", "")
        return Problem("evicted", "was evicted", _RETRY_HINT, _shorten(detail))
    termination = termination or status.get("lastState", {}).get("terminated")
    if termination and termination.get("reason") == "OOMKilled":
        return _out_of_memory(pod, container)
    if "deletionTimestamp" in pod["metadata"]:  # its exit status then says only that it was killed
        return Problem("evicted", "was evicted or deleted", _RETRY_HINT, is_deleted=True)
    if termination:
        return _why_exited(pod, container, termination)
    if pod_status.get("phase") == "Failed":
        return Problem("replica-lost", "failed before its code started", "See its init containers.")
    return None


def why_silent(pod: Object) -> Problem | None:
    """Report a pod whose node has stopped answering, and that has not been given up yet."""
    if not lost_nodes.is_silent(pod):
        return None
    summary = f"is on the node `{pod['spec']['nodeName']}`, which has stopped answering"
    return Problem(NODE_LOST, summary, "If the node does not come back, the pod counts as lost.")


def why_not_created(event: Object) -> Problem | None:
    """Return why a pod or a Service was refused, if this warning about a workload says so."""
    if event["reason"] not in ("FailedCreate", "FailedCreatePod", "FailedCreateService"):
        return None
    text = re.sub(r"^.*?(is forbidden|is invalid): ", "", event["message"])
    if found := re.match(r"exceeded quota: ([^,]+), (.*)", text):
        advice = "Ask for less, or stop other jobs. It starts once it fits."
        summary = f"does not fit in the quota `{found[1]}`"
        return Problem("quota", summary, advice, _shorten(found[2]))
    if text.startswith("failed quota"):
        summary = "must state what it needs, for a quota"
        advice = "Add `--cpu` and `--memory`."
        return Problem("quota", summary, advice, _shorten(text), is_hopeless=True)
    if event["reason"] == "FailedCreateService":
        advice = (
            "The other replicas cannot reach it, and the job's status in Kubernetes will not "
            "change."
        )
        return Problem(NO_SERVICE, "has no Service", advice, _root_cause(text))
    if problem := _missing_object(text):
        return problem
    is_final = _FINAL_REFUSAL.search(event["message"])
    advice = "Fix the option or the pod template that this names."
    return Problem("refused", "was refused", advice, _shorten(text), is_hopeless=bool(is_final))


def lingering_sidecar(pod: Object, container: str) -> Problem | None:
    """Report a mesh's proxy at once, and any other container once it outlives the code."""
    expected = [container, *COLLECTORS]
    if ARGO_LABEL in pod["metadata"].get("labels", {}):
        expected.append(_ARGO_SIDECAR)
    has_code_ended = "terminated" in container_status(pod, container)["state"]
    for name in _container_names(pod):
        if name in expected:
            continue
        outlives_code = has_code_ended and "running" in container_status(pod, name)["state"]
        if name in _MESH_PROXIES or outlives_code:
            return Problem(
                "sidecar",
                f"has the sidecar `{name}`, which keeps the pod alive after its code has ended",
                "Turn injection off for these pods, or make it an init container with "
                "`restartPolicy: Always`. Stop frees the pod.",
            )
    return None


def _container_names(pod: Object) -> list[str]:
    return [container["name"] for container in pod["spec"]["containers"]]


def _eviction(pod_status: Object) -> Object | None:
    """Return the part of a pod's status that says why it was evicted, if it was."""
    conditions: list[Object] = pod_status.get("conditions", [])
    for condition in conditions:
        if condition["status"] == "True" and condition["type"] == "DisruptionTarget":
            return condition
    if pod_status.get("phase") == "Failed" and pod_status.get("reason"):
        return pod_status
    return None


def _count_of(pod: Object, resource: str) -> int:
    containers = pod["spec"]["containers"]
    return sum(int(quantity(limits_of(each).get(resource, 0))) for each in containers)


def _awaited_node(events: list[Object]) -> Problem | None:
    """Report that a node is booting, if that is the last that an autoscaler has said."""
    answers = [SCALE_UP_REASONS[e["reason"]] for e in events if e["reason"] in SCALE_UP_REASONS]
    if not answers or not answers[-1]:
        return None
    advice = "The cluster's autoscaler has asked for one, which usually takes a few minutes."
    return Problem("node-booting", "waits for a new node to boot", advice)


def _why_unscheduled(pod: Object, condition: Object) -> Problem:
    """Explain a `PodScheduled` condition that is false."""
    text = condition.get("message", "")
    if condition.get("reason") == "SchedulingGated":
        return Problem(
            "queued", "waits at a scheduling gate", "It starts when the cluster admits it."
        )
    if problem := _missing_object(text):
        return problem
    if "unbound immediate PersistentVolumeClaims" in text or "persistent volumes to bind" in text:
        advice = "It usually takes seconds. `kubectl describe pvc` says why one takes longer."
        return Problem("claim-pending", "waits for a claim to get its volume", advice)
    detail = _shorten(re.split(r"\. (?:no new claims|preemption)", text)[0])
    if found := re.search(r"Insufficient ([\w.-]+/[\w.-]*\w)", text):
        count = _count_of(pod, found[1])
        unit = "GPU" if count == 1 else "GPUs"
        if not found[1].endswith("/gpu"):
            unit = f"of `{found[1]}`"
        summary = f"needs {count} {unit} on one node, and none has that many free"
        advice = "Lower `--gpus` or `--workers`, or wait."
        outlook = "it starts when GPUs are free."
        return Problem("too-few-gpus", summary, advice, detail, outlook)
    if "Insufficient" in text:
        advice = "Lower `--cpu` or `--memory`, or wait."
        outlook = "it starts when a node has room."
        return Problem("unschedulable", "fits on no node", advice, detail, outlook)
    advice = "Check `--node-selector` and `--toleration`."
    return Problem("unschedulable", "fits on no node", advice, detail)


def _why_container_waits(pod: Object, status: Object) -> Problem | None:
    """Explain a container's status, if it shows more than an ordinary start."""
    waiting = status["state"].get("waiting", {})
    reason = waiting.get("reason")
    text = waiting.get("message", "")
    if reason in _IMAGE_REASONS:
        return Problem(
            "image-pull",
            f"cannot pull the image {status['image']}",
            "Check `--image`. A private registry needs `--pull-secret`.",
            _root_cause(text),
            is_hopeless=reason == "InvalidImageName",
        )
    if reason in _START_REASONS:
        return _missing_object(text) or _cannot_start(text)
    if reason == "CrashLoopBackOff":
        termination = status.get("lastState", {}).get("terminated", {"exitCode": "unknown"})
        cause = _why_exited(pod, status["name"], termination)
        summary = f"keeps restarting: it {cause.summary}"
        return Problem("crash-loop", summary, cause.advice, cause.detail)
    return None


def _why_exited(pod: Object, container: str, termination: Object) -> Problem:
    """Explain the `terminated` state of a container that has failed."""
    text = termination.get("message", "")
    if termination.get("reason") == "OOMKilled":
        return _out_of_memory(pod, container)
    if termination.get("reason") in ("StartError", "ContainerCannotRun"):
        return _cannot_start(text)
    summary = f"exited with status {termination['exitCode']}"
    detail = _shorten(text) if text else None
    is_ours = labels.on(pod, labels.PART) == labels.TRAINING
    is_consequence = is_ours and termination["exitCode"] == JOB_HAS_FAILED and not text
    advice = "Its log shows what it printed."
    return Problem("replica-lost", summary, advice, detail, is_consequence=is_consequence)


def _out_of_memory(pod: Object, container: str) -> Problem:
    containers = pod["spec"]["containers"]
    spec: Object = next((each for each in containers if each["name"] == container), {})
    limit = limits_of(spec).get("memory")
    summary = f"used more than its {limit} of memory" if limit else "ran its node out of memory"
    return Problem("out-of-memory", summary, "Raise `--memory`, or use smaller batches.")


def _cannot_start(text: str) -> Problem:
    if '"python3": executable file not found' in text:
        advice = "Use an `--image` with Python 3.9 or later on its PATH."
        return Problem("no-python", "has an image with no `python3`", advice, is_hopeless=True)
    advice = "`kubectl describe pod` has the details."
    return Problem("cannot-start", "cannot start", advice, _shorten(text))


def _missing_object(text: str) -> Problem | None:
    """Return a problem if Kubernetes's message names an object that does not exist."""
    found = _NOT_FOUND.search(text)
    if not found:
        return None
    code, kind = _MISSING_KINDS[found[1]]
    summary = f"needs the {kind} `{found[2]}`, which does not exist"
    advice = "Check the name and the namespace, or create it."
    return Problem(code, summary, advice, outlook="the job then goes on.")


def _root_cause(text: str) -> str:
    """Return the last of the errors that Kubernetes has joined with colons."""
    return _shorten(text.rpartition(": ")[2])


def _shorten(text: str) -> str:
    """Return Kubernetes's message as one short line with no full stop."""
    return " ".join(text.split()).rstrip(".")[:_LONGEST_DETAIL]
