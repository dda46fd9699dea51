"""Runs the trials of a search on this machine."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import replace

from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...records.plans import LocalPlan
from ...runtime.events import Event, Outcome
from ...runtime.files import make_folder
from ..runners import Execution, TrialRunner
from .execution import LocalExecution
from .working_folder import PlanFolders


class LocalTrialRunner(TrialRunner):
    """Runs each trial as a local job."""

    def __init__(self, home: Home, folder: RunFolder, plan: LocalPlan) -> None:
        super().__init__()
        self._home = home
        self._scratch = make_folder(folder.scratch)
        self._plan = plan
        self._folders = PlanFolders([plan])
        self.is_ready = True

    def advance(self) -> Iterator[Event]:
        return iter(())

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        # The trial's record has the working folder's path at the submit. For a search that is a
        # step, our own plan may have a later path, and `_folders` knows only that one.
        present = self._folders.followed(self._plan)
        plan = replace(
            LocalPlan.of(record.plan), workdir=present.workdir, import_path=present.import_path
        )
        return LocalExecution(self._home, folder, replace(record, plan=plan), self._scratch)

    def release(self, outcome: Outcome | None) -> None:
        self._folders.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
