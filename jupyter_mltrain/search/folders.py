"""The folders of a search's trials. Each is a run's folder like any other."""

from __future__ import annotations

import dataclasses
import shutil
import time
from collections.abc import Iterator

from ..backends.runners import Proposal
from ..records.folder import Record, RunFolder
from ..records.snapshot import Status
from ..records.trials import SearchSnapshot, Trial
from ..runtime import event_stream, frameworks, spaces
from ..runtime.files import link_or_copy, write_json
from . import rows
from .ending import OF_EVERY_TRIAL

_BAD_LUCK = ("evicted",)


def create(folder: RunFolder, record: Record, key: str, proposal: Proposal) -> None:
    """Before the trial is recorded, so a folder that is there already has never run."""
    trial, plan = folder.trial(key), record.plan
    trial.path.parent.mkdir(mode=0o700, exist_ok=True)
    shutil.rmtree(trial.path, ignore_errors=True)
    trial.path.mkdir(mode=0o700)
    if folder.bundle_file.exists():
        link_or_copy(folder.bundle_file, trial.bundle_file)
    facts = {"search": record.name, "key": key, "point": proposal.point}
    facts |= {"objective": plan["search"]["objective"]}
    own = dataclasses.replace(
        record,
        name=trial.name,
        kind=frameworks.of_plan(plan).kind,
        created=proposal.time or time.time(),
        parameters=record.parameters | spaces.values_of(proposal.point),
        plan={**plan, **proposal.plan, "search": None, "trial": facts},
        cloned_from=None,
    )
    write_json(trial.record_file, vars(own))


def inheritable(earlier: SearchSnapshot) -> list[Trial]:
    """A point is free to be tried again unless its trial has said something about it."""
    return [trial for trial in earlier.trials.values() if _is_telling(trial, earlier)]


def _is_telling(trial: Trial, earlier: SearchSnapshot) -> bool:
    if trial.failure:
        return bool(earlier.best) and trial.failure.code not in (*OF_EVERY_TRIAL, *_BAD_LUCK)
    return trial.status is not Status.STOPPED


def inherited_events(earlier: SearchSnapshot) -> Iterator[event_stream.Event]:
    for trial in inheritable(earlier):
        yield event_stream.event(
            "trial", key=str(trial.number), number=trial.number, params=trial.params
        )
        row = dataclasses.replace(trial, key=str(trial.number))
        for metric, series in trial.curves.items():
            yield rows.points_event(row, metric, series, 0)
        yield rows.state_event(row) | {"is_new": False}


def inherit(folder: RunFolder, source: RunFolder, earlier: SearchSnapshot) -> None:
    """By links, so that either search can be deleted, and nothing is stored twice."""
    for bundle in source.path.glob("bundle*.json"):  # their outputs lean on those blobs
        link_or_copy(
            bundle, folder.path / f"bundle-{source.name}{bundle.name.removeprefix('bundle')}"
        )
    for trial in inheritable(earlier):
        target = folder.trial(str(trial.number)).path
        shutil.copytree(
            source.trial(trial.key).path, target, symlinks=True, copy_function=link_or_copy
        )
