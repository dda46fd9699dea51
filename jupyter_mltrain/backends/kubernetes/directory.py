"""The runs in a namespace, ours and others', and making one of them a run of this home folder."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import json
import re
import secrets
import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ...config import names
from ...config.options import ARGO, KATIB
from ...config.pipeline import PIPELINE
from ...config.search import EXPERIMENT
from ...errors import Error
from ...manifests import checks, submarine
from ...manifests.arguments import masker_of
from ...manifests.collector import Collector
from ...manifests.document import Document, Severity
from ...records import locks
from ...records.folder import FORMAT, Record, RunFolder
from ...records.home import Home
from ...records.plans import (
    PLACEHOLDER_REPLICA,
    ArgoPlan,
    ForeignObject,
    KubernetesPlan,
    StepPlan,
)
from ...records.snapshot import Replica, Snapshot
from ...runtime import events, frameworks, serialization
from ...runtime.events import Event, Finding, Status
from ...runtime.job_config import JobConfig, ReplicaPlan
from ...runtime.masking import Masker
from . import labels
from .argo import graph
from .argo.status import parameters as parameters_of
from .argo.status import status_of, time_of
from .client.connection import Cluster
from .client.kubeconfig import ClusterError
from .client.resources import CONFIG_MAPS, EXPERIMENTS, WORKFLOWS, Object, Resource
from .client.waiting import in_background
from .client.watch import Watch
from .jobs.foreign import MALFORMED, is_well_named, plan_of_job, replicas_of
from .katib import reading
from .monitoring import workload_state
from .objects.pod_spec import GPU
from .objects.run_objects import RunObjects, read_setup
from .objects.workloads import FALLBACK, KIND_OF, KINDS

_RESOURCES = [CONFIG_MAPS, EXPERIMENTS, WORKFLOWS, *(kind.resource for kind in KINDS.values())]
_TITLES = (labels.JOB, submarine.NAME_LABEL, "workflows.argoproj.io/cron-workflow")


@dataclass
class Listed:
    name: str
    job: str
    engine: str
    status: Status
    created: float
    finished: float | None
    source: Object  # its anchor, or the workload if it has none
    workflow: str | None = None  # if a schedule has started it. The anchor is then the schedule's

    def as_snapshot(self) -> Snapshot:
        """As much as is known without following it."""
        kind, parameters, known = self.engine, {}, [Replica("", "", 0)]
        with contextlib.suppress(*MALFORMED):
            if self.source["kind"] in KIND_OF:
                replicas = replicas_of(KINDS[self.engine], self.source)
            elif self.source["kind"] == EXPERIMENTS.kind:
                kind, replicas = EXPERIMENT, []
            elif self.source["kind"] == WORKFLOWS.kind:
                kind, replicas = PIPELINE, []
            else:
                record = json.loads(self.source["data"]["run.json"])
                kind, parameters = str(record["kind"]), dict(record["parameters"])
                replicas = serialization.from_json(list[ReplicaPlan], record["plan"]["replicas"])
            known = [Replica(r.name, r.role, r.index) for r in replicas] or known
        facts = (self.name, self.job, kind, self.engine, self.created, parameters, known)
        return Snapshot(*facts, status=self.status, finished=self.finished)


class Directory:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._objects: dict[str, Object] = {}
        self._lock = threading.Lock()
        self._watches: list[Watch] = []

    def read_once(self) -> None:
        asked = {r: in_background(functools.partial(self._items, r)) for r in _RESOURCES}
        for resource, answer in asked.items():
            for item in answer.result():
                self._apply("ADDED", {**item, "kind": resource.kind})

    def keep_current(self) -> None:
        for resource in filter(self.cluster.serves, _RESOURCES):
            self._watches.append(Watch(self.cluster, resource, self._apply, **_selectors(resource)))

    def close(self) -> None:
        for watch in self._watches:
            watch.close()

    def runs(self) -> list[Listed]:
        """Newest first."""
        with self._lock:
            items = list(self._objects.values())
        workloads: dict[str | None, list[Object]] = {}
        for item in items:
            marks = item["metadata"].get("labels", {})
            if item["kind"] in KIND_OF and marks.get(labels.PART) != labels.FILE_SERVER:
                workloads.setdefault(marks.get(labels.RUN), []).append(item)
            elif item["kind"] == EXPERIMENTS.kind:
                workloads.setdefault(marks.get(labels.SEARCH), []).append(item)
            elif item["kind"] == WORKFLOWS.kind:
                workloads.setdefault(marks.get(labels.RUN), []).append(item)
        found = []
        for config_map in (item for item in items if item["kind"] == CONFIG_MAPS.kind):
            own = workloads.get(config_map["metadata"]["name"], [])
            if labels.UNLISTED not in config_map["metadata"].get("annotations", {}):
                found.append(_ours(config_map, own))
            else:
                found += (_firing(config_map, w) for w in own if w["kind"] == WORKFLOWS.kind)
        found += map(listed_of, filter(_trains, workloads.get(None, ())))
        named = (run for run in found if names.RUN_NAME.fullmatch(run.name))
        return sorted(named, key=lambda run: run.created, reverse=True)

    def find(self, name: str) -> Listed | None:
        """The run of that name, or else the job's latest, whoever started it."""
        runs, job = self.runs(), names.job_name(name)
        matches = [run for run in runs if run.name == name] or [r for r in runs if r.job == job]
        return matches[0] if matches else None

    def adopt(self, home: Home, listed: Listed) -> RunFolder:
        is_ours = listed.source["kind"] == CONFIG_MAPS.kind
        try:
            record = self._our_record(listed) if is_ours else foreign_record(listed)
            replicas = KubernetesPlan.of(record.plan).replicas
            if not replicas or not all(map(is_well_named, replicas)):
                raise ValueError("its replicas cannot be named")
            if record.search:
                record.search.check_stored()
            for step in record.steps:
                _check_step(step)
        except MALFORMED as error:
            message = f"{listed.name} cannot be read from the cluster ({error})."
            raise Error("damaged-run", message, "`kubectl` can still show and delete it.") from None
        record.plan = record.plan.transformed(
            lambda plan: dataclasses.replace(KubernetesPlan.of(plan), target=self.cluster.target)
        )
        record.seal = home.seal(record.name, record.token, adopted=True)
        if is_ours and not listed.workflow:
            with contextlib.suppress(ClusterError):  # a reader may lack the right
                RunObjects(self.cluster, record, home.identity()).join()
        with home.adding(), locks.holding(home.path / "adopting.lock"):
            if not home.folder(record.name).path.exists():
                with home.add(record, lambda folder: [] if is_ours else _faults(listed)):
                    pass
        return home.folder(record.name)

    def _our_record(self, listed: Listed) -> Record:
        stored = json.loads(listed.source["data"]["run.json"])
        if stored["format"] > FORMAT:
            message = f"{listed.name} was started by a newer version."
            raise Error("newer-format", message, "Upgrade jupyter-mltrain to open it.")
        record = serialization.from_json(Record, {**stored, "name": listed.name, "job": listed.job})
        plan = KubernetesPlan.of(record.plan)
        _check_plan(plan, [ARGO] if record.is_pipeline else KINDS)
        owner = listed.source["metadata"]["name"]
        if record.is_pipeline:
            record.plan = dataclasses.replace(
                ArgoPlan.of(plan), owner=listed.workflow and owner, workflow=listed.workflow
            )
        record.options, record.parameters = dict(record.options), dict(record.parameters)
        record.created, record.notebook = listed.created, None
        record.token = (read_setup(self.cluster, owner) or {})["token"]
        return record

    def _items(self, resource: Resource) -> list[Object]:
        try:
            return list(self.cluster.listing(resource, **_selectors(resource))["items"])
        except ClusterError as error:
            if resource is CONFIG_MAPS or error.status not in (403, 404):
                raise
            return []

    def _apply(self, change: str, item: Object) -> None:
        with self._lock:
            self._objects[item["metadata"]["uid"]] = item
            if change == "DELETED":
                del self._objects[item["metadata"]["uid"]]


