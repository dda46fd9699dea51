"""Follows an Experiment that we did not write. Only one that we applied is ever changed."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Iterator

from ....runtime import wire
from ....runtime.objective import Objective
from ....runtime.pod.layout import trial_key
from ....store.folder import Record, RunFolder
from ... import Execution, Host, Proposal
from .. import foreign, labels
from ..client import Cluster
from ..feeds import Feeds
from ..kinds import KINDS
from ..observation import Observation, out_of_touch
from ..plan import ClusterPlan
from ..target import ClusterError
from ..waiting import Timers
from . import reading
from .following import Following
from .picture import EXPERIMENT_LABEL, TRIAL_LABEL, KatibPicture

_LOG_SECONDS, _VALUES_SECONDS = 5, 10  # those of a trial that was stopped early come late


class ForeignHost(Host):
    outlives_recorder = True

    def __init__(self, folder: RunFolder, record: Record) -> None:
        super().__init__()
        self._folder = folder
        self._plan, self.proposes = ClusterPlan.of(record.plan), True
        self._katib: Following | None = None

    def advance(self) -> Iterator[wire.Event]:
        try:
            katib = self._katib or self._connect()
            report = katib and katib.report()
        except ClusterError as error:
            self.obstacles = [out_of_touch(error)]
            time.sleep(1)
            return
        if katib is None:
            yield wire.event("verdict", failure=None, stopped=True)
        elif report:
            self.is_ready, self.obstacles = True, katib.obstacles
            if report.is_over or not report.exists:
                failure = report.failure and dataclasses.asdict(report.failure)
                facts = {"finished": report.finished, "stopped": not report.exists}
                self.verdict = wire.event("verdict", failure=failure, **facts)

    def proposals(self) -> list[tuple[str, Proposal]]:
        found = []
        for trial in self._katib.picture.take_new() if self._katib else ():
            plan = {"workload": trial.name, **foreign.plan_of_job(trial.job)}
            point = reading.point_of(trial.assignments)
            proposal = Proposal(point, plan, trial.created, is_numbered=False)
            found.append((trial_key(trial.name)[-20:].replace(".", ""), proposal))
        return found

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        assert self._katib
        return ForeignTrial(folder, record, self._cluster, self._feeds, self._katib.picture)

    def close(self) -> None:
        """Katib has no way to stop a search but to delete it. Its trials are recorded here."""
        with contextlib.suppress(ClusterError):  # `advance` says why
            if self._plan.applied and self._folder.stop_file.exists() and not self.is_closed:
                foreign.delete(Cluster(self._plan.place), self._plan)
            self.is_closed = True

    def _connect(self) -> Following | None:
        """None if it is no longer there."""
        self._cluster = cluster = Cluster(self._plan.place)
        if self._plan.foreign and foreign.is_still_there(cluster, self._plan):
            name = self._plan.foreign["name"]
            self._feeds = Feeds(cluster, f"{EXPERIMENT_LABEL}={name}")
            self._katib = Following(cluster, name)
        return self._katib


class ForeignTrial:
    """Katib says how it ends. Its pods, while they last, say the rest."""

    outlives_recorder = True

    def __init__(
        self, folder: RunFolder, record: Record, cluster: Cluster, feeds: Feeds, katib: KatibPicture
    ) -> None:
        plan, self._katib, self._timers = ClusterPlan.of(record.plan), katib, Timers()
        self._name = name = plan.workload or ""
        self._folder, self._cluster, self._is_ours = folder, cluster, bool(plan.applied)
        self._has_ruled = False
        self._objective = Objective(**record.plan["trial"]["objective"])
        self._observation = Observation(folder, record, KINDS[plan.engine], name)
        source = feeds.source(
            name, lambda item: name in (labels.on(item, TRIAL_LABEL), item["metadata"]["name"])
        )
        self._observation.start(cluster, source, None)

    def observe(self, event: wire.Event) -> None:
        pass

    def read(self) -> Iterator[tuple[str, bytes]]:
        return self._observation.read()

    def advance(self) -> Iterator[wire.Event]:
        observation, trial = self._observation, self._katib.trial(self._name)
        if self._has_ruled:
            return
        if trial is None:
            yield wire.event("verdict", failure=None, stopped=True)
            return
        if observation.is_current and (report := observation.report()).workloads:
            yield from foreign.events_of(observation, report)
        is_read = observation.is_current and all(f.is_done for f in observation.followers.values())
        lacks_values = trial.ending == "EarlyStopped" and not trial.metrics
        is_late = self._timers.held(
            "end", trial.ending, _VALUES_SECONDS if lacks_values else _LOG_SECONDS
        )
        if is_late or (trial.ending and is_read and not lacks_values):
            yield from self._as_it_ended(trial.ending == "Succeeded", trial.created)
            self._has_ruled = True
            for event in trial.last_events(self._objective):  # after all that it printed
                observation.leader_log.add_event(event)

    def halt(self) -> Iterator[wire.Event]:
        if self._is_ours and self._folder.stop_file.exists() and not self._has_ruled:
            kind = self._observation.picture.kind
            with contextlib.suppress(ClusterError):  # deleting its Trial would hang the search
                self._cluster.patch(kind.resource, self._name, kind.expiry())
        self._observation.close()
        return iter(())

    def release(self) -> None:
        self._observation.discard()

    def _as_it_ended(self, has_succeeded: bool, started: float) -> Iterator[wire.Event]:
        """Katib may have deleted its pods before we saw them."""
        for name in self._observation.logs:
            status = "Succeeded" if has_succeeded else "Stopped"
            event = wire.event("pod", replica=name, node="", status=status, reason="")
            yield event | {"time": started}
