"""Runs the trials of a search on this machine, where there is nothing to set up for them."""

from __future__ import annotations

from collections.abc import Iterator

from ...records.folder import Record, RunFolder
from ...records.home import Home
from ...runtime.events import Event
from ..runners import Execution, TrialRunner
from .execution import LocalExecution


class LocalTrialRunner(TrialRunner):
    """Runs each trial as a local job."""

    def __init__(self, home: Home) -> None:
        super().__init__()
        self._home = home
        self.is_ready = True

    def advance(self) -> Iterator[Event]:
        return iter(())

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return LocalExecution(self._home, folder, record)
