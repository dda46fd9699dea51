"""Saves one fit with its library's own checkpoints, and finds the one that it goes on from.

The library writes a folder, and a `.fit` file that is written afterwards names it. Only the chief's
files last, so the other replicas send theirs to it, and get a copy of the whole to go on from.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .... import checkpoints
from ....files import link_or_copy, make_folder
from ... import fits
from .context import Context
from .group import CHIEF

UNLIMITED = 10**9  # the epochs of a fit that counts only steps

_FOLDER_SUFFIX = ".files"
_BEST = "best"  # within a folder: the code's own best checkpoint, which a lost pod takes with it
_ASKING_SECONDS = 2.0  # within an epoch, the workers ask the chief about this often
_COPIES_OF_TRAINED = 3  # as Adam has two moments


@dataclass
class Checkpoint:
    """A checkpoint as one worker has it."""

    folder: Path  # of the library's files
    state: dict[str, Any]  # what its adapter has added
    own_state: dict[str, Any]  # that of this worker; empty if the number of workers has changed
    reports: dict[str, Any]

    def put_back_best(self, path: Path) -> None:
        """Copy the code's own best checkpoint, a file or a folder, to this path."""
        kept = self.folder / _BEST
        path.parent.mkdir(parents=True, exist_ok=True)
        if kept.is_dir():
            shutil.rmtree(path, ignore_errors=True)
            shutil.copytree(kept, path)
        elif kept.exists():
            path.unlink(missing_ok=True)
            shutil.copyfile(kept, path)


