"""Works out what a workload is doing from its pods and events.

Its own status is believed only about its end: it counts crashing pods as active, and says nothing
of those that could not be created.
"""

from __future__ import annotations

import datetime
import threading
from dataclasses import dataclass, field

from ....runtime import failures
from ....runtime.events import Failure, Finding, Status
from .. import labels
from ..client.resources import EVENTS, PODS, Object
from ..objects import lost_nodes
from ..objects.workloads import FALLBACK, KINDS, WorkloadKind
from . import diagnosis
from .diagnosis import Problem

FILE_SERVER = "The run's file server"  # stands where a replica has its name

_STARTING = "Starting its container, and pulling the image if the node lacks it"
_ENDINGS = {"Failed": Status.FAILED, "Succeeded": Status.SUCCEEDED, "Complete": Status.SUCCEEDED}


@dataclass
class ReplicaState:
    """What the cluster shows of one replica."""

    status: Status = Status.PENDING
    reason: str = ""
    node: str = ""
    restarts: int = 0
    problem: Problem | None = None


@dataclass
class Report:
    """What the cluster shows of a workload at one moment."""

    replicas: dict[str, ReplicaState]
    file_server: ReplicaState | None
    losses: list[tuple[str, Problem]]  # by replica; the first is to blame for the others
    blocking_findings: list[Finding] = field(default_factory=list)
    file_server_findings: list[Finding] = field(default_factory=list)  # those about it alone
    ended: Status | None = None
    ended_at: float | None = None
    end_message: str = ""
    lingering: dict[str, int] = field(default_factory=dict)  # replicas that run, with their GPUs
    unended: set[str] = field(default_factory=set)  # replicas whose node last said that they run
    stranded: dict[str, Object] = field(default_factory=dict)  # the pods of lost nodes, by uid
    is_ignored: bool = False  # nothing has reacted to the workload
    workloads: int = 0  # how many of its objects exist

    def failure(self) -> Failure:
        """Return why the workload has failed, given that it has."""
        if self.losses:
            name, problem = self.losses[0]
            return problem.as_failure(name)
        if "deadline" in self.end_message:  # Kubernetes's words
            return failures.timed_out()
        message = f"The cluster ended the job. {self.end_message}".strip()
        return Failure("replica-lost", message, "The logs show what it printed.")

    def problems(self) -> list[tuple[str, Problem]]:
        """Return the problem of each replica that has one, and then the file server's."""
        states = dict(self.replicas)
        if self.file_server:
            states[FILE_SERVER] = self.file_server
        return [(name, state.problem) for name, state in states.items() if state.problem]


