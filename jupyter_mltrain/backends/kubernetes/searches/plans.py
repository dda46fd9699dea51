"""Plans a search on a cluster: whether Katib or Optuna drives it, and what each trial gets."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, replace

from ....config.options import KATIB, MOST_TRIALS, OPTUNA
from ....config.search import Search
from ....errors import Error
from ....records.plans import KubernetesPlan
from ....runtime.events import Finding
from ....runtime.spaces import Point
from ....runtime.storage import layout
from ...runners import Proposal
from ..client import rbac
from ..client.connection import Cluster, missing_right
from ..client.resources import EXPERIMENTS
from ..jobs.admission import Admission
from ..katib import writing
from ..objects.supporting import Planned
from ..objects.workloads import KINDS

_VALID_KEY = re.compile(r"[a-z0-9]{1,20}")


@dataclass(frozen=True)
class StartedTrial:
    """A trial that something else has started. Anyone in the namespace may have made it up."""

    time: float
    workload: str
    point: Point

    @property
    def key(self) -> str | None:
        """The key in the name of its workload, or None if that is not a valid key."""
        key = layout.trial_key(self.workload)
        return key if _VALID_KEY.fullmatch(key) else None

    def proposal(
        self, search_plan: KubernetesPlan, workload: str, *, is_numbered: bool
    ) -> Proposal | None:
        """Return a proposal to follow it as `workload`, or None if its point is not valid."""
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            if search_of(search_plan).space.holds(self.point):
                plan = of_trial(search_plan, workload, self.point)
                return Proposal(self.point, plan, self.time, is_numbered)
        return None


def search_of(plan: KubernetesPlan) -> Search:
    """Return the search of a plan that is known to have one."""
    assert plan.search
    return plan.search


def uses_katib(plan: KubernetesPlan) -> bool:
    """Tell whether the plan is that of a search which Katib drives."""
    return plan.search is not None and plan.search.engine == KATIB


def is_our_key(key: str) -> bool:
    """Tell whether we number the trial. Katib's keys are eight random letters and digits."""
    return key.isdigit() and int(key) <= 10 * MOST_TRIALS


def is_katib_trial(plan: KubernetesPlan) -> bool:
    """Tell whether the plan is that of a trial which Katib has started."""
    return plan.trial is not None and not is_our_key(plan.trial.key)


def of_trial(plan: KubernetesPlan, workload: str, point: Point) -> KubernetesPlan:
    """Return a search's plan, with the workload's name and the point of one trial."""
    words = search_of(plan).space.words(point)
    return replace(plan, workload=workload, point_arguments=" ".join(words))


def example(plan: KubernetesPlan, run: str) -> KubernetesPlan:
    """Return the plan of a trial with the longest name that the search will use."""
    search = search_of(plan)
    return of_trial(plan, f"{run}-{search.trials}", search.space.at(0))


def described(plan: KubernetesPlan, run: str) -> list[Planned]:
    """Return what a dry run shows of a search: its Experiment, or the workloads of a trial."""
    if uses_katib(plan):
        return [writing.experiment(plan, run)]
    return KINDS[plan.engine].workloads(example(plan, run), run)


def with_engine(
    cluster: Cluster | None, plan: KubernetesPlan, run: str
) -> tuple[KubernetesPlan, list[Finding]]:
    """Choose Katib if it can run the search, and otherwise Optuna with a finding that says why.

    With no cluster, as in a dry run, Katib is assumed to be installed.
    """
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
    return replace(plan, search=replace(search, engine=KATIB)), []


def _check_katib(cluster: Cluster | None, plan: KubernetesPlan, run: str) -> None:
    """Raise the reason, if there is one, why Katib cannot run the search."""
    if cluster and not cluster.serves(EXPERIMENTS):
        hint = "Leave `--engine` out, or use `--engine optuna`."
        raise Error("engine-unavailable", "The cluster has no Katib.", hint)
    resource, experiment = writing.experiment(plan, run)
    if cluster is None:
        return
    needs = rbac.KATIB | {KINDS[plan.engine].resource: ("patch",)}
    rights = rbac.Rights(cluster)
    if missing := rights.missing(needs):
        raise missing_right(missing, cluster.namespace)
    refusal = Admission(cluster, rights, run).refusal_of_katib(plan)
    if refusal and not search_of(plan).is_forced:  # its administrator may have seen to that
        message = f"The namespace does not admit Katib's containers as they come. {refusal.message}"
        raise Error(
            "engine-unavailable", message, "`--engine optuna` runs the search without Katib."
        )
    admitted = cluster.create(resource, experiment, dry_run=True) or experiment
    # Before version 0.18, Katib drops the field without a word.
    if writing.log_scale_parameters(admitted) != writing.log_scale_parameters(experiment):
        message = "This version of Katib has no log scale."
        raise Error("engine-unavailable", message, "`--engine optuna` supports it.")
