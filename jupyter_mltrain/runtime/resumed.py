"""What a resumed job takes over from the run before it: checkpoints, files and curves.

They travel as blobs of the bundle, so they reach a pod as any input does.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from . import checkpoints, events
from .files import make_folder, write_atomically
from .launch import Launch
from .storage import object_store
from .storage.layout import FILES


class BlobReader(Protocol):
    def read(self, digest: str) -> bytes: ...


@dataclass
class Inheritance:
    """One job's entry in `Bundle.resumed`."""

    run: str
    files: list[tuple[str, str, int]]  # each path among the results, its blob and its mtime in ns
    curves: str  # a blob of JSON: the steps, values and times of each of the chief's metrics
    has_new_parameters: bool = False
    epochs: dict[str, int] = field(default_factory=dict)  # to ask of `fit`, by `Header.site`
    links: dict[str, str] = field(default_factory=dict)  # to folders, each by its path

    @property
    def has_fits(self) -> bool:
        """Whether it has checkpoints of `fit`, and not only the code's own."""
        return any(name.startswith(f"{checkpoints.FOLDER}/") for name, _, _ in self.files)


def key_of(point: dict[str, str]) -> str:
    """Return the key in `Bundle.resumed` of the trial at this point. A job has an empty point."""
    return json.dumps(point, sort_keys=True)


def find(resumed: dict[str, Any], point: dict[str, str]) -> Inheritance | None:
    """Return what a job or a trial takes over, if anything."""
    entry = resumed.get(key_of(point))
    return Inheritance(**entry) if entry else None


def place_files(inheritance: Inheritance, launch: Launch) -> None:
    """Put the earlier run's files where the code left them, unless that has been done."""
    results = Path(launch.results)
    marker = results / checkpoints.PLACED_MARKER
    if marker.exists() or not (launch.is_chief_replica or launch.host):
        return
    for name, digest, modified_ns in inheritance.files:
        target = results / name
        if name.startswith(f"{FILES}/"):  # what the chief wrote in the folder of its pod
            target = Path(launch.workdir, name.removeprefix(f"{FILES}/"))
        elif target.exists():  # on a claim that the pods share
            continue
        make_folder(target.parent)
        with Path(launch.blobs, digest).open("rb") as blob, object_store.replacing(target) as copy:
            shutil.copyfileobj(blob, copy)
        os.utime(target, ns=(modified_ns, modified_ns))  # code may look for the newest
    for name, destination in inheritance.links.items():
        link = results / name
        if not link.is_symlink():
            make_folder(link.parent)
            link.symlink_to(destination)
    make_folder(marker.parent)
    write_atomically(marker, b"")


def curve_events(inheritance: Inheritance, blobs: BlobReader) -> Iterator[events.MetricsLogged]:
    """Yield the events that begin this run's curves with the earlier run's points."""
    curves = json.loads(blobs.read(inheritance.curves))
    # Lightning and transformers count steps, and log the epoch beside them.
    by_trainer = inheritance.has_fits and "epoch" in curves
    by_fit = inheritance.has_fits and not by_trainer
    logged: dict[tuple[float, int], dict[str, tuple[int, float]]] = {}  # by time, then by order
    for name, curve in curves.items():
        for moment, points in itertools.groupby(curve, _time_of):
            for place, (step, value, *_) in enumerate(points):
                logged.setdefault((moment, place), {})[name] = (step, value)
    last, _ = max(logged, default=(0, 0))
    pause = time.time() - last  # between the runs, which the time axis leaves out
    for (moment, _), together in sorted(logged.items()):
        event = events.MetricsLogged(together, by_fit, is_inherited=True, by_trainer=by_trainer)
        event.time = moment + pause
        yield event


def _time_of(point: list[float]) -> float:
    return point[2] if len(point) > 2 else 0  # the first release stored none
