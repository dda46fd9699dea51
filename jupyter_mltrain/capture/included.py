"""Finds and stores the files that `--include` sends with the code."""

from __future__ import annotations

import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import Error
from ..runtime.values.blobs import Blobs

MOST_FILES = 10_000

_SKIPPED_NAMES = {".git", ".ipynb_checkpoints", ".venv", "__pycache__"}


def find(paths: list[str]) -> dict[str, Path]:
    """Return the files by where each goes: at the same relative path, or under its own name."""
    found: dict[str, Path] = {}
    for given in paths:
        top = Path(os.path.abspath(given))  # noqa: PTH100 (a link keeps its own name)
        base = Path.cwd() if top.is_relative_to(Path.cwd()) else top.parent
        for path in _files_of(top):
            name = path.relative_to(base).as_posix()
            if found.setdefault(name, path) != path:
                message = f"`--include` would put both {found[name]} and {path} at {name}."
                raise Error("bad-option", message, "Rename one, or include a folder above it.")
            if not os.access(path, os.R_OK):
                raise Error("bad-option", f"{path} cannot be read.", "Check its permissions.")
            if len(found) > MOST_FILES:
                message = f"`--include {given}` makes more than {MOST_FILES:,} files."
                raise Error("too-large", message, "Send an archive, or mount them with `--volume`.")
    return found


def store(path: Path, blobs: Blobs) -> dict[str, Any]:
    """Put a file in the blobs, and return its entry in the bundle."""
    executable = os.access(path, os.X_OK)
    if not path.stat().st_size:
        return {"blob": blobs.put(b""), "executable": executable}
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return {"blob": blobs.put(memoryview(mapped)), "executable": executable}


def _files_of(top: Path, parents: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files and the empty folders at or under a path."""
    if top.is_file():
        yield top
    elif top.is_dir() and top.resolve() not in parents:  # a link may lead in a circle
        if not os.access(top, os.R_OK | os.X_OK):
            raise Error("bad-option", f"{top} cannot be read.", "Check its permissions.")
        if not any(top.iterdir()):
            yield top
        for path in sorted(top.iterdir()):
            if path.name not in _SKIPPED_NAMES:
                yield from _files_of(path, (*parents, top.resolve()))
