"""A folder of files named by the SHA-256 of their content."""

from __future__ import annotations

import hashlib
import mmap
from pathlib import Path

from ..files import make_folder, write_atomically

# Each mapping holds a file descriptor, so smaller buffers are read instead.
_MAP_FROM_BYTES = 16 << 20


def digest_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


class Blobs:
    """Keeps blobs in `folder`. Those in `elsewhere` are used where they are, not stored again."""

    def __init__(self, folder: Path, elsewhere: dict[str, Path] | None = None) -> None:
        self.folder = folder
        self._elsewhere = elsewhere or {}

    def beside(self, folder: Path, digests: set[str]) -> Blobs:
        """Return a store in another folder that reuses these blobs of this one."""
        return Blobs(folder, {digest: self._path(digest) for digest in digests})

    def put(self, data: bytes | memoryview) -> str:
        """Store the data unless it is there already, and return its digest."""
        digest = digest_of(data)
        path = self._path(digest)
        if not path.exists() or path.stat().st_size != len(data):
            make_folder(path.parent)
            write_atomically(path, data)
        return digest

    def read(self, digest: str) -> bytes:
        return self._path(digest).read_bytes()

    def buffer(self, digest: str) -> bytearray | mmap.mmap:
        """Return a blob as writable memory.

        A large one is shared between processes until one of them writes to it.
        """
        path = self._path(digest)
        if path.stat().st_size < _MAP_FROM_BYTES:
            return bytearray(path.read_bytes())
        with path.open("rb") as file:
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)

    def _path(self, digest: str) -> Path:
        return self._elsewhere.get(digest) or self.folder / digest
