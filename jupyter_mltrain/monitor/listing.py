"""Lists the runs of a home folder, cheaply enough to do so every second with thousands of them."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

from ..config import names
from ..errors import Error
from ..records.folder import RunFolder
from ..records.home import Home
from ..views import run_rows
from ..views.model import RunSummary
from ..views.run_rows import RunRow
from .live import LiveRun

T = TypeVar("T")


def rows(home: Home, job: str | None = None) -> tuple[list[RunRow], list[Error]]:
    """Return the rows of one job's runs or of all, and what is wrong with the unreadable ones."""
    wanted = names.job_name(job) if job else None
    found = []
    problems = []
    for name in home.names():
        try:
            found.append(run_rows.load(home, name) or _row(LiveRun(home, home.folder(name))))
        except FileNotFoundError:  # deleted just now
            continue
        except Error as error:
            if home.folder(name).path.exists():
                problems.append(error)
    return [row for row in found if wanted in (None, row.summary.job)], problems


def _row(run: LiveRun) -> RunRow:
    """Return the row of a run that has none stored, and store it if the run has ended."""
    record_size = run.folder.record_file.stat().st_size
    row = run_rows.of(run.home, run.folder, run.record, run.snapshot())
    if row.summary.finished:
        with contextlib.suppress(OSError):  # the folder may be read-only, or the disk full
            run_rows.save(run.folder, row, record_size)
    return row


class Listing:
    """The runs of a home folder, which it remembers between calls."""

    def __init__(self, home: Home) -> None:
        self._home = home
        # By name and stamp. An ended run changes only with its stamp, so its row is kept.
        self._known: dict[tuple[str, int], RunRow | LiveRun] = {}
        self._lock = threading.Lock()

    def summaries(self) -> dict[str, RunSummary]:
        """Return the summary of each run, by name. Only those that have ended have a size."""
        return {
            name: known.summary if isinstance(known, RunRow) else known
            for name, known in self._read_all(_active_summary).items()
        }

    def rows(self) -> list[RunRow]:
        """Return the row of each run, even of one that is damaged."""
        return list(self._read_all(_active_row).values())

    def _read_all(self, read_active: Callable[[LiveRun], T]) -> dict[str, RunRow | T]:
        """Return the row of each run that has ended, and what `read_active` makes of the others."""
        with self._lock:
            earlier = self._known
            self._known = {}
            found: dict[str, RunRow | T] = {}
            for name in self._home.names():
                key = (name, self._home.stamp(name))
                with contextlib.suppress(FileNotFoundError):  # deleted just now
                    try:
                        known = self._refreshed(name, earlier.get(key))
                        found[name] = read_active(known) if isinstance(known, LiveRun) else known
                        self._known[key] = known
                    except Error as error:
                        summary = _damaged_summary(self._home.folder(name), error)
                        found[name] = run_rows.of_damaged(summary)
            return found

    def _refreshed(self, name: str, known: RunRow | LiveRun | None) -> RunRow | LiveRun:
        """Return a run's row if it has ended, or else the run."""
        home = self._home
        known = known or run_rows.load(home, name) or LiveRun(home, home.folder(name))
        if isinstance(known, LiveRun) and known.snapshot().status.is_final:
            return _row(known)
        return known


def _active_summary(run: LiveRun) -> RunSummary:
    return run_rows.summary_of(run.home, run.folder, run.record, run.snapshot())


def _active_row(run: LiveRun) -> RunRow:
    return run_rows.of(run.home, run.folder, run.record, run.snapshot())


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
