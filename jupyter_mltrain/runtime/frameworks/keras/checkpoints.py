"""Names each `fit`, finds the checkpoint that it goes on from, and writes its new ones."""

from __future__ import annotations

import collections
import contextlib
import json
import numbers
import os
import time
import traceback
import weakref
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from ....errors import describe
from ... import checkpoints
from ...checkpoints import Header
from ...job import Job
from ...values.blobs import digest_of
from . import state
from .checkpoint_budget import Budget
from .stored_model import StoredModel

# A loop may call `fit` without end. Beyond these limits, only the latest keeps its checkpoint.
_ALWAYS_KEPT = 10
_MOST_KEPT = 1000
_MOST_KEPT_BYTES = 1 << 30
_SAMPLED_ROWS = 64


@dataclass
class Fit:
    """One call of `fit`.

    Counting calls would not tell them apart: the code may skip one whose result it finds on disk.
    """

    path: Path
    site: str  # see `Header` for these three
    data: str
    settings: dict[str, Any]
    epochs: int
    is_first_at_site: bool
    replaces: Path | None = None  # the checkpoint of other settings or data that it goes on from


class Checkpoints:
    """The checkpoints of all the fits of one process."""

    def __init__(self, job: Job) -> None:
        # A search may have thousands of short trials.
        is_trial = job.launch.objective is not None
        self.budget = Budget(has_advance=bool(job.launch.config.retries) or not is_trial)
        self.stored_model = StoredModel(job)
        self.may_exist = bool(job.launch.attempt or job.inheritance)
        self._job = job
        self._folder = job.results / checkpoints.FOLDER
        self._calls: collections.Counter[str] = collections.Counter()
        self._claimed: set[Path] = set()
        # The variables that now differ from those that the earlier run's later fits began with.
        self._retrained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._sizes: dict[Path, int] = {}  # of those that this process has written, in order

    def identify(self, model: Any, arguments: dict[str, Any]) -> Fit:
        """Name the `fit` that is being called, and give it the epochs that `resume` asks for."""
        site = _digest([_call_sites(), self._job.replica.rank])
        chiefs_site = _digest([_call_sites(), 0])
        if self._job.inheritance and chiefs_site in self._job.inheritance.epochs:
            arguments["epochs"] = self._job.inheritance.epochs[chiefs_site]
        parts = keras.tree.flatten([arguments.get("x"), arguments.get("y")])
        data = _digest([_fingerprint(part) for part in parts])
        settings = _settings(model, arguments)
        path = self._next_path(f"{site}-{_digest([data, settings])}", checkpoints.SUFFIX)
        self._calls[site] += 1
        epochs = int(arguments.get("epochs", 1))
        return Fit(path, site, data, settings, epochs, is_first_at_site=self._calls[site] == 1)

    def legacy_folder(self) -> Path:
        """Return a folder for tf-keras, the same on every worker whatever data each has."""
        return self._next_path(_digest(_call_sites()), "")

    def _next_path(self, name: str, suffix: str) -> Path:
        self._calls[f"{name}-"] += 1
        return self._folder / f"{name}-{self._calls[f'{name}-']}{suffix}"

    # Going on.

    def find(self, fit: Fit, model: Any) -> tuple[Path, Header] | None:
        """Return the checkpoint that a `fit` goes on from. Say so if it must pass one over."""
        header = checkpoints.read_header(fit.path)
        found = (fit.path, header) if header else self._find_similar(fit, model)
        if found is None:
            return None
        path, header = found
        self._claimed.add(path)
        if fit.epochs < header.epoch:
            self._start_afresh(model, f"it asks for fewer than the {header.epoch} that were done")
            return None
        is_inherited = header.run != self._job.launch.run
        if is_inherited and any(id(each) in self._retrained for each in model.variables):
            self._start_afresh(model, "an earlier `fit` has trained its weights further")
            return None
        if path != fit.path:
            fit.replaces = path
            self._report_differences(fit, header)
        if header.has_ended and fit.epochs > header.epochs:
            self._extend(model, header)
        return found

    def _find_similar(self, fit: Fit, model: Any) -> tuple[Path, Header] | None:
        """Return the checkpoint of this line, if it can only be of this `fit`, however changed."""
        inheritance = self._job.inheritance
        if inheritance is None:
            return None
        at_site = list(checkpoints.headers(self._job.results, fit.site))
        # One that has ended may be of a `fit` that the code has now skipped.
        candidates = [
            (path, header)
            for path, header in at_site
            if path not in self._claimed and path not in self._sizes
            if not header.has_ended or inheritance.has_new_parameters
        ]
        if not candidates:
            return None
        _, header = candidates[0]
        is_only_one = len(at_site) == 1 and fit.is_first_at_site
        if is_only_one and (header.data == fit.data or not header.has_ended):
            return candidates[0]
        self._start_afresh(model, f"{inheritance.run} has no checkpoint with its data and settings")
        return None

    def _extend(self, model: Any, header: Header) -> None:
        """Take note that a `fit` which had ended is asked for more epochs."""
        if header.epoch == header.epochs:
            self._note_retrained(model)
            return
        self._job.finding(
            "not-resumed",
            f"`fit` does not go on: a callback had stopped it after epoch {header.epoch}.",
            "To train that model further, take it from the outputs and call `fit` again.",
        )

    def _start_afresh(self, model: Any, reason: str) -> None:
        self._note_retrained(model)
        self._job.finding(
            "not-resumed",
            f"`fit` started again from its first epoch: {reason}.",
            "The earlier run still has what it had trained, in its outputs or `partial_outputs`.",
        )

    def _note_retrained(self, model: Any) -> None:
        self._retrained.update({id(variable): variable for variable in model.variables})

    def _report_differences(self, fit: Fit, header: Header) -> None:
        names = sorted(fit.settings.keys() | header.settings.keys())
        changed = [
            f"`{name}`" for name in names if fit.settings.get(name) != header.settings.get(name)
        ]
        if fit.data != header.data:
            changed.append("data")
        self._job.finding(
            "resumed-with-changes",
            f"`fit` goes on after epoch {header.epoch} with other {', '.join(changed)}.",
            "Its earlier epochs were trained as before. A clone trains all of them in the new way.",
        )

    # Saving.

    def write(
        self, fit: Fit, epoch: int, saved: Any, model: dict[str, Any] | None, *, has_ended: bool
    ) -> None:
        """Replace the checkpoint of a `fit`, and remove what that makes needless."""
        job = self._job
        header = Header(
            run=job.launch.run,
            time=time.time(),
            is_chiefs=job.replica.is_chief,
            site=fit.site,
            data=fit.data,
            settings=fit.settings,
            epoch=epoch,
            epochs=fit.epochs,
            has_ended=has_ended,
            model=model,
        )
        checkpoints.write(fit.path, header, saved)
        if fit.path not in self._sizes:
            self._make_room(fit, model)
        self._sizes[fit.path] = fit.path.stat().st_size

    def _make_room(self, fit: Fit, model: dict[str, Any] | None) -> None:
        if fit.replaces:
            fit.replaces.unlink(missing_ok=True)
        if self._job.replica.is_chief:
            checkpoints.remove_models(self._job.results, spare=model["folder"] if model else "")
        count = len(self._sizes)
        is_large = count > _ALWAYS_KEPT and sum(self._sizes.values()) > _MOST_KEPT_BYTES
        if is_large or count > _MOST_KEPT:
            previous, _ = self._sizes.popitem()
            previous.unlink(missing_ok=True)


