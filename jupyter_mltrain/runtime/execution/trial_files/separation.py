"""Sends a trial's reads and writes to its own versions, and reports those that pass this by."""

from __future__ import annotations

import builtins
import contextlib
import functools
import inspect
import io
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...frameworks.patching import replaces
from ...job import Job
from ...reads import places
from .versions import OWN_FOLDER_HINT, Versions, key_of

_ARGUMENTS_BEFORE_OPENER = 6  # of `open`, after the file
_MOST_LOOKED_AT = 100  # of the files in a folder


class Separation:
    """Wraps `open`, and the two libraries in C through which most checkpoints are written."""

    def __init__(self, job: Job, folder: Path, namespace: dict[str, Any]) -> None:
        """Start to watch. `folder` is shared by the trials of the search."""
        self._job = job
        self._folder = folder
        self._versions = Versions(job, folder)
        # The times of files come from a coarser clock than `time.time`.
        start_mark = folder / job.launch.run
        start_mark.touch()
        self._started = start_mark.stat().st_mtime
        self._appended: set[str] = set()  # logs, which trials share on purpose
        self._ignored_prefixes = (f"{job.results}/", *places.not_the_users())
        self._wrap_open(namespace)
        self._wrap_renaming()
        if "h5py" in sys.modules:
            self._wrap_hdf5(sys.modules["h5py"])
        if "torch" in sys.modules:
            self._wrap_torch(sys.modules["torch"])

    def report_shared(self, texts: Iterable[str]) -> None:
        """Report the files that these texts name and that changed as another trial ran too."""
        words = {word for text in texts for word in (text, *text.split())}
        for path in filter(None, map(self._path_of, words)):
            # A checkpoint of TensorFlow's is named without the suffixes of its files.
            for file in (path, f"{path}.index", *_fixed_names_in(path)):
                if self._was_written_unseen(file) and self._has_overlapped(file):
                    message = (
                        f"{file} was written while several trials ran, so one may have read "
                        "another's."
                    )
                    self._job.finding("file-shared", message, OWN_FOLDER_HINT)

    def _was_written_unseen(self, path: str) -> bool:
        if not os.path.isfile(path) or path in self._appended:  # noqa: PTH113 (it never raises)
            return False
        with contextlib.suppress(FileNotFoundError):
            status = Path(path).stat()
            is_new = status.st_size > 0 and status.st_mtime >= self._started
            return is_new and not self._versions.is_known(path)
        return False

    def _has_overlapped(self, path: str) -> bool:
        """Leave a mark, and tell whether another trial has left one since this one started."""
        key = key_of(path)
        own = self._folder / f"{key}.{self._job.launch.run}"
        own.touch()
        others = (mark for mark in self._folder.glob(f"{key}.*") if mark != own)
        return any(mark.stat().st_mtime >= self._started for mark in others)

    def _path_of(self, file: Any) -> str | None:
        """Return the absolute path that `file` names, or None if it is no path or is ignored."""
        if not isinstance(file, (str, os.PathLike)):
            return None
        try:
            path = os.path.abspath(os.fsdecode(file))  # noqa: PTH100 (it runs for every file)
        except OSError:  # the current folder has gone
            return None
        return None if path.startswith(self._ignored_prefixes) else path

    def _note_append(self, path: str) -> None:
        self._appended.add(path)
        self._versions.share(path)

    def _wrap_open(self, namespace: dict[str, Any]) -> None:
        @replaces(io, "open")
        def open_(original: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
            path = self._path_of(file)
            has_opener = kwargs.get("opener") or len(args) > _ARGUMENTS_BEFORE_OPENER
            if path and not has_opener:
                kwargs["opener"] = functools.partial(self._open_descriptor, path)
            return original(file, *args, **kwargs)

        builtins.open = io.open
        if "open" in namespace and inspect.unwrap(namespace["open"]) is inspect.unwrap(io.open):
            namespace["open"] = io.open  # IPython has put its own there

    def _open_descriptor(self, path: str, file: Any, flags: int) -> int:
        """Open a file for `open`, whose result keeps the name that it was given."""
        open_at = functools.partial(os.open, flags=flags, mode=0o666)
        if flags & os.O_TRUNC:
            if self._versions.can_create(path):
                return self._versions.create(path, open_at)
        elif flags & (os.O_WRONLY | os.O_RDWR):
            self._note_append(path)
        else:
            file = self._versions.to_read(path) or file
        return open_at(file)

    def _wrap_renaming(self) -> None:
        def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "os.rename":
                source, target = map(self._path_of, arguments[:2])
                if source and target:
                    self._versions.move(source, target)

        sys.addaudithook(on_audit_event)

    def _wrap_hdf5(self, h5py: Any) -> None:
        @replaces(h5py.File, "__init__")
        def init(
            original: Any, file: Any, name: Any, mode: str = "r", *args: Any, **more: Any
        ) -> None:
            def open_at(place: Any) -> None:
                original(file, place, mode, *args, **more)

            path = None if args or more.get("driver") else self._path_of(name)
            if path and mode == "w" and self._versions.can_create(path):
                self._versions.create(path, open_at)
            elif path and mode == "r" and (own := self._versions.to_read(path)):
                open_at(io.FileIO(own))  # HDF5 cannot open a file that has lost its name
            else:
                open_at(name)

    def _wrap_torch(self, torch: Any) -> None:
        @replaces(torch, "save")
        def save(original: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> None:
            path = self._path_of(f)
            with contextlib.ExitStack() as stack:
                if path and self._versions.can_create(path):
                    f = stack.enter_context(Path(path).open("wb"))
                original(obj, f, *args, **kwargs)


def _fixed_names_in(folder: str) -> Iterator[str]:
    """Yield a folder's files, without those that a number may keep apart, as in `lr-0.1.pt`."""
    with contextlib.suppress(OSError, ValueError):  # most texts name no folder
        if Path.cwd().is_relative_to(folder):  # as "." and "/" do, which may be mere text
            return
        with os.scandir(folder) as entries:
            for entry in itertools.islice(entries, _MOST_LOOKED_AT):
                if not any(map(str.isdigit, Path(entry.name).stem)):
                    yield entry.path
