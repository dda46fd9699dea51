"""Lists the runs of a home folder, cheaply enough to do so every second with thousands of them."""

from __future__ import annotations

import contextlib
import threading

from ..config import names
from ..errors import Error
from ..records import tags
from ..records.folder import RunFolder
from ..records.home import Home
from ..views import run_rows
from ..views.model import RunSummary
from ..views.run_rows import RunRow
from .live import LiveRun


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
    """The summaries of a home folder's runs, which it remembers between calls."""

    def __init__(self, home: Home) -> None:
        self._home = home
        # By name and stamp. An ended run changes only with its stamp, so its summary is kept.
        self._known: dict[tuple[str, int], RunSummary | LiveRun] = {}
        self._lock = threading.Lock()

    def summaries(self) -> dict[str, RunSummary]:
        """Return the summary of each run, by name. Only those that have ended have a size."""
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
                stored = run_rows.load(self._home, name)
                known = stored.summary if stored else LiveRun(self._home, self._home.folder(name))
            if isinstance(known, LiveRun) and known.snapshot().status.is_final:
                known = _row(known).summary
            summary = _active_summary(known) if isinstance(known, LiveRun) else known
        except Error as error:
            return _damaged_summary(self._home.folder(name), error)
        self._known[name, stamp] = known
        return summary


def _active_summary(run: LiveRun) -> RunSummary:
    summary = run.summary()
    summary.tags = tags.of(run.folder, run.record)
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
