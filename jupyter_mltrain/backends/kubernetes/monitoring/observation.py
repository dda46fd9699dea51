"""What following any workload has in common: watches, logs, and their changes as events."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator

from ....errors import OUT_OF_TOUCH
from ....manifests.collector import FILE
from ....records.folder import Record, RunFolder
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime import events
from ....runtime.events import Event, Finding
from ....runtime.files import make_folder
from ....runtime.storage.layout import Paths
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import EVENTS, PODS
from ..client.watch import Source, Watching
from ..objects.workloads import WorkloadKind
from ..storage.remote_store import RemoteStore
from .diagnosis import Problem
from .logs import Follower, ReplicaLog
from .workload_state import Report, WorkloadState

IGNORED_SECONDS = 4.0  # a controller reacts within a tenth of one

_REPORT_SECONDS = 0.1  # with many pods, changes come faster than they are worth reporting


class Observation:
    def __init__(
        self, folder: RunFolder, record: Record, kind: WorkloadKind, workload: str
    ) -> None:
        plan = KubernetesPlan.of(record.plan)
        names = [replica.name for replica in plan.replicas]
        self.workload_state = WorkloadState(kind, workload, names)
        self._scratch, trial = make_folder(folder.scratch), plan.trial
        whole = plan.stored_as or (trial.search_name if trial else record.name)
        self.paths = paths = Paths(whole, trial.key if trial else None)
        marks = (record.token, bool(plan.config.keep_warm))
        self.logs = {
            name: ReplicaLog(folder.inside(f"engine/{name}.spool"), paths, name, *marks)
            for name in names
        }
        self.chief_log = self.logs[names[0]]
        self._has_metrics_file = plan.collector is not None and plan.collector.kind == FILE
        self.followers: dict[str, Follower] = {}
        self._watches: dict[str, Watching] = {}
        self._said: dict[tuple[type[Event], str], Event] = {}
        self._report: Report | None = None
        self._reported = (-1, 0.0)

    def start(self, cluster: Cluster, source: Source, remote_store: RemoteStore | None) -> None:
        self._source = source
        self._watches["pods"] = source(PODS, self.workload_state.apply)
        self._watches["events"] = source(EVENTS, self.workload_state.apply)
        self.watch_workload(self.workload_state.kind)
        for name, log in self.logs.items():
            self.followers[name] = Follower(cluster, self.workload_state, log, remote_store)
        if self._has_metrics_file:
            parts = (cluster, self.workload_state, self.chief_log, None)
            self.followers["collector"] = Follower(*parts, of_collector=True)

    def watch_workload(self, kind: WorkloadKind) -> None:
        if "workload" in self._watches:
            self._watches["workload"].close()
        self.workload_state.kind = kind
        self._watches["workload"] = self._source(kind.resource, self.workload_state.apply)

    def close(self) -> None:
        for watch in self._watches.values():
            watch.close()
        for follower in self.followers.values():
            follower.close()

    def discard(self) -> None:
        """Once all has been read."""
        for log in self.logs.values():
            log.log_buffer.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    @property
    def error(self) -> ClusterError | None:
        """Why the picture may be out of date."""
        return self._watches["pods"].error or self._watches["workload"].error

    @property
    def is_current(self) -> bool:
        return not self.error and all(self._watches[w].has_listed for w in ("pods", "workload"))

    def read(self) -> Iterator[tuple[str, bytes]]:
        for follower in self.followers.values():
            if follower.error:
                raise follower.error
        for name, log in reversed(self.logs.items()):  # the leader last, as it has the verdict
            if chunk := log.log_buffer.read():
                yield name, chunk

    def report(self) -> Report:
        version, at = self._reported
        is_due = version != self.workload_state.version and time.monotonic() > at + _REPORT_SECONDS
        if self._report is None or is_due:
            self._reported = (self.workload_state.version, time.monotonic())
            self._report = self.workload_state.report()
        return self._report

    def blocking_findings(self, findings: list[Finding]) -> Iterator[Event]:
        """They replace the last ones, so each is shown only while it lasts."""
        watch = self._watches.get("events")
        if watch and watch.error and watch.error.code == "missing-right":
            hint = "Without that, a quota or a volume that holds the job up cannot be named."
            findings = [*findings, Finding("missing-right", watch.error.message, hint)]
        yield from self.if_new(events.BlockingFindingsChanged(list(findings)))

    def back_in_touch(self) -> Iterator[Event]:
        """Take back only that remark, as the rest say why a run that is being stopped waited."""
        said = self._said.get((events.BlockingFindingsChanged, ""))
        if isinstance(said, events.BlockingFindingsChanged) and any(
            f.code in OUT_OF_TOUCH for f in said.findings
        ):
            yield from self.blocking_findings([])

    def losses(self, losses: list[tuple[str, Problem]], hint: str | None) -> Iterator[Event]:
        """Those that the job has outlived."""
        for name, problem in losses:
            finding = Finding(problem.code, f"{name} {problem.what}.", hint or problem.hint)
            yield from self.if_new(events.FindingAdded(finding))

    def if_new(self, event: Event) -> Iterator[Event]:
        key = (type(event), _subject(event))
        if self._said.get(key) != event:
            self._said[key] = event
            yield event


def _subject(event: Event) -> str:
    match event:
        case events.PodChanged():
            return event.replica
        case events.FindingAdded():
            return event.finding.message
    return ""


def out_of_touch(error: ClusterError) -> Finding:
    return Finding(
        error.code, error.message, f"The job goes on, and so will this view. {error.hint}"
    )


def no_operator(kind: WorkloadKind, hint: str | None = None) -> Finding:
    message = f"Nothing has picked up the {kind.resource.kind}: its operator is not running."
    hint = hint or "Tell your administrator, or use `--engine job`, which needs none."
    return Finding("no-operator", message, hint)
