"""Finds and lists runs for the handlers."""

from __future__ import annotations

import functools
from dataclasses import asdict
from pathlib import Path

from ..monitor import remote
from ..monitor.listing import Listing
from ..monitor.live import LiveRun
from ..records.folder import RunFolder
from ..records.home import Home
from ..views import browser, run_rows
from ..views.model import RunSummary, RunView
from ..views.run_rows import RunRow

_OPEN_RUNS = 64


class Service:
    """The state that all handlers share. Finding and listing read the disk: use a thread."""

    def __init__(self, root: str) -> None:
        self.home = Home()
        self._listing = Listing(self.home)
        self.root = Path(root).expanduser().absolute()
        self._cluster = remote.WatchedDirectory(self.root)
        self._open_cached = functools.lru_cache(_OPEN_RUNS)(self._open)

    def find_run(self, name: str) -> LiveRun:
        """Return the run of that name, or the latest of the job of that name."""
        name = self.find_folder(name).name
        return self._open_cached(name, self.home.stamp(name))

    def find_folder(self, name: str) -> RunFolder:
        """Return a run's folder. One that only the cluster has gets it when first asked for."""
        directory = None if self.home.stamp(name) else self._cluster.directory
        if directory:
            for listed in directory.runs():
                if listed.name == name:
                    return directory.adopt(self.home, listed)
        return self.home.find(name)

    def summaries(self) -> dict[str, RunSummary]:
        """Return the runs of the home folder and of the cluster, by name."""
        summaries = self._listing.summaries()
        for run in remote.unknown_runs(self.home, self._cluster.directory):
            summaries[run.name] = browser.remote_summary(run.as_snapshot())
        return summaries

    def rows(self) -> list[RunRow]:
        """Return the same runs with their parameters and metrics."""
        listed = remote.unknown_runs(self.home, self._cluster.directory)
        return [*self._listing.rows(), *(run_rows.of_remote(run.as_snapshot()) for run in listed)]

    def to_json(self, item: RunSummary | RunView) -> dict[str, object]:
        """Return JSON data in which the notebook's path is relative to this server's root."""
        # A summary is flat, and `asdict` is slow for a long list of them.
        data = dict(vars(item)) if isinstance(item, RunSummary) else asdict(item)
        if item.notebook:
            data["notebook"] = self.relative_path(item.notebook)
        return data

    def relative_path(self, notebook: str) -> str | None:
        """Return a notebook's path under the root, or None if this server cannot open it."""
        prefix = f"{self.root}/".replace("//", "/")  # the root may be "/"
        return notebook.removeprefix(prefix) if notebook.startswith(prefix) else None

    def _open(self, name: str, stamp: int) -> LiveRun:
        """Open a run. `stamp` is in the cache's key, so that a changed record is read anew."""
        folder = self.home.folder(name)
        parent = self.find_run(folder.parent.name) if folder.parent else None
        return LiveRun(self.home, folder, parent=parent)