def _faults(listed: Listed) -> list[Event]:
    """Those of its spec, unless it has shown that they are none."""
    document = Document(copy.deepcopy(listed.source))
    with contextlib.suppress(*MALFORMED):
        if listed.status is not Status.SUCCEEDED:
            checks.check(document, checks.Context())
    mask = masker_of(document.root).text
    return [
        events.FindingAdded(Finding(found.code, mask(found.message), mask(found.hint)))
        for found in document.findings
        if found.severity is Severity.ERROR
    ]


def _check_plan(plan: KubernetesPlan, engines: Collection[str]) -> None:
    if plan.engine not in engines or (plan.fallback or FALLBACK) not in KINDS or plan.foreign:
        raise ValueError("its plan is not a cluster's")


def _check_step(step: StepPlan) -> None:
    """Its key goes into the names of folders."""
    for _, work in step.works():
        _check_plan(plan := KubernetesPlan.of(work.plan), KINDS)
        is_plain = re.fullmatch(r"[a-z0-9]{1,20}", step.key) and work.kind != PIPELINE
        if not (is_plain and plan.replicas and all(map(is_well_named, plan.replicas))):
            raise ValueError("its steps cannot be named")
        if plan.search:
            plan.search.check_stored()


def _selectors(resource: Resource) -> dict[str, str]:
    return {"labelSelector": labels.RUN} if resource is CONFIG_MAPS else {}


