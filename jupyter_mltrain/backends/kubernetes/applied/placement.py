"""Decides how a spec runs in a namespace, and has the cluster pass it."""

from __future__ import annotations

import copy
import time
from dataclasses import replace
from typing import Any

from ....config import names
from ....config.options import ARGO, KATIB, OPEN_PORTS, OPTUNA, Options
from ....config.search import Search
from ....errors import Error
from ....manifests import checks, kinds, searches
from ....manifests.arguments import log_folder, shown
from ....manifests.checks.jobs import longest_name
from ....manifests.document import Document
from ....records.folder import Record
from ....records.plans import PLACEHOLDER_REPLICA, ForeignObject, KubernetesPlan, Target
from ....runtime import frameworks
from ....runtime.bundle import Program
from ....runtime.events import Finding
from ....runtime.job_config import JobConfig, ReplicaPlan
from ...specs import Placement, SpecPlan, SpecRequest
from ..adoption import foreign_record
from ..client import rbac
from ..client.connection import Cluster, missing_right, reach
from ..client.kubeconfig import ClusterError, current_target
from ..client.resources import CRON_WORKFLOWS, EXPERIMENTS, WORKFLOWS, Object, Resource
from ..listing import listed_of
from ..objects.supporting import Planned
from ..objects.workloads import FALLBACK, KIND_OF
from . import creation, fallback_objects, namespace_checks, plain_jobs

_RESOURCES = {  # by the kind of a spec
    **{resource.kind: resource for resource in (EXPERIMENTS, WORKFLOWS, CRON_WORKFLOWS)},
    **{name: kind.resource for name, kind in KIND_OF.items()},
}
_MOST_PLAIN_OBJECTS_TRIED = 4  # the Service and the first three Jobs
_PORTS_EXPOSED = Finding(
    "port-exposed",
    "A spec's pods run as they are written, so any pod that can reach their framework's ports "
    "can run code in them.",
    "Give the namespace a NetworkPolicy, or start the code with `mltrain run`, which closes its "
    "ports. `--allow open-ports` accepts the risk.",
)


