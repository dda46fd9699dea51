"""Plans a pipeline as a Workflow, and has the cluster pass it, before anything is created."""

from __future__ import annotations

from dataclasses import replace

from ....config.cron import Cron
from ....config.options import KATIB
from ....config.search import Search
from ....errors import Error
from ....records.folder import Record
from ....records.plans import ArgoPlan, KubernetesPlan, PipelinePlan, StepPlan
from ....runtime.job_config import JobConfig
from ....runtime.spaces import Point
from ...base import SamplePoints
from ..client import rbac
from ..client.connection import Cluster, missing_right, reach
from ..client.resources import EXPERIMENTS, WORKFLOWS
from ..jobs.admission import Admission
from ..katib.writing import trial_count
from ..objects.workloads import KINDS
from . import service_accounts, writing
from .templates import runs_in_argo_pod

_MOST_POINTS = 500
_ALGORITHMS_WITHOUT_FEEDBACK = ("grid", "random", "sobol")


def plan_workflow(
    draft: Record, sample: SamplePoints, *, cron: Cron | None, is_forced: bool, is_dry_run: bool
) -> ArgoPlan:
    """Return the plan of a pipeline on Argo, or raise the reason why it cannot run there."""
    step_plans = _plans_in_one_namespace(draft.steps)
    first = step_plans[0]
    cluster = _reach_argo(first, is_dry_run=is_dry_run)
    if not first.store or any(each.store != first.store for each in step_plans):
        message = (
            "On Argo, all steps need the same `--store` to pass their values on, and this "
            "pipeline's steps do not have one."
        )
        raise _unavailable(message)
    plan = ArgoPlan(
        steps=[replace(step, points=_draw_points(step, sample)) for step in draft.steps],
        at_once=PipelinePlan.of(draft.plan).at_once,
        cron=cron,
        is_forced=is_forced,
        account=draft.options.get("service_account"),
        target=first.target,
        store=first.store,
        has_policy=first.has_policy,
        templates={"worker": first.templates[first.chief.role]},  # for the file server
        small_pod=first.small_pod,
        config=JobConfig(start_timeout=first.config.start_timeout),
    )
    if cluster:
        _check_own_rights(cluster, plan)
        needs = _needs_of_pods(plan.steps)
        account = service_accounts.choose(cluster, needs, plan.account, is_forced=is_forced)
        executor = Admission(cluster, rbac.Rights(cluster), draft.name).fit_executor(first)
        plan = replace(plan, account=account, executor=executor)
    # Writing it raises for a step that Argo cannot run, so it is written even with no cluster.
    resource, body = writing.main_object(replace(draft, plan=plan), plan.steps)
    if cluster:
        cluster.create(resource, body, dry_run=True)
    return plan


def _plans_in_one_namespace(steps: list[StepPlan]) -> list[KubernetesPlan]:
    """Return the plans of the steps. Raise unless all are for the same namespace."""
    plans = [step.work.plan for step in steps if isinstance(step.work.plan, KubernetesPlan)]
    has_local_step = len(plans) < len(steps)
    if has_local_step or any(plan.target != plans[0].target for plan in plans):
        raise _unavailable("Its steps do not all run in one namespace.")
    return plans


def _reach_argo(plan: KubernetesPlan, *, is_dry_run: bool) -> Cluster | None:
    """Return the cluster, or None in a dry run with none in reach. Raise if it has no Argo."""
    if is_dry_run and not plan.target.server:
        return None
    cluster = reach(plan.target)
    if not cluster.serves(WORKFLOWS):
        raise _unavailable("The cluster has no Argo.")
    return cluster


def _draw_points(step: StepPlan, sample: SamplePoints) -> list[Point]:
    """Return the points of a search that Argo is to run without Katib, and none for other steps."""
    search = step.work.plan.search
    if search is None or search.engine == KATIB:
        return []
    if feature := _feature_that_needs_katib(search):
        message = f"The step `{step.title}` is a search with {feature}, and Katib cannot run it."
        hint = (
            "Add `--engine direct`. Or use `--algorithm random` or `grid`, without "
            "`--early-stop`, `--goal` and `--max-failed`."
        )
        raise Error("engine-unavailable", message, hint)
    if search.covers_space:
        search = replace(search, algorithm="grid")
    return sample(search, min(search.trials, _MOST_POINTS))


def _feature_that_needs_katib(search: Search) -> str | None:
    """Return what keeps a search's points from being drawn before any of its results."""
    if search.algorithm not in _ALGORITHMS_WITHOUT_FEEDBACK and not search.covers_space:
        return f"`--algorithm {search.algorithm}`"
    if search.early_stop:
        return "`--early-stop`"
    if search.goal is not None:
        return "`--goal`"
    if search.max_failed:
        return "`--max-failed`"
    if trial_count(search) > _MOST_POINTS:
        return f"more than {_MOST_POINTS} trials"
    return None


def _check_own_rights(cluster: Cluster, plan: ArgoPlan) -> None:
    """Raise if we may not create and follow the Workflow, or the CronWorkflow of a schedule."""
    needs = (rbac.ARGO | rbac.SCHEDULES) if plan.cron else rbac.ARGO
    if missing := rbac.Rights(cluster).missing(needs):
        raise missing_right(missing, cluster.namespace)


def _needs_of_pods(steps: list[StepPlan]) -> rbac.Needs:
    """Return the rights with which Argo's pods report, and create the steps' jobs and searches."""
    needs = dict(service_accounts.NEEDS_OF_ANY_STEP)
    for step in steps:
        plan = KubernetesPlan.of(step.work.plan)
        if runs_in_argo_pod(plan):
            continue
        is_experiment = plan.search is not None and not step.points
        resource = EXPERIMENTS if is_experiment else KINDS[plan.engine].resource
        needs[resource] = ("create", "get")
    return needs


def _unavailable(message: str) -> Error:
    return Error("engine-unavailable", message, service_accounts.USE_DIRECT_HINT)
