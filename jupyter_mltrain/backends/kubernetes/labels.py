"""How our objects are marked. Labels find things, and prove nothing."""

from __future__ import annotations

from typing import Any

_PREFIX = "jupyter-mltrain"

RUN, PART, ROLE = f"{_PREFIX}/run", f"{_PREFIX}/part", f"{_PREFIX}/role"
TRAINING, FILE_SERVER = "training", "keeper"
TRIAL = f"{_PREFIX}/trial"  # the name of its workload. Its run is the search
# On an Experiment, whose labels Katib gives to a pod that the run's network policy must not cover.
SEARCH = f"{_PREFIX}/search"
JOB = f"{_PREFIX}/job"  # an annotation on an applied object, if we have added to its name
# On Jobs that have been kept warm: the home folder; and between runs, which runs they would fit.
KEPT_BY, IDLE = f"{_PREFIX}/kept-by", f"{_PREFIX}/idle"

# On a run's ConfigMap.
IDENTITY = f"{_PREFIX}/identity"
ENGINE = f"{_PREFIX}/engine"
SEARCH_ENGINE = f"{_PREFIX}/search-engine"
UNLAUNCHED = f"{_PREFIX}/unlaunched"  # its workload is still to be created
STOPPING = f"{_PREFIX}/stopping"  # someone is stopping this search
ENDED = f"{_PREFIX}/ended"  # "STATUS TIME"
UNLISTED = f"{_PREFIX}/unlisted"  # it is a step or a schedule, and not a run in its own right
READER = f"readers.{_PREFIX}/"  # one for each home folder that has yet to collect the results

QUEUE = "kueue.x-k8s.io/queue-name"
MESH = "sidecar.istio.io/inject"


def of(run: str, part: str | None = None) -> dict[str, str]:
    return {"app.kubernetes.io/managed-by": _PREFIX, RUN: run, **({PART: part} if part else {})}


def on(item: dict[str, Any], label: str) -> str | None:
    value: str | None = item["metadata"].get("labels", {}).get(label)
    return value


def selector(run: str) -> str:
    return f"{RUN}={run}"
