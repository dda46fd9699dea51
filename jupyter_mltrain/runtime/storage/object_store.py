"""The interface of an object store, where a run's files wait while no notebook is attached.

A folder is the simplest one, and is here too. The others are S3 and the file server.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

CHUNK_BYTES = 1 << 20

PARTIAL = ".partial-"  # starts the name of a file that is being written


class Refused(OSError):
    """The store has answered, and another try would get the same answer."""


class ObjectStore(Protocol):
    """Files by path. Paths are relative and use `/`. Every failure is an `OSError`."""

    def sizes(self, prefix: str) -> dict[str, int]:
        """Return the size of each file under a prefix, which ends with `/`."""

    def get(self, path: str, target: IO[bytes]) -> None:
        """Write a file's content to the target."""

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        """Store so many bytes of the source as a file, which appears whole or not at all."""

    def remove(self, paths: list[str]) -> None:
        """Remove those of the files that exist."""


class FolderStore:
    """An object store in a folder."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def sizes(self, prefix: str) -> dict[str, int]:
        found = files_in(inside(self._root, prefix))
        return {prefix + name: status.st_size for name, status in found.items()}

    def get(self, path: str, target: IO[bytes]) -> None:
        with self.open(path) as source:
            copy(source, target, size_of(source))

    def open(self, path: str) -> IO[bytes]:
        """Open a file for reading."""
        return inside(self._root, path).open("rb")

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        with replacing(inside(self._root, path)) as target:
            copy(source, target, size)

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            inside(self._root, path).unlink(missing_ok=True)
            folders = list(Path(path).parents)[:-2]  # the root and its own folders stay
            with contextlib.suppress(OSError):  # at the first folder that is not empty
                for folder in folders:
                    (self._root / folder).rmdir()


# Files in a folder.


class FileVersion(NamedTuple):
    """What tells whether a file has changed."""

    size: int
    modified_ns: int

    @classmethod
    def of(cls, status: os.stat_result) -> FileVersion:
        return cls(status.st_size, status.st_mtime_ns)


def inside(root: Path, path: str) -> Path:
    """Return a path within the root, or raise `PermissionError` if it would lead out."""
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise PermissionError(f"{path!r} leads out of its folder")
    return root / path


def files_in(folder: Path) -> dict[str, os.stat_result]:
    """Return the status of each file by relative path, without those that are being written."""
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            if name.startswith(PARTIAL):
                continue
            path = Path(parent, name)
            with contextlib.suppress(OSError):
                if path.is_file():
                    found[path.relative_to(folder).as_posix()] = path.stat()
    return found


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Open a new file that takes the path's place once it is whole.

    It has the usual permissions, as pods that share a claim may run as different users.
    """
    with draft_of(path) as draft:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Give an unused name beside the path. A file that still has it at the end is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(PARTIAL + secrets.token_hex(8))
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def copy(source: IO[bytes], target: IO[bytes], size: int) -> None:
    """Copy exactly so many bytes, or raise `ConnectionError`."""
    remaining = size
    while remaining:
        chunk = source.read(min(remaining, CHUNK_BYTES))
        if not chunk:
            raise ConnectionError("the data ended early")
        target.write(chunk)
        remaining -= len(chunk)


# Files in any object store.


def upload(store: ObjectStore, path: str, source: Path) -> None:
    """Copy a local file into the store."""
    with source.open("rb") as file:
        store.put(path, file, size_of(file))


def download(store: ObjectStore, path: str, target: Path) -> None:
    """Copy a file out of the store. The target appears whole or not at all."""
    with replacing(target) as file:
        store.get(path, file)


def read_bytes(store: ObjectStore, path: str) -> bytes:
    """Return the content of a file."""
    content = io.BytesIO()
    store.get(path, content)
    return content.getvalue()


def read_json(store: ObjectStore, path: str) -> Any:
    """Return the data in a JSON file, or None if there is no such file."""
    try:
        return json.loads(read_bytes(store, path))
    except FileNotFoundError:
        return None


def write_json(store: ObjectStore, path: str, data: Any) -> None:
    """Store data as a JSON file."""
    content = json.dumps(data).encode()
    store.put(path, io.BytesIO(content), len(content))
