"""The files in which a run keeps the last epoch of each `fit`.

A file is one line of JSON, which anyone can read without a framework, and then a pickle. It is
replaced whole, so whatever kills its writer leaves either the old epoch or the new one.
"""

from __future__ import annotations

import contextlib
import json
import pickle
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .files import make_folder, write_atomically

FOLDER = "resume"  # among a run's results
OWN_FOLDER = "checkpoints"  # that of `mlt.checkpoint_dir()`
SUFFIX = ".fit"
# In a resumed run, once the earlier run's files are in place. A retry must not bring them back.
PLACED_MARKER = f"{FOLDER}/placed"
EPOCHS_FILE = f"{FOLDER}/epochs.jsonl"  # of a trial: see `keras.scoring`
# The name, among a stored model's values, of the function that gives it a checkpoint's state.
RESTORER = "restore checkpoint"

# How long the chief of a job that ends may take to store what it has, and the file in the scratch
# folder that says so to whoever waits for the supervisors to leave.
STORING_SECONDS = 40.0
STORING_MARKER = "storing"

_MODEL_PREFIX = "model-"


@dataclass
class Header:
    """Says which `fit` a checkpoint is of, and how far that had got."""

    run: str
    time: float
    is_chiefs: bool
    site: str  # a digest of the lines that led to the call
    data: str  # a digest of a sample of its arrays
    settings: dict[str, Any]  # its plain arguments, and those of its optimizers
    epoch: int  # how many had finished
    epochs: int  # how many were asked for
    has_ended: bool  # by its last epoch, or by a callback
    # The model as an output, whose weights are of an earlier epoch: a manifest, and the `folder`
    # of its blobs. Only the latest checkpoint's is kept.
    model: dict[str, Any] | None = None


class _Parts(list):  # type: ignore[type-arg]
    """A file that keeps what is written to it without copying, as the arrays may be large."""

    write = list.append


def write(path: Path, header: Header, state: Any) -> None:
    parts = _Parts([json.dumps(asdict(header)).encode() + b"\n"])
    pickle.dump(state, parts, protocol=5)
    make_folder(path.parent)
    write_atomically(path, *parts)


def read_header(path: Path) -> Header | None:
    """Return the header of a checkpoint, or None if the file is absent or is no checkpoint."""
    with contextlib.suppress(OSError, ValueError, TypeError), path.open("rb") as file:
        return Header(**json.loads(file.readline()))
    return None


def read_state(path: Path) -> bytes:
    """Return the pickle of a checkpoint."""
    with path.open("rb") as file:
        file.readline()
        return file.read()


def headers(results: Path, prefix: str = "") -> Iterator[tuple[Path, Header]]:
    """Yield each checkpoint of a run whose name begins so, with its header."""
    for path in sorted((results / FOLDER).glob(f"{prefix}*{SUFFIX}")):
        if header := read_header(path):
            yield path, header


def latest(results: Path) -> tuple[Path, Header] | None:
    """Return the checkpoint that the chief wrote last."""
    chiefs = [each for each in headers(results) if each[1].is_chiefs]
    return max(chiefs, key=lambda each: each[1].time, default=None)


def model_folder(results: Path, label: str) -> Path:
    """Return a folder for the blobs of a stored model."""
    return results / FOLDER / f"{_MODEL_PREFIX}{label}"


def remove_models(results: Path, *, spare: str = "") -> None:
    """Remove the stored models, except the one in the folder of that name."""
    for folder in (results / FOLDER).glob(f"{_MODEL_PREFIX}*"):
        if folder.name != spare:
            shutil.rmtree(folder, ignore_errors=True)


def remove_all(results: Path) -> None:
    shutil.rmtree(results / FOLDER, ignore_errors=True)
