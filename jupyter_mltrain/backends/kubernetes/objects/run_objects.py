"""Creates and removes a run's objects. Every step can be repeated, by any process."""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
import secrets
from typing import Any

from ....errors import Error
from ....records.folder import Record
from ....records.plans import KubernetesPlan, Plan, Target
from ....runtime import serialization
from ....runtime.storage import layout
from .. import labels
from ..client.connection import Cluster
from ..client.resources import CLAIMS, CONFIG_MAPS, JOBS, PODS, SECRETS, Object
from . import lost_nodes, supporting
from .start_timer import StartTimer
from .supporting import Planned
from .workloads import KINDS


def shared_record(record: Record) -> str:
    """Return the record as others in the namespace may see it, with no token and no local path."""
    plan = record.plan.transformed(_without_local_paths)
    public = dataclasses.replace(record, token="", seal="", notebook=None, plan=plan)
    return json.dumps(serialization.to_json(public), separators=(",", ":"))


def _without_local_paths(plan: Plan) -> Plan:
    if isinstance(plan, KubernetesPlan):
        return dataclasses.replace(plan, target=Target(), moved_from="")
    return plan


def engine_annotations(plan: KubernetesPlan) -> dict[str, str]:
    """Return the annotations that name a run's workload and the orchestrator of its search."""
    annotations = {labels.ENGINE: plan.engine}
    if plan.search:
        annotations[labels.SEARCH_ENGINE] = plan.search.engine
    return annotations


def supporting_objects(
    plan: KubernetesPlan, run: str, secret: dict[str, str], sent: int
) -> list[Planned]:
    """Return all objects but the ConfigMap and the workload. `sent` bytes go through the store."""
    planned = [supporting.secret(run, secret), *supporting.network(plan, run)]
    if plan.claim_bytes:
        planned.append(supporting.claim(run, plan.claim_bytes + sent))
    if not plan.store:
        planned.append(supporting.file_server(plan, run))
    return planned


def read_setup(cluster: Cluster, run: str) -> dict[str, Any] | None:
    """Return the `setup.json` in a run's Secret as it is stored, or None if there is no Secret."""
    secret = cluster.get(SECRETS, run)
    return _setup_in(secret) if secret else None


def _setup_in(secret: Object) -> dict[str, Any]:
    return dict(json.loads(base64.b64decode(secret["data"][layout.SETUP.name])))


