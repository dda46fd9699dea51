"""Tries every pod of a run in a dry run, and changes it until the namespace admits it.

A workload is admitted without a look at its pods, which would be refused only later.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from ....records.plans import KubernetesPlan
from ....runtime.events import Finding
from .. import labels
from ..client import rbac
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import PODS, Object
from ..objects import small_pods, start_timer, supporting
from ..objects.pod_spec import quantity
from ..objects.pod_template import CONTAINER, main_container, merge
from ..objects.workloads import FALLBACK, KINDS
from . import concessions
from .concessions import Ids

# For replicas whose options say nothing, in a namespace that wants to know.
_REPLICA_RESOURCES = {
    "requests": {"cpu": "250m", "memory": "512Mi"},
    "limits": {"cpu": "1", "memory": "2Gi"},
}
_KATIB_RESOURCES = {  # of its collector and its suggestion service, unless it has been configured
    "requests": {"cpu": "50m", "memory": "10Mi"},
    "limits": {"cpu": "500m", "memory": "100Mi"},
}
_SECURITY_LEVEL = "pod-security.kubernetes.io/enforce"
_WORTH_WAITING = re.compile(
    r'exceeded quota|status unknown for quota|serviceaccount "\S+" not found'
)
_MOST_CONCESSIONS = 8

# Given a pod and the message that refused it, yields changed pods to try.
Concede = Callable[[Object, str], Iterator[Object]]


class Admission:
    """Fits the pods of one run to a namespace."""

    def __init__(self, cluster: Cluster, rights: rbac.Rights, run: str) -> None:
        self._cluster = cluster
        self._run = run
        self._may_try = not rights.missing({PODS: ("create",)})
        self._admitted: Object = {}  # the last pod, with the namespace's defaults

    def fit(self, plan: KubernetesPlan) -> tuple[KubernetesPlan, list[Finding]]:
        """Return the plan with pods that are admitted. Raise if one cannot be made to be."""
        findings: list[Finding] = []
        for role, asked in plan.templates.items():
            plan = self._fit_role(plan, role)
            findings = findings or _chosen_resources(asked, plan.templates[role])
        plan = self._fit_small_pod(plan)
        if plan.has_start_timer and self._refusal(start_timer.pod(plan, self._run)):
            plan = replace(plan, has_start_timer=False)
        return plan, findings

    def refusal_of_katib(self, plan: KubernetesPlan) -> ClusterError | None:
        """Return why the namespace would refuse the containers that Katib brings, if it would."""
        return self._refusal(_stand_in(plan, resources=_KATIB_RESOURCES))

    def fit_executor(self, plan: KubernetesPlan) -> Object:
        """Return a pod spec with only what the namespace demands of a container of Argo's."""
        concede = functools.partial(self._concede, ours=small_pods.RESOURCES)
        spec = self._fit(_stand_in(plan), dict, concede)["spec"]
        container = small_pods.pick(spec["containers"][0], ("securityContext", "resources"))
        return {**small_pods.pick(spec, ("securityContext",)), "containers": [container]}

    def _fit_role(self, plan: KubernetesPlan, role: str) -> KubernetesPlan:
        def with_template(template: Object) -> KubernetesPlan:
            return replace(plan, templates=plan.templates | {role: template})

        def whole_pod(template: Object) -> Object:
            return KINDS[FALLBACK].pod_template(with_template(template), self._run, role)

        asked = plan.templates[role]
        concede = functools.partial(self._concede, ours=_unstated(asked))
        template = self._fit(asked, whole_pod, concede)
        if plan.shared_claim and _user_of(template) != _user_of(asked):
            template = self._with_volume_group(template, whole_pod)
        return _with_threads(with_template(template), role, self._admitted)

    def _fit_small_pod(self, plan: KubernetesPlan) -> KubernetesPlan:
        def whole_pod(template: Object) -> Object:
            _, job = supporting.file_server(replace(plan, small_pod=template), self._run)
            return dict(job["spec"]["template"])

        def concede(template: Object, refusal: str) -> Iterator[Object]:
            yield from self._concede(template, refusal, small_pods.RESOURCES)
            yield merge(template, {"spec": {"affinity": None}})
            chief = plan.templates[plan.chief.role]["spec"]
            yield merge(template, {"spec": small_pods.pick(chief, ("nodeSelector",))})

        template = self._fit(small_pods.draft(plan), whole_pod, concede)
        if plan.claim_bytes:
            template = self._with_volume_group(template, whole_pod)
        return replace(plan, small_pod=template)

    def _with_volume_group(self, template: Object, whole_pod: Callable[[Object], Object]) -> Object:
        """Let a pod write to its claim. A namespace that refuses our group assigns its own."""
        with_group = concessions.with_volume_group(template, self._ids)
        return template if self._refusal(whole_pod(with_group)) else with_group

    def _concede(self, template: Object, refusal: str, ours: Object) -> Iterator[Object]:
        yield concessions.with_amounts(template, refusal, ours)
        yield concessions.restricted(template, self._ids)
        yield concessions.movable(template)

    def _fit(
        self, template: Object, whole_pod: Callable[[Object], Object], concede: Concede
    ) -> Object:
        """Return the template with each concession that makes a difference to the namespace."""
        if not self._may_try:
            is_restricted = labels.on(self._namespace, _SECURITY_LEVEL) == "restricted"
            return concessions.restricted(template, self._ids) if is_restricted else template
        refusal = self._refusal(whole_pod(template))
        for _ in range(_MOST_CONCESSIONS):
            if refusal is None:
                break
            for candidate in concede(template, refusal.message):
                answer = refusal if candidate == template else self._refusal(whole_pod(candidate))
                if answer is None or answer.message != refusal.message:
                    template = candidate
                    refusal = answer
                    break
            else:
                break
        if refusal:
            raise refusal
        return template

    def _refusal(self, template: Object) -> ClusterError | None:
        """Return why the namespace refuses a pod, unless it may have room for it later."""
        if not self._may_try:
            return None
        resource, pod = supporting.make(PODS, self._run, {})
        try:
            self._admitted = (
                self._cluster.create(resource, merge(template, pod), dry_run=True) or {}
            )
        except ClusterError as error:
            if error.code != "refused":
                raise
            self._admitted = template
            return None if _WORTH_WAITING.search(error.message) else error
        return None

    @functools.cached_property
    def _namespace(self) -> Object:
        with contextlib.suppress(ClusterError):
            return self._cluster.request("GET", f"/api/v1/namespaces/{self._cluster.namespace}")
        return {"metadata": {}}

    @property
    def _ids(self) -> Ids:
        return Ids.of(self._namespace)


