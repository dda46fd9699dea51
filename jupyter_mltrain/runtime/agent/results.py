"""Gets files to the notebook: small ones at once, through the log, and the rest at the end."""

from __future__ import annotations

import base64
import contextlib
import shutil
from pathlib import Path

from ...errors import Error, describe
from .. import events
from ..events import Finding
from ..storage import layout, object_store
from ..storage.sync import Storage
from .journal import Journal

_MAX_BYTES_IN_LOG = 1 << 20
_MAX_LISTED_FILES = 200


class Results:
    """The artifacts and displays of a replica, and the files that it writes as it runs."""

    def __init__(
        self, journal: Journal, storage: Storage, replica: str, folder: Path | None
    ) -> None:
        """`folder` is where the code runs, if the files that it writes there are to come back."""
        self._journal = journal
        self._storage = storage
        self._replica = replica
        self._results = storage.results
        self._kept_files = storage.results / storage.files
        self._is_chief_replica = storage.files == layout.FILES
        self._folder = folder
        self._versions_at_start = self._file_versions()
        self._tensorboard_folders: list[Path] = []

    def announce(self, event: events.ArtifactSaved | events.Displayed) -> None:
        """Pass on the event, after its file if that goes through the log."""
        if isinstance(event, events.ArtifactSaved) and event.kind == "tensorboard":
            event.path = self._register_tensorboard(event.path)
        else:
            with contextlib.suppress(OSError):
                path = object_store.inside(self._results, event.path)
                if isinstance(event, events.Displayed) or self._suits_the_log(path):
                    content = base64.b64encode(path.read_bytes()).decode()
                    self._journal.emit(events.FileSent(event.path, content))
        self._journal.emit(event)

    def _suits_the_log(self, artifact: Path) -> bool:
        """Tell whether a file is small, and may be seen by whoever reads the log or its copy."""
        is_small = artifact.stat().st_size <= _MAX_BYTES_IN_LOG
        return is_small and not self._storage.signed_files.has_credentials(artifact)

    def restore_written_files(self) -> None:
        """Put back the files that the code wrote in the pod before this one."""
        if self._folder and self._kept_files.is_dir():
            shutil.copytree(self._kept_files, self._folder, dirs_exist_ok=True)

    def written_files(self) -> list[str]:
        """Return the names of the files that the code has written in its folder."""
        return [
            name
            for name, version in self._file_versions().items()
            if version != self._versions_at_start.get(name)
        ]

    def keep_written_files(self) -> None:
        """Store the files that the code wrote.

        They may be a whole dataset, which must not cost the run its outputs.
        """
        storage = self._storage
        written = self.written_files()
        try:
            if written and not self._is_chief_replica:
                written = self._without_copies_of_the_chiefs(written)
            for name in written:
                self._move_to_results(name)
            storage.retry(storage.push)
        except (OSError, Error) as error:
            shutil.rmtree(self._kept_files, ignore_errors=True)
            with contextlib.suppress(Error):
                storage.retry(storage.push)  # which frees their room in the store
            message = f"The files that {self._replica} wrote did not come back. {describe(error)}"
            hint = "Raise `--results-size`, or download data to /tmp, which is not brought back."
            self._journal.emit(events.FindingAdded(Finding("output-skipped", message, hint)))
            return
        self._list_as_artifacts([name for name in written if not self._is_for_tensorboard(name)])

    def _without_copies_of_the_chiefs(self, names: list[str]) -> list[str]:
        """Leave out what the chief has stored too, as every replica runs the same code."""
        stored = self._storage.signed_files
        self._storage.retry(stored.list_signatures)
        own = []
        for name in names:
            if stored.is_stored_as(f"{layout.FILES}/{name}", Path(self._folder or "", name)):
                (self._kept_files / name).unlink(missing_ok=True)  # from an earlier pod
            else:
                own.append(name)
        return own

    def _move_to_results(self, name: str) -> None:
        source = Path(self._folder or "", name)
        target = self._kept_files / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            shutil.copyfile(str(source), target)
        else:
            shutil.move(str(source), target)

    def _list_as_artifacts(self, names: list[str]) -> None:
        folder = self._storage.files
        prefix = "" if self._is_chief_replica else f"{self._replica}/"
        for name in sorted(names)[:_MAX_LISTED_FILES]:
            self._journal.emit(events.ArtifactSaved("file", prefix + name, f"{folder}/{name}"))
        if len(names) > _MAX_LISTED_FILES:
            count = f"{len(names):,} files"
            message = f"{self._replica} wrote {count}, and {_MAX_LISTED_FILES} are listed."
            hint = f"All of them are in `{folder}` of `run.folder`."
            self._journal.emit(events.FindingAdded(Finding("many-files", message, hint)))

    def _register_tensorboard(self, location: str) -> str:
        """Note a TensorBoard folder. If it comes back, return its place in the run's folder."""
        path = Path(location)
        if self._folder and path.is_relative_to(self._folder):
            relative = path.relative_to(self._folder)
            self._tensorboard_folders.append(relative)
            return f"{self._storage.files}/{relative}"
        for results in (self._results, layout.CLAIM / self._storage.paths.run):
            if path.is_relative_to(results):
                return str(path.relative_to(results))
        return location

    def _is_for_tensorboard(self, name: str) -> bool:
        return any(Path(name).is_relative_to(folder) for folder in self._tensorboard_folders)

    def _file_versions(self) -> dict[str, object_store.FileVersion]:
        """Return the version of each file in the folder that the code runs in."""
        if not self._folder:
            return {}
        return {
            name: object_store.FileVersion.of(status)
            for name, status in object_store.files_in(self._folder).items()
            if "__pycache__" not in name
        }
