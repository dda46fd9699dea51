"""Works out from the objects in a namespace which runs it has, ours and foreign ones."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, replace
from typing import Any

from ...config import names
from ...config.options import ARGO, KATIB
from ...config.pipeline import PIPELINE
from ...config.search import EXPERIMENT
from ...manifests import submarine
from ...records.snapshot import Replica, Snapshot
from ...runtime import serialization
from ...runtime.events import Status
from ...runtime.job_config import ReplicaPlan
from . import labels
from .argo import graph
from .argo.status import status_of, time_of
from .client.resources import CONFIG_MAPS, EXPERIMENTS, JOBS, WORKFLOWS, Object
from .jobs.foreign import MALFORMED, replicas_of
from .monitoring import diagnosis, workload_state
from .objects.workloads import KIND_OF, KINDS

# The labels and annotations that may hold the title of a foreign run, in order of preference.
_TITLE_KEYS = (labels.JOB, submarine.NAME_LABEL, "workflows.argoproj.io/cron-workflow")
_LONGEST_TIME = 11  # in digits, as anyone may have written the annotation


@dataclass
class Listed:
    """A run in a namespace, as far as its objects tell."""

    name: str
    job: str
    engine: str
    status: Status
    created: float
    finished: float | None
    source: Object  # the run's ConfigMap, or the workload of a foreign run
    workflow: str | None = None  # if a schedule has started it; the ConfigMap is then shared

    @property
    def is_ours(self) -> bool:
        return bool(self.source["kind"] == CONFIG_MAPS.kind)

    def as_snapshot(self) -> Snapshot:
        """Return as much as is known without following it."""
        kind = self.engine
        parameters: dict[str, Any] = {}
        replicas: list[ReplicaPlan] = []
        with contextlib.suppress(*MALFORMED):
            if self.source["kind"] in KIND_OF:
                replicas = replicas_of(KINDS[self.engine], self.source)
            elif self.source["kind"] == EXPERIMENTS.kind:
                kind = EXPERIMENT
            elif self.source["kind"] == WORKFLOWS.kind:
                kind = PIPELINE
            else:  # only these keys are read, so that a fault in another hides nothing
                record = json.loads(self.source["data"]["run.json"])
                kind = str(record["kind"])
                parameters = dict(record["parameters"])
                replicas = serialization.from_json(list[ReplicaPlan], record["plan"]["replicas"])
        known_replicas = [Replica(each.name, each.role, each.index) for each in replicas]
        return Snapshot(
            name=self.name,
            job=self.job,
            kind=kind,
            engine=self.engine,
            created=self.created,
            parameters=parameters,
            replicas=known_replicas or [Replica("", "", 0)],  # a snapshot needs a chief
            status=self.status,
            finished=self.finished,
        )


def runs_among(objects: list[Object]) -> list[Listed]:
    """Return the runs that these ConfigMaps and workloads stand for, newest first."""
    workloads = _workloads_by_run(objects)
    runs = []
    for item in objects:
        if item["kind"] == CONFIG_MAPS.kind:
            runs += _runs_of_config_map(item, workloads.get(item["metadata"]["name"], []))
    runs += [listed_of(item) for item in workloads.get(None, []) if _is_training_run(item)]
    well_named = [run for run in runs if names.RUN_NAME.fullmatch(run.name)]
    return sorted(well_named, key=lambda run: run.created, reverse=True)


def listed_of(workload: Object) -> Listed:
    """Return the foreign run that a job, an Experiment or a Workflow stands for."""
    metadata = workload["metadata"]
    job = names.job_name(_title_of(workload))
    status, finished = _status_and_end([workload])
    return Listed(
        name=f"{job}-{metadata['uid'][:4]}",
        job=job,
        engine=_engine_of(workload),
        status=status,
        created=workload_state.parse_time(metadata["creationTimestamp"]),
        finished=finished,
        source=workload,
    )


def _workloads_by_run(objects: list[Object]) -> dict[str | None, list[Object]]:
    """Group the jobs, Experiments and Workflows by the name of their run, or None if foreign."""
    groups: dict[str | None, list[Object]] = {}
    for item in objects:
        is_job = item["kind"] in KIND_OF and not workload_state.is_file_server(item)
        if is_job or item["kind"] == WORKFLOWS.kind:
            groups.setdefault(labels.on(item, labels.RUN), []).append(item)
        elif item["kind"] == EXPERIMENTS.kind:
            groups.setdefault(labels.on(item, labels.SEARCH), []).append(item)
    return groups


def _runs_of_config_map(config_map: Object, workloads: list[Object]) -> list[Listed]:
    """Return the ConfigMap's own run, or for a schedule, the runs that it has started."""
    if labels.UNLISTED not in config_map["metadata"].get("annotations", {}):
        return [_own_run(config_map, workloads)]
    workflows = [item for item in workloads if item["kind"] == WORKFLOWS.kind]
    return [_scheduled_run(config_map, workflow) for workflow in workflows]


