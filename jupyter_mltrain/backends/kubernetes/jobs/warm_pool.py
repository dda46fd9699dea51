"""Keeps pods warm, as Indexed Jobs that pass from one run of a home folder to the next.

A run has them for as long as they carry its label. Between runs they have no owner, and Kubernetes
removes them when their pods have left.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import json
from pathlib import Path
from typing import IO

from ....errors import Error
from ....records import locks
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....records.plans import Target
from ....runtime import serialization
from ....runtime.agent import handover
from ....runtime.bundle import Bundle
from ....runtime.files import make_folder, write_json
from ....runtime.storage import layout
from ....runtime.values.blobs import digest_of
from .. import labels
from ..client.connection import Cluster, reach
from ..client.pod_exec import open_exec
from ..client.resources import JOBS, PODS, SECRETS, Object
from ..client.waiting import in_background
from ..objects import pod_spec
from ..objects.pod_template import CONTAINER
from ..objects.run_objects import RunObjects
from ..objects.workloads import FALLBACK, KINDS
from ..storage import payload

_KIND = KINDS[FALLBACK]
_LOCK = "pods.lock"
_TARGET_FILES = "warm/*.cluster"  # each names a namespace where the home folder may have warm pods


class WarmPoolObjects(RunObjects):
    """The objects of a run that takes its Jobs from the warm pool, and puts them back."""

    def __init__(self, cluster: Cluster, home: Home, folder: RunFolder, record: Record) -> None:
        super().__init__(cluster, record, home.identity())
        self._home = home
        self._folder = folder

    def launch(self, engine: str) -> None:
        """Hand the run to warm pods that fit it, or else create new Jobs."""
        jobs = self._jobs_in_use() or self._borrow_jobs()
        are_borrowed = any(labels.on(job, labels.KEPT_BY) for job in jobs)
        if are_borrowed:
            if self._hand_over(jobs):
                self._annotate({labels.UNLAUNCHED: None})
                return
            _delete_jobs(self.cluster, jobs)
        super().launch(engine)

    def has_workload(self, engine: str) -> bool:
        return len(self._jobs_in_use()) >= _KIND.workload_count(self.plan)

    def delete_workloads(self) -> None:
        _delete_jobs(self.cluster, self._jobs_in_use())
        self.start_timer.delete()

    def keep_workloads(self) -> None:
        """Put the run's Jobs in the pool, if this home folder started it."""
        if not self._home.started_here(self.record):
            return
        target = self.cluster.target
        write_json(_target_file(self._home, target), serialization.to_json(target))
        idle_labels = {labels.KEPT_BY: self._home.identity(), labels.IDLE: self._fingerprint()}
        self._reassign(self._jobs_in_use(), idle_labels, owner=None)
        self.start_timer.delete()

    def _jobs_in_use(self) -> list[Object]:
        is_training = f"{labels.PART}={labels.TRAINING}"
        is_not_idle = f"!{labels.IDLE}"
        return _list_jobs(self.cluster, labels.selector(self.run), is_training, is_not_idle)

    def _borrow_jobs(self) -> list[Object]:
        """Take the idle Jobs that fit. Delete the others, as they may hold what this run needs."""
        with locks.holding(make_folder(self._home.path / "warm") / _LOCK):
            idle = _idle_jobs(self.cluster, self._home)
            fingerprint = self._fingerprint()
            chosen = [job for job in idle if labels.on(job, labels.IDLE) == fingerprint]
            if chosen:  # several runs may have left Jobs that fit, and we need those of one
                last_run = labels.on(chosen[0], labels.RUN)
                chosen = [job for job in chosen if labels.on(job, labels.RUN) == last_run]
            _delete_jobs(self.cluster, [job for job in idle if job not in chosen])
            self._reassign(
                chosen, {labels.RUN: self.run, labels.IDLE: None}, self._config_map_reference()
            )
        return chosen

    def _reassign(self, jobs: list[Object], new_labels: Object, owner: Object | None) -> None:
        """Give Jobs new labels and an owner. With none, they are removed as soon as they end."""
        changes = {
            "metadata": {"labels": new_labels, "ownerReferences": [owner] if owner else None},
            "spec": {"ttlSecondsAfterFinished": None if owner else 0},
        }
        for job in jobs:
            self.cluster.patch(JOBS, job["metadata"]["name"], changes)

    def _fingerprint(self) -> str:
        """Return a digest of all that a pod cannot change once it runs."""
        plan = self.plan
        bundle = Bundle.read(self._folder.bundle_file)
        program = bundle.load_program(self._home.blobs)
        replicas = serialization.to_json(plan.replicas)
        pods = (plan.templates, replicas, plan.config.framework, plan.queue, plan.shared_claim)
        installable_files = bundle.files if program.pip else []
        packages = (program.pip, program.pip_if_missing, installable_files, program.same_versions)
        facts = [pods, packages, program.kind, program.env, digest_of(payload.runtime())]
        return self._home.sign(json.dumps(facts, sort_keys=True))[:32]

    def _hand_over(self, jobs: list[Object]) -> bool:
        """Give the run to the pods of these Jobs. Return False if one has left, or is about to."""
        pods = self._running_pods(jobs)
        secret = self.cluster.get(SECRETS, self.run)
        if not secret or pods.keys() != {replica.name for replica in self.plan.replicas}:
            return False
        message = {
            "setup": json.loads(base64.b64decode(secret["data"][layout.SETUP.name])),
            "blobs": secret["data"][layout.SMALL_BLOBS.name],
            "leader": pods[self.plan.chief.name]["status"]["podIP"],
        }
        names = [pod["metadata"]["name"] for pod in pods.values()]
        if not self._send_to_all(names, json.dumps(message).encode() + b"\n"):
            return False
        for name in names:  # the label shows them to the run's watch, and to its network policy
            self.cluster.patch(PODS, name, {"metadata": {"labels": {labels.RUN: self.run}}})
        return True

    def _send_to_all(self, pods: list[str], line: bytes) -> bool:
        """Reserve all the pods, then send each the line. Return whether all have accepted it."""
        with contextlib.ExitStack() as stack:
            try:
                futures = [in_background(functools.partial(self._reserve, pod)) for pod in pods]
                streams = [stack.enter_context(future.result()) for future in futures]
                for stream in streams:
                    stream.write(line)
                    stream.flush()
                for stream in streams:
                    _expect_acceptance(stream)
            except ConnectionError:
                return False
        return True

    def _running_pods(self, jobs: list[Object]) -> dict[str | None, Object]:
        """Return the pods of these Jobs that run and are not being deleted, by replica."""
        job_names = ",".join(job["metadata"]["name"] for job in jobs)
        listing = self.cluster.listing(
            PODS,
            labelSelector=f"{_KIND.pod_label} in ({job_names})",
            fieldSelector="status.phase=Running",
        )
        staying = [pod for pod in listing["items"] if "deletionTimestamp" not in pod["metadata"]]
        return {_KIND.replica_of(pod): pod for pod in staying}

    def _reserve(self, pod: str) -> IO[bytes]:
        """Reserve a pod for this run, and return the stream on which it waits for the run."""
        stream = open_exec(self.cluster, pod, CONTAINER, pod_spec.command("receive", self.run))
        _expect_acceptance(stream)
        return stream


