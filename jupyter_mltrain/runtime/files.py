"""Files that are either whole or absent, and readable by their owner alone."""

from __future__ import annotations

import errno
import functools
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

FULL_DISK_SECONDS = 600

_full_disk_wait = 0.0  # in seconds


def wait_when_the_disk_is_full() -> None:
    """Make this background process wait for room, so that its run pauses and loses nothing."""
    global _full_disk_wait
    _full_disk_wait = FULL_DISK_SECONDS


def when_there_is_room(write: Callable[[], T]) -> T:
    """Return the result of `write`. While the disk is full, retry if this process is to wait."""
    global _full_disk_wait
    deadline = time.monotonic() + _full_disk_wait
    while True:
        try:
            return write()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            if time.monotonic() >= deadline:
                _full_disk_wait = 0  # so that its GPUs are not held through another such wait
                raise
        time.sleep(0.2)


def make_folder(path: Path) -> Path:
    """Create a folder and its missing parents, all private, and return it."""
    if not path.is_dir():
        make_folder(path.parent)
        when_there_is_room(functools.partial(path.mkdir, mode=0o700, exist_ok=True))
    return path


def write_atomically(path: Path, *parts: bytes | memoryview) -> None:
    """Write a file so that no reader ever sees a part of it."""
    write_atomically_from(path, lambda: parts)


def write_atomically_from(path: Path, parts: Callable[[], Iterable[bytes | memoryview]]) -> None:
    """Do the same with parts that are made one at a time. They may be asked for again."""
    when_there_is_room(lambda: _replace(path, parts()))


def _replace(path: Path, parts: Iterable[bytes | memoryview]) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".partial-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(parts)
        Path(temporary).replace(path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def write_json(path: Path, data: Any) -> None:
    write_atomically(path, json.dumps(data, indent=1).encode())


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """Make a hard link, or else a copy. A target that exists is left as it is."""
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:  # some file systems have no links
        shutil.copy(source, target)
