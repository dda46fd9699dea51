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
    def __init__(self, home: Home) -> None:
        self._home = home
        # By name and stamp. An ended run never changes, so only its summary is kept.
        self._known: dict[tuple[str, int], RunSummary | LiveRun] = {}
        self._lock = threading.Lock()

    def summaries(self) -> dict[str, RunSummary]:
        with self._lock:
            before, self._known = self._known, {}
            found = {}
            for key in ((name, self._home.stamp(name)) for name in self._home.names()):
                with contextlib.suppress(FileNotFoundError):  # deleted just now
                    found[key[0]] = self._summarise(key, before.get(key))
            return found

    def _summarise(self, key: tuple[str, int], known: RunSummary | LiveRun | None) -> RunSummary:
        name = key[0]
        try:
            if known is None:
                folder = self._home.folder(name)
                known = _stored_summary(folder) or LiveRun(self._home, folder)
            summary = known.summary() if isinstance(known, LiveRun) else known
        except Error as error:
            created, job = self._home.folder(name).path.stat().st_mtime, name.rpartition("-")[0]
            return RunSummary(name, job, None, created, None, None, error.message, None)
        self._known[key] = summary if summary.finished else known
        return summary


def _stored_summary(folder: RunFolder) -> RunSummary | None:
    try:
        data = json.loads(folder.summary_file.read_bytes())
        # It stands for the record only while that is as the recorder left it.
        if data.pop("record_size") == folder.record_file.stat().st_size:
            return RunSummary(**{**data, "name": folder.name, "status": Status(data["status"])})
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        pass
    return None
