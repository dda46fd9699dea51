"""What the handlers share. Its methods read the disk, so they are called off the event loop."""

from __future__ import annotations

import functools
from dataclasses import asdict
from pathlib import Path

from ..monitor import remote
from ..monitor.listing import Listing
from ..monitor.live import LiveRun
from ..records.folder import RunFolder
from ..records.home import Home
from ..views.model import RunSummary, RunView

_OPEN_RUNS = 64


class Service:
    def __init__(self, root: str) -> None:
        self.home = Home()
        self._listing = Listing(self.home)
        self.root = Path(root).expanduser().absolute()
        self._cluster = remote.Watched(self.root)
        self._open = functools.lru_cache(_OPEN_RUNS)(self._read)

    def run(self, name: str) -> LiveRun:
        name = self.folder(name).name
        return self._open(name, self.home.stamp(name))

    def folder(self, name: str) -> RunFolder:
        """A run that is only listed becomes this home folder's when it is first asked for."""
        if not self.home.stamp(name) and (directory := self._cluster.directory):
            for listed in (run for run in directory.runs() if run.name == name):
                return directory.adopt(self.home, listed)
        return self.home.find(name)

    def summaries(self) -> dict[str, RunSummary]:
        found = self._listing.summaries()
        for run in remote.unknown_runs(self.home, self._cluster.directory):
            facts = (run.name, run.job, run.status, run.created, run.finished)
            found[run.name] = RunSummary(*facts, None, "", None, run.engine, is_own=False)
        return found

    def located(self, item: RunSummary | RunView) -> dict[str, object]:
        """As JSON, with its notebook named as this server names files, if it can open it."""
        data = dict(vars(item)) if isinstance(item, RunSummary) else asdict(item)
        return data | {"notebook": item.notebook and self._relative(item.notebook)}

    def _relative(self, notebook: str) -> str | None:
        prefix = f"{self.root}/".replace("//", "/")
        return notebook.removeprefix(prefix) if notebook.startswith(prefix) else None

    def _read(self, name: str, stamp: int) -> LiveRun:
        folder = self.home.folder(name)
        return LiveRun(
            self.home, folder, parent=self.run(folder.parent.name) if folder.parent else None
        )
