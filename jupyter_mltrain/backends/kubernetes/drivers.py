"""A driver for each kind of run on a cluster: it creates, follows and removes such a run."""

from __future__ import annotations

import abc
import warnings

from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...records.plans import KubernetesPlan
from ..runners import Execution, StepRunner, TrialRunner
from .applied import fallback
from .argo import workflow_objects, writing
from .argo.foreign import ForeignStepRunner
from .argo.step_runner import ArgoStepRunner
from .client.connection import Cluster, reach
from .jobs import foreign, warm_pool
from .jobs.cleanup import clear_away
from .jobs.job import JobExecution, objects_of
from .jobs.lifecycle import rolled_back_on_failure
from .katib.foreign import ForeignTrialRunner
from .objects.run_objects import RunObjects
from .objects.supporting import Planned
from .objects.workloads import KINDS
from .searches import plans
from .searches.search_objects import SearchObjects
from .searches.trial_runner import KubernetesTrialRunner
from .storage.payload import Payload


class Driver(abc.ABC):
    """Drives one run.

    Of `execute`, `trial_runner` and `step_runner`, it has those that its kind of run can need.
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        self._plan = KubernetesPlan.of(record.plan)

    def workloads(self) -> list[Planned]:
        """Return the objects that do the work, for a dry run of the user's code."""
        raise NotImplementedError

    @abc.abstractmethod
    def submit(self, home: Home, folder: RunFolder) -> None:
        """Create the run's objects."""

    def execute(self, home: Home, folder: RunFolder) -> Execution:
        """Return what follows a job."""
        raise NotImplementedError

    def trial_runner(self, home: Home, folder: RunFolder) -> TrialRunner:
        """Return what runs or follows the trials of a search."""
        raise NotImplementedError

    def step_runner(self, home: Home, folder: RunFolder) -> StepRunner:
        """Return what follows the steps of a Workflow."""
        raise NotImplementedError

    @abc.abstractmethod
    def discard(self, cluster: Cluster, home: Home, folder: RunFolder) -> None:
        """Remove what is left of the run in the cluster."""


class JobDriver(Driver):
    """Drives a job that runs the user's code in our runtime."""

    def workloads(self) -> list[Planned]:
        return KINDS[self._plan.engine].workloads(self._plan, self._record.name)

    def submit(self, home: Home, folder: RunFolder) -> None:
        plan = self._plan
        folder.mark_cleared()  # nothing of it is in the cluster yet
        payload = Payload(home, folder, self._record, plan)
        objects = self._objects(reach(plan.target), home, folder)
        if not plan.config.keep_warm and plan.gpus:  # idle pods may hold the GPUs that it needs
            warm_pool.release_idle_pods(home, only=plan.target)
        with rolled_back_on_failure(folder, objects.remove):
            objects.create(payload.secret_data(), payload.large_bytes, is_listed=not folder.parent)

    def execute(self, home: Home, folder: RunFolder) -> Execution:
        return JobExecution(home, folder, self._record)

    def discard(self, cluster: Cluster, home: Home, folder: RunFolder) -> None:
        warning = clear_away(self._objects(cluster, home, folder), folder)
        if warning:
            warnings.warn(warning, stacklevel=1)

    def _objects(self, cluster: Cluster, home: Home, folder: RunFolder) -> RunObjects:
        return objects_of(cluster, home, folder, self._record)


class SearchDriver(JobDriver):
    """Drives a search, whose trials are such jobs."""

    def workloads(self) -> list[Planned]:
        return plans.described(self._plan, self._record.name)

    def trial_runner(self, home: Home, folder: RunFolder) -> TrialRunner:
        return KubernetesTrialRunner(home, folder, self._record)

    def _objects(self, cluster: Cluster, home: Home, folder: RunFolder) -> RunObjects:
        return SearchObjects(cluster, self._record, home.identity())


class WorkflowDriver(Driver):
    """Drives a pipeline or a schedule of ours on Argo."""

    def workloads(self) -> list[Planned]:
        return [writing.main_object(self._record, self._record.steps)]

    def submit(self, home: Home, folder: RunFolder) -> None:
        workflow_objects.submit(home, folder, self._record)

    def step_runner(self, home: Home, folder: RunFolder) -> StepRunner:
        return ArgoStepRunner(home, folder, self._record)

    def discard(self, cluster: Cluster, home: Home, folder: RunFolder) -> None:
        workflow_objects.discard(cluster, home, folder, self._record)


class AppliedDriver(Driver):
    """Drives a spec's job or search in place of its operator or Katib."""

    def submit(self, home: Home, folder: RunFolder) -> None:
        fallback.submit(home, folder, self._record)

    def execute(self, home: Home, folder: RunFolder) -> Execution:
        return fallback.AppliedExecution(home, folder, self._record)

    def trial_runner(self, home: Home, folder: RunFolder) -> TrialRunner:
        return fallback.AppliedTrialRunner(home)

    def discard(self, cluster: Cluster, home: Home, folder: RunFolder) -> None:
        fallback.discard(cluster, self._record)


class ForeignDriver(Driver):
    """Follows an object that its own operator runs, with nothing of ours in its pods."""

    def submit(self, home: Home, folder: RunFolder) -> None:
        """Create nothing, as the object is there before its run is."""

    def execute(self, home: Home, folder: RunFolder) -> Execution:
        return foreign.ForeignExecution(folder, self._record)

    def trial_runner(self, home: Home, folder: RunFolder) -> TrialRunner:
        return ForeignTrialRunner(folder, self._record)

    def step_runner(self, home: Home, folder: RunFolder) -> StepRunner:
        return ForeignStepRunner(home, folder, self._record)

    def discard(self, cluster: Cluster, home: Home, folder: RunFolder) -> None:
        foreign.delete(cluster, self._plan)


def driver_of(record: Record) -> Driver:
    """Return the driver for this kind of run."""
    if record.plan.foreign:
        return ForeignDriver(record)
    if record.plan.applied:
        return AppliedDriver(record)
    if record.is_pipeline:
        return WorkflowDriver(record)
    if record.search:
        return SearchDriver(record)
    return JobDriver(record)
