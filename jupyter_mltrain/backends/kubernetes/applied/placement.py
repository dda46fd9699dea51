"""Decides how a spec runs in a namespace, has the cluster pass it, and creates it."""

from __future__ import annotations

import copy
import dataclasses
import time
from dataclasses import replace
from typing import Any

from ....config import names
from ....config.options import ARGO, KATIB, OPTUNA, Options
from ....config.search import Search
from ....errors import Error
from ....manifests import checks, kinds, searches, submarine
from ....manifests.arguments import log_folder, shown
from ....manifests.checks.jobs import longest_name
from ....manifests.document import Document
from ....records.folder import Record
from ....records.plans import (
    PLACEHOLDER_REPLICA,
    ForeignObject,
    KubernetesPlan,
    Target,
)
from ....runtime import frameworks
from ....runtime.bundle import Program
from ....runtime.events import Finding
from ....runtime.job_config import JobConfig, ReplicaPlan
from ...specs import Placement, SpecPlan, SpecRequest
from .. import directory, labels
from ..client import rbac
from ..client.connection import Cluster, missing_right, reach
from ..client.kubeconfig import ClusterError, current_target
from ..client.resources import (
    CRON_WORKFLOWS,
    EVENTS,
    EXPERIMENTS,
    PODS,
    WORKFLOWS,
    Object,
    Resource,
)
from ..client.waiting import after
from ..monitoring.diagnosis import ARGO_LABEL
from ..monitoring.observation import IGNORED_SECONDS
from ..objects.pod_template import merge
from ..objects.supporting import Planned
from ..objects.workloads import FALLBACK, KIND_OF
from . import fallback, namespace_checks, plain_jobs

_RESOURCES = {
    **{resource.kind: resource for resource in (EXPERIMENTS, WORKFLOWS, CRON_WORKFLOWS)},
    **{name: kind.resource for name, kind in KIND_OF.items()},
}


