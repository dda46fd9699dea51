"""Whether a pipeline can be a Workflow in this namespace, found out before anything is created."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import replace

from ....config.cron import Cron
from ....config.options import KATIB
from ....errors import Error
from ....records.folder import Record
from ....records.plans import (
    ArgoPlan,
    KubernetesPlan,
    PipelinePlan,
    Plan,
    StepPlan,
)
from ....runtime.job_config import JobConfig
from ....runtime.spaces import Point
from ...base import SamplePoints
from ..client import rbac
from ..client.connection import Cluster, missing_right, reach
from ..client.kubeconfig import ClusterError
from ..client.resources import EXPERIMENTS, WORKFLOWS, Resource
from ..objects.workloads import KINDS
from . import writing

_RESULTS = Resource(WORKFLOWS.api_version, "workflowtaskresults", "WorkflowTaskResult")
_INSTEAD = "`--engine direct` needs none of that."
_MOST_POINTS = 500
_NEED_NO_RESULTS = ("grid", "random", "sobol")


def plan_workflow(
    draft: Record, sample: SamplePoints, *, cron: Cron | None, is_forced: bool, is_dry_run: bool
) -> Plan:
    """Return the plan of a pipeline on Argo, or raise the reason why it cannot run there."""
    steps = draft.steps
    cluster = _cluster_with_argo(steps, is_dry_run=is_dry_run)
    drawn = [dataclasses.replace(step, points=_points(step, sample)) for step in steps]
    plan = replace(PipelinePlan.of(draft.plan), steps=drawn)
    draft = dataclasses.replace(draft, plan=plan)
    account = draft.options.get("service_account")
    return _admit(cluster, draft, account, cron, is_forced=is_forced)


def _points(step: StepPlan, sample: SamplePoints) -> list[Point]:
    """Without Katib, Argo can run a search whose points do not depend on its results."""
    search = step.work.plan.search
    if search is None or search.engine == KATIB:
        return []
    reasons = {
        f"`--algorithm {search.algorithm}`": search.algorithm not in _NEED_NO_RESULTS
        and not search.covers_space,
        "`--early-stop`": search.early_stop,
        "`--goal`": search.goal is not None,
        "`--max-failed`": search.max_failed,
        f"more than {_MOST_POINTS} trials": min(search.trials, search.space.size or search.trials)
        > _MOST_POINTS,
    }
    for reason in filter(reasons.get, reasons):
        message = f"The step `{step.title}` is a search with {reason}, and Katib cannot run it."
        hint = "Use `--algorithm random` or `grid` alone, or `--engine direct`."
        raise Error("engine-unavailable", message, hint)
    if search.covers_space:
        search = dataclasses.replace(search, algorithm="grid")
    return sample(search, min(search.trials, _MOST_POINTS))


def _cluster_with_argo(steps: list[StepPlan], *, is_dry_run: bool) -> Cluster | None:
    """None in a dry run with no cluster in reach, which is taken to have Argo."""
    plans = [s.work.plan for s in steps if isinstance(s.work.plan, KubernetesPlan)]
    if len(plans) < len(steps) or any(plan.target != plans[0].target for plan in plans):
        raise _unavailable("Its steps do not all run in one namespace.")
    first, cluster = KubernetesPlan.of(plans[0]), None
    if first.target.server or not is_dry_run:
        cluster = reach(first.target)
        if not cluster.serves(WORKFLOWS):
            raise _unavailable("The cluster has no Argo.")
    if not first.store or any(plan.store != first.store for plan in plans):
        raise _unavailable(
            "Argo's steps pass their values on through one `--store`, and it has none."
        )
    return cluster


def _admit(
    cluster: Cluster | None,
    draft: Record,
    account: str | None,
    cron: Cron | None,
    *,
    is_forced: bool,
) -> Plan:
    """The pipeline's plan on Argo."""
    first = KubernetesPlan.of(draft.steps[0].work.plan)
    own = ArgoPlan(
        steps=draft.steps,
        at_once=PipelinePlan.of(draft.plan).at_once,
        cron=cron,
        is_forced=is_forced,
        account=account,
        config=JobConfig(start_timeout=first.config.start_timeout),
        templates={"worker": first.templates[first.chief.role]},
        target=first.target,
        store=first.store,
        has_policy=first.has_policy,
    )
    if cluster:
        needs = rbac.ARGO | (rbac.SCHEDULES if cron else {})
        if missing := rbac.Rights(cluster).missing(needs):
            raise missing_right(missing, cluster.namespace)
        own = replace(
            own, account=_account(cluster, _needs_of_pods(draft.steps), account, is_forced)
        )
    plan = own
    resource, body = writing.main_object(dataclasses.replace(draft, plan=plan), draft.steps)
    if cluster:
        cluster.create(resource, body, dry_run=True)
    return plan