class WorkloadState:
    """The pods, objects and warnings of one workload. Watches call `apply` from their threads."""

    def __init__(self, kind: WorkloadKind, name: str, replicas: list[str]) -> None:
        self.kind = kind
        self.version = 0  # grows with every change
        self._name = name
        self._replicas = replicas
        self._lock = threading.RLock()
        self._pods: dict[str, Object] = {}
        self._workloads: dict[str, Object] = {}
        self._file_servers: dict[str, Object] = {}  # their Jobs, if we watch Jobs
        self._warnings: dict[str, dict[str, Object]] = {}  # by the uid of what they are about
        # These two go by replica and by the uid of a pod, and keep pods that have gone.
        self._restart_counts: dict[str, dict[str, int]] = {}
        self._losses: dict[tuple[str, str], Problem] = {}  # in the order first seen
        self._lost_with_nodes: set[str] = set()

    def apply(self, change: str, item: Object) -> None:
        """Take in one change to an event, a pod or a workload."""
        with self._lock:
            if self._is_of_start_timer(item):
                return
            if item["kind"] == EVENTS.kind:
                if not _is_notable(item) or not is_about(item, self._name):
                    return
                table = self._warnings.setdefault(item["involvedObject"].get("uid", ""), {})
            elif item["kind"] == PODS.kind:
                table = self._pods
                self._record_restarts_and_loss(item, change)
            elif is_file_server(item):
                table = self._file_servers
            elif item["kind"] == self.kind.resource.kind:
                table = self._workloads
            else:
                return
            table.pop(item["metadata"]["uid"], None)  # the latest goes last
            if change != "DELETED":
                table[item["metadata"]["uid"]] = item
            self.version += 1

    def pods(self, replica: str | None = None) -> list[Object]:
        """Return the pods of one replica, or all pods, oldest first."""
        with self._lock:
            found = list(self._pods.values())
            if replica is not None:
                found = [pod for pod in found if self._replica_of(pod) == replica]
        return sorted(found, key=lambda pod: (pod["metadata"]["creationTimestamp"], _is_live(pod)))

    def is_lost(self, uid: str) -> bool:
        """Tell whether a pod has been given up with its node. Whatever it says later is stale."""
        return uid in self._lost_with_nodes

    def container(self, pod: Object) -> str:
        """Return the name of the container that runs the code."""
        return diagnosis.main_container(pod, self.kind.container)

    def log_container(self, pod: Object) -> str:
        """Return the name of the container whose log has the code's output."""
        main = self.container(pod)
        if _is_redirected_by_katib(pod, main):
            return diagnosis.collector(pod) or main
        return main

    def report(self) -> Report:
        """Return what the workload is doing now."""
        with self._lock:
            newest_pods = {self._replica_of(pod): pod for pod in self.pods()}
            kind = self.kind.resource.kind
            workloads = [item for item in self._workloads.values() if item["kind"] == kind]
            replicas = self._replica_states(newest_pods, workloads)
            report = Report(
                replicas=replicas,
                file_server=self._file_server_state(newest_pods.get(FILE_SERVER)),
                losses=self._losses_by_blame(),
                lingering={
                    name: diagnosis.gpus_of(newest_pods[name])
                    for name, state in replicas.items()
                    if state.status is Status.RUNNING
                },
                unended={name for name in replicas if self._is_unended(newest_pods.get(name))},
                stranded={
                    uid: pod for uid, pod in self._pods.items() if lost_nodes.is_stranded(pod)
                },
                is_ignored=self._is_ignored(workloads),
                workloads=len(workloads),
            )
        report.file_server_findings = _file_server_findings(report)
        report.blocking_findings = _replica_findings(replicas) + report.file_server_findings
        if ending := joint_ending(workloads):
            report.ended, condition = ending
            report.ended_at = ended_at(condition)
            report.end_message = condition.get("message", "")
        return report

    def _is_of_start_timer(self, item: Object) -> bool:
        if item["kind"] == EVENTS.kind:
            return is_about(item, f"{self._name}-{labels.START_TIMER}")
        return labels.on(item, labels.PART) == labels.START_TIMER

    def _is_unended(self, pod: Object | None) -> bool:
        if pod is None or lost_nodes.is_stranded(pod):
            return False
        return "running" in diagnosis.container_status(pod, self.container(pod))["state"]

    def _replica_of(self, pod: Object) -> str | None:
        return FILE_SERVER if is_file_server(pod) else self.kind.replica_of(pod)

    def _record_restarts_and_loss(self, pod: Object, change: str) -> None:
        name = self._replica_of(pod)
        if name is None or name not in self._replicas:
            return
        if change == "DELETED":
            pod["metadata"].setdefault("deletionTimestamp", "")
        uid = pod["metadata"]["uid"]
        container = self.container(pod)
        restarts = diagnosis.container_status(pod, container).get("restartCount", 0)
        self._restart_counts.setdefault(name, {})[uid] = restarts
        problem = diagnosis.why_lost(pod, container)
        if problem is None or self.is_lost(uid):
            return
        if problem.code == diagnosis.NODE_LOST:
            self._lost_with_nodes.add(uid)
        # Being deleted afterwards does not change why a pod failed.
        if (name, uid) not in self._losses or problem.code != "evicted":
            self._losses[name, uid] = problem

    def _losses_by_blame(self) -> list[tuple[str, Problem]]:
        """Return the losses, with the pods that were merely deleted last.

        Controllers delete the peers of a pod that has failed, and we may hear of them first.
        """
        losses = [(name, problem) for (name, _), problem in self._losses.items()]
        return sorted(losses, key=lambda loss: (loss[1].is_consequence, loss[1].is_deleted))

    def _is_ignored(self, workloads: list[Object]) -> bool:
        """Tell whether the workload exists, and has never had a pod, a status or a warning."""
        if not workloads or self._restart_counts:
            return False
        return not any(
            workload.get("status") or workload["metadata"]["uid"] in self._warnings
            for workload in workloads
        )

    def _replica_states(
        self, newest_pods: dict[str | None, Object], workloads: list[Object]
    ) -> dict[str, ReplicaState]:
        suspended = next(filter(self.kind.is_suspended, workloads), None)
        problem = _why_suspended(suspended) if suspended else self._why_no_pod(of_file_server=False)
        return {
            name: self._state_of(name, newest_pods.get(name), problem) for name in self._replicas
        }

    def _file_server_state(self, pod: Object | None) -> ReplicaState | None:
        """Return the file server's state, or None if there is no sign that the run has one."""
        problem = self._why_no_pod(of_file_server=True)
        suspended = next(filter(KINDS[FALLBACK].is_suspended, self._file_servers.values()), None)
        if suspended:
            problem = _why_suspended(suspended)
        if pod is None and problem is None:
            return None
        return self._state_of(FILE_SERVER, pod, problem)

    def _why_no_pod(self, *, of_file_server: bool) -> Problem | None:
        """Return the latest refusal of the file server's pod, or of the replicas' pods."""
        warnings = [event for table in self._warnings.values() for event in table.values()]
        for event in reversed(warnings):
            suffix = event["involvedObject"]["name"].removeprefix(self._name)
            is_of_file_server = labels.file_server_name("") in suffix
            if is_of_file_server != of_file_server:
                continue
            if problem := diagnosis.why_not_created(event):
                return problem
        return None

    def _state_of(
        self, name: str, pod: Object | None, workload_problem: Problem | None
    ) -> ReplicaState:
        """Return the state of a replica, given its newest pod."""
        if pod is None:
            state = ReplicaState(reason="Waiting for its pod", problem=workload_problem)
        else:
            state = self._state_of_pod(pod)
            if workload_problem and workload_problem.code == diagnosis.NO_SERVICE:
                state.problem = state.problem or workload_problem
        if restart_counts := self._restart_counts.get(name):
            replaced_pods = len(restart_counts) - 1
            state.restarts = replaced_pods + sum(restart_counts.values())
        if state.problem and state.status is Status.PENDING:
            summary = state.problem.summary.replace("`", "")
            state.reason = summary[0].upper() + summary[1:]
        return state

    def _state_of_pod(self, pod: Object) -> ReplicaState:
        container = self.container(pod)
        container_state = diagnosis.container_status(pod, container)["state"]
        state = ReplicaState(node=pod["spec"].get("nodeName", ""))
        if container_state.get("terminated", {}).get("exitCode") == 0:
            state.status = Status.SUCCEEDED
        elif "terminated" in container_state or not _is_live(pod):
            state.status = Status.FAILED
            if loss := diagnosis.why_lost(pod, container):
                state.reason = f"It {loss.what}"
                state.problem = loss if loss.is_hopeless else None
            return state
        elif "running" in container_state:
            state.status = Status.RUNNING
            state.problem = diagnosis.why_silent(pod)
        else:
            warnings = list(self._warnings.get(pod["metadata"]["uid"], {}).values())
            state.problem = diagnosis.why_waiting(pod, container, warnings)
            state.reason = _STARTING if state.node else "Waiting for a node"
        state.problem = state.problem or diagnosis.lingering_sidecar(pod, container)
        return state