def _stand_in(plan: KubernetesPlan, **fields: object) -> Object:
    """Return a pod of the run with a container that someone else has written."""
    small = small_pods.of(plan)
    container = {"name": CONTAINER, "image": main_container(small)["image"], **fields}
    spec = small_pods.pick(small["spec"], ("nodeSelector", "tolerations"))
    return {"metadata": small["metadata"], "spec": {**spec, "containers": [container]}}


def _user_of(template: Object) -> int | None:
    user: int | None = template["spec"].get("securityContext", {}).get("runAsUser")
    return user


def _unstated(template: Object) -> Object:
    """Return our amounts of the resources that the user has said nothing about."""
    resources = main_container(template).get("resources", {})
    stated = {*resources.get("requests", ()), *resources.get("limits", ())}
    return {
        side: {name: amount for name, amount in amounts.items() if name not in stated}
        for side, amounts in _REPLICA_RESOURCES.items()
    }


def _with_threads(plan: KubernetesPlan, role: str, admitted: Object) -> KubernetesPlan:
    """Return the plan with a role's threads kept to a limit on cores that the namespace has set."""
    cores = admitted and main_container(admitted).get("resources", {}).get("limits", {}).get("cpu")
    if not cores:
        return plan
    replicas = [
        replace(each, threads=math.ceil(quantity(cores) / each.processes))
        if each.role == role and each.threads is None
        else each
        for each in plan.replicas
    ]
    return replace(plan, replicas=replicas)


def _chosen_resources(asked: Object, admitted: Object) -> list[Finding]:
    """Return a finding if a replica has been given amounts that the user did not ask for."""
    before = main_container(asked).get("resources", {})
    after = main_container(admitted).get("resources", {})
    added = [
        f"{side}.{name}={amount}"
        for side in ("requests", "limits")
        for name, amount in after.get(side, {}).items()
        if name not in before.get(side, {})
    ]
    if not added:
        return []
    message = f"The namespace wants pods to state their needs, so replicas get {', '.join(added)}."
    return [Finding("resources-chosen", message, "Choose others with `--cpu` and `--memory`.")]
