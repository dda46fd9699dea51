"""Keeps account of what a worker does with files and sockets, whoever has seen it do so."""

from __future__ import annotations

import collections
import os
import re

from . import places, stamps

_WRITING = os.O_WRONLY | os.O_RDWR
_ONLY_THE_PATH = getattr(os, "O_PATH", 0)
_COMPILED = re.compile(r"__pycache__/([^./]+)[^/]*\.pyc$")


class Accesses:
    """The paths that have been used, each with its stamp from before its first use."""

    def __init__(self, own_folders: tuple[str, ...]) -> None:
        """`own_folders` are those of the run itself, each with a slash at its end."""
        self.read: dict[str, str] = {}
        self.seen: dict[str, str] = {}  # only asked about, or found missing
        self.listed: dict[str, list[str]] = {}  # with the names that each folder had
        self.listings: collections.Counter[str] = collections.Counter()
        self.written: set[str] = set()  # made, replaced or removed
        self.appended: dict[str, str] = {}  # logs, which are no input unless they are read
        self.installed: set[str] = set()  # the files of packages, which go by their versions
        self.programs: set[str] = set()
        self.connections: dict[str, str] = {}  # by address: the local socket that listens there
        self.listeners: set[str] = set()  # its own sockets, named as in `connections`
        self.doubts: list[str] = []  # why it may have read more
        self._updated: set[str] = set()  # opened to read and to write
        self._untracked = (*own_folders, *places.installed())

    def open(self, path: str, flags: int) -> None:
        """Note a file or a folder that is about to be opened with these flags."""
        if "/__pycache__" in path:
            if flags & _WRITING or not path.endswith(".pyc"):
                return
            path = _COMPILED.sub(r"\1.py", path)
        if path.startswith(places.installed()):
            self.installed.add(path)
        elif flags & _ONLY_THE_PATH:
            self.look_at(path)
        elif not self._is_tracked(path):
            return
        elif flags & _WRITING:
            self._open_to_write(path, flags)
        elif path not in self.read:
            self._open_to_read(path)

    def look_at(self, path: str) -> None:
        """Note a path whose existence, size or time is asked for."""
        if path not in self.seen and self._is_tracked(path):
            self.seen[path] = stamps.of(path)

    def write(self, path: str) -> None:
        """Note a path that is about to be made, replaced or removed."""
        if self._is_tracked(path):
            self.written.add(path)

    def make_folder(self, path: str) -> None:
        self.look_at(path)
        if self.seen.get(path) == stamps.MISSING:
            self.write(path)

    def rename(self, source: str, target: str) -> None:
        if stamps.of(source) == stamps.FOLDER:
            self.look_at(source)
            inside = [path for path in self.written if path.startswith(f"{source}/")]
            self.written.update(target + path.removeprefix(source) for path in inside)
        else:
            self.open(source, os.O_RDONLY)
        self.write(source)
        self.write(target)

    def doubt(self, reason: str) -> None:
        """Note a reason why the step's inputs are not all known."""
        if reason not in self.doubts:
            self.doubts.append(reason)

    def _is_tracked(self, path: str) -> bool:
        with_slash = f"{path}/"
        return not (
            with_slash.startswith(self._untracked)
            or "/__pycache__/" in with_slash
            or places.is_about_the_machine(path)
        )

    def _open_to_read(self, path: str) -> None:
        stamp = stamps.of(path)
        if stamp.startswith(stamps.FOLDER):
            self.seen.setdefault(path, stamp)
            self.listings[path] += 1
            if path not in self.listed:
                self.listed[path] = stamps.names_in(path)
        elif path in self.written:
            return
        elif stamp == stamps.MISSING:
            self.seen.setdefault(path, stamp)
        elif stamp.startswith(stamps.SPECIAL):
            self.doubt(f"it reads {path}, which is a pipe or a device")
        else:
            self.read[path] = self.appended.get(path, stamp)

    def _open_to_write(self, path: str, flags: int) -> None:
        if flags & os.O_APPEND and flags & os.O_WRONLY:
            self.appended.setdefault(path, stamps.of(path))
        elif flags & os.O_TRUNC:
            if path in self._updated:  # HDF5 tries a file in that way before it replaces it
                self.read.pop(path, None)
            self.written.add(path)
        elif path not in self.read and path not in self.written:
            stamp = stamps.of(path)
            if stamps.size_in(stamp) is not None:  # such as a database
                self.read[path] = stamp
                self._updated.add(path)
            elif stamp == stamps.MISSING and flags & os.O_CREAT:
                self.written.add(path)
            else:
                self.seen.setdefault(path, stamp)


def normal(path: str) -> str:
    """Return an absolute path in one spelling. Where it has `..`, links decide what that means."""
    if "/../" not in f"{path}/":
        return os.path.normpath(path)
    folder, _, name = path.rpartition("/")
    return os.path.normpath(f"{os.path.realpath(folder)}/{name}")