class KubernetesPlacement(Placement):
    where = "Here"

    def __init__(self, document: Document, request: SpecRequest) -> None:
        """With no cluster, as in a dry run, it is taken to have every operator."""
        self.cluster = _reach(document, request.options)
        self.namespace = self.cluster.namespace if self.cluster else None
        self._document = document
        self._request = request
        self._forced = engine = request.engine
        self._resource = _RESOURCES[document.kind]
        self._trial_kind = KIND_OF.get(kinds.job_of(document.root)["kind"].text)
        own = {kinds.EXPERIMENT: KATIB}.get(
            document.kind, self._trial_kind.name if self._trial_kind else ARGO
        )
        self.has_fallback = own not in (ARGO, FALLBACK) and self._trial_kind is not None
        others = [FALLBACK, *[OPTUNA] * (own == KATIB)] if self.has_fallback else []
        if engine not in (None, own, *others):
            hint = f"Leave it out, or use one of: {', '.join([own, *others])}."
            raise Error(
                "engine-unavailable", f"`--engine {engine}` cannot run this {document.kind}.", hint
            )
        self.has_fallback &= engine != own
        self.why_not_as_it_is = "" if engine in others else self._blocked_reason(self._resource)
        self.is_as_it_is = engine not in others and not self.why_not_as_it_is

    @property
    def engine(self) -> str:
        """That of the job, or of each trial, if it does not run as it is."""
        kind = self._trial_kind
        is_search = self._document.kind == kinds.EXPERIMENT
        is_usable = (
            is_search
            and kind
            and self._forced != FALLBACK
            and not self._blocked_reason(kind.resource)
        )
        return kind.name if kind and is_usable else FALLBACK

    def check(self, context: checks.Context) -> None:
        as_it_is = self._request.is_examined  # its operator's traps then always count
        context.is_on_a_cluster = True
        context.has_katib = as_it_is or self.is_as_it_is
        context.has_operator = context.has_katib or self.engine != FALLBACK
        if self.cluster and (self.is_as_it_is or not as_it_is):
            context.namespace_labels = namespace_checks.namespace_labels(self.cluster)
        checks.check(self._document, context)
        root = self._document.root
        if self.why_not_as_it_is and not self.has_fallback:
            hint = "Check the cluster and the namespace. `mltrain doctor` lists what they have."
            root["kind"].error("engine-unavailable", self.why_not_as_it_is, hint)
        elif self.why_not_as_it_is and as_it_is:
            root["kind"].note(
                "fallback", self.why_not_as_it_is, "`mltrain apply` runs it all the same."
            )
        if self.cluster:
            namespace_checks.check(self.cluster, self._document, context.companions)
            if self._document.kind == kinds.CRON_WORKFLOW and self.is_as_it_is and not as_it_is:
                self._check_is_alone(self.cluster)
            if self._document.is_sound:
                self._admit(self.cluster)

    def plan(self, name: str, search: Search | None, left_out: list[str]) -> SpecPlan:
        root = self._document.root
        roles = kinds.roles_of(root)
        replicas = [
            ReplicaPlan(f"{role.name}-{index}", role.name, index)
            for role, index in kinds.replicas_of(roles)
        ]
        plan = KubernetesPlan(
            engine=self.engine,
            replicas=replicas or [PLACEHOLDER_REPLICA],
            config=JobConfig(framework=frameworks.NONE.name),
            search=search,
            target=self.cluster.target if self.cluster else Target(),
        )
        if roles and self._document.kind != kinds.EXPERIMENT and (told := log_folder(roles[0])):
            plan = replace(plan, event_folder=told.value)
        job = kinds.job_of(root)
        if not self.is_as_it_is and plan.engine != job["kind"].text.lower():
            left_out = [*left_out, *plain_jobs.left_out(job)]
        planned = SpecPlan(plan, left_out)
        if self.why_not_as_it_is:
            how = (
                "Optuna starts its trials, while this machine is on"
                if search
                else "It runs as plain Jobs"
            )
            message = f"{how}. {self.why_not_as_it_is}"
            planned.findings.append(Finding("fallback", message, "`--engine` chooses outright."))
        return planned

    def describe(self, record: Record, program: Program) -> list[Any]:
        if self.is_as_it_is:
            bodies = [copy.deepcopy(self._document.data)]
        else:
            bodies = [body for _, body in self._stand_ins(self.engine, record.name)]
        return [shown(Document(body).root) for body in bodies]

    def create_companions(self, *, dry_run: bool) -> list[str]:
        if self.cluster is None:
            return []
        return _create_companions(self.cluster, self._request.companions, dry_run=dry_run)

    def record_of(self, draft: Record, created: Object) -> Record:
        """A run gets the name under which every machine lists it."""
        if self._document.kind == kinds.CRON_WORKFLOW:
            identity = ForeignObject(created["metadata"]["name"], created["metadata"]["uid"])
            plan = replace(draft.plan, engine=ARGO, foreign=identity)
            return dataclasses.replace(draft, plan=plan)
        listed = directory.foreign_record(directory.listed_of(created))
        ours = KubernetesPlan.of(draft.plan)
        plan = replace(
            KubernetesPlan.of(listed.plan),
            target=ours.target,
            applied=ours.applied,
            event_folder=ours.event_folder,
            submarine=ours.submarine,
        )
        theirs = {key: getattr(listed, key) for key in ("name", "job", "kind", "token")}
        return dataclasses.replace(draft, plan=plan, created=time.time(), **theirs)

    def create(self) -> Object | None:
        """The object as the cluster has it. None if nothing picks it up, and it is withdrawn."""
        if not self.is_as_it_is:
            return None
        assert self.cluster
        body, metadata = copy.deepcopy(self._document.data), self._document.root["metadata"]
        name = body["metadata"]["name"] = metadata["name"].text
        if name == submarine.PLACEHOLDER_NAME:
            body["metadata"]["name"] = submarine.new_id()
        elif not name or self.cluster.get(self._resource, name):
            body = self._with_suffix(body, names.new_run_name("")[1:])
        name = body["metadata"]["name"]
        created = self.cluster.create(self._resource, body) or self.cluster.get(
            self._resource, name
        )
        if created and self.has_fallback and self._is_ignored(self.cluster, created):
            self.cluster.delete(self._resource, name)
            self.why_not_as_it_is = (
                f"Nothing has picked up the {self._resource.kind}: its operator is not running."
            )
            self.is_as_it_is, created = False, None
        return created

    def _blocked_reason(self, resource: Resource) -> str:
        if self.cluster is None:
            return ""
        if not self.cluster.serves(resource):
            return f"The cluster has no {resource.kind} API."
        missing = rbac.Rights(self.cluster).missing(rbac.to_run(resource))
        return missing_right(missing, self.cluster.namespace).message if missing else ""

    def _check_is_alone(self, cluster: Cluster) -> None:
        name = self._document.root["metadata"]["name"]
        if name and self._document.is_sound and cluster.get(self._resource, name.text):
            message = (
                f"The namespace has a CronWorkflow `{name.text}` already, and both would fire."
            )
            name.error("bad-name", message, "Delete that schedule first, or give this a `--name`.")

    def _stand_ins(self, engine: str, run: str) -> list[Planned]:
        root, is_search = self._document.root, self._document.kind == kinds.EXPERIMENT
        point = searches.space_of(root["spec"]).at(0) if is_search else {}
        return fallback.planned(root.value, engine, run, f"{run}{'-1' * is_search}", point)

    def _admit(self, cluster: Cluster) -> None:
        """A schema passes a pod that the server would refuse, so its pods are tried as Jobs."""
        root, example = self._document.root, f"trial-{names.PLACEHOLDER_SUFFIX}"
        tried: list[Planned] = []
        if self.is_as_it_is:
            body = self._with_suffix(copy.deepcopy(root.value), names.PLACEHOLDER_SUFFIX)
            tried.append((self._resource, body))
        if (kind := self._trial_kind) and not root["spec"]["nasConfig"]:
            is_served = self._document.kind == kinds.EXPERIMENT and not self._blocked_reason(
                kind.resource
            )
            tried += self._stand_ins(kind.name, example) if is_served else []
            has_pods = kinds.roles_of(root)[0].container["image"] or not self.is_as_it_is
            tried += self._stand_ins(FALLBACK, example)[:4] if has_pods else []
        for resource, body in tried:
            body["metadata"].pop("namespace", None)
            try:
                cluster.create(resource, body, dry_run=True)
            except ClusterError as error:
                if error.may_pass:
                    raise
                if (
                    error.code != "missing-right"
                    or resource is self._resource
                    or not self.is_as_it_is
                ):
                    hint = (
                        "Mend the field that it names." if error.code == "refused" else error.hint
                    )
                    root.error(error.code, error.message, hint)
                    return

    def _with_suffix(self, body: Object, suffix: str) -> Object:
        metadata = body["metadata"]
        stem = (metadata.get("name") or metadata["generateName"]).rstrip("-")
        room = longest_name(self._document.root) - len(suffix) - 1
        metadata["name"] = f"{stem[:room].rstrip('-.')}-{suffix}"
        metadata["annotations"] = (metadata.get("annotations") or {}) | {labels.JOB: stem}
        return body

    def _is_ignored(self, cluster: Cluster, created: Object) -> bool:
        """A quota or a long name leaves a job with no status, but with an event or a pod."""
        name, uid = (created["metadata"][key] for key in ("name", "uid"))
        label = KIND_OF[created["kind"]].pod_label if created["kind"] in KIND_OF else ARGO_LABEL
        signs = [
            (PODS, {"labelSelector": f"{label}={name}"}),
            (EVENTS, {"fieldSelector": f"involvedObject.uid={uid}"}),
        ]
        is_late = after(IGNORED_SECONDS)
        try:
            while not (cluster.get(self._resource, name) or {}).get("status"):
                if any(cluster.listing(resource, **query)["items"] for resource, query in signs):
                    break
                if is_late():
                    return True
                time.sleep(0.1)
        except ClusterError:  # it exists, and its run will say what is wrong
            pass
        return False