class RunObjects:
    """What a run has in a namespace. Its ConfigMap owns the rest, and annotations say its state."""

    def __init__(self, cluster: Cluster, record: Record, reader: str) -> None:
        """`reader` identifies this home folder."""
        self.cluster = cluster
        self.record = record
        self.run = record.name
        self.plan = KubernetesPlan.of(record.plan)
        self._reader_annotation = labels.READER + reader
        self._identity = hashlib.sha256(record.token.encode()).hexdigest()[:16]
        self._owner_reference: Object | None = None

    def annotations(self) -> dict[str, str] | None:
        """Return the ConfigMap's annotations, or None if the run is no longer in the cluster."""
        return self._annotations_if_ours(self.cluster.get(CONFIG_MAPS, self.run))

    def create(self, secret: dict[str, str], to_send: int, *, is_listed: bool = True) -> None:
        """Create the run's objects.

        With data to send, the workload is left for later, so that it holds no GPU meanwhile.
        """
        self._create_config_map(is_listed)
        self._create(supporting_objects(self.plan, self.run, secret, to_send))
        if not to_send:
            self.launch(self.plan.engine)

    def launch(self, engine: str) -> None:
        """Create the workload, as this kind."""
        self._create_workloads(engine)
        self._annotate({labels.UNLAUNCHED: None})

    def change_engine(self, old: str, new: str) -> None:
        """Replace the workload with one of another kind."""
        self._annotate({labels.ENGINE: new, labels.UNLAUNCHED: ""})
        self._delete(KINDS[old].workloads(self.plan, self.run))
        self.launch(new)

    def has_workload(self, engine: str) -> bool:
        """Tell whether every object of the workload exists, as this kind."""
        planned = KINDS[engine].workloads(self.plan, self.run)
        return all(
            self.cluster.get(resource, body["metadata"]["name"]) for resource, body in planned
        )

    def delete_workloads(self) -> None:
        """Delete the workload, whether it is of the planned kind or of the fallback."""
        self._delete(KINDS[self.plan.engine].workloads(self.plan, self.run))
        if self.plan.fallback:
            self._delete(KINDS[self.plan.fallback].workloads(self.plan, self.run))
        self.start_timer.delete()

    @property
    def start_timer(self) -> StartTimer:
        return StartTimer(self.cluster, self.plan, self.run)

    def cancel_start_timer(self, engine: str) -> None:
        """Take the workload, as this kind, from under its start timer."""
        if self.start_timer.exists() and self.annotations() is not None:
            planned = KINDS[engine].workloads(self.plan, self.run)
            self.start_timer.cancel(planned, self._config_map_reference())

    def keep_workloads(self) -> None:
        """Keep the workload for a later run in place of deleting it. Only a warm pool does so."""

    def add_file_server(self) -> None:
        """Start another file server, under a new name."""
        self._create([supporting.file_server(self.plan, self.run, f"-{secrets.token_hex(2)}")])

    def file_servers(self) -> list[str]:
        """Return the names of the file servers' Jobs."""
        selector = f"{labels.selector(self.run)},{labels.PART}={labels.FILE_SERVER}"
        jobs = self.cluster.listing(JOBS, labelSelector=selector)["items"]
        return [job["metadata"]["name"] for job in jobs]

    def pods(self) -> list[Object]:
        """Return all of the run's pods."""
        return list(self.cluster.listing(PODS, labelSelector=labels.selector(self.run))["items"])

    def join(self) -> None:
        """Keep the results there until this home folder has collected them too."""
        self._annotate({self._reader_annotation: ""})

    def leave(self, ended: str) -> None:
        """Note that this home folder has collected the results. The last to do so cleans up.

        A run in a store stays listed.
        """
        if not self.annotations():
            return
        annotations = self._annotate({self._reader_annotation: None, labels.ENDED: ended})
        if not annotations or any(key.startswith(labels.READER) for key in annotations):
            return
        if self.plan.store:
            self._delete_pods_and_network()
            self._drop_credentials()
        else:
            self.remove()

    def remove(self) -> None:
        """Delete every object by name, as the garbage collector can be slow."""
        if self.annotations() is None:
            return
        self._delete_pods_and_network()
        self.cluster.delete(SECRETS, self.run)
        if self.plan.claim_bytes:
            self.cluster.delete(CLAIMS, self.run)
        self.cluster.delete(CONFIG_MAPS, self.run)  # last, so that this can be repeated

    def _create_config_map(self, is_listed: bool) -> None:
        annotations = {
            labels.IDENTITY: self._identity,
            **engine_annotations(self.plan),
            self._reader_annotation: "",
            labels.UNLAUNCHED: "",
        }
        if not is_listed:
            annotations[labels.UNLISTED] = ""
        resource, body = supporting.config_map(self.run, shared_record(self.record), annotations)
        created = self.cluster.create(resource, body)
        if self._annotations_if_ours(created) is None and self.annotations() is None:
            message = f"Something else in the namespace is already called {self.run}."
            raise Error("refused", message, "Start it again. Each run gets a new name.")

    def _drop_credentials(self) -> None:
        """Cut the Secret down to what a file server needs, which is neither code nor S3's keys."""
        secret = self.cluster.get(SECRETS, self.run)
        if not secret:
            return
        setup = _setup_in(secret)
        access = setup["s3"] or {}
        setup["s3"] = {key: value for key, value in access.items() if key in ("url", "endpoint")}
        data = {
            layout.RUNTIME.name: secret["data"][layout.RUNTIME.name],
            layout.SETUP.name: base64.b64encode(json.dumps(setup).encode()).decode(),
        }
        self.cluster.delete(SECRETS, self.run)  # it is immutable
        self._create([supporting.secret(self.run, data)])

    def _delete_pods_and_network(self) -> None:
        self.delete_workloads()
        for name in self.file_servers():
            self.cluster.delete(JOBS, name)
        self._delete(supporting.network(self.plan, self.run))
        for pod in filter(lost_nodes.is_silent, self.pods()):
            lost_nodes.remove(self.cluster, pod)

    def _config_map_reference(self) -> Object:
        """Return the owner reference to the run's ConfigMap."""
        if self._owner_reference is None:
            self.annotations()
        if self._owner_reference is None:
            raise Error("results-lost", f"{self.run} is no longer in the cluster.", "Run it again.")
        return self._owner_reference

    def _create(self, planned: list[Planned]) -> None:
        """Create objects that the run's ConfigMap owns."""
        owner = self._config_map_reference()
        for resource, body in planned:
            body["metadata"]["ownerReferences"] = [owner]
            self.cluster.create(resource, body)

    def _create_workloads(self, engine: str) -> None:
        self._create_timed(KINDS[engine].workloads(self.plan, self.run))

    def _create_timed(self, planned: list[Planned]) -> None:
        """Create objects that the cluster deletes if their pods cannot start."""
        self._create(planned)
        self.start_timer.start(planned, self._config_map_reference())

    def _delete(self, planned: list[Planned]) -> None:
        for resource, body in planned:
            self.cluster.delete(resource, body["metadata"]["name"])

    def _annotate(self, changes: dict[str, Any]) -> dict[str, str] | None:
        """Change the ConfigMap's annotations, where None removes one, and return them all."""
        patch = {"metadata": {"annotations": changes}}
        return self._annotations_if_ours(self.cluster.patch(CONFIG_MAPS, self.run, patch))

    def _annotations_if_ours(self, config_map: Object | None) -> dict[str, str] | None:
        """Return a ConfigMap's annotations if it is this run's, and remember it as the owner."""
        if not config_map:
            return None
        annotations: dict[str, str] = config_map["metadata"].get("annotations", {})
        if annotations.get(labels.IDENTITY) != self._identity:
            return None
        self._owner_reference = supporting.reference_to(CONFIG_MAPS, config_map)
        return annotations
