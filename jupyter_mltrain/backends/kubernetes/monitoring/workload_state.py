"""What a workload is doing, pieced together from its pods and events.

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
from ..objects.workloads import WorkloadKind
from . import diagnosis
from .diagnosis import Problem

FILE_SERVER = "The run's keeper pod"

_STARTING = "Starting its container, and pulling the image if the node lacks it"
_ENDINGS = {"Failed": Status.FAILED, "Succeeded": Status.SUCCEEDED, "Complete": Status.SUCCEEDED}


@dataclass
class ReplicaState:
    status: Status = Status.PENDING
    reason: str = ""
    node: str = ""
    restarts: int = 0
    problem: Problem | None = None


@dataclass
class Report:
    replicas: dict[str, ReplicaState]
    file_server: ReplicaState | None
    losses: list[tuple[str, Problem]]  # the first is to blame for the others
    blocking_findings: list[Finding] = field(default_factory=list)
    file_server_findings: list[Finding] = field(default_factory=list)
    ended: Status | None = None
    ended_at: float | None = None
    end_message: str = ""
    lingering: dict[str, int] = field(default_factory=dict)  # replicas that run, with their GPUs
    is_ignored: bool = False  # nothing has reacted to the workload
    workloads: int = 0

    def failure(self) -> Failure:
        for name, problem in self.losses[:1]:
            return as_failure(name, problem)
        if "deadline" in self.end_message:
            return failures.timed_out()
        message = f"The cluster ended the job. {self.end_message}".strip()
        return Failure("replica-lost", message, "The logs show what it printed.")


def as_failure(name: str, problem: Problem) -> Failure:
    return Failure(problem.code, f"{name} {problem.what}.", problem.hint, name)


def moment(text: str) -> float:
    return datetime.datetime.fromisoformat(text).timestamp()


def ended_at(condition: Object) -> float | None:
    return moment(when) if (when := condition.get("lastTransitionTime")) else None


def joint_ending(workloads: list[Object]) -> tuple[Status, Object] | None:
    """With the condition that says so, once one has failed or all have succeeded."""
    ended = [found for found in map(_ending, workloads) if found]
    failed = [found for found in ended if found[0] is Status.FAILED]
    return (failed or ended)[0] if failed or (ended and len(ended) == len(workloads)) else None


def true_conditions(item: Object) -> dict[str, Object]:
    conditions = item.get("status", {}).get("conditions") or ()
    return {c["type"]: c for c in conditions if c["status"] == "True"}


def _ending(workload: Object) -> tuple[Status, Object] | None:
    true = true_conditions(workload)
    return next(((status, true[word]) for word, status in _ENDINGS.items() if word in true), None)


class WorkloadState:
    """Watches call `apply` from their own threads."""

    def __init__(self, kind: WorkloadKind, name: str, replicas: list[str]) -> None:
        self.kind, self._name, self._replicas = kind, name, replicas
        self.version = 0
        self._lock = threading.RLock()
        self._pods: dict[str, Object] = {}
        self._workloads: dict[str, Object] = {}
        self._warnings: dict[str, dict[str, Object]] = {}  # by the uid of what they are about
        self._lives: dict[str, dict[str, int]] = {}  # by replica and pod: restarts in that pod
        self._losses: dict[tuple[str, str], Problem] = {}  # by replica and pod, as first seen

    def apply(self, change: str, item: Object) -> None:
        with self._lock:
            if item["kind"] == EVENTS.kind:
                about = item["involvedObject"]
                if item.get("type") != "Warning" or not is_about(item, self._name):
                    return
                table = self._warnings.setdefault(about.get("uid", ""), {})
            elif item["kind"] == PODS.kind:
                table = self._pods
                self._note_life(item, change)
            elif item["kind"] == self.kind.resource.kind and not is_file_server(item):
                table = self._workloads
            else:
                return
            table.pop(item["metadata"]["uid"], None)  # the latest goes last
            if change != "DELETED":
                table[item["metadata"]["uid"]] = item
            self.version += 1

    def pods(self, replica: str | None = None) -> list[Object]:
        """Oldest first."""
        with self._lock:
            found = [p for p in self._pods.values() if replica in (None, self._replica_of(p))]
        return sorted(found, key=lambda pod: (pod["metadata"]["creationTimestamp"], _is_live(pod)))

    def container(self, pod: Object) -> str:
        return diagnosis.main_container(pod, self.kind.container)

    def log_container(self, pod: Object) -> str:
        """Katib's StdOut collector takes the output away from the code's own container."""
        main = self.container(pod)
        words = (
            w for c in pod["spec"]["containers"] if c["name"] == main for w in c.get("args", ())
        )
        return (
            any("1>/var/log/katib/" in word for word in words) and diagnosis.collector(pod)
        ) or main

    def report(self) -> Report:
        with self._lock:
            newest = {self._replica_of(pod): pod for pod in self.pods()}
            workloads = [
                w for w in self._workloads.values() if w["kind"] == self.kind.resource.kind
            ]
            suspended = next(filter(self.kind.is_suspended, workloads), None)
            held_up = _suspension(suspended) if suspended else self._why_no_pod(file_server=False)
            states = {name: self._state(name, newest.get(name), held_up) for name in self._replicas}
            file_server_problem = self._why_no_pod(file_server=True)
            has_file_server = FILE_SERVER in newest or file_server_problem
            file_server = (
                self._state(FILE_SERVER, newest.get(FILE_SERVER), file_server_problem)
                if has_file_server
                else None
            )
            report = Report(states, file_server, self._losses_by_blame(), workloads=len(workloads))
            running = (n for n, state in states.items() if state.status is Status.RUNNING)
            report.lingering = {name: diagnosis.gpus_of(newest[name]) for name in running}
            report.is_ignored = bool(workloads) and not (
                self._lives
                or any(w.get("status") or w["metadata"]["uid"] in self._warnings for w in workloads)
            )
        report.blocking_findings = _blocking_findings(
            {**states, **({FILE_SERVER: file_server} if file_server else {})}
        )
        if file_server and file_server.problem not in [s.problem for s in states.values()]:
            report.file_server_findings = _blocking_findings({FILE_SERVER: file_server})
        if ended := joint_ending(workloads):
            report.ended, condition = ended
            report.ended_at, report.end_message = ended_at(condition), condition.get("message", "")
        return report

    def _replica_of(self, pod: Object) -> str | None:
        return FILE_SERVER if is_file_server(pod) else self.kind.replica_of(pod)

    def _note_life(self, pod: Object, change: str) -> None:
        name, container = self._replica_of(pod), self.container(pod)
        if name is None or name not in self._replicas:
            return
        if change == "DELETED":
            pod["metadata"].setdefault("deletionTimestamp", "")
        uid, status = pod["metadata"]["uid"], diagnosis.container_status(pod, container)
        self._lives.setdefault(name, {})[uid] = status.get("restartCount", 0)
        problem, known = diagnosis.why_lost(pod, container), self._losses.get((name, uid))
        # Being deleted afterwards does not change why a pod failed.
        if problem and not (known and problem.code == "evicted"):
            self._losses[name, uid] = problem

    def _losses_by_blame(self) -> list[tuple[str, Problem]]:
        """Controllers delete the peers of a pod that has failed, and we may hear of them first."""
        losses = [(name, problem) for (name, _), problem in self._losses.items()]
        return sorted(losses, key=lambda loss: loss[1].is_deleted)

    def _why_no_pod(self, *, file_server: bool) -> Problem | None:
        events = (event for table in self._warnings.values() for event in table.values())
        own = (
            e for e in events if ("-keeper" in _about(e).removeprefix(self._name)) == file_server
        )
        return next(filter(None, map(diagnosis.why_not_created, reversed(list(own)))), None)

    def _state(self, name: str, pod: Object | None, held_up: Problem | None) -> ReplicaState:
        lives = self._lives.get(name, {})
        state = ReplicaState(restarts=max(sum(lives.values()) + len(lives) - 1, 0))
        if pod is None:
            state.problem, state.reason = held_up, "Waiting for its pod"
        else:
            self._describe(state, pod)
            if held_up and held_up.code == diagnosis.NO_SERVICE:
                state.problem = state.problem or held_up
        if state.problem and state.status is Status.PENDING:
            brief = state.problem.what.partition(" (")[0].replace("`", "")
            state.reason = brief[0].upper() + brief[1:]
        return state

    def _describe(self, state: ReplicaState, pod: Object) -> None:
        container, state.node = self.container(pod), pod["spec"].get("nodeName", "")
        now = diagnosis.container_status(pod, container)["state"]
        if now.get("terminated", {}).get("exitCode") == 0:
            state.status = Status.SUCCEEDED
        elif "terminated" in now or not _is_live(pod):
            lost = diagnosis.why_lost(pod, container)
            state.status, state.reason = Status.FAILED, f"It {lost.what}" if lost else ""
            state.problem = lost if lost and lost.is_hopeless else None
            return
        elif "running" in now:
            state.status = Status.RUNNING
        else:
            warnings = list(self._warnings.get(pod["metadata"]["uid"], {}).values())
            state.problem = diagnosis.why_waiting(pod, container, warnings)
            state.reason = _STARTING if state.node else "Waiting for a node"
        state.problem = state.problem or diagnosis.lingering_sidecar(pod, container)


def is_about(event: Object, name: str) -> bool:
    """Or about something that is named after it."""
    return f"{event['involvedObject'].get('name')}-".startswith(f"{name}-")


def _about(event: Object) -> str:
    return str(event["involvedObject"]["name"])


def is_file_server(item: Object) -> bool:
    return labels.on(item, labels.PART) == labels.FILE_SERVER


def _is_live(pod: Object) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and pod["status"].get("phase") != "Failed"


def _suspension(workload: Object) -> Problem:
    if queue := labels.on(workload, labels.QUEUE):
        hint = (
            "It starts when Kueue admits it. `kubectl describe workloads` says what it waits for."
        )
        return Problem("queued", f"waits in the queue `{queue}`", hint)
    return Problem("suspended", "is suspended", "It starts again when someone resumes it.")


def _blocking_findings(states: dict[str, ReplicaState]) -> list[Finding]:
    sufferers: dict[Problem, list[str]] = {}
    for name, state in states.items():
        if state.problem:
            sufferers.setdefault(state.problem, []).append(name)
    replicas = [state for name, state in states.items() if name != FILE_SERVER]
    started = sum(state.status is Status.RUNNING for state in replicas)
    findings = []
    for problem, (first, *others) in sufferers.items():
        more = len([name for name in others if name != FILE_SERVER])
        message = f"{first}{f' (and {more} more)' if more else ''} {problem.what}."
        if 0 < started < len(replicas) and first != FILE_SERVER:
            message += f" {started} of {len(replicas)} replicas have started."
        findings.append(Finding(problem.code, message, problem.hint))
    return findings
