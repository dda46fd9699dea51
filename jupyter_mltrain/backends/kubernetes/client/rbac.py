"""Lists the rights that an account needs, and asks the cluster whether it has them."""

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

Needs = dict[Resource, tuple[str, ...]]  # the verbs for each kind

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
    """Return the rights that it takes to create and follow an object of this kind."""
    if resource == EXPERIMENTS:
        return KATIB
    if resource == WORKFLOWS:
        return ARGO
    return {resource: WORKLOAD}


class Rights:
    """What the account may do in the namespace."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._rules = self._review("rules", namespace=cluster.namespace)["resourceRules"] or []

    def missing(self, needs: Needs) -> list[str]:
        """Return the actions that the account may not take, such as "create jobs".

        The list of rules is quick, but some authorizers leave theirs out of it. So an action that
        is not in it is asked about.
        """
        answers = {}
        for resource, verbs in needs.items():
            for verb in verbs:
                if not self._is_in_rules(resource, verb):
                    ask = partial(self._is_allowed, resource, verb)
                    answers[f"{verb} {resource.plural}"] = in_background(ask)
        return [action for action, answer in answers.items() if not answer.result()]

    def _is_in_rules(self, resource: Resource, verb: str) -> bool:
        """Tell whether one of the listed rules allows the verb on every object of the kind."""
        return any(
            _covers(rule, "apiGroups", resource.group)
            and _covers(rule, "resources", resource.plural)
            and _covers(rule, "verbs", verb)
            for rule in self._rules
            if not rule.get("resourceNames")
        )

    def _is_allowed(self, resource: Resource, verb: str) -> bool:
        """Ask the cluster about one action."""
        plural, _, subresource = resource.plural.partition("/")
        attributes = {
            "namespace": self._cluster.namespace,
            "group": resource.group,
            "resource": plural,
            "subresource": subresource,
            "verb": verb,
        }
        return bool(self._review("access", resourceAttributes=attributes)["allowed"])

    def _review(self, kind: str, **spec: object) -> Object:
        """Return the status of a SelfSubjectRulesReview or a SelfSubjectAccessReview."""
        answer = self._cluster.request("POST", _REVIEWS.format(kind), body={"spec": spec})
        return dict(answer["status"])


def _covers(rule: Object, key: str, value: str) -> bool:
    listed = rule.get(key, ())
    return value in listed or "*" in listed
