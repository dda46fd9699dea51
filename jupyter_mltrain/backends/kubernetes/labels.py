"""The labels and annotations on our objects. They find things, and prove nothing."""

from __future__ import annotations

from typing import Any

_PREFIX = "jupyter-mltrain"

RUN = f"{_PREFIX}/run"
ROLE = f"{_PREFIX}/role"
PART = f"{_PREFIX}/part"  # its value is one of the next three
TRAINING = "training"
FILE_SERVER = "keeper"
START_TIMER = "timer"
TRIAL = f"{_PREFIX}/trial"  # the name of a trial's workload; the run is then the search
# On an Experiment, whose labels Katib gives to a pod that the run's network policy must not cover.
SEARCH = f"{_PREFIX}/search"
JOB = f"{_PREFIX}/job"  # an annotation on an applied object, if we have added to its name

# Annotations on pods.
ROLES = f"{_PREFIX}/roles"  # "chief=1,worker=2", where one Job runs them all
MOUNTED = f"{_PREFIX}/mounted"  # stands for the versions of its Secrets and config maps

# On the Jobs of the warm pool.
KEPT_BY = f"{_PREFIX}/kept-by"  # the home folder
IDLE = f"{_PREFIX}/idle"  # between runs, the fingerprint of the runs that they would fit

# Annotations on a run's ConfigMap.
IDENTITY = f"{_PREFIX}/identity"
ENGINE = f"{_PREFIX}/engine"
SEARCH_ENGINE = f"{_PREFIX}/search-engine"
UNLAUNCHED = f"{_PREFIX}/unlaunched"  # its workload is still to be created
STOPPING = f"{_PREFIX}/stopping"  # someone is stopping this search
ENDED = f"{_PREFIX}/ended"  # "STATUS TIME"
UNLISTED = f"{_PREFIX}/unlisted"  # it is a step or a schedule, and not a run in its own right
READER = f"readers.{_PREFIX}/"  # one for each home folder that has yet to collect the results

# Those of other projects.
QUEUE = "kueue.x-k8s.io/queue-name"
MESH = "sidecar.istio.io/inject"
NODE = "kubernetes.io/hostname"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
REPLICA_INDEX = "training.kubeflow.org/replica-index"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"


def of(run: str, part: str | None = None) -> dict[str, str]:
    """Return the labels for an object of a run."""
    found = {"app.kubernetes.io/managed-by": _PREFIX, RUN: run}
    if part:
        found[PART] = part
    return found


def on(item: dict[str, Any], label: str) -> str | None:
    """Return the value of a label on an object, or None if it lacks the label."""
    value: str | None = item["metadata"].get("labels", {}).get(label)
    return value


def selector(run: str) -> str:
    """Return the label selector for all objects of a run."""
    return f"{RUN}={run}"


def file_server_name(run: str) -> str:
    """Return the name of the Job of a run's file server."""
    return f"{run}-{FILE_SERVER}"
