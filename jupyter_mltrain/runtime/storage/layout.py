"""What the back end and its pods agree on: folders, ports, variables and the run's set-up."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import serialization
from ..job_config import JobConfig, ReplicaPlan
from ..objective import Objective
from ..serialization import INLINE, from_json
from ..spaces import Point, Space

# Where the run's Secret is mounted, and what it holds.
SECRET = Path("/mltrain/run")
RUNTIME = SECRET / "runtime.zip"
SETUP = SECRET / "setup.json"
SMALL_BLOBS = SECRET / "blobs.zip"

# The pod's own volume, which lasts as long as the pod.
LOCAL = Path("/mltrain/local")
FOLDER = LOCAL / "folder"  # stands in for the notebook's folder
OWN_STORE = LOCAL / "depot"  # the run's files, where no claim is mounted
# What a step's condition tells Argo: whether it holds, and the numbers of its items.
HOLDS_FILE = LOCAL / "holds"
ITEMS_FILE = LOCAL / "items"

USER_SECRETS = Path("/mltrain/secrets")
CLAIM = Path("/mltrain/claim")
FILES = "artifacts/files"  # among a run's results: what the chief wrote in its folder

COORDINATOR_PORT = 2220
FILE_SERVER_PORT = 2221
FIRST_TRAINING_PORT = 2222

# These variables depend on the kind of workload, which may change after the Secret has been made.
ROLE = "MLTRAIN_POD_ROLE"
INDEX = "MLTRAIN_POD_INDEX"
ADDRESS = "MLTRAIN_POD_ADDRESS"
CHIEF = "MLTRAIN_POD_LEADER"
MAY_RESTART = "MLTRAIN_POD_MAY_RESTART"
FAILURE_STATUS = "MLTRAIN_POD_FAILURE_STATUS"

# The trials of a search share its Secret, so these tell them apart.
TRIAL = "MLTRAIN_POD_TRIAL"  # the name of the trial's workload
POINT = "MLTRAIN_POD_POINT"  # the words of its point

# The steps of a Workflow share its Secret too.
WORKFLOW = "MLTRAIN_POD_WORKFLOW"  # its name
STEP = "MLTRAIN_POD_STEP"  # a key of `Setup.steps`
TASK = "MLTRAIN_POD_TASK"  # that key, with the number of an item if it has one

JOB_HAS_FAILED = 3  # the exit status which says that another pod would not help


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
    file_server_host: str | None = field(metadata=serialization.stored_as("keeper"))
    file_server_key: str = field(metadata=serialization.stored_as("keeper_key"))
    s3: dict[str, Any] | None  # the arguments of `S3Store`
    steps: dict[str, JobSetup] | None = None

    @classmethod
    def read(cls) -> Setup:
        """Read this pod's set-up. In a Workflow, that of its step replaces the shared one."""
        stored = json.loads(SETUP.read_bytes())
        if STEP in os.environ:
            stored |= stored["steps"][os.environ[STEP]]
        return from_json(cls, stored)

    @property
    def chief(self) -> ReplicaPlan:
        return self.replicas[0]

    @property
    def trial(self) -> str | None:
        """The key of the trial that this pod belongs to, if any."""
        if self.space and TRIAL in os.environ:
            return trial_key(os.environ[TRIAL])
        return None

    @property
    def name(self) -> str:
        """The name of the job, step or trial that this pod belongs to."""
        name = f"{os.environ[WORKFLOW]}-{os.environ[TASK]}" if STEP in os.environ else self.run
        return f"{name}-{self.trial}" if self.trial else name

    @property
    def paths(self) -> Paths:
        """Where the store has the files of that job, step or trial."""
        if STEP in os.environ:
            return self.paths_of(os.environ[TASK], self.trial)
        return Paths(self.run, self.trial)

    def paths_of(self, task: str, trial: str | None = None) -> Paths:
        """Return where the store has the files of any task of this pod's Workflow."""
        return Paths(stored_as(self.run, os.environ[WORKFLOW], task), trial)

    @property
    def point(self) -> Point:
        """The values of this pod's trial. Outside a search there are none."""
        return self.space.read(os.environ[POINT].split()) if self.space else {}

    @property
    def folder(self) -> Path:
        """The folder that the code runs in."""
        return FOLDER / (self.workdir or "")

    @property
    def moved_to(self) -> Path:
        """The folder that stands in for the notebook's."""
        return FOLDER if self.folder.is_relative_to(FOLDER) else self.folder


def store_root() -> Path:
    """Return the folder in which this pod has the run's files."""
    return CLAIM if CLAIM.is_dir() else OWN_STORE


def stored_as(run: str, workflow: str, task: str) -> str:
    """Return a task's name in the store, to which a schedule is one run with many Workflows."""
    return f"{run}/{workflow}/{task}"


def trial_key(workload: str) -> str:
    """Return the key of a trial, given the name of its workload."""
    return workload.rpartition("-")[2]


class Paths:
    """Where an object store has the files of a run, or of one of its trials."""

    BLOBS = "blobs/"
    USES = "uses/"
    RUNS = "runs/"

    def __init__(self, run: str, trial: str | None = None) -> None:
        whole_run = f"{self.RUNS}{run}/"
        self.run = f"{whole_run}trials/{trial}/" if trial else whole_run
        self.index = f"{whole_run}index/"  # a search's trials, for other machines
        self.uses = f"{self.USES}{run}.json"  # keeps the run's blobs from being cleaned away
        self.best = f"{self.run}best.json"  # the key of a step's best trial
        self.attempt = f"{self.run}attempt.json"
        self.marks = f"{self.run}marks/"  # the outcome, and the replicas' markers
        self.outcome = f"{self.marks}outcome.json"

    def journals(self, replica: str) -> str:
        """Return the folder of a replica's output."""
        return f"{self.run}journals/{replica}/"

    def arrived_marker(self, replica: str) -> str:
        """Return the file which says that a replica has reached the store."""
        return f"{self.marks}{replica}"

    def left_marker(self, replica: str) -> str:
        """Return the file which says that a replica has stored all that it had."""
        return f"{self.marks}{replica}.left"
