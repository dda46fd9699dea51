"""Creates and deletes the objects of a spec's job, or of one trial of its search."""

from __future__ import annotations

from ....manifests import kinds
from ....manifests.document import Document
from ....records.folder import Record, RunFolder
from ....records.home import Home
from ....runtime.bundle import Bundle
from ....runtime.spaces import Point
from ..client.connection import Cluster
from ..client.resources import JOBS, Object
from ..objects.pod_template import merge
from ..objects.supporting import Planned, reference_to
from ..objects.workloads import KIND_OF
from . import plain_jobs, trial_jobs


def objects_for(spec: Object, workload: str, run: str, name: str, point: Point) -> list[Planned]:
    """Return the objects that run a spec's job, or one trial of its search, as this workload.

    For a trial, `run` is the name of its search. For a job, it is `name`, and `point` is empty.
    """
    job = spec
    if spec["kind"] == kinds.EXPERIMENT:
        job = trial_jobs.job_of_trial(Document(spec).root, name, point)
    own_kind = KIND_OF[job["kind"]]
    if own_kind.name != workload:
        return plain_jobs.objects_for(job, run, name)
    metadata = {"name": name, "labels": plain_jobs.labels_of(run, name)}
    return [(own_kind.resource, merge(job, {"metadata": metadata}))]


class FallbackObjects:
    """The objects of one run of a spec, which are made from the spec in its bundle."""

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        self._record = record
        self._spec = Bundle.read(folder.bundle_file).load_program(home.blobs).objects[0]
        job = kinds.job_of(Document(self._spec).root)
        self.job_kind = job["kind"].text
        self.waits_for_all_workers = kinds.waits_for_all(job)

    def create(self, cluster: Cluster, workload: str) -> None:
        """Create one object of the job's own kind, or else plain Jobs and their Service."""
        (resource, body), *jobs = self._planned(workload)
        created = [cluster.create(*job) for job in reversed(jobs)]
        first_job = created[-1] if created else None
        if first_job:  # the Service belongs to it, and so never outlives all the Jobs
            body["metadata"]["ownerReferences"] = [reference_to(JOBS, first_job)]
        cluster.create(resource, body)

    def delete(self, cluster: Cluster, workload: str) -> None:
        for resource, body in self._planned(workload):
            cluster.delete(resource, body["metadata"]["name"])

    def _planned(self, workload: str) -> list[Planned]:
        name = self._record.name
        if trial := self._record.plan.trial:
            return objects_for(self._spec, workload, trial.search_name, name, trial.point)
        return objects_for(self._spec, workload, name, name, {})
