"""The plans of a search's trials, and the choice between Katib and Optuna."""

from __future__ import annotations

import dataclasses
from dataclasses import replace

from ....config.options import KATIB, MOST_TRIALS, OPTUNA
from ....config.search import Search
from ....errors import Error
from ....records.plans import (
    KubernetesPlan,
)
from ....runtime.events import Finding
from ....runtime.spaces import Point
from ..client import rbac
from ..client.connection import Cluster, missing_right
from ..client.resources import EXPERIMENTS
from ..katib import writing
from ..objects.supporting import Planned
from ..objects.workloads import KINDS


def search_of(plan: KubernetesPlan) -> Search:
    assert plan.search
    return plan.search


def is_ours(key: str) -> bool:
    """Whether we start the trial. Katib's keys are eight random letters and digits."""
    return key.isdigit() and int(key) <= 10 * MOST_TRIALS


def of_trial(plan: KubernetesPlan, workload: str, point: Point) -> KubernetesPlan:
    words = search_of(plan).space.words(point)
    return replace(plan, workload=workload, point_words=" ".join(words))


def example(plan: KubernetesPlan, run: str) -> KubernetesPlan:
    """A trial with the longest name that there will be."""
    search = search_of(plan)
    return of_trial(plan, f"{run}-{search.trials}", search.space.at(0))


def described(plan: KubernetesPlan, run: str) -> list[Planned]:
    if search_of(plan).engine == KATIB:
        return [writing.experiment(plan, run)]
    return KINDS[plan.engine].workloads(example(plan, run), run)


def with_engine(
    cluster: Cluster | None, plan: KubernetesPlan, run: str
) -> tuple[KubernetesPlan, list[Finding]]:
    """With no cluster, as in a dry run, it is taken to have Katib."""
    search = search_of(plan)
    if search.is_forced and search.engine == OPTUNA:
        return plan, []
    try:
        _check_katib(cluster, plan, run)
    except Error as error:
        if search.is_forced or error.code == "cluster-unreachable":
            raise
        message = f"It runs with Optuna. {error.message}"
        hint = "Trials start only while this machine is on. `--engine optuna` omits this note."
        return plan, [Finding("fallback", message, hint)]
    return dataclasses.replace(plan, search=replace(search, engine=KATIB)), []


def _check_katib(cluster: Cluster | None, plan: KubernetesPlan, run: str) -> None:
    if cluster and not cluster.serves(EXPERIMENTS):
        hint = "Leave `--engine` out, or use `--engine optuna`."
        raise Error("engine-unavailable", "The cluster has no Katib.", hint)
    resource, body = writing.experiment(plan, run)
    if cluster:
        needs = rbac.KATIB | {KINDS[plan.engine].resource: ("patch",)}
        if missing := rbac.Rights(cluster).missing(needs):
            raise missing_right(missing, cluster.namespace)
        admitted = cluster.create(resource, body, dry_run=True) or body
        if writing.log_scales(admitted) != writing.log_scales(body):  # dropped before 0.18
            message = "This version of Katib has no log scale."
            raise Error("engine-unavailable", message, "`--engine optuna` supports it.")