def parse_time(text: str) -> float:
    """Return a Kubernetes timestamp as seconds since the epoch."""
    return datetime.datetime.fromisoformat(text).timestamp()


def ended_at(condition: Object) -> float | None:
    """Return when a condition last changed, if it says."""
    timestamp = condition.get("lastTransitionTime")
    return parse_time(timestamp) if timestamp else None


def true_conditions(item: Object) -> dict[str, Object]:
    """Return an object's conditions that are true, by type."""
    conditions = item.get("status", {}).get("conditions") or ()
    return {each["type"]: each for each in conditions if each["status"] == "True"}


def joint_ending(workloads: list[Object]) -> tuple[Status, Object] | None:
    """Return a status and its condition, once one workload has failed or all have succeeded."""
    endings = [ending for ending in map(_ending_of, workloads) if ending]
    for status, condition in endings:
        if status is Status.FAILED:
            return status, condition
    if endings and len(endings) == len(workloads):
        return endings[0]
    return None


def is_about(event: Object, name: str) -> bool:
    """Tell whether an event is about the object of this name, or one that is named after it."""
    return f"{event['involvedObject'].get('name')}-".startswith(f"{name}-")


def is_file_server(item: Object) -> bool:
    return labels.on(item, labels.PART) == labels.FILE_SERVER


def _ending_of(workload: Object) -> tuple[Status, Object] | None:
    conditions = true_conditions(workload)
    for condition_type, status in _ENDINGS.items():
        if condition_type in conditions:
            return status, conditions[condition_type]
    return None


def _is_notable(event: Object) -> bool:
    return event.get("type") == "Warning" or event.get("reason") in diagnosis.SCALE_UP_REASONS


def _is_live(pod: Object) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and pod["status"].get("phase") != "Failed"


def _is_redirected_by_katib(pod: Object, name: str) -> bool:
    """Tell whether Katib's StdOut collector takes the output away from this container."""
    for container in pod["spec"]["containers"]:
        if container["name"] == name:
            return any("1>/var/log/katib/" in word for word in container.get("args", ()))
    return False


def _why_suspended(workload: Object) -> Problem:
    if queue := labels.on(workload, labels.QUEUE):
        advice = (
            "It starts when Kueue admits it. `kubectl describe workloads` says what it waits for."
        )
        return Problem("queued", f"waits in the queue `{queue}`", advice)
    return Problem("suspended", "is suspended", "It starts again when someone resumes it.")


def _replica_findings(replicas: dict[str, ReplicaState]) -> list[Finding]:
    """Return one finding for each problem, however many replicas have it."""
    names_by_problem: dict[Problem, list[str]] = {}
    for name, state in replicas.items():
        if state.problem:
            names_by_problem.setdefault(state.problem, []).append(name)
    started = sum(state.status is Status.RUNNING for state in replicas.values())
    findings = []
    for problem, (first, *others) in names_by_problem.items():
        subject = f"{first} (and {len(others)} more)" if others else first
        message = f"{subject} {problem.what}."
        if 0 < started < len(replicas):
            message += f" {started} of {len(replicas)} replicas have started."
        findings.append(Finding(problem.code, message, problem.hint))
    return findings


def _file_server_findings(report: Report) -> list[Finding]:
    """Return a finding for the file server's problem, unless a replica has the same one."""
    problem = report.file_server.problem if report.file_server else None
    if problem is None or any(state.problem == problem for state in report.replicas.values()):
        return []
    return [problem.as_finding(FILE_SERVER)]
