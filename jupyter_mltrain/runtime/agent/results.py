"""How files reach the notebook: small ones at once, through the log, and the rest at the end."""

from __future__ import annotations

import base64
import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

from ...errors import Error, describe
from .. import events
from ..storage import object_store
from ..storage.layout import FILES
from .journal import Journal

_LARGEST_IN_LOG = 1 << 20
_MOST_LISTED = 200


class Results:
    def __init__(self, journal: Journal, results: Path, folder: Path | None) -> None:
        """`folder` is where the code runs, if it ends with the pod."""
        self._journal, self._results, self._folder = journal, results, folder
        self._before = self._look()
        self._boards: list[Path] = []

    def announce(self, event: events.ArtifactSaved | events.Displayed) -> None:
        """Pass on an `artifact` or a `display` event."""
        if isinstance(event, events.ArtifactSaved) and event.kind == "tensorboard":
            event.path = self._board(event.path)
        else:
            with contextlib.suppress(OSError):
                path = object_store.inside(self._results, event.path)
                if isinstance(event, events.Displayed) or path.stat().st_size <= _LARGEST_IN_LOG:
                    content = base64.b64encode(path.read_bytes()).decode()
                    self._journal.emit(events.FileSent(event.path, content))
        self._journal.emit(event)

    def put_back_written_files(self) -> None:
        """Those of the pod before this one."""
        if self._folder and (self._results / FILES).is_dir():
            shutil.copytree(self._results / FILES, self._folder, dirs_exist_ok=True)

    def keep_written_files(self, push: Callable[[], object]) -> None:
        """They may be a whole dataset, which must not cost the run its outputs."""
        written = [name for name, state in self._look().items() if state != self._before.get(name)]
        try:
            for name in written:
                source, target = Path(self._folder or "", name), self._results / FILES / name
                target.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copyfile if source.is_symlink() else shutil.move)(str(source), target)
            push()
        except (OSError, Error) as error:
            shutil.rmtree(self._results / FILES, ignore_errors=True)
            message = f"The files that the chief wrote did not come back. {describe(error)}"
            hint = "Raise `--results-size`, or download data to /tmp, which is not brought back."
            self._journal.emit(events.FindingAdded(events.Finding("output-skipped", message, hint)))
            return
        listed = [n for n in written if not any(map(Path(n).is_relative_to, self._boards))]
        for name in sorted(listed)[:_MOST_LISTED]:
            self._journal.emit(events.ArtifactSaved("file", name, f"{FILES}/{name}"))
        if len(listed) > _MOST_LISTED:
            self._journal.emit(
                events.FindingAdded(
                    events.Finding(
                        code="many-files",
                        message=f"The chief wrote {len(listed):,} files, and {_MOST_LISTED} are listed.",
                        hint=f"All of them are in `{FILES}` of `run.folder`.",
                    )
                )
            )

    def _board(self, location: str) -> str:
        """A folder that comes back is named by where it will be in the run's folder."""
        path = Path(location)
        if self._folder and path.is_relative_to(self._folder):
            self._boards.append(path.relative_to(self._folder))
            return f"{FILES}/{self._boards[-1]}"
        if path.is_relative_to(self._results):
            return str(path.relative_to(self._results))
        return location

    def _look(self) -> dict[str, tuple[int, int]]:
        found = object_store.files_in(self._folder) if self._folder else {}
        return {
            name: (status.st_size, status.st_mtime_ns)
            for name, status in found.items()
            if "__pycache__" not in name
        }
