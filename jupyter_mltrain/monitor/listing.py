"""Summaries of all runs, cheap enough to ask for every second with thousands of them."""

from __future__ import annotations

import contextlib
import json
import threading

from ..errors import Error
from ..records.folder import RunFolder
from ..records.home import Home
from ..runtime.events import Status
from ..views.model import RunSummary
from .live import LiveRun


class Listing:
    """The summaries of a home folder's runs, which it remembers between calls."""

    def __init__(self, home: Home) -> None:
        self._home = home
        # By name and stamp. An ended run never changes, so only its summary is kept.
        self._known: dict[tuple[str, int], RunSummary | LiveRun] = {}
        self._lock = threading.Lock()

    def summaries(self) -> dict[str, RunSummary]:
        """Return the summary of each run, by name."""
        with self._lock:
            earlier = self._known
            self._known = {}
            summaries = {}
            for name in self._home.names():
                stamp = self._home.stamp(name)
                with contextlib.suppress(FileNotFoundError):  # deleted just now
                    summaries[name] = self._summarise(name, stamp, earlier.get((name, stamp)))
            return summaries

    def _summarise(self, name: str, stamp: int, known: RunSummary | LiveRun | None) -> RunSummary:
        """Return a run's summary, and remember what makes the next one cheap."""
        try:
            if known is None:
                folder = self._home.folder(name)
                known = _stored_summary(folder) or LiveRun(self._home, folder)
            summary = known.summary() if isinstance(known, LiveRun) else known
        except Error as error:
            return _damaged_summary(self._home.folder(name), error)
        self._known[name, stamp] = summary if summary.finished else known
        return summary


def _damaged_summary(folder: RunFolder, error: Error) -> RunSummary:
    """Return the summary of a run that cannot be read, which says why."""
    return RunSummary(
        name=folder.name,
        job=folder.name.rpartition("-")[0],
        status=None,
        created=folder.path.stat().st_mtime,
        finished=None,
        fraction=None,
        headline=error.message,
        notebook=None,
    )


def _stored_summary(folder: RunFolder) -> RunSummary | None:
    """Return the summary that the recorder left when the run ended, if it can be used."""
    try:
        data = json.loads(folder.summary_file.read_bytes())
        # It stands for the record only while that is as the recorder left it.
        if data.pop("record_size") == folder.record_file.stat().st_size:
            return RunSummary(**{**data, "name": folder.name, "status": Status(data["status"])})
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        pass
    return None
