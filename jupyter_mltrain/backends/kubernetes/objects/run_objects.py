"""A run's objects in the namespace. Every step can be repeated, by any process."""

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
from . import supporting
from .supporting import Planned
from .workloads import KINDS


def shared_record(record: Record) -> str:
    """What others in the namespace may know: nothing of this machine, and not the token."""

    def without_local_paths(plan: Plan) -> Plan:
        if isinstance(plan, KubernetesPlan):
            return dataclasses.replace(plan, target=Target(), moved_from="")
        return plan

    plan = record.plan.transformed(without_local_paths)
    public = dataclasses.replace(record, token="", seal="", notebook=None, plan=plan)
    return json.dumps(serialization.to_json(public), separators=(",", ":"))


def engine_notes(plan: KubernetesPlan) -> dict[str, str]:
    of_search = {labels.SEARCH_ENGINE: plan.search.engine} if plan.search else {}
    return {labels.ENGINE: plan.engine, **of_search}


def supporting_objects(
    plan: KubernetesPlan, run: str, secret: dict[str, str], sent: int
) -> list[Planned]:
    """All but the anchor and the workload. `sent` is how many bytes go through the depot."""
    claim = [supporting.claim(run, plan.claim_bytes + sent)] if plan.claim_bytes else []
    file_server = [] if plan.store else [supporting.file_server(plan, run)]
    return [supporting.secret(run, secret), *supporting.network(plan, run), *claim, *file_server]


def read_setup(cluster: Cluster, run: str) -> dict[str, Any] | None:
    secret = cluster.get(SECRETS, run)
    return secret and _setup_in(secret)


def _setup_in(secret: Object) -> dict[str, Any]:
    return dict(json.loads(base64.b64decode(secret["data"][layout.SETUP.name])))


class RunObjects:
    def __init__(self, cluster: Cluster, record: Record, reader: str) -> None:
        """`reader` stands for this home folder."""
        self.cluster, self.run, self.plan = cluster, record.name, KubernetesPlan.of(record.plan)
        self.record, self._reader = record, labels.READER + reader
        self._identity = hashlib.sha256(record.token.encode()).hexdigest()[:16]
        self._owner: Object | None = None

    def annotations(self) -> dict[str, str] | None:
        """The anchor's, or None if the run is no longer in the cluster."""
        return self._if_ours(self.cluster.get(CONFIG_MAPS, self.run))

    def create(self, secret: dict[str, str], to_send: int, *, is_listed: bool = True) -> None:
        """With data to send, the workload is left for later, so that it holds no GPU meanwhile."""
        notes = {labels.IDENTITY: self._identity, **engine_notes(self.plan)}
        notes |= {self._reader: "", labels.UNLAUNCHED: ""}
        notes |= {} if is_listed else {labels.UNLISTED: ""}
        config_map = self.cluster.create(
            *supporting.config_map(self.run, shared_record(self.record), notes)
        )
        if self._if_ours(config_map) is None and self.annotations() is None:
            message = f"Something else in the namespace is already called {self.run}."
            raise Error("refused", message, "Start it again: each run draws a new name.")
        self._create(supporting_objects(self.plan, self.run, secret, to_send))
        if not to_send:
            self.launch(self.plan.engine)

    def launch(self, engine: str) -> None:
        self._create(KINDS[engine].workloads(self.plan, self.run))
        self._annotate({labels.UNLAUNCHED: None})

    def change_engine(self, old: str, new: str) -> None:
        self._annotate({labels.ENGINE: new, labels.UNLAUNCHED: ""})
        self._delete(KINDS[old].workloads(self.plan, self.run))
        self.launch(new)

    def has_workload(self, engine: str) -> bool:
        planned = KINDS[engine].workloads(self.plan, self.run)
        return all(self.cluster.get(r, body["metadata"]["name"]) for r, body in planned)

    def delete_workloads(self) -> None:
        for engine in filter(None, (self.plan.engine, self.plan.fallback)):
            self._delete(KINDS[engine].workloads(self.plan, self.run))

    def keep_workloads(self) -> None:
        """Called in place of deleting them, if the plan asks for that."""

    def add_file_server(self) -> None:
        self._create([supporting.file_server(self.plan, self.run, f"-{secrets.token_hex(2)}")])

    def file_servers(self) -> list[str]:
        selector = f"{labels.selector(self.run)},{labels.PART}={labels.FILE_SERVER}"
        jobs = self.cluster.listing(JOBS, labelSelector=selector)["items"]
        return [job["metadata"]["name"] for job in jobs]

    def pods(self) -> list[Object]:
        return list(self.cluster.listing(PODS, labelSelector=labels.selector(self.run))["items"])

    def join(self) -> None:
        """Keep the results there until this home folder has collected them too."""
        self._annotate({self._reader: ""})

    def leave(self, ended: str) -> None:
        """The last to collect the results clears up. A run in a store stays listed."""
        notes = self.annotations() and self._annotate({self._reader: None, labels.ENDED: ended})
        is_last = notes and not any(key.startswith(labels.READER) for key in notes)
        if is_last and self.plan.store:
            self._delete_all_that_runs()
            self._drop_credentials()
        elif is_last:
            self.remove()

    def _drop_credentials(self) -> None:
        """The Secret stays for the sake of keepers, which need neither the code nor S3's keys."""
        if secret := self.cluster.get(SECRETS, self.run):
            setup = _setup_in(secret)
            setup["s3"] = {k: v for k, v in (setup["s3"] or {}).items() if k in ("url", "endpoint")}
            data = {layout.RUNTIME.name: secret["data"][layout.RUNTIME.name]}
            data[layout.SETUP.name] = base64.b64encode(json.dumps(setup).encode()).decode()
            self.cluster.delete(SECRETS, self.run)
            self._create([supporting.secret(self.run, data)])

    def remove(self) -> None:
        """By name, as the garbage collector can be slow, and the anchor last."""
        if self.annotations() is None:
            return
        self._delete_all_that_runs()
        self.cluster.delete(SECRETS, self.run)
        if self.plan.claim_bytes:
            self.cluster.delete(CLAIMS, self.run)
        self.cluster.delete(CONFIG_MAPS, self.run)

    def _delete_all_that_runs(self) -> None:
        self.delete_workloads()
        for name in self.file_servers():
            self.cluster.delete(JOBS, name)
        self._delete(supporting.network(self.plan, self.run))

    def _config_map(self) -> Object:
        """As an owner."""
        if self._owner is None:
            self.annotations()
        if self._owner is None:
            raise Error("results-lost", f"{self.run} is no longer in the cluster.", "Run it again.")
        return self._owner

    def _create(self, planned: list[Planned]) -> None:
        owner = self._config_map()
        for resource, body in planned:
            body["metadata"]["ownerReferences"] = [owner]
            self.cluster.create(resource, body)

    def _delete(self, planned: list[Planned]) -> None:
        for resource, body in planned:
            self.cluster.delete(resource, body["metadata"]["name"])

    def _annotate(self, changes: dict[str, Any]) -> dict[str, str] | None:
        patch = {"metadata": {"annotations": changes}}
        return self._if_ours(self.cluster.patch(CONFIG_MAPS, self.run, patch))

    def _if_ours(self, config_map: Object | None) -> dict[str, str] | None:
        notes: dict[str, str] = config_map["metadata"].get("annotations", {}) if config_map else {}
        if not config_map or notes.get(labels.IDENTITY) != self._identity:
            return None
        uid = config_map["metadata"]["uid"]
        self._owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": self.run, "uid": uid}
        return notes
