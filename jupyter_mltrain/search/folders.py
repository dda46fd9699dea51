"""The folders of a search's trials: new ones, and those taken over from a resumed search."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from dataclasses import replace

from ..backends.runners import Proposal
from ..records import children
from ..records.folder import Record, RunFolder
from ..records.trials import SearchSnapshot, Trial
from ..runtime import events, frameworks, spaces
from ..runtime.events import Event, Status
from ..runtime.files import link_or_copy
from . import rows
from .ending import CODES_OF_EVERY_TRIAL, FOLDER_GONE

# Failures that say nothing about the point of their trial.
_CODES_UNRELATED_TO_THE_POINT = (*CODES_OF_EVERY_TRIAL, FOLDER_GONE, "evicted")


def create(folder: RunFolder, record: Record, key: str, proposal: Proposal) -> None:
    """Make the folder of a new trial. `folder` and `record` are the search's."""
    trial = folder.trial(key)
    plan = proposal.plan or record.plan
    trial_record = replace(
        record,
        name=trial.name,
        kind=frameworks.named(record.plan.config.framework).kind,
        created=proposal.time or time.time(),
        parameters=record.parameters | spaces.values_of(proposal.point),
        plan=plan.for_trial(record.name, key, proposal.point),
        cloned_from=None,
        resumed_from=None,
    )
    children.create_folder(trial, trial_record)
    if folder.bundle_file.exists():
        link_or_copy(folder.bundle_file, trial.bundle_file)


def inheritable(earlier: SearchSnapshot) -> list[Trial]:
    """Return the trials that a resumed search takes over. The other points may be tried again."""
    return [trial for trial in earlier.trials.values() if _is_informative(trial, earlier)]


def _is_informative(trial: Trial, earlier: SearchSnapshot) -> bool:
    """Tell whether a trial has shown anything about its point."""
    if trial.failure:
        return earlier.best is not None and trial.failure.code not in _CODES_UNRELATED_TO_THE_POINT
    return trial.status is not Status.STOPPED


def inherited_events(earlier: SearchSnapshot) -> Iterator[Event]:
    """Yield the events that give a resumed search the rows of the trials that it takes over."""
    for trial in inheritable(earlier):
        row = replace(trial, key=str(trial.number))
        yield events.TrialAdded(row.key, row.number, row.params)
        for metric, series in row.curves.items():
            yield rows.points_event(row, metric, series, 0)
        yield rows.state_event(row, is_new=False)


def inherit(folder: RunFolder, source: RunFolder, earlier: SearchSnapshot) -> None:
    """Give a resumed search the folders of the trials that it takes over.

    The files are linked, so that either search can be deleted, and nothing is stored twice.
    """
    for bundle in source.path.glob("bundle*.json"):  # the trials' outputs need their blobs
        suffix = bundle.name.removeprefix("bundle")
        link_or_copy(bundle, folder.path / f"bundle-{source.name}{suffix}")
    for trial in inheritable(earlier):
        original = source.trial(trial.key).path
        target = folder.trial(str(trial.number)).path
        shutil.copytree(original, target, symlinks=True, copy_function=link_or_copy)
