"""What the user's code can ask of the job around it. All of it is harmless outside one."""

from __future__ import annotations

import functools
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Error
from . import event_stream
from .files import make_folder
from .launch import TRAINING_ROLES, Launch
from .masking import Masker


@dataclass(frozen=True)
class Replica:
    role: str = "worker"
    index: int = 0  # among the replicas of this role
    count: int = 1  # replicas of this role
    is_chief: bool = True  # true in one process of the job: the one whose outputs come back
    rank: int | None = 0  # among all training processes; None for a ps or an evaluator
    world_size: int = 1  # training processes

    @property
    def name(self) -> str:
        return f"{self.role}-{self.index}"


class Job:
    """The job that this process belongs to."""

    current: Job | None = None

    def __init__(self, launch: Launch, local_rank: int, masker: Masker) -> None:
        me = launch.me
        self.launch, self.local_rank, self.masker = launch, local_rank, masker
        self.replica = Replica(
            role=me.role,
            index=me.index,
            count=sum(peer.role == me.role for peer in launch.peers),
            is_chief=launch.is_chief_replica and local_rank == 0,
            rank=launch.trainers.index(me.addresses[local_rank])
            if me.role in TRAINING_ROLES
            else None,
            world_size=len(launch.trainers),
        )
        self.results = Path(launch.results)
        self.last_steps: dict[str, int] = {}
        self.epochs_reported = 0
        # In a notebook, which keeps what its cells display. None clears the cell's output.
        self.on_display: Callable[[dict[str, Any] | None], None] | None = None
        self._stdout = sys.stdout
        self._descriptor = os.dup(1)  # the code may redirect its own
        self._lock = threading.RLock()
        self._reported: set[str] = set()

    @property
    def cache_suffix(self) -> str:
        return "" if self.replica.is_chief else f".{self.replica.name}.{self.local_rank}"

    def emit(self, kind: str, /, **fields: Any) -> None:
        with self._lock:
            if not self._stdout.closed:
                self._stdout.flush()  # keeps prints and displays in order
            data = event_stream.encode(self.launch.token, event_stream.event(kind, **fields))
            event_stream.write_all(self._descriptor, data)

    def finding(self, code: str, message: str, hint: str) -> None:
        if message not in self._reported:
            self._reported.add(message)
            self.emit("finding", code=code, message=message, hint=hint)

    def log(self, values: dict[str, float], step: int | None, **marks: bool) -> None:
        if self.local_rank:
            return
        with self._lock:
            points = {}
            for name, value in values.items():
                self.last_steps[name] = self.last_steps.get(name, 0) + 1 if step is None else step
                points[name] = (self.last_steps[name], event_stream.number(value))
            self.emit("metrics", points=points, **marks)


def replica() -> Replica:
    """This process's `role`, `index`, `count`, `is_chief`, `rank` and `world_size`."""
    return Job.current.replica if Job.current else Replica()


def checkpoint_dir() -> Path:
    """A folder that the replicas share and that lasts through retries.

    Outside a job it is a temporary folder, the same for the life of the process.
    """
    if Job.current:
        return make_folder(Job.current.results / "checkpoints")
    return Path(_temporary_folder().name)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="mltrain-checkpoints-")


def log(values: dict[str, Any] | None = None, /, *, step: int | None = None, **more: Any) -> None:
    """Record numbers, as in `mlt.log(val_loss=0.1, step=3)`.

    Without `step`, each name counts on from its last one. A mapping can hold names that are
    not identifiers.
    """
    numbers = {
        str(name): _number(name, value) for name, value in {**(values or {}), **more}.items()
    }
    if step is not None and not (_number("step", step).is_integer() and abs(step) < 2**53):
        raise Error("bad-metric", f"`step` is {step!r}.", "Pass a whole number.")
    if Job.current:
        Job.current.log(numbers, None if step is None else int(step))


def _number(name: str, value: Any) -> float:
    try:
        if not isinstance(value, (str, bytes)):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise Error(
        "bad-metric",
        f"`mlt.log` takes single numbers, but `{name}` is a {type(value).__name__}.",
        "Reduce it to one number, or use `mlt.log_table`. Inside `tf.function` a tensor has no "
        "value yet: return it and log it outside.",
    )