def _own_run(config_map: Object, workloads: list[Object]) -> Listed:
    metadata = config_map["metadata"]
    annotations = metadata.get("annotations", {})
    not_trials = [item for item in workloads if not labels.on(item, labels.TRIAL)]
    has_trials = len(not_trials) < len(workloads)
    status, finished = _status_and_end(not_trials)
    if status is Status.PENDING and has_trials:
        status = Status.RUNNING
    if ending := _annotated_ending(annotations):
        status, finished = ending
    return Listed(
        name=metadata["name"],
        job=_job_of(config_map),
        engine=annotations.get(labels.SEARCH_ENGINE) or annotations.get(labels.ENGINE, ""),
        status=status,
        created=workload_state.parse_time(metadata["creationTimestamp"]),
        finished=finished,
        source=config_map,
    )


def _annotated_ending(annotations: dict[str, str]) -> tuple[Status, int] | None:
    """Return the status and the time that a recorder noted when the run ended, if one has."""
    try:
        status, _, time = annotations[labels.ENDED].partition(" ")
        return Status(status), int(time[:_LONGEST_TIME])
    except (KeyError, ValueError):
        return None


def _scheduled_run(config_map: Object, workflow: Object) -> Listed:
    """Return the run of a Workflow that the schedule with this ConfigMap has started."""
    listed = listed_of(workflow)
    job = _job_of(config_map)
    workflow_name = workflow["metadata"]["name"]
    suffix = workflow_name.rpartition("-")[2]  # Argo names it by the time when it was due
    due = int(suffix) if suffix.isdigit() else listed.created
    name = names.timed_run_name(job, due)
    return replace(listed, name=name, job=job, source=config_map, workflow=workflow_name)


def _job_of(config_map: Object) -> str:
    run: str = config_map["metadata"]["name"]
    return run.rpartition("-")[0]


def _title_of(workload: Object) -> str:
    metadata = workload["metadata"]
    values = metadata.get("annotations", {}) | metadata.get("labels", {})
    for key in _TITLE_KEYS:
        if values.get(key):
            return str(values[key])
    if workload["kind"] == WORKFLOWS.kind:
        return graph.title_of(workload)
    return str(metadata["name"])


def _engine_of(workload: Object) -> str:
    if workload["kind"] in KIND_OF:
        return KIND_OF[workload["kind"]].name
    return ARGO if workload["kind"] == WORKFLOWS.kind else KATIB


def _is_training_run(workload: Object) -> bool:
    """Tell whether a foreign workload is listed as a run.

    A plain Job is if it is indexed or uses GPUs. A part of something else never is.
    """
    owners = workload["metadata"].get("ownerReferences", ())
    if any(owner["kind"] in ("JobSet", "Trial") for owner in owners):
        return False
    if workload["kind"] != JOBS.kind:
        return True
    spec = workload["spec"]
    uses_gpus = diagnosis.gpus_of(spec["template"]) > 0
    return spec.get("completionMode") == "Indexed" or uses_gpus


def _status_and_end(workloads: list[Object]) -> tuple[Status, float | None]:
    """Return a run's status and when it ended. It is rough, as there are no pods to go by here."""
    workflow = next((item for item in workloads if item["kind"] == WORKFLOWS.kind), None)
    if workflow:
        return status_of(workflow), time_of(workflow.get("status", {}), "finishedAt")
    if ending := workload_state.joint_ending(workloads):
        status, condition = ending
        counts = workloads[0]["status"]
        if counts.get("trials") and not counts.get("trialsSucceeded"):
            status = Status.FAILED  # Katib says Succeeded even if no trial has
        return status, workload_state.ended_at(condition)
    if any(map(_is_running, workloads)):
        return Status.RUNNING, None
    return Status.PENDING, None


def _is_running(workload: Object) -> bool:
    """Tell whether a workload says that it runs, or that it or one of its Jobs has ready pods."""
    if "Running" in workload_state.true_conditions(workload):
        return True
    status = workload.get("status", {})
    return any(part.get("ready") for part in (status, *status.get("jobsStatus", ())))
