"""What an account needs, and whether it has it."""

from __future__ import annotations

from functools import partial

from .connection import Cluster
from .resources import (
    CLAIMS,
    CONFIG_MAPS,
    CRON_WORKFLOWS,
    EXPERIMENTS,
    JOBS,
    PODS,
    POLICIES,
    SECRETS,
    SERVICES,
    SUGGESTIONS,
    TRIALS,
    WORKFLOWS,
    Object,
    Resource,
)
from .waiting import in_background

Needs = dict[Resource, tuple[str, ...]]

WORKLOAD = ("create", "get", "list", "watch", "delete")
ALWAYS: Needs = {
    JOBS: WORKLOAD,
    CONFIG_MAPS: ("create", "get", "patch", "delete"),
    SECRETS: ("create", "delete"),
    SERVICES: ("create", "delete"),
    PODS: ("list", "watch"),
    PODS._replace(plural="pods/log"): ("get",),
}
EXEC: Needs = {PODS._replace(plural="pods/exec"): ("get", "create")}
KEEP_WARM: Needs = {JOBS: ("patch",), PODS: ("patch",), SECRETS: ("get",), **EXEC}
OWN_CLAIM: Needs = {CLAIMS: ("create", "delete")}
POLICY: Needs = {POLICIES: ("create", "delete")}
KATIB: Needs = {EXPERIMENTS: WORKLOAD, TRIALS: ("list", "watch"), SUGGESTIONS: ("list", "watch")}
ARGO: Needs = {WORKFLOWS: (*WORKLOAD, "patch"), PODS: ("delete",)}
SCHEDULES: Needs = {CRON_WORKFLOWS: ("create", "get", "patch", "delete")}

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubject{}reviews"


def to_run(resource: Resource) -> Needs:
    return {EXPERIMENTS: KATIB, WORKFLOWS: ARGO}.get(resource, {resource: WORKLOAD})


class Rights:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._rules = self._review("rules", namespace=cluster.namespace)["resourceRules"] or []

    def missing(self, needs: Needs) -> list[str]:
        """The list of rules is quick, but some authorizers leave theirs out of it."""
        wanted = [(resource, verb) for resource, verbs in needs.items() for verb in verbs]
        asked = {
            f"{verb} {resource.plural}": in_background(partial(self._ask, resource, verb))
            for resource, verb in wanted
            if not self._is_listed(resource, verb)
        }
        return [action for action, answer in asked.items() if not answer.result()]

    def _is_listed(self, resource: Resource, verb: str) -> bool:
        wanted = {"apiGroups": resource.group, "resources": resource.plural, "verbs": verb}
        return any(
            all({value, "*"} & set(rule.get(key, ())) for key, value in wanted.items())
            for rule in self._rules
            if not rule.get("resourceNames")
        )

    def _ask(self, resource: Resource, verb: str) -> bool:
        plural, _, part = resource.plural.partition("/")
        what = {"group": resource.group, "resource": plural, "subresource": part, "verb": verb}
        attributes = {"namespace": self._cluster.namespace, **what}
        return bool(self._review("access", resourceAttributes=attributes)["allowed"])

    def _review(self, kind: str, **spec: object) -> Object:
        answer = self._cluster.request("POST", _REVIEWS.format(kind), body={"spec": spec})
        return dict(answer["status"])
