"""Asks the pods of a job, a trial or a step for their stacks, through `exec`."""

from __future__ import annotations

import functools

from ...errors import Error
from ...records.folder import Record
from ...records.plans import KubernetesPlan
from ...runtime.storage import layout
from ...runtime.supervision.stack_requests import NO_ANSWER
from . import labels
from .client import rbac
from .client.connection import Cluster, reach
from .client.pod_exec import open_exec
from .client.resources import PODS
from .client.waiting import in_background
from .monitoring.diagnosis import main_container
from .objects import pod_spec
from .objects.workloads import FALLBACK, KINDS


def of_replicas(record: Record, engine: str, replicas: list[str]) -> dict[str, str]:
    """Return the stacks of these replicas. `engine` is the kind of workload that they run in."""
    plan = KubernetesPlan.of(record.plan)
    cluster = reach(plan.target)
    if missing := rbac.Rights(cluster).missing(rbac.EXEC):
        message = f"To ask pods for their stacks, your account must be able to {missing[0]}."
        hint = "Ask an administrator. The finding `stalled` names its line without that right."
        raise Error("missing-right", message, hint)
    kind = KINDS.get(engine, KINDS[FALLBACK])  # a pod of Argo's is labelled like a Job's
    of_run = f"{labels.TRIAL}={plan.workload}" if plan.workload else labels.selector(record.name)
    listing = cluster.listing(
        PODS,
        labelSelector=f"{of_run},{labels.PART}={labels.TRAINING}",
        fieldSelector="status.phase=Running",
    )
    answers = {}
    for pod in sorted(listing["items"], key=lambda pod: pod["metadata"]["creationTimestamp"]):
        replica = kind.replica_of(pod)
        if replica in replicas:
            place = (pod["metadata"]["name"], main_container(pod, kind.container))
            answers[replica] = in_background(
                functools.partial(_ask, cluster, *place, replica, record.token)
            )
    return {name: answers[name].result() if name in answers else NO_ANSWER for name in replicas}


def _ask(cluster: Cluster, pod: str, container: str, replica: str, token: str) -> str:
    command = pod_spec.command("stacks", layout.LOCAL, replica)
    try:
        with open_exec(cluster, pod, container, command) as stream:
            stream.write(f"{token}\n".encode())  # not as an argument, which an audit log would keep
            stream.flush()
            return stream.read().decode(errors="replace") or NO_ANSWER
    except ConnectionError as error:
        return f"Its pod {pod} could not be asked: {error}."
