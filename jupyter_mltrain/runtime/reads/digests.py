"""Digests of data files. Each version of a file is read once, and only so much of a run's data."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import io
import json
import os
from pathlib import Path
from typing import Any

from ..files import make_folder, write_atomically
from . import stamps

BY_STAMP = "stamp:"  # begins the digest of a file that is known by its size and its times
MOST_BYTES = 512 << 20  # of one worker's files, the smallest first
CACHE_FOLDER = "digests"  # in the home folder

_LEAST_BYTES = 32 << 10  # opening a file costs as much as reading these
_CHUNK_BYTES = 1 << 20


def of_files(files: dict[str, str], cache: Path | None, most_bytes: int) -> dict[str, str]:
    """Return the digests of files, which are given with the stamps that they had when read."""
    found = {path: BY_STAMP + _sha256(stamp)[:32] for path, stamp in sorted(files.items())}
    sizes = {path: stamps.size_in(stamp) or 0 for path, stamp in files.items()}
    by_folder: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for path in sorted(found, key=sizes.__getitem__):
        most_bytes -= max(sizes[path], _LEAST_BYTES)
        if most_bytes < 0:
            break
        by_folder[os.path.dirname(path)][path] = files[path]
    for folder, in_folder in by_folder.items():
        is_worth_keeping = sum(sizes[path] + _LEAST_BYTES for path in in_folder) > _CHUNK_BYTES
        found |= _of_contents(in_folder, cache_file(cache, folder) if is_worth_keeping else None)
    return found


def _of_contents(files: dict[str, str], file: Path | None) -> dict[str, str]:
    """Return the SHA-256 of those of one folder's files that still have their stamps."""
    known = load(file)  # by name: a stamp and a digest
    found = {}
    has_changed = False
    for path, stamp in files.items():
        name = os.path.basename(path)
        known_stamp, digest = known.get(name, (None, None))
        if known_stamp != stamp:
            digest = _of_content(path, stamp)
            if not digest:
                continue
            known[name] = (stamp, digest)
            has_changed = True
        found[path] = digest
    if has_changed:
        save(file, known)
    return found


def _of_content(path: str, stamp: str) -> str | None:
    if stamps.of(path) != stamp:
        return None
    digest = hashlib.sha256()
    try:
        with io.FileIO(path) as file:  # in a trial, `open` counts as a read by the code
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest() if stamps.of(path) == stamp else None


def _sha256(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


def cache_file(cache: Path | None, subject: str) -> Path | None:
    """Return the file that keeps what is known of a subject. It is safe to lose."""
    return cache / f"{_sha256(subject)[:24]}.json" if cache else None


def load(file: Path | None) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(file.read_bytes())) if file else {}
    return {}


def save(file: Path | None, data: dict[str, Any]) -> None:
    if file:
        with contextlib.suppress(OSError):
            make_folder(file.parent)
            write_atomically(file, json.dumps(data).encode())
