"""A run's tags. Its record has those that it was started with, and a file has any later ones."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path

from ..config.options import OPTIONS
from ..errors import Error
from ..runtime.files import write_json
from . import locks
from .folder import Record, RunFolder

FILE_NAME = "tags.json"


def of(folder: RunFolder, record: Record) -> list[str]:
    """Return a run's tags, in the order in which they were given. A trial or a step has none."""
    if folder.parent:
        return []
    changed = read_changed(str(folder.path))
    return list(dict.fromkeys(record.tags)) if changed is None else changed


def read_changed(folder: str) -> list[str] | None:
    """Return the tags of the run in this folder, or None if they have never been changed."""
    path = f"{folder}/{FILE_NAME}"
    if not os.access(path, os.R_OK):  # a long list asks this of every run, and few have the file
        return None
    try:
        return [str(tag) for tag in json.loads(Path(path).read_bytes())]
    except (OSError, ValueError, TypeError):
        return None


def add(folder: RunFolder, words: Iterable[str]) -> list[str]:
    """Give a run these tags, and return all that it has."""
    return _change(folder, added=_checked(words), removed=[])


def remove(folder: RunFolder, words: Iterable[str]) -> list[str]:
    """Take these tags from a run, and return those that are left."""
    return _change(folder, added=[], removed=_checked(words))


def _checked(words: Iterable[str]) -> list[str]:
    tags: list[str] = OPTIONS["tag"].read(list(words))
    return tags


def _change(folder: RunFolder, added: list[str], removed: list[str]) -> list[str]:
    if folder.parent:
        message = f"{folder.name} is a part of {folder.parent.name}, and has no tags of its own."
        raise Error("bad-option", message, f"Tag {folder.parent.name}.")
    with locks.holding(folder.path / "tags.lock"):
        before = of(folder, folder.read_record())
        tags = [tag for tag in dict.fromkeys([*before, *added]) if tag not in removed]
        write_json(folder.path / FILE_NAME, tags)
    os.utime(folder.record_file)  # a server that has the run open goes by this time
    return tags
