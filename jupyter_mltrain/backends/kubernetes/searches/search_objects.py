"""Creates and removes the workloads of a search, and of one of its trials."""

from __future__ import annotations

from ....config.options import OPTUNA
from ....records.folder import Record
from ....records.plans import KubernetesPlan
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import unless_refused
from ..client.resources import EXPERIMENTS
from ..katib import writing
from ..objects.run_objects import RunObjects
from ..objects.workloads import KINDS
from .plans import uses_katib


class SearchObjects(RunObjects):
    """The objects of a search. Its only workload of its own is the Experiment, if it uses Katib."""

    def launch(self, engine: str) -> None:
        if uses_katib(self.plan):
            # Katib's trials all start alike, so one timer over the Experiment stands for them all.
            self._create_timed([writing.experiment(self.plan, self.run)])
        self._annotate({labels.UNLAUNCHED: None})

    def announce_stop(self) -> None:
        """Tell the recorders on other machines that the search is being stopped."""
        self._annotate({labels.STOPPING: ""})

    def switch_to_optuna(self) -> None:
        """Note for every recorder that Optuna drives the search, and delete the Experiment."""
        self._annotate({labels.SEARCH_ENGINE: OPTUNA})
        self.delete_experiment()

    def delete_experiment(self) -> None:
        if uses_katib(self.plan):
            self.cluster.delete(EXPERIMENTS, writing.experiment_name(self.run))
            self.start_timer.delete()

    def allow_failures(self, count: int) -> None:
        """Set the number of failed trials at which Katib ends the search."""
        changes = {"spec": {"maxFailedTrialCount": count}}
        # Katib refuses once it has made its last trial, when the count no longer matters.
        with unless_refused():
            self.cluster.patch(EXPERIMENTS, writing.experiment_name(self.run), changes)

    def delete_workloads(self) -> None:
        """Delete the Experiment and the workloads of all trials."""
        self.delete_experiment()
        selector = f"{labels.selector(self.run)},{labels.TRIAL}"
        kinds = [KINDS[name] for name in (self.plan.engine, self.plan.fallback) if name]
        for kind in kinds:
            for workload in self.cluster.listing(kind.resource, labelSelector=selector)["items"]:
                self.cluster.delete(kind.resource, workload["metadata"]["name"])


class TrialObjects(RunObjects):
    """The workload of a trial that we start. Its other objects are those of its search."""

    def __init__(self, cluster: Cluster, search: Record, plan: KubernetesPlan) -> None:
        super().__init__(cluster, search, "")
        self.plan = plan

    def launch(self, engine: str) -> None:
        self._create_workloads(engine)

    def change_engine(self, old: str, new: str) -> None:
        """Delete the workload, and note the new kind for later trials too. `launch` comes next."""
        self._annotate({labels.ENGINE: new})
        self._delete(KINDS[old].workloads(self.plan, self.run))


class KatibTrialObjects(TrialObjects):
    """The workload of a trial that Katib starts."""

    def delete_workloads(self) -> None:
        """Make it fail, as Katib makes a deleted job again, and hangs on a deleted Trial."""
        kind = KINDS[self.plan.engine]
        self.cluster.patch(kind.resource, self.plan.workload or "", kind.expiry())
