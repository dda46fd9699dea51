"""What a run's pods are told about it."""

from __future__ import annotations

import json
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from ..job_config import JobConfig, ReplicaPlan
from ..objective import Objective
from ..serialization import INLINE, from_json, stored_as
from ..spaces import Point, Space
from . import layout
from .layout import Paths


@dataclass
class JobSetup:
    """The part of a set-up that the steps of a Workflow do not share."""

    config: JobConfig = field(metadata=INLINE)
    replicas: list[ReplicaPlan]  # the first is the chief
    bundle: str  # the digest of its manifest
    workdir: str | None
    moved_from: str  # the folder that the run was started in
    space: Space | None  # these two are for a search
    objective: Objective | None


@dataclass
class Setup(JobSetup):
    """What a run's pods are told, as `setup.json` in its Secret."""

    run: str
    token: str
    # With a store there is no file server. The key is what a replica shows it.
    file_server_host: str | None = field(metadata=stored_as("keeper"))
    file_server_key: str = field(metadata=stored_as("keeper_key"))
    signing_key: str  # for the run's files in the store
    # "url", and the notebook's "endpoint" and "region". If it lends its keys to the pods, also
    # "key", "secret" and "token", and the "run" that they are for.
    s3: dict[str, str] | None
    steps: dict[str, JobSetup] | None = None
    password: str = field(default_factory=secrets.token_hex, repr=False)  # see `Launch`

    @classmethod
    def read(cls) -> Setup:
        """Read this pod's set-up. In a Workflow, that of its step replaces the shared one."""
        stored = json.loads(layout.SETUP.read_bytes())
        if layout.STEP in os.environ:
            stored |= stored["steps"][os.environ[layout.STEP]]
        return from_json(cls, stored)

    @property
    def chief(self) -> ReplicaPlan:
        return self.replicas[0]

    @property
    def own_replica(self) -> ReplicaPlan:
        """The replica that this pod runs."""
        role = os.environ.get(layout.ROLE)
        candidates = [replica for replica in self.replicas if role in (None, replica.role)]
        return candidates[int(os.environ[layout.INDEX])]

    @property
    def trial(self) -> str | None:
        """The key of the trial that this pod belongs to, if any."""
        if self.space and layout.TRIAL in os.environ:
            return layout.trial_key(os.environ[layout.TRIAL])
        return None

    @property
    def name(self) -> str:
        """The name of the job, step or trial that this pod belongs to."""
        name = self.run
        if layout.STEP in os.environ:
            name = f"{os.environ[layout.WORKFLOW]}-{os.environ[layout.TASK]}"
        return f"{name}-{self.trial}" if self.trial else name

    @property
    def paths(self) -> Paths:
        """Where the store has the files of that job, step or trial."""
        if layout.STEP in os.environ:
            return self.paths_of(os.environ[layout.TASK], self.trial)
        return Paths(self.run, self.trial)

    def paths_of(self, task: str, trial: str | None = None) -> Paths:
        """Return where the store has the files of any task of this pod's Workflow."""
        return Paths(layout.stored_as(self.run, os.environ[layout.WORKFLOW], task), trial)

    @property
    def point(self) -> Point:
        """The values of this pod's trial. Outside a search there are none."""
        return self.space.read(os.environ[layout.POINT].split()) if self.space else {}

    @property
    def folder(self) -> Path:
        """The folder that the code runs in."""
        return layout.FOLDER / (self.workdir or "")

    @property
    def moved_to(self) -> Path:
        """The folder that stands in for the notebook's."""
        return layout.FOLDER if self.folder.is_relative_to(layout.FOLDER) else self.folder
