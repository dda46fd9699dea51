"""The folders of a pipeline's steps. Each is a run's folder like any other."""

from __future__ import annotations

import json
import shutil
import time
from pathlib import Path

from ..config.pipeline import Work
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..runtime import step_inputs
from ..runtime.bundle import Bundle
from ..runtime.execution.outputs import MANIFEST
from ..runtime.files import link_or_copy, make_folder, write_json

_NOT_COPIED = ("recorder.lock", "submit.lock", "engine", "trials")


def create(
    home: Home, folder: RunFolder, record: Record, work: Work, bundle: Bundle | None
) -> None:
    """`record` is the pipeline's. The step is not recorded yet, so it has never run."""
    shutil.rmtree(folder.path, ignore_errors=True)
    make_folder(folder.path)
    seal = home.seal(folder.name, record.token, adopted=not home.started_here(record))
    facts = {"name": folder.name, "created": time.time(), "seal": seal, "cloned_from": None}
    write_json(folder.record_file, vars(record) | vars(work) | facts | {"description": None})
    if bundle:
        write_json(folder.bundle_file, vars(bundle))


def copy(source: RunFolder, target: RunFolder) -> None:
    """By links, so that either run can be deleted, and no value is read or stored twice."""
    shutil.rmtree(target.path, ignore_errors=True)
    make_folder(target.path.parent)

    def left_out(folder: str, names: list[str]) -> tuple[str, ...]:
        return _NOT_COPIED if Path(folder) == source.path else ()

    shutil.copytree(source.path, target.path, True, left_out, link_or_copy)
    target.mark_cleared()  # what it has on a cluster is the original's
    for trial in source.trial_folders():
        copy(trial, target.trial(trial.name.rpartition("-")[2]))


def with_outputs(folder: RunFolder, best: str | None) -> RunFolder:
    return folder.trial(best) if best else folder


def manifest(folder: RunFolder, best: str | None) -> step_inputs.Manifest:
    return dict(json.loads((with_outputs(folder, best).path / MANIFEST).read_bytes()))


def share_blobs(home: Home, bundle: Bundle, sources: list[RunFolder]) -> None:
    """Put what the parcels name where a bundle's blobs are. Call it within `home.adding()`."""
    shared = make_folder(home.blobs.folder)
    wanted = {d for g in step_inputs.groups_in(bundle.parcels) for d in step_inputs.digests_of(g)}
    for path in (path for source in sources for path in (source.path / "outputs").iterdir()):
        if path.name in wanted:
            link_or_copy(path, shared / path.name)
