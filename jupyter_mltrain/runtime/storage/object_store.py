"""A depot is where a run's files wait while no notebook is attached: a folder, S3 or a keeper."""

from __future__ import annotations

import contextlib
import io
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Protocol

CHUNK_BYTES = 1 << 20


class Refused(OSError):
    """The depot has answered, and another try would get the same answer."""


class ObjectStore(Protocol):
    """Paths are relative and use `/`. Every failure is an `OSError`."""

    def sizes(self, prefix: str) -> dict[str, int]:
        """The files under a prefix, which ends with `/`."""

    def get(self, path: str, target: IO[bytes]) -> None: ...

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        """The file appears whole or not at all."""

    def remove(self, paths: list[str]) -> None: ...


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root

    def sizes(self, prefix: str) -> dict[str, int]:
        found = files_in(inside(self._root, prefix))
        return {prefix + name: status.st_size for name, status in found.items()}

    def get(self, path: str, target: IO[bytes]) -> None:
        with self.open(path) as source:
            copy(source, target, size_of(source))

    def open(self, path: str) -> IO[bytes]:
        return inside(self._root, path).open("rb")

    def put(self, path: str, source: IO[bytes], size: int) -> None:
        with replacing(inside(self._root, path)) as target:
            copy(source, target, size)

    def remove(self, paths: list[str]) -> None:
        for path in paths:
            inside(self._root, path).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # at the first folder that is not empty
                for folder in list(Path(path).parents)[:-2]:
                    (self._root / folder).rmdir()


def inside(root: Path, path: str) -> Path:
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise PermissionError(f"{path!r} leads out of its folder")
    return root / path


def files_in(folder: Path) -> dict[str, os.stat_result]:
    """By relative path, without those that are still being written by `replacing`."""
    found = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if not name.startswith(".partial-")):
            with contextlib.suppress(OSError):
                if path.is_file():
                    found[path.relative_to(folder).as_posix()] = path.stat()
    return found


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """With the usual permissions, as pods that share a claim may run as different users."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{secrets.token_hex(8)}")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def size_of(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def copy(source: IO[bytes], target: IO[bytes], size: int) -> None:
    while size:
        chunk = source.read(min(size, CHUNK_BYTES))
        if not chunk:
            raise ConnectionError("the data ended early")
        target.write(chunk)
        size -= len(chunk)


def upload(object_store: ObjectStore, path: str, source: Path) -> None:
    with source.open("rb") as file:
        object_store.put(path, file, size_of(file))


def download(object_store: ObjectStore, path: str, target: Path) -> None:
    with replacing(target) as file:
        object_store.get(path, file)


def read_bytes(object_store: ObjectStore, path: str) -> bytes:
    content = io.BytesIO()
    object_store.get(path, content)
    return content.getvalue()


def read_json(object_store: ObjectStore, path: str) -> Any:
    """None if it is not there."""
    try:
        return json.loads(read_bytes(object_store, path))
    except FileNotFoundError:
        return None


def write_json(object_store: ObjectStore, path: str, data: Any) -> None:
    content = json.dumps(data).encode()
    object_store.put(path, io.BytesIO(content), len(content))
