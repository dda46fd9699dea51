"""What the engine and its pods agree on: folders, ports, variables and the run's set-up."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import serialization
from ..job_config import JobConfig, ReplicaPlan
from ..objective import Objective
from ..serialization import INLINE
from ..spaces import Point, Space

SECRET = Path("/mltrain/run")
RUNTIME, SETUP, SMALL_BLOBS = SECRET / "runtime.zip", SECRET / "setup.json", SECRET / "blobs.zip"
USER_SECRETS = Path("/mltrain/secrets")
LOCAL = Path("/mltrain/local")  # lasts as long as the pod
FOLDER, OWN_STORE = LOCAL / "folder", LOCAL / "depot"
CLAIM = Path("/mltrain/claim")
FILES = "artifacts/files"  # among a run's results: what the chief wrote in its folder

COORDINATOR_PORT, FILE_SERVER_PORT, FIRST_TRAINING_PORT = 2220, 2221, 2222

# These depend on the engine, which may change after the Secret has been made.
ROLE, INDEX, ADDRESS = "MLTRAIN_POD_ROLE", "MLTRAIN_POD_INDEX", "MLTRAIN_POD_ADDRESS"
CHIEF = "MLTRAIN_POD_LEADER"
MAY_RESTART = "MLTRAIN_POD_MAY_RESTART"
FAILURE_STATUS = "MLTRAIN_POD_FAILURE_STATUS"
# The trials of a search share its Secret. These are the workload's name, and the point's words.
TRIAL, POINT = "MLTRAIN_POD_TRIAL", "MLTRAIN_POD_POINT"
# The steps of a Workflow share its Secret too. These are its name, a key of `Setup.steps`, and
# that key with the number of an item, if it has one.
WORKFLOW, STEP, TASK = "MLTRAIN_POD_WORKFLOW", "MLTRAIN_POD_STEP", "MLTRAIN_POD_TASK"
# What a gate tells Argo: whether its condition holds, and the numbers of its items.
HOLDS_FILE, ITEMS_FILE = LOCAL / "holds", LOCAL / "items"
JOB_HAS_FAILED = 3  # the exit status which says that another pod would not help


@dataclass
class JobSetup:
    config: JobConfig = field(metadata=INLINE)
    replicas: list[ReplicaPlan]
    bundle: str
    workdir: str | None
    moved_from: str
    space: Space | None
    objective: Objective | None


@dataclass
class Setup(JobSetup):
    run: str
    token: str
    keeper: str | None
    keeper_key: str
    s3: dict[str, Any] | None
    steps: dict[str, JobSetup] | None = None

    @property
    def trial(self) -> str | None:
        return trial_key(os.environ[TRIAL]) if self.space and TRIAL in os.environ else None

    @property
    def name(self) -> str:
        """Of the run that this pod belongs to."""
        whole = f"{os.environ[WORKFLOW]}-{os.environ[TASK]}" if STEP in os.environ else self.run
        return f"{whole}-{self.trial}" if self.trial else whole

    @property
    def paths(self) -> Paths:
        return (
            self.paths_of(os.environ[TASK], self.trial)
            if STEP in os.environ
            else Paths(self.run, self.trial)
        )

    def paths_of(self, task: str, trial: str | None = None) -> Paths:
        """Of any task of this pod's Workflow."""
        return Paths(stored_as(self.run, os.environ[WORKFLOW], task), trial)

    @property
    def point(self) -> Point:
        return self.space.read(os.environ[POINT].split()) if self.space else {}

    @property
    def folder(self) -> Path:
        """Where the code runs."""
        return FOLDER / (self.workdir or "")

    @property
    def moved_to(self) -> Path:
        """What stands in for the notebook's folder."""
        return FOLDER if self.folder.is_relative_to(FOLDER) else self.folder

    @classmethod
    def read(cls) -> Setup:
        setup = json.loads(SETUP.read_bytes())
        return serialization.from_json(
            cls, {**setup, **(setup["steps"][os.environ[STEP]] if STEP in os.environ else {})}
        )


def stored_as(run: str, workflow: str, task: str) -> str:
    """A schedule is one run to the store, with many Workflows."""
    return f"{run}/{workflow}/{task}"


def trial_key(workload: str) -> str:
    return workload.rpartition("-")[2]


class Paths:
    """Where things are in a depot."""

    BLOBS, USES, RUNS = "blobs/", "uses/", "runs/"

    def __init__(self, run: str, trial: str | None = None) -> None:
        self.run = f"{self.RUNS}{run}/" + (f"trials/{trial}/" if trial else "")
        self.index = f"{self.RUNS}{run}/index/"  # a search's trials, for other machines
        self.uses = f"{self.USES}{run}.json"  # keeps the run's blobs from being cleaned away
        self.best = f"{self.run}best.json"  # the key of a step's best trial
        self.attempt = f"{self.run}attempt.json"
        self.marks = f"{self.run}marks/"
        self.outcome = f"{self.marks}outcome.json"

    def journals(self, replica: str) -> str:
        return f"{self.run}journals/{replica}/"

    def has_come(self, replica: str) -> str:
        return f"{self.marks}{replica}"

    def has_left(self, replica: str) -> str:
        return f"{self.marks}{replica}.left"
