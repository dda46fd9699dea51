"""Has the cluster itself take back the GPUs of pods that cannot start, with nobody attached.

Kubernetes has no time limit for a start, and nothing of ours runs in such a pod. So a small Job,
the timer, starts the same image with the same volumes on a replica's node, under a deadline. It
owns the workload, and belongs to a CronJob that never fires and keeps no failed Job. If the timer
fails, it is deleted, and the workload with it.
"""

from __future__ import annotations

import math
from dataclasses import replace

from ....records.plans import KubernetesPlan
from ....runtime import failures
from ....runtime.events import Failure
from ....runtime.storage import layout
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import unless_refused
from ..client.resources import CRON_JOBS, JOBS, Object
from . import small_pods, supporting
from .pod_template import CONTAINER, merge
from .supporting import Planned

# A recorder, or a replica that has started, should time out first, as it can say more about why.
_SLACK_SECONDS = 10
_NEVER_STARTED = 137  # the exit status that the kubelet then makes up for a container
_IGNORED_FAILURES = [
    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    {"action": "Ignore", "onExitCodes": {"operator": "NotIn", "values": [_NEVER_STARTED]}},
]


class StartTimer:
    """The timer of a job, a trial or an Experiment. It needs the plan's `has_start_timer`."""

    def __init__(self, cluster: Cluster, plan: KubernetesPlan, run: str) -> None:
        self._cluster = cluster
        self._plan = plan
        self._run = run
        self._name = _name(plan, run)

    def start(self, workloads: list[Planned], owner: Object) -> None:
        """Put workloads that exist under the timer. `owner` is the run's ConfigMap."""
        if not self._plan.has_start_timer:
            return
        with unless_refused():  # as by a quota, which is no reason not to train
            for resource, body in objects(self._plan, self._run):
                body["metadata"]["ownerReferences"] = [owner]
                created = self._cluster.create(resource, body)
                created = created or self._cluster.get(resource, self._name)
                if created is None or "ttlSecondsAfterFinished" in created["spec"]:
                    self.delete()  # a policy would delete the timer after its success too
                    return
                owner = supporting.reference_to(resource, created)
                if resource == CRON_JOBS:  # it sees only the Jobs that it controls
                    owner["controller"] = True
            self._set_owner(workloads, owner)

    def cancel(self, workloads: list[Planned], owner: Object) -> None:
        """Give the workloads back to the run's ConfigMap, and delete the timer."""
        with unless_refused():
            self._set_owner(workloads, owner)
            self.delete()

    def delete(self) -> None:
        if self._plan.has_start_timer:
            with unless_refused():
                self._cluster.delete(CRON_JOBS, self._name)
                self._cluster.delete(JOBS, self._name)

    def has_run_out(self) -> bool:
        return self.exists() and self._cluster.get(JOBS, self._name) is None

    def exists(self) -> bool:
        with unless_refused():
            return self._plan.has_start_timer and bool(self._cluster.get(CRON_JOBS, self._name))
        return False

    def _set_owner(self, workloads: list[Planned], owner: Object) -> None:
        for resource, body in workloads:
            changes = {"metadata": {"ownerReferences": [owner]}}
            self._cluster.patch(resource, body["metadata"]["name"], changes)


def failure(plan: KubernetesPlan, replicas: list[str]) -> Failure:
    """Return the failure of a run whose timer has run out."""
    hint = "Check `--image`, `--secret` and `--volume`. `--start-timeout` sets the wait."
    return replace(failures.never_started(replicas, plan.config.start_timeout), hint=hint)


def objects(plan: KubernetesPlan, run: str) -> list[Planned]:
    """Return the CronJob and the Job."""
    job = {
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": _IGNORED_FAILURES},
        "template": pod(plan, run),
    }
    cron_job = {
        "schedule": "@yearly",
        "suspend": True,
        "failedJobsHistoryLimit": 0,
        "jobTemplate": {"spec": job},
    }
    name = _name(plan, run)
    return [
        supporting.make(CRON_JOBS, name, labels.of(run, labels.START_TIMER), spec=cron_job),
        supporting.make(JOBS, name, labels.of(run, labels.START_TIMER), spec=job),
    ]


def pod(plan: KubernetesPlan, run: str) -> Object:
    """Return a pod that needs all that the chief's does but its resources, and ends at once."""
    chief = plan.templates[plan.chief.role]
    replicas = {labels.RUN: run, labels.PART: labels.TRAINING}
    if plan.workload:
        replicas[labels.TRIAL] = plan.workload
    # Its deadline counts from when it has a node, so time in a queue or without GPUs is free.
    beside_replica = {"labelSelector": {"matchLabels": replicas}, "topologyKey": labels.NODE}
    spec = {
        **small_pods.pick(chief["spec"], ("tolerations", "runtimeClassName")),
        "affinity": {
            "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside_replica]}
        },
        "restartPolicy": "Never",
        "activeDeadlineSeconds": math.ceil(plan.config.start_timeout) + _SLACK_SECONDS,
        "containers": [{"name": CONTAINER, "command": ["python3", "-c", ""]}],
    }
    unplaced = {"spec": {"affinity": None, "tolerations": None}}
    anywhere = merge(small_pods.in_place_of_chief(plan), unplaced)
    template = merge(anywhere, {"spec": spec})
    return supporting.attach_to_run(template, run, labels.START_TIMER, plan.shared_claim)


def _name(plan: KubernetesPlan, run: str) -> str:
    if plan.workload:  # a CronJob's name has room for only this much more
        return f"{run}-t{layout.trial_key(plan.workload)}"
    return f"{run}-{labels.START_TIMER}"
