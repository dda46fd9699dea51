"""Each trial's own version of a file that several trials write under one name.

A trial writes a new file, renames it into place and keeps it open. So the folder always has the
latest version, as after a loop, and a trial can reach its own after another has replaced it.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import secrets
import stat
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from ...job import Job

T = TypeVar("T")

_MOST_FILES = 200  # each holds a descriptor
OWN_FOLDER_HINT = "Put the file in `mlt.checkpoint_dir()`, which is a folder for one trial alone."


class _Version(NamedTuple):
    """One line in the log of a path."""

    trial: str
    inode: int
    handle: str  # opens it even when it has no name; empty once it is not the trial's alone


class Versions:
    """Knows which trial has written which version. All paths are absolute."""

    def __init__(self, job: Job, folder: Path) -> None:
        """`folder` is shared by the trials, and has a log for each path."""
        self._job = job
        self._folder = folder
        self._trial = job.launch.run
        self._held: dict[str, int] = {}  # the descriptor of this process's version, by path

    def can_create(self, path: str) -> bool:
        """Tell whether a new file can take the place of this one, and nothing is lost by that."""
        has_room = path in self._held or len(self._held) < _MOST_FILES
        is_lock = Path(path).suffix.endswith(("lock", "lck"))  # it works only as one file for all
        if not has_room or is_lock or not os.access(Path(path).parent, os.W_OK):
            return False
        try:
            status = os.lstat(path)
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        is_plain = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
        is_mounted = status.st_dev != Path(path).parent.stat().st_dev
        if not is_plain or is_mounted or not os.access(path, os.W_OK):
            return False
        # What is written to a new file would not reach the handle of a `NamedTemporaryFile`.
        return self.is_known(path) or not _is_open_for_writing(status)

    def create(self, path: str, open_new: Callable[[str], T]) -> T:
        """Start this trial's version. `open_new` creates and opens a file at the path it gets."""
        new = Path(path).with_name(f".partial-{secrets.token_hex(8)}")
        try:
            opened = open_new(str(new))
            with contextlib.suppress(FileNotFoundError):
                new.chmod(stat.S_IMODE(Path(path).stat().st_mode))
            self._hold(path, os.open(new, os.O_RDONLY))
            new.replace(path)
        finally:
            new.unlink(missing_ok=True)
        return opened

    def move(self, source: str, target: str) -> None:
        """Follow a file of this trial that is about to be renamed."""
        if source in self._held:
            self._hold(target, self._held.pop(source))

    def share(self, path: str) -> None:
        """Give up this trial's version, as it is about to add to the file that is in place."""
        own = self._own(self._read_log(path))
        if own and own.inode != _inode(path):
            self._append(path, own._replace(handle=""))

    def to_read(self, path: str) -> str | None:
        """Return the way to this trial's version, or None if the path is to be read as it is."""
        log = self._read_log(path)
        inode = _inode(path) if log else None
        writer = next((each.trial for each in reversed(log) if each.inode == inode), None)
        if writer is None:  # no trial has made what is there
            return None
        own = self._own(log)
        has_own = own is not None and _inode(own.handle) == own.inode
        if writer != self._trial:
            self._report(path, writer, has_own=has_own)
        return own.handle if own and has_own else None

    def is_known(self, path: str) -> bool:
        """Tell whether the file that is in place is the version of some trial."""
        inode = _inode(path)
        return any(each.inode == inode for each in self._read_log(path))

    def _report(self, path: str, writer: str, *, has_own: bool) -> None:
        if has_own:
            code = "file-overwritten"
            message = (
                f"Several trials write {path}. Each reads its own, but the file that is left "
                "there need not be the best trial's."
            )
        else:
            code = "file-shared"
            message = f"It has read {path}, which another trial, {writer}, had written."
        self._job.finding(code, message, OWN_FOLDER_HINT)

    def _own(self, log: list[_Version]) -> _Version | None:
        return next((each for each in reversed(log) if each.trial == self._trial), None)

    def _hold(self, path: str, descriptor: int) -> None:
        handle = f"/proc/{os.getpid()}/fd/{descriptor}"
        self._append(path, _Version(self._trial, os.fstat(descriptor).st_ino, handle))
        if path in self._held:
            os.close(self._held[path])
        self._held[path] = descriptor

    # These two go by descriptors, as `open` is what calls them.

    def _append(self, path: str, version: _Version) -> None:
        descriptor = os.open(self._log_file(path), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        with os.fdopen(descriptor, "w") as log:
            log.write(json.dumps(version) + "\n")

    def _read_log(self, path: str) -> list[_Version]:
        try:
            descriptor = os.open(self._log_file(path), os.O_RDONLY)
        except FileNotFoundError:
            return []
        with os.fdopen(descriptor) as log:
            return [_Version(*json.loads(line)) for line in log if line.endswith("\n")]

    def _log_file(self, path: str) -> Path:
        return self._folder / key_of(path)


def key_of(path: str) -> str:
    """Return a file name that stands for a path."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()


def _is_open_for_writing(status: os.stat_result) -> bool:
    """Tell whether this process has a descriptor through which it can write this file."""
    for entry in Path("/dev/fd").glob("*"):
        descriptor = int(entry.name)
        with contextlib.suppress(OSError):  # it has been closed since
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
            if is_writable and os.path.samestat(os.fstat(descriptor), status):
                return True
    return False


def _inode(path: str) -> int | None:
    try:
        return Path(path).stat().st_ino
    except OSError:
        return None