def _reach(document: Document, options: Options) -> Cluster | None:
    """Reach the namespace that the spec goes to. Return None in a dry run if nothing answers."""
    own = document.root["metadata"]["namespace"]
    if options.namespace and isinstance(document.root["metadata"].value, dict):
        if own and own.text != options.namespace:
            own.note(
                "left-out",
                f"It goes to `{options.namespace}`, and not to `{own.text}`.",
                "`--namespace`, or its setting, wins over the spec.",
            )
        own.set(options.namespace).apply(document.data)
    try:
        return reach(current_target(options.context, options.namespace or own.text or None))
    except ClusterError as error:
        if options.dry_run and error.may_pass:
            return None
        raise


def _create_companions(cluster: Cluster, companions: list[Document], *, dry_run: bool) -> list[str]:
    """One that is there takes the file's values, as with `kubectl apply`. Those are returned."""
    changed = []
    for document in companions:
        body = copy.deepcopy(document.data)
        if (body["metadata"].pop("namespace", None) or cluster.namespace) != cluster.namespace:
            continue  # it goes with another of the file's specs
        resource = Resource(body["apiVersion"], kinds.COMPANIONS[document.kind], document.kind)
        if cluster.create(resource, body, dry_run=dry_run) is None and not dry_run:
            there = cluster.get(resource, name := body["metadata"]["name"]) or {}
            if merge(there, body) != there:
                cluster.patch(resource, name, body)
                changed.append(f"the {document.kind} `{name}`")
    return changed