def _ours(config_map: Object, workloads: list[Object]) -> Listed:
    metadata = config_map["metadata"]
    name, notes = metadata["name"], metadata.get("annotations", {})
    status, finished = _status([w for w in workloads if not labels.on(w, labels.TRIAL)])
    if status is Status.PENDING and any(labels.on(w, labels.TRIAL) for w in workloads):
        status = Status.RUNNING
    with contextlib.suppress(KeyError, ValueError):
        word, _, when = notes[labels.ENDED].partition(" ")
        status, finished = Status(word), int(when[:11])
    created = workload_state.moment(metadata["creationTimestamp"])
    engine = notes.get(labels.SEARCH_ENGINE) or notes.get(labels.ENGINE, "")
    return Listed(name, name.rpartition("-")[0], engine, status, created, finished, config_map)


def _firing(config_map: Object, workflow: Object) -> Listed:
    job, own = config_map["metadata"]["name"].rpartition("-")[0], listed_of(workflow)
    facts = {"job": job, "source": config_map, "workflow": workflow["metadata"]["name"]}
    due = workflow["metadata"]["name"].rpartition("-")[2]  # Argo names it by its time
    name = names.timed_run_name(job, int(due) if due.isdigit() else own.created)
    return dataclasses.replace(own, name=name, **facts)


def listed_of(workload: Object) -> Listed:
    metadata, kind = workload["metadata"], workload["kind"]
    marks = metadata.get("annotations", {}) | metadata.get("labels", {})
    title = next((marks[mark] for mark in _TITLES if marks.get(mark)), None)
    title = title or (graph.title_of(workload) if kind == WORKFLOWS.kind else metadata["name"])
    job, (status, finished) = names.job_name(title), _status([workload])
    engine = KIND_OF[kind].name if kind in KIND_OF else ARGO if kind == WORKFLOWS.kind else KATIB
    created = workload_state.moment(metadata["creationTimestamp"])
    return Listed(f"{job}-{metadata['uid'][:4]}", job, engine, status, created, finished, workload)


def _trains(workload: Object) -> bool:
    """A plain Job counts if it is indexed or uses GPUs. A part of something else never does."""
    owners = workload["metadata"].get("ownerReferences", ())
    if any(owner["kind"] in ("JobSet", "Trial") for owner in owners):
        return False
    if workload["kind"] != KINDS[FALLBACK].resource.kind:
        return True
    spec = workload["spec"]
    limits = [
        c.get("resources", {}).get("limits", {}) for c in spec["template"]["spec"]["containers"]
    ]
    return spec.get("completionMode") == "Indexed" or any(GPU in limit for limit in limits)


def _status(workloads: list[Object]) -> tuple[Status, float | None]:
    """Roughly, as there are no pods to go by here."""
    for workflow in (item for item in workloads if item["kind"] == WORKFLOWS.kind):
        return status_of(workflow), time_of(workflow.get("status", {}), "finishedAt")
    if ended := workload_state.joint_ending(workloads):
        counts = workloads[0]["status"]  # Katib has Succeeded even if no trial has
        is_barren = counts.get("trials") and not counts.get("trialsSucceeded")
        return Status.FAILED if is_barren else ended[0], workload_state.ended_at(ended[1])
    for status in (workload.get("status", {}) for workload in workloads):
        conditions = status.get("conditions") or ()
        is_running = any(c["type"] == "Running" and c["status"] == "True" for c in conditions)
        if is_running or any(part.get("ready") for part in (status, *status.get("jobsStatus", ()))):
            return Status.RUNNING, None
    return Status.PENDING, None


def foreign_record(listed: Listed) -> Record:
    source, metadata = listed.source, listed.source["metadata"]
    identity = ForeignObject(metadata["name"], metadata["uid"])
    given, kind = dict[str, Any](), listed.engine
    if listed.engine == ARGO:
        plan, kind = (
            KubernetesPlan(engine=ARGO, replicas=[PLACEHOLDER_REPLICA], foreign=identity),
            PIPELINE,
        )
        given = parameters_of(source["spec"], "arguments")
    elif listed.engine == KATIB:
        kind = EXPERIMENT
        job = plan_of_job(source["spec"].get("trialTemplate", {}).get("trialSpec", {}))
        plan = KubernetesPlan(
            **job,
            foreign=identity,
            config=JobConfig(framework=frameworks.NONE.name),
            search=reading.search_of(source),
            collector=Collector.of(Document(source).root["spec"]),
        )
    else:
        plan = KubernetesPlan(
            engine=listed.engine,
            replicas=replicas_of(KINDS[listed.engine], source),
            foreign=identity,
        )
    return Record(
        name=listed.name,
        job=listed.job,
        title=metadata["name"],
        kind=kind,
        created=listed.created,
        token=secrets.token_hex(16),  # nothing that it prints can pass for an event
        seal="",
        options={},
        parameters={name: Masker.of(given).named(name, v)[:500] for name, v in given.items()},
        plan=plan,
    )
