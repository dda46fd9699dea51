"""Gives a run that was found in a namespace a folder in this home folder, so it can be followed.

Anyone in the namespace may have written its objects, so what is read from them is checked.
"""

from __future__ import annotations

import contextlib
import copy
import json
import re
import secrets
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...config.options import ARGO, KATIB
from ...config.pipeline import PIPELINE
from ...config.search import EXPERIMENT
from ...errors import Error
from ...manifests import checks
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
    Plan,
    StepPlan,
)
from ...runtime import events, frameworks, serialization
from ...runtime.events import Event, Finding, Status
from ...runtime.job_config import JobConfig
from ...runtime.masking import Masker
from .argo.status import parameters as parameters_of
from .client.connection import Cluster
from .client.kubeconfig import ClusterError
from .client.resources import Object
from .jobs.foreign import MALFORMED, are_well_named, plan_of_job, replicas_of
from .katib import reading
from .listing import Listed
from .objects.run_objects import RunObjects, read_setup
from .objects.workloads import FALLBACK, KINDS

_STEP_KEY = re.compile(r"[a-z0-9]{1,20}")
_LONGEST_PARAMETER = 500


def adopt(cluster: Cluster, home: Home, listed: Listed) -> RunFolder:
    """Return the folder of a listed run, and make it if the home folder has none."""

    def with_target(plan: Plan) -> Plan:
        return replace(KubernetesPlan.of(plan), target=cluster.target)

    def first_events(folder: RunFolder) -> list[Event]:
        return [] if listed.is_ours else _spec_findings(listed)

    record = _checked_record(cluster, listed)
    record.plan = record.plan.transformed(with_target)
    record.seal = home.seal(record.name, record.token, adopted=True)
    if listed.is_ours and not listed.workflow:
        with contextlib.suppress(ClusterError):  # a reader may lack the right
            RunObjects(cluster, record, home.identity()).join()
    with home.adding(), locks.holding(home.path / "adopting.lock"):
        if not home.folder(record.name).path.exists():
            with home.add(record, first_events):
                pass  # there is nothing to submit
    return home.folder(record.name)


def foreign_record(listed: Listed) -> Record:
    """Return a record for a run that something else made."""
    source = listed.source
    identity = ForeignObject(source["metadata"]["name"], source["metadata"]["uid"])
    parameters: dict[str, Any] = {}
    if listed.engine == ARGO:
        kind = PIPELINE
        plan = KubernetesPlan(engine=ARGO, replicas=[PLACEHOLDER_REPLICA])
        parameters = _masked(parameters_of(source["spec"], "arguments"))
    elif listed.engine == KATIB:
        kind = EXPERIMENT
        plan = _plan_of_experiment(source)
    else:
        kind = listed.engine
        replicas = replicas_of(KINDS[listed.engine], source)
        plan = KubernetesPlan(engine=listed.engine, replicas=replicas)
    return Record(
        name=listed.name,
        job=listed.job,
        title=identity.name,
        kind=kind,
        created=listed.created,
        token=secrets.token_hex(16),  # nothing that it prints can pass for an event
        seal="",
        options={},
        parameters=parameters,
        plan=replace(plan, foreign=identity),
    )


def _plan_of_experiment(experiment: Object) -> KubernetesPlan:
    trial_job = experiment["spec"].get("trialTemplate", {}).get("trialSpec", {})
    return KubernetesPlan(
        **plan_of_job(trial_job),
        config=JobConfig(framework=frameworks.NONE.name),
        search=reading.search_of(experiment),
        collector=Collector.of(Document(experiment).root["spec"]),
    )


def _masked(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return parameters with their secrets masked and their values cut short."""
    masker = Masker.of(parameters)
    return {
        name: masker.named(name, value)[:_LONGEST_PARAMETER] for name, value in parameters.items()
    }


def _checked_record(cluster: Cluster, listed: Listed) -> Record:
    """Return the record of a listed run, or raise `damaged-run`."""
    try:
        record = _read_our_record(cluster, listed) if listed.is_ours else foreign_record(listed)
        if not are_well_named(record.plan.replicas):
            raise ValueError("its replicas cannot be named")
        if record.search:
            record.search.check_stored()
        for step in record.steps:
            _check_step(step)
    except MALFORMED as error:
        message = f"{listed.name} cannot be read from the cluster ({error})."
        raise Error("damaged-run", message, "`kubectl` can still show and delete it.") from None
    return record


def _read_our_record(cluster: Cluster, listed: Listed) -> Record:
    """Return the record in a run's ConfigMap, with the token from its Secret."""
    stored = json.loads(listed.source["data"]["run.json"])
    if stored["format"] > FORMAT:
        message = f"{listed.name} was started by a newer version."
        raise Error("newer-format", message, "Upgrade jupyter-mltrain to open it.")
    own_values = {"name": listed.name, "job": listed.job, "created": listed.created}
    record = serialization.from_json(Record, {**stored, **own_values, "notebook": None})
    _check_plan(record.plan, [ARGO] if record.is_pipeline else KINDS)
    owner = listed.source["metadata"]["name"]
    if record.is_pipeline:
        schedule = owner if listed.workflow else None
        record.plan = replace(ArgoPlan.of(record.plan), owner=schedule, workflow=listed.workflow)
    setup = read_setup(cluster, owner) or {}
    record.token = setup["token"]
    return record


def _check_plan(plan: Plan, engines: Collection[str]) -> None:
    """Raise unless this is the plan of one of our runs on a cluster, with one of these engines."""
    is_valid = (
        isinstance(plan, KubernetesPlan)
        and plan.engine in engines
        and (plan.fallback or FALLBACK) in KINDS
        and not plan.foreign
    )
    if not is_valid:
        raise ValueError("its plan is not a cluster's")


def _check_step(step: StepPlan) -> None:
    """Raise unless a step is safe to follow. Its key goes into the names of folders."""
    for _, work in step.works():
        _check_plan(work.plan, KINDS)
        is_well_named = _STEP_KEY.fullmatch(step.key) and are_well_named(work.plan.replicas)
        if not is_well_named or work.kind == PIPELINE:
            raise ValueError("its steps cannot be named")
        if work.plan.search:
            work.plan.search.check_stored()


def _spec_findings(listed: Listed) -> list[Event]:
    """Return the errors in a foreign run's spec, unless its success has shown them harmless."""
    document = Document(copy.deepcopy(listed.source))
    if listed.status is not Status.SUCCEEDED:
        with contextlib.suppress(*MALFORMED):
            checks.check(document, checks.Context())
    mask = masker_of(document.root).text
    return [
        events.FindingAdded(Finding(found.code, mask(found.message), mask(found.hint)))
        for found in document.findings
        if found.severity is Severity.ERROR
    ]