class KubernetesPlacement(Placement):
    """One spec in one namespace. With no cluster, as in a dry run, every operator is assumed."""

    where = "Here"

    def __init__(self, document: Document, request: SpecRequest) -> None:
        self._cluster = _reach(document, request.options)
        self.namespace = self._cluster.namespace if self._cluster else None
        self._document = document
        self._request = request
        self._resource = _RESOURCES[document.kind]
        self._is_search = document.kind == kinds.EXPERIMENT
        # The kind of its job or of its trials, if we know that kind.
        self._job_kind = KIND_OF.get(kinds.job_of(document.root)["kind"].text)

        own_engine = self._own_engine()
        fallbacks = self._fallback_engines(own_engine)
        if request.engine not in (None, own_engine, *fallbacks):
            message = f"`--engine {request.engine}` cannot run this {document.kind}."
            hint = f"Leave it out, or use one of: {', '.join([own_engine, *fallbacks])}."
            raise Error("engine-unavailable", message, hint)
        self._may_fall_back = bool(fallbacks) and request.engine != own_engine
        self._why_no_operator = ""  # set if its own operator was wanted, and cannot run it
        if request.engine in fallbacks:
            self.is_as_it_is = False
        else:
            self._why_no_operator = self._why_unavailable(self._resource)
            self.is_as_it_is = not self._why_no_operator

    def check(self, context: checks.Context) -> None:
        is_examined = self._request.is_examined  # its operator's traps then always count
        context.is_on_a_cluster = True
        context.has_katib = is_examined or self.is_as_it_is
        context.has_operator = context.has_katib or self._fallback_workload() != FALLBACK
        cluster = self._cluster
        if cluster and (self.is_as_it_is or not is_examined):
            context.namespace_labels = namespace_checks.namespace_labels(cluster)
        checks.check(self._document, context)
        self._check_operator()
        if cluster is None:
            return
        namespace_checks.check(cluster, self._document, context.companions)
        if self._document.kind == kinds.CRON_WORKFLOW and self.is_as_it_is and not is_examined:
            self._check_schedule_name_is_free(cluster)
        if self._document.is_valid:
            self._check_with_server(cluster)

    def plan(self, name: str, search: Search | None, left_out: list[str]) -> SpecPlan:
        root = self._document.root
        roles = kinds.roles_of(root)
        replicas = [
            ReplicaPlan(f"{role.name}-{index}", role.name, index)
            for role, index in kinds.replicas_of(roles)
        ]
        log_argument = log_folder(roles[0]) if roles and not self._is_search else None
        plan = KubernetesPlan(
            engine=self._fallback_workload(),
            replicas=replicas or [PLACEHOLDER_REPLICA],
            config=JobConfig(framework=frameworks.NONE.name),
            search=search,
            target=self._cluster.target if self._cluster else Target(),
            event_folder=log_argument.value if log_argument else None,
        )
        job = kinds.job_of(root)
        keeps_its_kind = self.is_as_it_is or plan.engine == job["kind"].text.lower()
        if not keeps_its_kind:
            left_out = [*left_out, *plain_jobs.left_out(job)]
        spec_plan = SpecPlan(plan, left_out)
        if self._why_no_operator:
            spec_plan.findings.append(self._fallback_finding(search))
        has_peers = len(replicas) > 1 and job["kind"].text != kinds.JOB
        if has_peers and OPEN_PORTS not in self._request.options.allow:
            spec_plan.findings.append(_PORTS_EXPOSED)
        return spec_plan

    def describe(self, record: Record, program: Program) -> list[Any]:
        if self.is_as_it_is:
            bodies = [copy.deepcopy(self._document.data)]
        else:
            planned = self._fallback_objects(self._fallback_workload(), record.name)
            bodies = [body for _, body in planned]
        return [shown(Document(body).root) for body in bodies]

    def create_companions(self, *, dry_run: bool) -> list[str]:
        if self._cluster is None:
            return []
        return creation.create_companions(self._cluster, self._request.companions, dry_run=dry_run)

    def create(self) -> Object | None:
        """Return the new object. If nothing picks it up, delete it and return None."""
        if not self.is_as_it_is:
            return None
        cluster = self._cluster
        assert cluster
        resource = self._resource
        created = creation.create_spec(cluster, resource, self._document)
        if created and self._may_fall_back and creation.is_ignored(cluster, resource, created):
            cluster.delete(resource, created["metadata"]["name"])
            self._why_no_operator = (
                f"Nothing has picked up the {resource.kind}: its operator is not running."
            )
            self.is_as_it_is = False
            return None
        return created

    def record_of(self, draft: Record, created: Object) -> Record:
        draft_plan = KubernetesPlan.of(draft.plan)
        if self._document.kind == kinds.CRON_WORKFLOW:
            foreign = ForeignObject(created["metadata"]["name"], created["metadata"]["uid"])
            return replace(draft, plan=replace(draft_plan, engine=ARGO, foreign=foreign))
        # A run gets the name under which every machine lists it.
        listed = foreign_record(listed_of(created))
        plan = replace(
            KubernetesPlan.of(listed.plan),
            target=draft_plan.target,
            applied=draft_plan.applied,
            event_folder=draft_plan.event_folder,
            submarine=draft_plan.submarine,
        )
        return replace(
            draft,
            name=listed.name,
            job=listed.job,
            kind=listed.kind,
            token=listed.token,
            created=time.time(),
            plan=plan,
        )

    def _own_engine(self) -> str:
        """Return the value of `--engine` that runs the spec as it is."""
        if self._is_search:
            return KATIB
        return self._job_kind.name if self._job_kind else ARGO

    def _fallback_engines(self, own_engine: str) -> list[str]:
        """Return the values of `--engine` that run the spec without its operator."""
        if self._job_kind is None or own_engine == FALLBACK:
            return []
        return [FALLBACK, OPTUNA] if self._is_search else [FALLBACK]

    def _fallback_workload(self) -> str:
        """Return the workload of the job, or of each trial, if the spec does not run as it is."""
        kind = self._job_kind
        if not self._is_search or kind is None or self._request.engine == FALLBACK:
            return FALLBACK
        return FALLBACK if self._why_unavailable(kind.resource) else kind.name

    def _fallback_objects(self, workload: str, run: str) -> list[Planned]:
        """Return the objects that we would create for the job, or for the search's first trial."""
        root = self._document.root
        if self._is_search:
            first_point = searches.space_of(root["spec"]).at(0)
            return fallback_objects.objects_for(root.value, workload, run, f"{run}-1", first_point)
        return fallback_objects.objects_for(root.value, workload, run, run, {})

    def _fallback_finding(self, search: Search | None) -> Finding:
        if search:
            how = "Optuna starts its trials, while this machine is on"
        else:
            how = "It runs as plain Jobs"
        message = f"{how}. {self._why_no_operator}"
        return Finding("fallback", message, "`--engine` chooses outright.")

    def _why_unavailable(self, resource: Resource) -> str:
        """Return why we cannot run objects of this resource, or "" if we can."""
        if self._cluster is None:
            return ""
        if not self._cluster.serves(resource):
            return f"The cluster has no {resource.kind} API."
        missing = rbac.Rights(self._cluster).missing(rbac.to_run(resource))
        return missing_right(missing, self._cluster.namespace).message if missing else ""

    def _check_operator(self) -> None:
        """Add a finding if the spec's own operator cannot run it."""
        if not self._why_no_operator:
            return
        kind = self._document.root["kind"]
        if not self._may_fall_back:
            hint = (
                "Check that you use the right cluster. `mltrain doctor` lists the kinds that it "
                "can run."
            )
            kind.error("engine-unavailable", self._why_no_operator, hint)
        elif self._request.is_examined:
            kind.note("fallback", self._why_no_operator, "`mltrain apply` can still run it.")

    def _check_schedule_name_is_free(self, cluster: Cluster) -> None:
        name = self._document.root["metadata"]["name"]
        if name and self._document.is_valid and cluster.get(self._resource, name.text):
            message = (
                f"The namespace has a CronWorkflow `{name.text}` already, and both would fire."
            )
            name.error("bad-name", message, "Delete that schedule first, or give this a `--name`.")

    def _check_with_server(self, cluster: Cluster) -> None:
        """Create the objects as a dry run, and add the first refusal to the spec's findings."""
        for resource, body in self._objects_to_try():
            body["metadata"].pop("namespace", None)
            try:
                cluster.create(resource, body, dry_run=True)
            except ClusterError as error:
                if error.is_transient:
                    raise
                is_never_created = self.is_as_it_is and resource is not self._resource
                if is_never_created and error.code == "missing-right":
                    continue
                hint = (
                    "Correct the field that this message names."
                    if error.code == "refused"
                    else error.hint
                )
                self._document.root.error(error.code, error.message, hint)
                return

    def _objects_to_try(self) -> list[Planned]:
        """Return the spec's own object, the job of a trial, and plain Jobs, where they apply."""
        root = self._document.root
        objects: list[Planned] = []
        if self.is_as_it_is:
            body = copy.deepcopy(root.value)
            creation.add_suffix(body, names.PLACEHOLDER_SUFFIX, longest_name(root))
            objects.append((self._resource, body))
        kind = self._job_kind
        if kind is None or root["spec"]["nasConfig"]:
            return objects
        run = f"trial-{names.PLACEHOLDER_SUFFIX}"
        if self._is_search and not self._why_unavailable(kind.resource):
            objects += self._fallback_objects(kind.name, run)
        # A schema passes a pod that the server would refuse, so its pods are tried as Jobs.
        has_image = bool(kinds.roles_of(root)[0].container["image"])
        if has_image or not self.is_as_it_is:
            objects += self._fallback_objects(FALLBACK, run)[:_MOST_PLAIN_OBJECTS_TRIED]
        return objects


def _reach(document: Document, options: Options) -> Cluster | None:
    """Reach the namespace that the spec goes to. Return None in a dry run if nothing answers."""
    metadata = document.root["metadata"]
    in_spec = metadata["namespace"]
    if options.namespace and isinstance(metadata.value, dict):
        if in_spec and in_spec.text != options.namespace:
            message = (
                f"The spec runs in the namespace `{options.namespace}`, and not in "
                f"`{in_spec.text}`."
            )
            in_spec.note(
                "left-out",
                message,
                "`--namespace`, or the setting `namespace`, overrides the one in the spec.",
            )
        in_spec.set(options.namespace).apply(document.data)
    namespace = options.namespace or in_spec.text or None
    try:
        return reach(current_target(options.context, namespace))
    except ClusterError as error:
        if options.dry_run and error.is_transient:
            return None
        raise
