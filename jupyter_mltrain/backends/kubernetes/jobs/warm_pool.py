"""Pods that are kept warm: Indexed Jobs that pass from one run of a home folder to the next.

A run has them for as long as they carry its label. Between runs they have no owner, and Kubernetes
removes them when their pods have left.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import functools
import json
from pathlib import Path
from typing import IO

from ....errors import Error
from ....records import locks
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import (
    Target,
)
from ....runtime import serialization
from ....runtime.agent import handover
from ....runtime.bundle import Bundle
from ....runtime.files import make_folder, write_json
from ....runtime.storage import layout
from ....runtime.values.blobs import digest_of
from .. import labels
from ..client.connection import Cluster, reach
from ..client.resources import JOBS, PODS, SECRETS, Object
from ..client.waiting import in_background
from ..objects import pod_spec
from ..objects.pod_template import CONTAINER
from ..objects.run_objects import RunObjects
from ..objects.workloads import FALLBACK, KINDS
from ..storage import payload
from ..storage.remote_store import executing

_KIND = KINDS[FALLBACK]
_NOTES = "warm/*.cluster"  # where this home folder may have some


class WarmPoolObjects(RunObjects):
    def __init__(self, cluster: Cluster, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(cluster, record, home.identity())
        self._home, self._folder = home, folder

    def launch(self, engine: str) -> None:
        jobs = self._in_use() or self._borrow()
        is_borrowed = any(labels.on(job, labels.KEPT_BY) for job in jobs)
        if is_borrowed and self._hand_over(jobs):
            self._annotate({labels.UNLAUNCHED: None})
            return
        _delete(self.cluster, jobs if is_borrowed else [])
        super().launch(engine)

    def has_workload(self, engine: str) -> bool:
        return len(self._in_use()) >= _KIND.workload_count(self.plan)

    def delete_workloads(self) -> None:
        _delete(self.cluster, self._in_use())

    def keep_workloads(self) -> None:
        if not self._home.started_here(self.record):
            return
        write_json(
            _note_of(self._home, self.cluster.target), dataclasses.asdict(self.cluster.target)
        )
        marks = {labels.KEPT_BY: self._home.identity(), labels.IDLE: self._fit()}
        self._change(self._in_use(), marks, owner=None)

    def _in_use(self) -> list[Object]:
        return _jobs(self.cluster, self._training, f"!{labels.IDLE}")

    @property
    def _training(self) -> str:
        return f"{labels.selector(self.run)},{labels.PART}={labels.TRAINING}"

    def _borrow(self) -> list[Object]:
        """The idle ones that fit. The others go, as they may hold what this run needs."""
        with locks.holding(make_folder(self._home.path / "warm") / "pods.lock"):
            idle, fit = _idle(self.cluster, self._home), self._fit()
            fitting = [job for job in idle if labels.on(job, labels.IDLE) == fit]
            last_run = fitting and labels.on(fitting[0], labels.RUN)
            chosen = [job for job in fitting if labels.on(job, labels.RUN) == last_run]
            _delete(self.cluster, [job for job in idle if job not in chosen])
            self._change(chosen, {labels.RUN: self.run, labels.IDLE: None}, self._config_map())
        return chosen

    def _change(self, jobs: list[Object], marks: Object, owner: Object | None) -> None:
        metadata = {"labels": marks, "ownerReferences": owner and [owner]}
        changes = {"metadata": metadata, "spec": {"ttlSecondsAfterFinished": None if owner else 0}}
        for job in jobs:
            self.cluster.patch(JOBS, job["metadata"]["name"], changes)

    def _fit(self) -> str:
        """Stands for all that a pod cannot change once it runs."""
        plan, bundle = self.plan, Bundle.read(self._folder.bundle_file)
        program = bundle.load_program(self._home.blobs)
        pods = (
            plan.templates,
            serialization.to_json(plan.replicas),
            plan.config.framework,
            plan.queue,
            plan.shared_claim,
        )
        packages = (program.pip, program.pip and bundle.files, program.same_versions)
        facts = [pods, packages, program.kind, program.env, digest_of(payload.runtime())]
        return self._home.sign(json.dumps(facts, sort_keys=True))[:32]

    def _hand_over(self, jobs: list[Object]) -> bool:
        """False if a pod has left, or is about to."""
        pods, secret = self._pods_of(jobs), self.cluster.get(SECRETS, self.run)
        if not secret or pods.keys() != {replica.name for replica in self.plan.replicas}:
            return False
        run = {
            "setup": json.loads(base64.b64decode(secret["data"][layout.SETUP.name])),
            "blobs": secret["data"][layout.SMALL_BLOBS.name],
            "leader": pods[self.plan.chief.name]["status"]["podIP"],
        }
        names = [pod["metadata"]["name"] for pod in pods.values()]
        with contextlib.ExitStack() as stack:
            try:
                asked = [in_background(functools.partial(self._reserve, name)) for name in names]
                streams = [stack.enter_context(answer.result()) for answer in asked]
                for stream in streams:
                    stream.write(json.dumps(run).encode() + b"\n")
                    stream.flush()
                for stream in streams:
                    _expect_acceptance(stream)
            except ConnectionError:
                return False
        for name in names:  # which shows them to the run's watch, and to its network policy
            self.cluster.patch(PODS, name, {"metadata": {"labels": {labels.RUN: self.run}}})
        return True

    def _pods_of(self, jobs: list[Object]) -> dict[str | None, Object]:
        """Those that run, by replica."""
        selector = f"{_KIND.pod_label} in ({','.join(job['metadata']['name'] for job in jobs)})"
        listing = self.cluster.listing(
            PODS, labelSelector=selector, fieldSelector="status.phase=Running"
        )
        staying = (pod for pod in listing["items"] if "deletionTimestamp" not in pod["metadata"])
        return {_KIND.replica_of(pod): pod for pod in staying}

    def _reserve(self, pod: str) -> IO[bytes]:
        stream = executing(self.cluster, pod, CONTAINER, pod_spec.command("receive", self.run))
        _expect_acceptance(stream)
        return stream


def release_idle_pods(home: Home, *, only: Target | None = None, of_run: str | None = None) -> int:
    """End the idle pods of this home folder, where they can be reached. Return how many."""
    count = 0
    for note in [_note_of(home, only)] if only else home.path.glob(_NOTES):
        with contextlib.suppress(Error, FileNotFoundError):  # they leave by themselves
            cluster = reach(Target(**json.loads(note.read_bytes())))
            jobs = _idle(cluster, home, *([labels.selector(of_run)] if of_run else []))
            _delete(cluster, jobs)
            count += sum(job["spec"]["completions"] for job in jobs)
            if not of_run:
                note.unlink()
    return count


def _note_of(home: Home, target: Target) -> Path:
    name = digest_of(f"{target.server} {target.namespace}".encode())[:16]
    return make_folder(home.path / "warm") / f"{name}.cluster"


def _expect_acceptance(stream: IO[bytes]) -> None:
    if stream.readline() != handover.ACCEPTED:
        raise ConnectionRefusedError


def _idle(cluster: Cluster, home: Home, *selectors: str) -> list[Object]:
    return _jobs(cluster, f"{labels.KEPT_BY}={home.identity()}", labels.IDLE, *selectors)


def _jobs(cluster: Cluster, *selectors: str) -> list[Object]:
    return list(cluster.listing(JOBS, labelSelector=",".join(selectors))["items"])


def _delete(cluster: Cluster, jobs: list[Object]) -> None:
    for job in jobs:
        cluster.delete(JOBS, job["metadata"]["name"])
