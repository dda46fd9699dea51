"""Names each `fit`, finds the checkpoint that it goes on from, and writes its new ones.

A fit is one call that trains a model to its end, in whichever library.
"""

from __future__ import annotations

import collections
import json
import os
import time
import traceback
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import describe
from .. import checkpoints
from ..checkpoints import Header
from ..job import Job
from ..values.blobs import digest_of
from .checkpoint_budget import Budget

# A loop may call `fit` without end. Beyond these limits, only the latest keeps its checkpoint.
_ALWAYS_KEPT = 10
_MOST_KEPT = 1000
_MOST_KEPT_BYTES = 1 << 30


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


class Fits:
    """The checkpoints of all the fits of one process."""

    def __init__(self, job: Job) -> None:
        # A search may have thousands of short trials.
        is_trial = job.launch.objective is not None
        self.budget = Budget(has_advance=bool(job.launch.config.retries) or not is_trial)
        self.may_exist = bool(job.launch.attempt or job.inheritance)
        self._job = job
        self._folder = job.results / checkpoints.FOLDER
        self._calls: collections.Counter[str] = collections.Counter()
        self._claimed: set[Path] = set()
        # The weights that now differ from those that the earlier run's later fits began with.
        self._retrained: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._sizes: dict[Path, int] = {}  # of those that this process has written, in order

    def epochs_to_resume_with(self) -> int | None:
        """Return the epochs that `resume` asks of the `fit` that is being called, if it does."""
        inheritance = self._job.inheritance
        return inheritance.epochs.get(digest([call_sites(), 0])) if inheritance else None

    def name(self, data: Any, settings: dict[str, Any], epochs: int) -> Fit:
        """Name the `fit` that is being called. `data` and `settings` describe it as JSON data."""
        site = digest([call_sites(), self._job.replica.rank])
        data = digest(data)
        path = self._next_path(f"{site}-{digest([data, settings])}", checkpoints.SUFFIX)
        self._calls[site] += 1
        return Fit(path, site, data, settings, epochs, is_first_at_site=self._calls[site] == 1)

    def _next_path(self, name: str, suffix: str) -> Path:
        self._calls[f"{name}-"] += 1
        return self._folder / f"{name}-{self._calls[f'{name}-']}{suffix}"

    # Going on.

    def find(self, fit: Fit, weights: Sequence[Any]) -> tuple[Path, Header] | None:
        """Return the checkpoint that a `fit` goes on from. Say so if it must pass one over."""
        header = checkpoints.read_header(fit.path)
        found = (fit.path, header) if header else self._find_similar(fit, weights)
        if found is None:
            return None
        path, header = found
        self._claimed.add(path)
        if fit.epochs < header.epoch:
            reason = f"it asks for fewer epochs than the {header.epoch} in its checkpoint"
            self.start_afresh(weights, reason)
            return None
        is_inherited = header.run != self._job.launch.run
        if is_inherited and any(id(each) in self._retrained for each in weights):
            self.start_afresh(weights, "an earlier `fit` has changed the weights it starts from")
            return None
        if path != fit.path:
            fit.replaces = path
            self._report_differences(fit, header)
        if header.has_ended and fit.epochs > header.epochs:
            self._extend(weights, header)
        return found

    def _find_similar(self, fit: Fit, weights: Sequence[Any]) -> tuple[Path, Header] | None:
        """Return the checkpoint of this line, if it can only be of this `fit`, however changed."""
        inheritance = self._job.inheritance
        at_site = list(checkpoints.headers(self._job.results, fit.site))
        # One that has ended may be of a `fit` that the code has now skipped.
        candidates = [
            (path, header)
            for path, header in at_site
            if path not in self._claimed and path not in self._sizes
            if not header.has_ended or (inheritance and inheritance.has_new_parameters)
        ]
        if not candidates:
            return None
        if inheritance is None:  # going on might train on rows that are now held out
            self._report_changed_retry()
            return None
        _, header = candidates[0]
        is_only_one = len(at_site) == 1 and fit.is_first_at_site
        if is_only_one and (header.data == fit.data or not header.has_ended):
            return candidates[0]
        reason = f"{inheritance.run} has no checkpoint with its data and settings"
        self.start_afresh(weights, reason)
        return None

    def _report_changed_retry(self) -> None:
        self._job.finding(
            "not-resumed",
            "After the restart, `fit` started again from its first epoch: its data or settings "
            "differ from those of the checkpoint.",
            "Seed whatever splits or shuffles the data, or prepare the data in an earlier cell.",
        )

    def _extend(self, weights: Sequence[Any], header: Header) -> None:
        """Take note that a `fit` which had ended is asked for more epochs."""
        if header.epoch == header.epochs:
            self._note_retrained(weights)
            return
        self._job.finding(
            "not-resumed",
            f"`fit` trains no further: a callback had stopped it after epoch {header.epoch}.",
            "To train that model further, take it from the outputs and call `fit` again.",
        )

    def start_afresh(self, weights: Sequence[Any], reason: str) -> None:
        """Say why a `fit` does not go on from a checkpoint."""
        self._note_retrained(weights)
        self._job.finding(
            "not-resumed",
            f"`fit` started again from its first epoch: {reason}.",
            "The earlier run still has what it had trained, in its outputs or `partial_outputs`.",
        )

    def _note_retrained(self, weights: Sequence[Any]) -> None:
        self._retrained.update({id(each): each for each in weights})

    def _report_differences(self, fit: Fit, header: Header) -> None:
        names = sorted(fit.settings.keys() | header.settings.keys())
        changed = [
            f"`{name}`" for name in names if fit.settings.get(name) != header.settings.get(name)
        ]
        if fit.data != header.data:
            changed.append("data")
        self._job.finding(
            "resumed-with-changes",
            f"`fit` goes on after epoch {header.epoch}, with changes to: {', '.join(changed)}.",
            "The changes apply only to the later epochs. Clone the run to apply them to all.",
        )

    # Saving.

    def write(
        self,
        fit: Fit,
        epoch: int,
        saved: Any,
        model: dict[str, Any] | None,
        *,
        has_ended: bool,
        other_bytes: int = 0,
    ) -> None:
        """Replace the checkpoint of a `fit`, and remove what that makes needless.

        `other_bytes` is the size of the files that the checkpoint names.
        """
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
        self._sizes[fit.path] = fit.path.stat().st_size + other_bytes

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
        f"A checkpoint could not be saved, so `fit` trains on without them: {describe(error)}",
        "If the run ends early, it resumes from its last checkpoint, or else from its start.",
    )


def digest(facts: Any) -> str:
    return digest_of(json.dumps(facts, sort_keys=True).encode())[:16]


def call_sites() -> list[tuple[str, int]]:
    """Return the lines of the code that have led to this call, wherever its files are."""
    sites = []
    for frame, line in traceback.walk_stack(None):
        module = str(frame.f_globals.get("__name__"))
        if module == "jupyter_mltrain.runtime.execution.worker":  # the rest is how it started
            break
        if not module.startswith("jupyter_mltrain."):
            sites.append((os.path.basename(frame.f_code.co_filename), line))  # noqa: PTH119
    return sites
