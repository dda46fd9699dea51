"""The changes to a pod that a strict namespace may demand. None overrides what the user has set."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from ..client.resources import Object
from ..objects.pod_spec import STAYS_PUT, quantity
from ..objects.pod_template import CONTAINER, main_container, merge

_CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
# The words of a LimitRange, and of a quota.
_BOUND = re.compile(r"(minimum|maximum) (cpu|memory) usage per (?:Container|Pod) is ([\d.]*\d\w*)")
_RATIO = re.compile(r"(cpu|memory) max limit to request ratio per \w+ is ([\d.]*\d\w*)")
_UNSTATED = re.compile(r"(?:specify|[;,]) ?(?:(requests|limits)\.)?(cpu|memory)\b")


@dataclass(frozen=True)
class Ids:
    """The user and the group of pods that may not be root. These are the Jupyter images'."""

    user: int = 1000
    group: int = 100

    @staticmethod
    def of(namespace: Object) -> Ids:
        """Return the first of the ids that OpenShift has given a namespace, or else the usual."""
        annotations = namespace.get("metadata", {}).get("annotations", {})
        users = re.match(r"\d+", annotations.get("openshift.io/sa.scc.uid-range", ""))
        groups = re.match(r"\d+", annotations.get("openshift.io/sa.scc.supplemental-groups", ""))
        return Ids(int(users[0]), int((groups or users)[0])) if users else Ids()


def restricted(template: Object, ids: Ids) -> Object:
    """Return a pod that passes the Pod Security level `restricted`."""
    spec = template["spec"]
    context = {
        "runAsNonRoot": True,
        "runAsUser": ids.user,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    defaults: Object = {"securityContext": context}
    for key in spec.keys() & {"containers", "initContainers"}:
        defaults[key] = [{"name": each["name"], "securityContext": _CONFINED} for each in spec[key]]
    return dict(merge({"spec": defaults}, template))


def with_volume_group(template: Object, ids: Ids) -> Object:
    """Return a pod that can write to a new volume, which is root's, whatever user it runs as."""
    context = {"fsGroup": ids.group, "fsGroupChangePolicy": "OnRootMismatch"}
    return dict(merge({"spec": {"securityContext": context}}, template))


def movable(template: Object) -> Object:
    """Return a pod without our annotations against eviction, which spot nodes may not allow."""
    return dict(merge(template, {"metadata": {"annotations": dict.fromkeys(STAYS_PUT)}}))


def with_amounts(template: Object, refusal: str, ours: Object) -> Object:
    """Return a pod whose cores and memory meet what a LimitRange or a quota has said.

    `ours` has the requests and limits to start from, of only the resources that we may choose.
    """
    resources = main_container(template).get("resources", {})
    changes: Object = {"requests": {}, "limits": {}}
    for name in ours["requests"]:
        rules = dict(_rules(refusal, name))
        if not rules:
            continue
        request, limit = (
            quantity(resources.get(side, {}).get(name, ours[side][name])) for side in changes
        )
        least = rules.get("minimum", Decimal(0))
        limit = min(max(limit, least), rules.get("maximum", Decimal("inf")))
        request = min(max(request, least, limit / rules.get("ratio", Decimal("inf"))), limit)
        changes["requests"][name] = _as_quantity(request, name)
        if name in resources.get("limits", {}) or rules.keys() & {"maximum", "ratio", "limits"}:
            changes["limits"][name] = _as_quantity(limit, name)
    stated = {side: amounts for side, amounts in changes.items() if amounts}
    if not stated:
        return template
    container = {"name": CONTAINER, "resources": stated}
    return dict(merge(template, {"spec": {"containers": [container]}}))


def _rules(refusal: str, name: str) -> Iterator[tuple[str, Decimal]]:
    """Yield each rule about a resource that a refusal names, with its amount if it has one."""
    for bound, resource, amount in _BOUND.findall(refusal):
        if resource == name:
            yield bound, quantity(amount)
    for resource, ratio in _RATIO.findall(refusal):
        if resource == name:
            yield "ratio", quantity(ratio)
    if "must specify" in refusal:
        for side, resource in _UNSTATED.findall(refusal):
            if resource == name:
                yield side or "requests", Decimal(0)


def _as_quantity(amount: Decimal, name: str) -> str:
    if name == "cpu":
        return f"{math.ceil(amount * 1000)}m"
    mebibytes, rest = divmod(math.ceil(amount), 1 << 20)
    return str(math.ceil(amount)) if rest else f"{mebibytes}Mi"
