"""What the back end and its pods agree on: folders, ports, variables and paths in the store.

It imports nothing of ours, as the programs that start at each `exec` have to be quick.
"""

from __future__ import annotations

from pathlib import Path

# Where the run's Secret is mounted, and what it holds.
SECRET = Path("/mltrain/run")
RUNTIME = SECRET / "runtime.zip"
SETUP = SECRET / "setup.json"
SMALL_BLOBS = SECRET / "blobs.zip"
RENEWED_KEYS = SECRET / "s3-keys.json"  # only if the notebook lends keys to S3 that expire

# The pod's own volume, which lasts as long as the pod.
LOCAL = Path("/mltrain/local")
FOLDER = LOCAL / "folder"  # stands in for the notebook's folder
OWN_STORE = LOCAL / "depot"  # the run's files, as a replica or a file server with no claim has them
BOTO3 = LOCAL / "boto3"  # for the agent, if the image lacks it
# What a step's condition tells Argo: whether it holds, and the numbers of its items.
HOLDS_FILE = LOCAL / "holds"
ITEMS_FILE = LOCAL / "items"

USER_SECRETS = Path("/mltrain/secrets")
CLAIM = Path("/mltrain/claim")

# Among a run's results.
FILES = "artifacts/files"  # what the chief wrote in its folder
REPLICA_FILES = "artifacts/replica-files"  # has a folder for what each other replica wrote
CHECKPOINTS = "checkpoints/"

COORDINATOR_PORT = 2220
FILE_SERVER_PORT = 2221
FIRST_TRAINING_PORT = 2222

# These variables depend on the kind of workload, which may change after the Secret has been made.
ROLE = "MLTRAIN_POD_ROLE"  # without it, the index counts the replicas of all roles
INDEX = "MLTRAIN_POD_INDEX"
ADDRESS = "MLTRAIN_POD_ADDRESS"
CHIEF = "MLTRAIN_POD_LEADER"
MAY_RESTART = "MLTRAIN_POD_MAY_RESTART"
FAILURE_STATUS = "MLTRAIN_POD_FAILURE_STATUS"
APART_FROM_CHIEF = "MLTRAIN_POD_APART"  # the chief is in another Job

# The trials of a search share its Secret, so these tell them apart.
TRIAL = "MLTRAIN_POD_TRIAL"  # the name of the trial's workload
POINT = "MLTRAIN_POD_POINT"  # the words of its point

# The steps of a Workflow share its Secret too.
WORKFLOW = "MLTRAIN_POD_WORKFLOW"  # its name
STEP = "MLTRAIN_POD_STEP"  # a key of `Setup.steps`
TASK = "MLTRAIN_POD_TASK"  # that key, with the number of an item if it has one

JOB_HAS_FAILED = 3  # the exit status which says that another pod would not help


def store_root() -> Path:
    """Return the folder in which a file server has the run's files."""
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
        # The blobs that hold credentials, which no other run can use. Its steps share them.
        self.inputs = f"{self.RUNS}{run.partition('/')[0]}/.inputs/"
        self.uses = f"{self.USES}{run}.json"  # keeps the run's blobs from being cleaned away
        self.best = f"{self.run}best.json"  # the key of a step's best trial
        self.attempt = f"{self.run}attempt.json"
        self.marks = f"{self.run}marks/"  # the outcome, and the replicas' markers
        self.outcome = f"{self.marks}outcome.json"
        self.chief_has_stored = f"{self.marks}results.stored"  # the others' files may follow

    def journals(self, replica: str) -> str:
        """Return the folder of a replica's output."""
        return f"{self.run}journals/{replica}/"

    def arrived_marker(self, replica: str) -> str:
        """Return the file which says that a replica has reached the store."""
        return f"{self.marks}{replica}"

    def sending_marker(self, replica: str) -> str:
        """Return the file which says that a replica has files to store before it leaves."""
        return f"{self.marks}{replica}.sending"

    def left_marker(self, replica: str) -> str:
        """Return the file which says that a replica has stored all that it had."""
        return f"{self.marks}{replica}.left"