def release_idle_pods(home: Home, *, only: Target | None = None, of_run: str | None = None) -> int:
    """End the idle pods of this home folder, where they can be reached. Return how many."""
    target_files = [_target_file(home, only)] if only else home.path.glob(_TARGET_FILES)
    count = 0
    for path in target_files:
        with contextlib.suppress(Error, FileNotFoundError):  # they leave by themselves
            cluster = reach(Target(**json.loads(path.read_bytes())))
            with locks.holding(path.with_name(_LOCK)):  # a submit may be borrowing them
                jobs = _idle_jobs(cluster, home, of_run)
                _delete_jobs(cluster, jobs)
            count += sum(job["spec"]["completions"] for job in jobs)
            if not of_run:
                path.unlink()
    return count


def _target_file(home: Home, target: Target) -> Path:
    name = digest_of(f"{target.server} {target.namespace}".encode())[:16]
    return make_folder(home.path / "warm") / f"{name}.cluster"


def _expect_acceptance(stream: IO[bytes]) -> None:
    if stream.readline() != handover.ACCEPTED:
        raise ConnectionRefusedError


def _idle_jobs(cluster: Cluster, home: Home, of_run: str | None = None) -> list[Object]:
    """Return the idle Jobs of this home folder, or only those that one run has left."""
    selectors = [f"{labels.KEPT_BY}={home.identity()}", labels.IDLE]
    if of_run:
        selectors.append(labels.selector(of_run))
    return _list_jobs(cluster, *selectors)


def _list_jobs(cluster: Cluster, *selectors: str) -> list[Object]:
    return list(cluster.listing(JOBS, labelSelector=",".join(selectors))["items"])


def _delete_jobs(cluster: Cluster, jobs: list[Object]) -> None:
    for job in jobs:
        cluster.delete(JOBS, job["metadata"]["name"])
