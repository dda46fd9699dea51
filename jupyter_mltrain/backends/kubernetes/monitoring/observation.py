"""What following any workload has in common: watches, logs, and their changes as events."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from ....errors import OUT_OF_TOUCH
from ....manifests.collector import FILE
from ....records.folder import Record, RunFolder
from ....records.snapshot import Finding
from ....runtime import event_stream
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
        names = [replica["name"] for replica in record.plan["replicas"]]
        self.workload_state = WorkloadState(kind, workload, names)
        self._scratch, trial = make_folder(folder.scratch), record.plan.get("trial")
        whole = record.plan.get("stored_as") or (trial["search"] if trial else record.name)
        self.paths = paths = Paths(whole, trial["key"] if trial else None)
        marks = (record.token, bool(record.plan.get("keep_warm")))
        self.logs = {
            name: ReplicaLog(folder.inside(f"engine/{name}.spool"), paths, name, *marks)
            for name in names
        }
        self.chief_log = self.logs[names[0]]
        self._has_metrics_file = (record.plan.get("collector") or {}).get("kind") == FILE
        self.followers: dict[str, Follower] = {}
        self._watches: dict[str, Watching] = {}
        self._said: dict[str, dict[str, Any]] = {}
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

    def blocking_findings(self, findings: list[Finding]) -> Iterator[event_stream.Event]:
        """They replace the last ones, so each is shown only while it lasts."""
        events = self._watches.get("events")
        if events and events.error and events.error.code == "missing-right":
            hint = "Without that, a quota or a volume that holds the job up cannot be named."
            findings = [*findings, Finding("missing-right", events.error.message, hint)]
        yield from self.if_new("obstacles", findings=[asdict(finding) for finding in findings])

    def back_in_touch(self) -> Iterator[event_stream.Event]:
        """Take back only that remark, as the rest say why a run that is being stopped waited."""
        said = self._said.get(_key("obstacles", {}), {}).get("findings", ())
        if any(finding["code"] in OUT_OF_TOUCH for finding in said):
            yield from self.blocking_findings([])

    def losses(
        self, losses: list[tuple[str, Problem]], hint: str | None
    ) -> Iterator[event_stream.Event]:
        """Those that the job has outlived."""
        for name, problem in losses:
            words = {"message": f"{name} {problem.what}.", "hint": hint or problem.hint}
            yield from self.if_new("finding", code=problem.code, **words)

    def if_new(self, kind: str, **fields: Any) -> Iterator[event_stream.Event]:
        key = _key(kind, fields)
        if self._said.get(key) != fields:
            self._said[key] = fields
            yield event_stream.event(kind, **fields)


def _key(kind: str, fields: dict[str, Any]) -> str:
    return f"{kind} {fields.get('replica')} {fields.get('message')}"


def out_of_touch(error: ClusterError) -> Finding:
    return Finding(
        error.code, error.message, f"The job goes on, and so will this view. {error.hint}"
    )


def no_operator(kind: WorkloadKind, hint: str | None = None) -> Finding:
    message = f"Nothing has picked up the {kind.resource.kind}: its operator is not running."
    hint = hint or "Tell your administrator, or use `--engine job`, which needs none."
    return Finding("no-operator", message, hint)
