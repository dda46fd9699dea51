"""The workloads of a search, and of one of its trials."""

from __future__ import annotations

from ....config.options import KATIB, OPTUNA
from ....records.folder import Record
from ....records.plans import (
    KubernetesPlan,
)
from .. import labels
from ..client.connection import Cluster
from ..client.kubeconfig import ClusterError
from ..client.resources import EXPERIMENTS
from ..katib import writing
from ..objects.run_objects import RunObjects
from ..objects.workloads import KINDS
from .plans import search_of


class SearchObjects(RunObjects):
    @property
    def _uses_katib(self) -> bool:
        return search_of(self.plan).engine == KATIB

    def launch(self, engine: str) -> None:
        self._create([writing.experiment(self.plan, self.run)] if self._uses_katib else [])
        self._annotate({labels.UNLAUNCHED: None})

    def announce_stop(self) -> None:
        self._annotate({labels.STOPPING: ""})

    def leave_katib(self) -> None:
        self._annotate({labels.SEARCH_ENGINE: OPTUNA})
        self.delete_experiment()

    def delete_experiment(self) -> None:
        if self._uses_katib:
            self.cluster.delete(EXPERIMENTS, writing.name_for(self.run))

    def allow_failures(self, count: int) -> None:
        """Katib refuses once it has made its last trial, when the count no longer matters."""
        changes = {"spec": {"maxFailedTrialCount": count}}
        try:
            self.cluster.patch(EXPERIMENTS, writing.name_for(self.run), changes)
        except ClusterError as error:
            if error.may_pass:
                raise

    def delete_workloads(self) -> None:
        self.delete_experiment()
        selector = f"{labels.selector(self.run)},{labels.TRIAL}"
        for engine in filter(None, (self.plan.engine, self.plan.fallback)):
            resource = KINDS[engine].resource
            for item in self.cluster.listing(resource, labelSelector=selector)["items"]:
                self.cluster.delete(resource, item["metadata"]["name"])


class TrialObjects(RunObjects):
    def __init__(self, cluster: Cluster, search: Record, plan: KubernetesPlan) -> None:
        super().__init__(cluster, search, "")
        self.plan = plan

    def launch(self, engine: str) -> None:
        self._create(KINDS[engine].workloads(self.plan, self.run))

    def change_engine(self, old: str, new: str) -> None:
        """For the later trials too. The new workload is left to `launch`."""
        self._annotate({labels.ENGINE: new})
        self._delete(KINDS[old].workloads(self.plan, self.run))


class KatibTrialObjects(TrialObjects):
    def delete_workloads(self) -> None:
        """It is made to fail: Katib makes a deleted job again, and hangs on a deleted Trial."""
        kind = KINDS[self.plan.engine]
        self.cluster.patch(kind.resource, self.plan.workload or "", kind.expiry())
