"""What the workers of a run have read, from the reports in its folder."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from ..runtime.reads import report, stamps
from ..runtime.reads.report import Report
from .folder import RunFolder


def reports_in(folder: RunFolder) -> dict[tuple[str, str], list[Report]]:
    """Return a job's readable reports by replica and rank: one for each attempt, in order."""
    found: dict[tuple[str, str], list[Report]] = {}
    paths = folder.path.glob(f"{report.FOLDER}/*.json")
    for path in sorted(paths, key=lambda path: (len(path.name), path.name)):
        with contextlib.suppress(OSError, ValueError):
            replica, rank, _ = path.stem.split(".")
            read = Report.read_from(path)
            found.setdefault((replica, rank), []).append(read)
    return found


class Reads:
    """The reports of some runs, with those of their trials, taken together."""

    def __init__(self, *folders: RunFolder) -> None:
        jobs = [job for folder in folders for job in (folder, *folder.trial_folders())]
        self.by_job = {job.name: reports_in(job) for job in jobs}
        self.reports = [
            each
            for by_worker in self.by_job.values()
            for attempts in by_worker.values()
            for each in attempts
        ]

    @functools.cached_property
    def outputs(self) -> dict[str, set[str]]:
        """The paths that were written without being read first, as each writer has left them."""
        found: dict[str, set[str]] = {}
        for each in self.reports:
            for path in each.written.keys() - each.read.keys():
                found.setdefault(path, set()).add(each.written[path])
        return found

    @functools.cached_property
    def touched(self) -> set[str]:
        """The paths that were written in any way."""
        return {path for each in self.reports for path in (*each.written, *each.appended)}

    @functools.cached_property
    def data(self) -> dict[str, str]:
        """The digest of each data file that was read, without those that were made on the way."""
        found = {path: digest for each in self.reports for path, digest in each.data.items()}
        return {path: found[path] for path in sorted(found) if path not in self.outputs}

    def files_read(self) -> dict[str, set[str]]:
        """Return the files that were there to be read, with the stamps that they had."""
        found: dict[str, set[str]] = {}
        for each in self.reports:
            for path in each.read.keys() - self.outputs.keys():
                found.setdefault(path, set()).add(each.read[path])
        return found

    def listings(self) -> set[tuple[str, tuple[str, ...]]]:
        """Return each folder that was listed, with the names that it had."""
        pairs = (pair for each in self.reports for pair in each.listed.items())
        return {(folder, tuple(names)) for folder, names in pairs}

    def changes_in(self, folder: str, names: tuple[str, ...]) -> Iterator[tuple[str, bool]]:
        """Yield what others have added to a listed folder, with True, or removed from it."""
        now = set(stamps.names_in(folder))
        for name in sorted(now.symmetric_difference(names)):
            path = f"{folder.rstrip('/')}/{name}"
            if path not in self.touched:
                yield path, name in now
