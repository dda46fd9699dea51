"""What a run was made from: its code, its commit, its packages and its data."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from ..runtime.bundle import Bundle
from ..runtime.reads import digests, stamps
from .folder import Record, RunFolder
from .home import Home
from .plans import LocalPlan
from .reads import Reads


class Provenance:
    """Reads each part from the run's folder when it is asked for. What is not there is blank."""

    def __init__(self, home: Home, folder: RunFolder, record: Record) -> None:
        self.commit = record.commit
        self.is_dirty = record.is_dirty
        self._home = home
        self._folder = folder
        self._record = record

    @property
    def code(self) -> str:
        """The source that has run. A pipeline's has each step's, under its name."""
        if not self._record.is_pipeline:
            return self._code_in(self._folder.bundle_file)
        steps = self._record.steps
        texts = {step.title: self._code_in(self._folder.step_bundle(step.key)) for step in steps}
        return "\n".join(f"# %%step {title}\n{text}" for title, text in texts.items() if text)

    @property
    def packages(self) -> dict[str, str]:
        """The versions in the chief. Where steps or trials differ, all are given."""
        chiefs = {self._record.plan.chief.name}
        chiefs.update(step.work.plan.chief.name for step in self._record.steps)
        versions: dict[str, set[str]] = {}
        for by_worker in self._reads.by_job.values():
            of_chief = (by_worker.get((chief, "0"), ()) for chief in chiefs)
            for report in (report for attempts in of_chief for report in attempts):
                for name, version in report.packages.items():
                    versions.setdefault(name, set()).add(version)
        return {name: ", ".join(sorted(versions[name])) for name in sorted(versions, key=str.lower)}

    @property
    def data(self) -> dict[str, str]:
        """The digest of each data file that it has read, by path."""
        return dict(self._reads.data)

    @property
    def gaps(self) -> list[str]:
        """Sentences that say what `data` may lack."""
        reports = self._reads.reports
        found = []
        if not all(report.is_watched for report in reports):
            found.append(
                "The run could not record every file that it opened, so files that compiled "
                "libraries have read may be missing here."
            )
        if left_out := max((report.data_left_out for report in reports), default=0):
            found.append(f"A pod has read {left_out:,} more files than are listed.")
        return found

    def changed_data(self) -> Iterator[str]:
        """Yield a phrase for each file that a local run would now find otherwise."""
        reads = self._reads
        files = {path: read for path, read in reads.files_read().items() if path in reads.data}
        now = {path: stamps.of(self._here(path)) for path in sorted(files)}
        touched = {path: stamp for path, stamp in now.items() if files[path] != {stamp}}
        comparable = {
            self._here(path): stamp
            for path, stamp in touched.items()
            if stamp and not reads.data[path].startswith(digests.BY_STAMP)
        }
        cache = self._home.path / digests.CACHE_FOLDER
        contents = digests.of_files(comparable, cache, digests.MOST_BYTES)
        for path, stamp in touched.items():
            if stamp == stamps.MISSING:
                yield f"{self._here(path)} is gone"
            elif contents.get(self._here(path)) != reads.data[path]:
                yield f"{self._here(path)} has changed"

        parents = set(map(Path, map(os.path.dirname, files)))
        with_data = {str(folder) for parent in parents for folder in (parent, *parent.parents)}
        for folder, names in sorted(reads.listings()):
            if folder in with_data:
                added = reads.changes_in(self._here(folder), names)
                yield from (f"{path} is new" for path, is_new in added if is_new)

    @functools.cached_property
    def _reads(self) -> Reads:
        return Reads(self._folder, *self._folder.step_folders())

    @functools.cached_property
    def _former_folder(self) -> str | None:
        """The folder that it ran in, if it has been imported and that folder is not here."""
        plans = [self._record.plan, *(step.work.plan for step in self._record.steps)]
        folders = [plan.workdir for plan in plans if isinstance(plan, LocalPlan)]
        top = self._folder
        while top.parent:
            top = top.parent
        if not folders or self._home.started_here(top.read_record()):
            return None
        is_here = Path(folders[0]).is_dir() and Path(folders[0]).stat().st_uid == os.getuid()
        return None if is_here else folders[0]

    def _here(self, path: str) -> str:
        """Return where a clone would look for a file."""
        former = self._former_folder
        if former and Path(path).is_relative_to(former):
            return str(Path.cwd() / Path(path).relative_to(former))
        return path

    def _code_in(self, bundle_file: Path) -> str:
        with contextlib.suppress(OSError, ValueError, TypeError):
            digest = Bundle.read(bundle_file).code
            if digest.isalnum():  # a folder from elsewhere could name any path
                return self._home.blobs.read(digest).decode(errors="replace")
        return ""