def not_saved(error: Exception) -> tuple[str, str, str]:
    """Return the finding of a `fit` whose checkpoint has failed."""
    return (
        "no-checkpoint",
        f"`fit` goes on without checkpoints, as one failed: {describe(error)}",
        "If the run ends early, it resumes from its last checkpoint, or else from its start.",
    )


def _digest(facts: Any) -> str:
    return digest_of(json.dumps(facts, sort_keys=True).encode())[:16]


def _call_sites() -> list[tuple[str, int]]:
    """Return the lines of the code that have led to this call, wherever its files are."""
    sites = []
    for frame, line in traceback.walk_stack(None):
        module = str(frame.f_globals.get("__name__"))
        if module == "jupyter_mltrain.runtime.execution.worker":  # the rest is how it started
            break
        if not module.startswith("jupyter_mltrain."):
            sites.append((os.path.basename(frame.f_code.co_filename), line))  # noqa: PTH119
    return sites


def _settings(model: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the numbers that a `fit` is given, and the config of its optimizers, as JSON data."""
    settings: dict[str, Any] = {
        name: value
        for name, value in arguments.items()
        if isinstance(value, numbers.Real) and name not in ("epochs", "verbose")
    }
    for index, optimizer in enumerate(state.optimizers(model)):
        config: dict[str, Any] = {"optimizer": type(optimizer).__name__}
        with contextlib.suppress(Exception):  # a schedule of the user's may have no config
            config |= optimizer.get_config()
        config.pop("name", None)
        settings |= {f"{name}{index or ''}": value for name, value in config.items()}
    text = json.dumps(settings, default=lambda value: getattr(value, "tolist", str)())
    return dict(json.loads(text, parse_constant=str))


def _fingerprint(data: Any) -> Any:
    """Return the shape of an array and a checksum of some rows, or None for other data."""
    if not (hasattr(data, "__array__") and getattr(data, "shape", None)):
        return None
    checksum = None
    with contextlib.suppress(Exception):  # NumPy cannot read a tensor that is on a GPU
        rows = np.asarray(data[:: max(len(data) // _SAMPLED_ROWS, 1)])
        checksum = None if rows.dtype.hasobject else zlib.crc32(rows.tobytes())
    return list(map(str, data.shape)), checksum
