"""A job for a cluster, as plain data that holds no credentials and does not depend on its name."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ...records.snapshot import from_known_fields
from .client.kubeconfig import Target
from .client.resources import Object


@dataclass
class ClusterPlan:
    engine: str
    replicas: list[dict[str, Any]]
    target: dict[str, Any] = field(default_factory=dict)
    foreign: dict[str, str] | None = None  # the name and uid of a job that we did not make
    fallback: str | None = None  # if nothing turns out to be behind the engine's API
    patches_runtime: bool = False  # TrainJob from Trainer 2.2 on
    framework: str = ""
    mode: str = ""
    templates: dict[str, Object] = field(default_factory=dict)  # by role
    retries: int = 0
    restart_policy: str | None = None
    timeout: float | None = None
    start_timeout: float = 0
    queue: str | None = None
    workdir: str | None = None
    moved_from: str = ""
    store: str | None = None
    claim_bytes: int | None = None  # with no store: room for the results, if claims can be had
    has_policy: bool = False
    keep_warm: float | None = None
    search: dict[str, Any] | None = None  # the rest is then the plan of each trial
    # Of a trial: the name of its workload, and its point as the pods are told it.
    workload: str | None = None
    point_words: str = ""
    # Of a pipeline on Argo: whose objects it uses, which are a schedule's if that has started it.
    owner: str | None = None
    workflow: str | None = None
    account: str | None = None  # that of its pods
    stored_as: str | None = None  # of one of its steps
    # Of a spec: its kind if we applied it, and where its metrics are. See manifests.collector.
    applied: str | None = None
    collector: dict[str, Any] | None = None
    event_folder: str | None = None

    @classmethod
    def of(cls, stored: dict[str, Any]) -> ClusterPlan:
        plan: ClusterPlan = from_known_fields(cls, stored)
        return plan

    @property
    def place(self) -> Target:
        return Target(**self.target)

    @property
    def chief(self) -> str:
        return str(self.replicas[0]["name"])

    @property
    def counts(self) -> dict[str, int]:
        """Replicas by role, the leader's first."""
        return {replica["role"]: replica["index"] + 1 for replica in self.replicas}

    @property
    def uses_s3(self) -> bool:
        return bool(self.store and self.store.startswith("s3://"))

    @property
    def shared_claim(self) -> tuple[str, str] | None:
        """The store's claim, and the folder in it."""
        if not self.store or self.uses_s3:
            return None
        claim, _, folder = self.store.removeprefix("pvc://").partition("/")
        return claim, folder.strip("/") or "mltrain"
