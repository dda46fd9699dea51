"""The folders of a pipeline's steps: new ones, and copies of those whose results are reused."""

from __future__ import annotations

import json
import shutil
import time
from dataclasses import replace
from pathlib import Path

from ..records import children
from ..records.folder import Record, RunFolder
from ..records.home import Home
from ..records.plans import Work
from ..runtime import step_inputs
from ..runtime.bundle import Bundle
from ..runtime.execution.outputs import MANIFEST
from ..runtime.files import link_or_copy, make_folder, write_json

_NOT_COPIED = ("recorder.lock", "submit.lock", "engine", "trials")
_STOP_REQUESTS = "stop-steps"


def create(
    home: Home, folder: RunFolder, record: Record, work: Work, bundle: Bundle | None
) -> None:
    """Make the folder of a step that is to run. `record` is the pipeline's."""
    step_record = replace(
        record,
        name=folder.name,
        kind=work.kind,
        created=time.time(),
        seal=home.seal(folder.name, record.token, adopted=not home.started_here(record)),
        options=work.options,
        parameters=work.parameters,
        plan=work.plan,
        cloned_from=None,
        resumed_from=None,
        description=None,
    )
    children.create_folder(folder, step_record)
    if bundle:
        write_json(folder.bundle_file, bundle.to_json())


def copy(source: RunFolder, target: RunFolder) -> None:
    """Copy the folder of a step, with its trials.

    The files are linked, so that either run can be deleted, and no value is read or stored twice.
    """
    shutil.rmtree(target.path, ignore_errors=True)
    make_folder(target.path.parent)

    def left_out(folder: str, names: list[str]) -> tuple[str, ...]:
        return _NOT_COPIED if Path(folder) == source.path else ()

    shutil.copytree(
        source.path, target.path, symlinks=True, ignore=left_out, copy_function=link_or_copy
    )
    target.mark_cleared()  # what it has on a cluster is the original's
    for trial in source.trial_folders():
        key = trial.name.rpartition("-")[2]
        copy(trial, target.trial(key))


def ask_to_stop(pipeline: RunFolder, key: str) -> None:
    """Ask a pipeline's recorder to stop a node that has no run of its own."""
    (make_folder(pipeline.path / _STOP_REQUESTS) / key).touch(0o600)


def asked_to_stop(pipeline: RunFolder) -> list[str]:
    """Return the keys that `ask_to_stop` has been given."""
    return [path.name for path in (pipeline.path / _STOP_REQUESTS).glob("*")]


def with_outputs(folder: RunFolder, best: str | None) -> RunFolder:
    """Return the folder that has a step's outputs: that of its best trial, if it is a search."""
    return folder.trial(best) if best else folder


def manifest(folder: RunFolder, best: str | None) -> step_inputs.Manifest:
    """Return the manifest of a step's outputs."""
    return dict(json.loads((with_outputs(folder, best).path / MANIFEST).read_bytes()))


def share_blobs(home: Home, bundle: Bundle, sources: list[RunFolder]) -> None:
    """Link the blobs of a bundle's step inputs into the home. Call it within `home.adding()`."""
    shared = make_folder(home.blobs.folder)
    groups = step_inputs.groups_in(bundle.step_inputs)
    wanted = {digest for group in groups for digest in step_inputs.digests_of(group)}
    for source in sources:
        for path in (source.path / "outputs").iterdir():
            if path.name in wanted:
                link_or_copy(path, shared / path.name)
