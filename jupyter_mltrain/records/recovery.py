"""What a run has kept that is not a result: its partial outputs and its checkpoints.

Nothing here loads a pickle.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import Error, describe
from ..runtime import checkpoints
from ..runtime.events import Status
from ..runtime.storage.layout import FILES
from .folder import Record, RunFolder
from .snapshot import Snapshot

_OUTPUTS = "outputs"


@dataclass
class Stored:
    """Variables as the chief has stored them."""

    manifest: dict[str, Any]
    blobs: Path
    checkpoint: Path | None = None  # whose state the model among them is to be given
    epoch: int = 0  # that checkpoint's


def outputs(folder: RunFolder) -> Stored | None:
    """Return the variables of a chief that has run the code to its end."""
    from ..runtime.execution.outputs import MANIFEST

    return _read(folder, MANIFEST)


def partial_outputs(folder: RunFolder) -> Stored | None:
    """Return the latest that the chief of a run has stored, if the run has not succeeded."""
    from ..runtime.execution.outputs import PARTIAL_MANIFEST

    if finished := outputs(folder):  # another replica has failed, or the stop came at the end
        return finished
    variables = _read(folder, PARTIAL_MANIFEST)
    model = _model_of_last_checkpoint(folder)
    if variables and model:  # after a retry, the variables may be those of an earlier attempt
        return max(variables, model, key=lambda stored: stored.manifest.get("time", 0))
    return variables or model


def _read(folder: RunFolder, file: str) -> Stored | None:
    try:
        return Stored(json.loads((folder.path / file).read_bytes()), folder.path / _OUTPUTS)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise folder.damaged(f"its outputs cannot be read ({describe(error)})") from None


def _model_of_last_checkpoint(folder: RunFolder) -> Stored | None:
    found = checkpoints.latest(folder.path)
    if found is None:
        return None
    path, header = found
    if header.model is None:
        return None
    blobs = folder.inside(f"{checkpoints.FOLDER}/{header.model['folder']}")
    names = [name for name in header.model["names"] if name != checkpoints.RESTORER]
    manifest = {**header.model, "names": names, "time": header.time}
    return Stored(manifest, blobs, path, header.epoch) if blobs.is_dir() else None


def checkpoint_files(folder: RunFolder) -> list[Path]:
    """Return the files of the checkpoints of `fit`, and those in `mlt.checkpoint_dir()`."""
    marker = folder.path / checkpoints.PLACED_MARKER
    of_fits = [file for file in _files_in(folder, checkpoints.FOLDER) if file != marker]
    if of_fits == [folder.path / checkpoints.EPOCHS_FILE]:  # which is of no use alone
        of_fits = []
    return of_fits + _files_in(folder, checkpoints.OWN_FOLDER)


def written_files(folder: RunFolder) -> list[Path]:
    """Return the files that the chief wrote in the folder of its pod."""
    return _files_in(folder, FILES)


def _files_in(folder: RunFolder, name: str) -> list[Path]:
    paths = sorted((folder.path / name).rglob("*"))
    return [path for path in paths if path.is_file() and not path.name.startswith(".partial-")]


def can_resume(folder: RunFolder, record: Record, snapshot: Snapshot) -> bool:
    """Tell whether a run is of a kind, and in a state, that `resume` takes."""
    if not snapshot.status.is_final or record.plan.applied or record.plan.foreign:
        return False
    if snapshot.status is not Status.SUCCEEDED or record.search:
        return True
    return bool(checkpoint_files(folder))


def hint(folder: RunFolder, moment: str) -> str:
    """Say how to get what a job had at "the error" or "the stop", if it has kept anything."""
    try:
        stored = partial_outputs(folder)
    except Error:
        stored = None
    sentences = []
    if stored and stored.manifest["names"]:
        what = f"the variables as they were at {moment}"
        if stored.checkpoint:
            what = f"`{stored.manifest['names'][0]}` as it was after epoch {stored.epoch}"
        attach = f"`%mltrain attach {folder.name} --partial`"
        ways = f"{attach} gives" if folder.parent else f"{attach} and `run.partial_outputs` give"
        sentences.append(f"{ways} {what}.")
    if checkpoint_files(folder):
        whole = folder.parent or folder
        sentences.append(f"`mltrain resume {whole.name}` goes on from its last checkpoint.")
    return " ".join(sentences)