class Checkpoints:
    """The checkpoints of one fit. Every worker calls each method, and the chief decides."""

    def __init__(
        self,
        context: Context,
        parameters: Iterable[Any],
        data: Any,
        settings: dict[str, Any],
        epochs: int,
    ) -> None:
        """`parameters` are those that are saved. The other three tell this fit from others."""
        self._job = context.job
        self._group = context.group
        self._fits = context.fits
        self._reporter = context.reporter
        self._is_chief = self._group.rank == CHIEF
        self._fit = self._fits.name(data, settings, epochs)
        parameters = [each for each in parameters if not torch.nn.parameter.is_lazy(each)]
        self._parameters = parameters
        self._shapes = fits.digest([list(each.shape) for each in parameters])
        self._bytes = sum(
            each.numel() * each.element_size() * (_COPIES_OF_TRAINED if each.requires_grad else 1)
            for each in parameters
        )
        self._has_failed = False
        self._save_seconds: float | None = None
        self._asked_at = time.monotonic()
        self._steps_since_asking = 0
        self._steps_between_asking = 1

    # Going on.

    def find(self) -> Checkpoint | None:
        """Return the checkpoint to go on from, with its files where this worker can read them."""
        if not self._fits.may_exist:
            return None
        saved = self._group.broadcast(self._read() if self._is_chief else None)
        if saved is None:
            return None
        folder = self._folder(saved["folder"])
        self._group.copy(folder, CHIEF, folder if self._holds_a_copy() else None)
        workers = saved["workers"]
        own_state = workers[self._group.rank] if len(workers) == self._group.size else {}
        return Checkpoint(folder, saved["state"], own_state, saved["reports"])

    def _read(self) -> dict[str, Any] | None:
        found = self._fits.find(self._fit, self._parameters)
        if found is None:
            return None
        saved: dict[str, Any] = pickle.loads(checkpoints.read_state(found[0]))
        folder = self._folder(saved["folder"])
        if saved["shapes"] != self._shapes:
            reason = "the checkpoint is of another model"
        elif not all((folder / name).exists() for name in saved["files"]):
            reason = "some files of the checkpoint are missing"
        else:
            return saved
        self._fits.start_afresh(self._parameters, reason)
        return None

    # Saving.

    def is_due_after_step(self) -> bool:
        """Tell whether to save within an epoch. Asking at every step would slow fast ones down."""
        self._steps_since_asking += 1
        return self._steps_since_asking >= self._steps_between_asking and self.is_due()

    def is_due(self, *, has_ended: bool = False) -> bool:
        """Tell whether the time spent on training allows a checkpoint."""
        if self._has_failed:
            return False
        now = time.monotonic()
        seconds = max(now - self._asked_at, 1e-6)
        self._asked_at = now
        budget = self._fits.budget
        budget.earn(seconds)
        is_due = budget.allows(self._bytes, self._save_seconds, is_last=has_ended)
        steps = int(_ASKING_SECONDS * self._steps_since_asking / seconds)
        is_due, self._steps_between_asking = self._group.broadcast((is_due, steps))
        self._steps_since_asking = 0
        return bool(is_due)

    def save(
        self,
        write: Callable[[Path], None],
        state: dict[str, Any],
        own_state: dict[str, Any],
        *,
        best: str | None,
        epoch: int,
        has_ended: bool,
    ) -> None:
        """Have the library `write` its files in a folder. If that fails, the fit goes on."""
        began = time.monotonic()
        name = self._group.broadcast(f"{self._fit.path.stem}.{os.urandom(4).hex()}{_FOLDER_SUFFIX}")
        folder = self._folder(name)
        with self._fits.budget.spending():
            with self._noting_failure():
                write(make_folder(folder))
            workers = self._group.gather(own_state)
            self._collect_files(folder)
            if not any(self._group.gather(self._has_failed)) and self._is_chief:
                saved = {"state": state, "workers": workers, "reports": self._reporter.state()}
                with self._noting_failure():
                    self._keep_best(best, folder)
                    self._commit(folder, saved, epoch, has_ended=has_ended)
            self._has_failed = any(self._group.gather(self._has_failed))
            if self._has_failed or self._holds_a_copy():
                shutil.rmtree(folder, ignore_errors=True)
        self._asked_at = time.monotonic()
        self._save_seconds = self._asked_at - began

    def _collect_files(self, folder: Path) -> None:
        """Bring the other replicas' files, such as their shards, to the chief."""
        has_files = self._holds_a_copy() and any(folder.glob("*"))
        for rank, is_sender in enumerate(self._group.gather(has_files)):
            if is_sender:
                with self._noting_failure():
                    self._group.copy(folder, rank, folder if self._is_chief else None)

    def _keep_best(self, best: str | None, folder: Path) -> None:
        if best and Path(best).is_dir():
            shutil.copytree(best, folder / _BEST, copy_function=link_or_copy)
        elif best and Path(best).is_file():
            link_or_copy(best, folder / _BEST)

    def _commit(self, folder: Path, saved: dict[str, Any], epoch: int, *, has_ended: bool) -> None:
        """Make the folder the fit's checkpoint, and remove the folders that no checkpoint names."""
        files = [str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file()]
        saved |= {"folder": folder.name, "files": files, "shapes": self._shapes}
        size = sum((folder / name).stat().st_size for name in files)
        self._fits.write(self._fit, epoch, saved, None, has_ended=has_ended, other_bytes=size)
        for other in folder.parent.glob(f"*{_FOLDER_SUFFIX}"):
            path = other.with_name(other.name.partition(".")[0] + checkpoints.SUFFIX)
            if other != folder and (path == self._fit.path or not path.exists()):
                shutil.rmtree(other, ignore_errors=True)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._has_failed = True
            self._job.finding(*fits.not_saved(error))

    def _folder(self, name: str) -> Path:
        """Return where this replica has a checkpoint's files. Its processes share a disk."""
        launch = self._job.launch
        if launch.is_chief_replica:
            return self._job.results / checkpoints.FOLDER / name
        return Path(launch.scratch, launch.replica, name)

    def _holds_a_copy(self) -> bool:
        """Tell whether this is the process that looks after the files of another replica."""
        return self._job.local_rank == 0 and not self._is_chief
