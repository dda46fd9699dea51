"""What the user's code can ask of the job around it. All of it is harmless outside one."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Error
from . import event_stream, events
from .events import Event, Finding
from .files import make_folder
from .interruption import Interruption
from .launch import TRAINING_ROLES, Launch
from .masking import Masker
from .resumed import BlobReader, Inheritance, curve_events

STEP_LIMIT = 2**53  # from here on, a float cannot hold every whole number


@dataclass(frozen=True)
class Replica:
    """The place of one process in its job. The defaults are those outside a job."""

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
        self.launch = launch
        self.local_rank = local_rank
        self.masker = masker
        self.replica = _replica_of(launch, local_rank)
        self.results = Path(launch.results)
        self.last_steps: dict[str, int] = {}  # by metric
        self.last_values: dict[str, float] = {}  # by metric
        self.epochs_reported = 0
        self.on_code_end: list[Callable[[Mapping[str, Any]], None]] = []
        # Set while a notebook runs, as it keeps what its cells display. None clears the output.
        self.on_display: Callable[[dict[str, Any] | None], None] | None = None
        self.inheritance: Inheritance | None = None  # from the run that this one resumes
        self.interruption = Interruption()
        # In the chief: stores values with their blobs in a folder, and returns their manifest.
        self.store_values: Callable[[dict[str, Any], Path], dict[str, Any]] | None = None
        self._stdout = sys.stdout
        self._descriptor = os.dup(1)  # the code may redirect its own
        self._lock = threading.RLock()
        self._reported_messages: set[str] = set()

    @property
    def cache_suffix(self) -> str:
        """What this process adds to the name of a cache file, so that no two write the same."""
        return "" if self.replica.is_chief else f".{self.replica.name}.{self.local_rank}"

    def emit(self, event: Event) -> None:
        """Send an event to the supervisor."""
        with self._lock:
            if not self._stdout.closed:
                self._stdout.flush()  # keeps prints and displays in order
            self.emit_at_once(event)

    def emit_at_once(self, event: Event) -> None:
        """Send an event without taking any lock, as the code may have been halted holding it."""
        event_stream.write_all(self._descriptor, event_stream.encode(self.launch.token, event))

    def inherit(self, inheritance: Inheritance, blobs: BlobReader) -> None:
        """Go on from an earlier run. The chief's curves begin with that run's."""
        self.inheritance = inheritance
        for event in curve_events(inheritance, blobs):
            if self.replica.is_chief and not self.launch.attempt:
                self.emit(event)
            if not inheritance.has_fits:  # a `fit` knows better where they stood
                self.last_steps.update({name: step for name, (step, _) in event.points.items()})

    def finding(self, code: str, message: str, hint: str) -> None:
        """Report a finding, unless this process has reported the same message before."""
        if message not in self._reported_messages:
            self._reported_messages.add(message)
            self.emit(events.FindingAdded(Finding(code, message, hint)))

    def log(
        self,
        values: dict[str, float],
        step: int | None,
        *,
        by_fit: bool = False,
        by_trainer: bool = False,
    ) -> None:
        """Report a point of each metric. Only the first process of a replica does."""
        if self.local_rank != 0:
            return
        with self._lock:
            points = {}
            for name, value in values.items():
                own_step = self.last_steps.get(name, 0) + 1 if step is None else step
                self.last_steps[name] = own_step
                points[name] = (own_step, value)
            self.last_values.update(values)
            self.emit(events.MetricsLogged(points, by_fit, by_trainer=by_trainer))

    def end_code(self, results: Mapping[str, Any]) -> None:
        """Give the code's variables, or what its function has returned, to those that wait."""
        for callback in self.on_code_end:
            callback(results)


def _replica_of(launch: Launch, local_rank: int) -> Replica:
    me = launch.me
    rank = None
    if me.role in TRAINING_ROLES:
        rank = launch.trainers.index(me.addresses[local_rank])
    return Replica(
        role=me.role,
        index=me.index,
        count=sum(peer.role == me.role for peer in launch.peers),
        is_chief=launch.is_chief_replica and local_rank == 0,
        rank=rank,
        world_size=len(launch.trainers),
    )


def replica() -> Replica:
    """Return this process's place in its job, with `role`, `is_chief`, `rank` and more.

    `index` and `count` are among the replicas of its `role`. `rank` and `world_size` are among all
    the processes that train. Outside a job, it is the only worker, and so the chief.
    """
    return Job.current.replica if Job.current else Replica()


def checkpoint_dir() -> Path:
    """Return a folder that the replicas share and that lasts through retries and `resume`.

    Outside a job it is a temporary folder, the same for the life of the process.
    """
    if Job.current:
        folder = Job.current.results / "checkpoints"
        return make_folder(folder.readlink() if folder.is_symlink() else folder)  # to a claim
    return Path(_temporary_folder().name)


@functools.cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="mltrain-checkpoints-")


def log(values: dict[str, Any] | None = None, /, *, step: int | None = None, **more: Any) -> None:
    """Record numbers, as in `mlt.log(val_loss=0.1, step=3)`.

    Without `step`, each name counts on from its last one. A mapping can hold names that are
    not identifiers.
    """
    given = {**(values or {}), **more}
    numbers = {str(name): _as_number(name, value) for name, value in given.items()}
    if step is not None:
        if not _as_number("step", step).is_integer() or abs(step) >= STEP_LIMIT:
            raise Error("bad-metric", f"`step` is {step!r}.", "Pass a whole number.")
        step = int(step)
    if Job.current:
        Job.current.log(numbers, step)


def _as_number(name: str, value: Any) -> float:
    """Return a logged value as a float, or raise. Text is refused even if it spells a number."""
    if not isinstance(value, (str, bytes)):
        with contextlib.suppress(TypeError, ValueError):
            return float(value)
    raise Error(
        "bad-metric",
        f"`mlt.log` takes single numbers, but `{name}` is a {type(value).__name__}.",
        "Reduce it to one number, or use `mlt.log_table`. Inside `tf.function` a tensor has no "
        "value yet: return it and log it outside.",
    )
