"""Watches any workload and follows its logs, and turns what changes into events."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace

from ....errors import OUT_OF_TOUCH
from ....manifests.collector import FILE
from ....records.folder import Record, RunFolder
from ....records.plans import KubernetesPlan
from ....runtime import events
from ....runtime.events import Event, Finding
from ....runtime.files import make_folder
from ....runtime.storage.layout import Paths
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import EVENTS, JOBS, PODS
from ..client.watch import Source, Watching
from ..objects.workloads import WorkloadKind
from ..storage.remote_store import RemoteStore
from .diagnosis import Problem
from .follower import Follower
from .logs import ReplicaLog
from .workload_state import Report, WorkloadState

IGNORED_SECONDS = 4.0  # a controller reacts within a tenth of a second

_REPORT_SECONDS = 0.1  # with many pods, changes come faster than they are worth reporting


class Observation:
    """The watches and the logs of one workload."""

    def __init__(
        self, folder: RunFolder, record: Record, kind: WorkloadKind, workload: str
    ) -> None:
        plan = KubernetesPlan.of(record.plan)
        names = [replica.name for replica in plan.replicas]
        self.workload_state = WorkloadState(kind, workload, names)
        self.paths = _paths_in_store(record.name, plan)
        self._scratch = make_folder(folder.scratch)
        is_warm = bool(plan.config.keep_warm)
        self.logs: dict[str, ReplicaLog] = {}
        for name in names:
            path = folder.inside(f"engine/{name}.spool")
            self.logs[name] = ReplicaLog(path, self.paths, name, record.token, is_warm=is_warm)
        self.chief_log = self.logs[plan.chief.name]
        self.followers: dict[str, Follower] = {}
        self._has_metrics_file = plan.collector is not None and plan.collector.kind == FILE
        self._watches: dict[str, Watching] = {}
        self._last_events: dict[tuple[type[Event], str], Event] = {}  # by class and subject
        self._report: Report | None = None
        self._report_version = -1
        self._report_time = 0.0

    def start(self, cluster: Cluster, source: Source, remote_store: RemoteStore | None) -> None:
        """Start the watches, and a follower for each log. A foreign job has no `remote_store`."""
        self._source = source
        self._watches["pods"] = source(PODS, self.workload_state.apply)
        self._watches["events"] = source(EVENTS, self.workload_state.apply)
        self.watch_workload(self.workload_state.kind)
        for name, log in self.logs.items():
            self.followers[name] = Follower(cluster, self.workload_state, log, remote_store)
        if self._has_metrics_file:
            self.followers["collector"] = Follower(
                cluster, self.workload_state, self.chief_log, None, of_collector=True
            )

    def watch_workload(self, kind: WorkloadKind) -> None:
        """Watch the workload as this kind, in place of any other."""
        if "workload" in self._watches:
            self._watches["workload"].close()
        self.workload_state.kind = kind
        self._watches["workload"] = self._source(kind.resource, self.workload_state.apply)

    def close(self) -> None:
        """Stop the watches and the followers. The logs stay readable."""
        for watch in self._watches.values():
            watch.close()
        for follower in self.followers.values():
            follower.close()

    def discard(self) -> None:
        """Remove the logs' buffers, once all has been read from them."""
        for log in self.logs.values():
            log.log_buffer.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    @property
    def has_started(self) -> bool:
        return bool(self.followers)

    @property
    def error(self) -> ClusterError | None:
        """Why the workload's state may be out of date."""
        return self._watches["pods"].error or self._watches["workload"].error

    @property
    def is_current(self) -> bool:
        """Whether the workload's state is complete and up to date."""
        if self.error:
            return False
        return self._watches["pods"].has_listed and self._watches["workload"].has_listed

    @property
    def has_read_all_logs(self) -> bool:
        """Whether every container that has started has ended and been read."""
        return all(follower.is_done for follower in self.followers.values())

    def read(self) -> Iterator[tuple[str, bytes]]:
        """Yield the next piece of each replica's output. Raise what has ended a follower."""
        for follower in self.followers.values():
            if follower.error:
                raise follower.error
        for name, log in reversed(self.logs.items()):  # the chief last, as it has the outcome
            if chunk := log.log_buffer.read():
                yield name, chunk

    def report(self) -> Report:
        """Return a report on the workload, which may be a moment old."""
        has_changed = self._report_version != self.workload_state.version
        is_due = has_changed and time.monotonic() > self._report_time + _REPORT_SECONDS
        if self._report is None or is_due:
            self._report_version = self.workload_state.version
            self._report_time = time.monotonic()
            self._report = self.workload_state.report()
        return self._report

    def blocking_findings(self, findings: list[Finding]) -> Iterator[Event]:
        """Put these findings in place of the last ones, so each is shown only while it lasts."""
        findings = list(findings)
        watch = self._watches.get("events")
        if watch and watch.error and watch.error.code == "missing-right":
            hint = "Without that, a quota or a volume that holds the job up cannot be named."
            findings.append(Finding("missing-right", watch.error.message, hint))
        yield from self.if_new(events.BlockingFindingsChanged(findings))

    def back_in_touch(self) -> Iterator[Event]:
        """Take back a finding that the cluster is out of reach.

        Any others stay, as they say why a run that is being stopped had waited.
        """
        last = self._last_events.get((events.BlockingFindingsChanged, ""))
        findings = last.findings if isinstance(last, events.BlockingFindingsChanged) else []
        if any(finding.code in OUT_OF_TOUCH for finding in findings):
            yield from self.blocking_findings([])

    def losses(self, losses: list[tuple[str, Problem]], hint: str | None) -> Iterator[Event]:
        """Add a finding for each lost pod that the job has outlived. `hint` replaces their own."""
        for name, problem in losses:
            finding = problem.as_finding(name)
            if hint:
                finding = replace(finding, hint=hint)
            yield from self.if_new(events.FindingAdded(finding))

    def if_new(self, event: Event) -> Iterator[Event]:
        """Yield an event, unless it repeats the last one of its class about the same thing."""
        key = (type(event), _subject_of(event))
        if self._last_events.get(key) != event:
            self._last_events[key] = event
            yield event


def out_of_touch(error: ClusterError) -> Finding:
    """Return the finding that the cluster cannot be reached for now."""
    hint = f"The job goes on, and so will this view. {error.hint}"
    return Finding(error.code, error.message, hint)


def no_operator(kind: WorkloadKind, hint: str | None = None) -> Finding:
    """Return the finding that nothing reacts to a workload of this kind."""
    if kind.resource == JOBS:
        message = "Kubernetes has not yet reacted to the Job. Its control plane may be overloaded."
        return Finding("no-operator", message, "If this lasts, tell your administrator.")
    message = f"Nothing has picked up the {kind.resource.kind}: its operator is not running."
    hint = hint or "Tell your administrator, or use `--engine job`, which needs no operator."
    return Finding("no-operator", message, hint)


def _paths_in_store(run: str, plan: KubernetesPlan) -> Paths:
    """Return where the object store has a job's files. A trial's are among its search's."""
    if plan.trial:
        return Paths(plan.name_in_store or plan.trial.search_name, plan.trial.key)
    return Paths(plan.name_in_store or run, None)


def _subject_of(event: Event) -> str:
    """Return what sets an event apart from others of its class that are true at the same time."""
    match event:
        case events.PodChanged():
            return event.replica
        case events.FindingAdded():
            return event.finding.message
    return ""