def _needs_of_pods(steps: list[StepPlan]) -> rbac.Needs:
    needs: rbac.Needs = {_RESULTS: ("create", "patch")}
    for step in steps:
        if not writing.is_pod(plan := KubernetesPlan.of(step.work.plan)):
            is_katibs = plan.search and not step.points
            needs[EXPERIMENTS if is_katibs else KINDS[plan.engine].resource] = ("create", "get")
    return needs


def _account(cluster: Cluster, needs: rbac.Needs, named: str | None, is_forced: bool) -> str:
    """Without these rights, a step would run to its end and then count as an error."""
    own = _own_account(cluster)
    account = named or own or "default"
    try:
        is_own = account == own
        missing = rbac.Rights(cluster).missing(needs) if is_own else _lacks(cluster, account, needs)
    except ClusterError as error:
        if error.status != 403:
            raise
        if named or is_forced:  # we may not ask, and take the user's word
            return account
        message = "Name an account that may run Argo's steps with `--service-account`."
        raise _unavailable(message) from None
    if missing:
        message = f"The service account `{account}` may not {', '.join(missing)}, as Argo needs."
        raise Error("missing-right", message, f"Name another with `--service-account`. {_INSTEAD}")
    return account


def lacking_for_steps(cluster: Cluster, account: str) -> list[str]:
    """What any step's pod needs. Raises if we may not ask."""
    needs: rbac.Needs = {_RESULTS: ("create", "patch")}
    is_own = account == _own_account(cluster)
    return rbac.Rights(cluster).missing(needs) if is_own else _lacks(cluster, account, needs)


def _own_account(cluster: Cluster) -> str | None:
    try:
        review = cluster.request(
            "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={}
        )
    except ClusterError as error:
        if error.may_pass:
            raise
        return None
    user = review["status"]["userInfo"]["username"]
    found = re.fullmatch(f"system:serviceaccount:{cluster.namespace}:(.+)", user)
    return found[1] if found else None


def _lacks(cluster: Cluster, account: str, needs: rbac.Needs) -> list[str]:
    namespace = cluster.namespace
    path = f"/apis/authorization.k8s.io/v1/namespaces/{namespace}/localsubjectaccessreviews"
    groups = [
        "system:authenticated",
        "system:serviceaccounts",
        f"system:serviceaccounts:{namespace}",
    ]
    who = {"user": f"system:serviceaccount:{namespace}:{account}", "groups": groups}
    missing = []
    for resource, verb in ((resource, verb) for resource, verbs in needs.items() for verb in verbs):
        what = {"group": resource.group, "resource": resource.plural, "verb": verb}
        spec = who | {"resourceAttributes": what | {"namespace": namespace}}
        body = {"metadata": {"namespace": namespace}, "spec": spec}
        if not cluster.request("POST", path, body=body)["status"]["allowed"]:
            missing.append(f"{verb} {resource.plural}")
    return missing


def _unavailable(message: str) -> Error:
    return Error("engine-unavailable", message, _INSTEAD)
