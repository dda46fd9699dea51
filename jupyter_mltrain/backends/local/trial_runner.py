"""Runs the trials of a search on this machine, where there is nothing to set up for them."""

from __future__ import annotations

from collections.abc import Iterator

from ...runtime import wire
from ...store.folder import Record, RunFolder
from ...store.home import Home
from .. import Execution, Host
from .execution import LocalExecution


class LocalHost(Host):
    def __init__(self, home: Home) -> None:
        super().__init__()
        self._home, self.is_ready = home, True

    def advance(self) -> Iterator[wire.Event]:
        return iter(())

    def execute(self, folder: RunFolder, record: Record) -> Execution:
        return LocalExecution(self._home, folder, record)
