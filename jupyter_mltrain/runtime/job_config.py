"""What every replica of a job is told. A plan, a pod's `Setup` and a `Launch` carry it whole."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Any


class Mode(str, enum.Enum):
    """How the processes of a job work together."""

    DATA_PARALLEL = "data-parallel"  # we split Keras's batches and average the gradients
    PLAIN = "plain"  # every process is told its peers and runs the code
    COORDINATOR = "coordinator"  # the chief runs the code; workers and ps serve it


@dataclass(frozen=True)
class JobConfig:
    """The configuration of a job. It is stored and shared, so it holds no secrets."""

    framework: str = ""  # empty for a job that something else made
    mode: Mode = Mode.PLAIN
    # Each of the rest is filled from the option of the same name. To bring another option to the
    # replicas, add a field with a default here.
    retries: int = 0
    timeout: float | None = None  # counts from when the replicas first start
    start_timeout: float = 0  # how long to wait for the other replicas; 0 sets no limit
    keep_warm: float | None = None
    strategy: str = "auto"
    batch_norm: str = "sync"
    input: str = "same"
    no_watch: bool = False
    stall_after: float = 60
    require: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)

    @staticmethod
    def migrate(stored: dict[str, Any]) -> dict[str, Any]:
        """Fill in the two values that the first release left empty where they did not apply."""
        return stored | {
            "mode": stored.get("mode") or Mode.PLAIN.value,
            "start_timeout": stored.get("start_timeout") or 0,
        }


@dataclass(frozen=True)
class ReplicaPlan:
    """One replica of a job. Of a job that something else made, only the first three are known."""

    name: str
    role: str
    index: int  # among the replicas of its role
    processes: int = 1
    threads: int | None = None  # for each process
    gpus: int = 0
    has_own_devices: bool = False  # its pod asks for a GPU in some way, perhaps without `--gpus`
    memory: int | None = None  # the limit in bytes, where no container enforces one
