"""Moves a run's files through a store that others may read and write.

A blob is named by its digest, so whoever trusts the name can check it. Any other file has a
signature: an HMAC of its path and its digest, under the run's key. That is the name of an empty
file in the run's `signatures/`, which is stored first, so no file is ever there without one.
The name ends with the file's time, which stores do not keep, and by which code finds its latest
checkpoint.
"""

from __future__ import annotations

import hashlib
import hmac
import io
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, cast

from ...errors import Error
from . import object_store
from .credentials import CredentialCipher
from .object_store import CHUNK_BYTES, PARTIAL, ObjectStore

_SIGNATURES = "signatures/"
_SIGNATURE = re.compile(r".*/(?P<code>[0-9a-f]{64})\.(?P<modified_ns>[0-9]{1,19})")
_BLOB = re.compile(r"(outputs/)?[0-9a-f]{64}")


class FileChanged(OSError):
    """A file has changed while it was being stored, so it has not been."""


class BadSignature(Error):
    """A file in the store is not one that the run has put there."""

    def __init__(self, name: str) -> None:
        super().__init__(
            "bad-signature",
            f"`{name}` is not as the run stored it, so it was not loaded.",
            "Find out who else can write to the store, and run it again.",
        )


class SignedFiles:
    """The files in one folder of a store, such as a run's. Their names are relative to it."""

    def __init__(
        self, store: ObjectStore, folder: str, key: str, credentials: Iterable[str] = ()
    ) -> None:
        self._store = store
        self._folder = folder
        self._key = key
        self._cipher = CredentialCipher(key, credentials)
        self._listed: dict[str, re.Match[str]] = {}  # the signatures in the store, by HMAC
        self._signature_of: dict[str, str] = {}  # its path by name, for what we have moved

    def has_credentials(self, source: Path) -> bool:
        """Tell whether a local file holds one of the run's credentials."""
        with source.open("rb") as file:
            return self._cipher.has_credentials(_chunks(file))

    def send(self, name: str, source: Path) -> None:
        """Sign a file and store it, with its credentials encrypted."""
        path = self._folder + name
        with source.open("rb") as file:
            status = os.fstat(file.fileno())
            has_credentials = self._cipher.has_credentials(_chunks(file))
            file.seek(0)
            content: IO[bytes] = file
            signature = None
            if not is_blob(name):
                digest = _digest(_chunks(file, status.st_size))
                signature = self._store_signature(name, digest, status)
                file.seek(0)
                content = cast(IO[bytes], _Unchanged(file, status.st_size, digest))
            if has_credentials:
                with tempfile.TemporaryFile(dir=source.parent, prefix=PARTIAL) as encrypted:
                    encrypted.writelines(self._cipher.encrypt(_chunks(content, status.st_size)))
                    size = encrypted.tell()
                    encrypted.seek(0)
                    self._store.put(path, encrypted, size)
            else:
                self._store.put(path, content, status.st_size)
        self._replace_signature(name, signature)

    def sign(self, name: str, source: Path) -> None:
        """Sign a file that has been written straight into the store."""
        signature = self._store_signature(name, digest_of_file(source), source.stat())
        self._replace_signature(name, signature)

    def remove_signature(self, name: str) -> None:
        self._replace_signature(name, None)

    def list_signatures(self) -> None:
        """Find out which signatures the store has."""
        paths = sorted(self._store.sizes(self._folder + _SIGNATURES))
        self._listed = {found["code"]: found for found in map(_SIGNATURE.fullmatch, paths) if found}

    def is_stored_as(self, name: str, source: Path) -> bool:
        """Tell whether the stored file had this content at the last `list_signatures`."""
        return self._code(name, digest_of_file(source)) in self._listed

    def fetch(self, name: str, target: Path, rejected: Path | None = None) -> None:
        """Copy a file out of the store, or raise `BadSignature` and move the copy to `rejected`."""
        with object_store.draft_of(target) as draft:
            # A replica that is still leaving may replace the file between our two requests.
            if not any(self._download_and_check(name, draft) for _ in range(2)):
                if rejected:
                    rejected.parent.mkdir(parents=True, exist_ok=True)
                    draft.replace(rejected)
                raise BadSignature(name)
            draft.replace(target)

    def _download_and_check(self, name: str, draft: Path) -> bool:
        object_store.download(self._store, self._folder + name, draft)
        with draft.open("rb") as file:
            if self._cipher.is_encrypted(_chunks(file)):
                file.seek(0)
                with object_store.replacing(draft) as decrypted:
                    decrypted.writelines(self._cipher.decrypt(_chunks(file)))
        digest = digest_of_file(draft)
        if is_blob(name):
            return name.endswith(digest)
        code = self._code(name, digest)
        if code not in self._listed:
            self.list_signatures()
        signature = self._listed.get(code)
        if signature:
            self._signature_of[name] = signature.string
            os.utime(draft, ns=(time.time_ns(), int(signature["modified_ns"])))
        return signature is not None

    def _code(self, name: str, digest: str) -> str:
        """Return the HMAC for a file of this name and digest."""
        signed = f"{digest} {self._folder}{name}".encode(errors="replace")
        return hmac.new(self._key.encode(), signed, "sha256").hexdigest()

    def _store_signature(self, name: str, digest: str, status: os.stat_result) -> str:
        modified_ns = max(status.st_mtime_ns, 0)
        path = f"{self._folder}{_SIGNATURES}{self._code(name, digest)}.{modified_ns}"
        self._store.put(path, io.BytesIO(), 0)
        return path

    def _replace_signature(self, name: str, signature: str | None) -> None:
        """Note a file's present signature, and remove that of its earlier content."""
        earlier = self._signature_of.pop(name, None)
        if signature:
            self._signature_of[name] = signature
        if earlier and earlier != signature:
            self._store.remove([earlier])


def is_blob(name: str) -> bool:
    """Tell whether a file is named by its digest."""
    return bool(_BLOB.fullmatch(name))


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return _digest(_chunks(file))


def _digest(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def _chunks(file: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """Yield so many bytes of a file, or all that it has now. It may be growing."""
    remaining = object_store.size_of(file) if size is None else size
    while chunk := file.read(min(remaining, CHUNK_BYTES)):
        remaining -= len(chunk)
        yield chunk


class _Unchanged:
    """Reads a file, and raises in place of giving its end if it is not as it was signed."""

    def __init__(self, file: IO[bytes], size: int, digest: str) -> None:
        self._file = file
        self._remaining = size
        self._expected = digest
        self._digest = hashlib.sha256()

    def read(self, size: int) -> bytes:
        wanted = min(size, self._remaining)
        chunk = self._file.read(wanted)
        self._digest.update(chunk)
        self._remaining -= len(chunk)
        is_at_end = not self._remaining or len(chunk) < wanted
        if is_at_end and self._digest.hexdigest() != self._expected:
            raise FileChanged
        return chunk
