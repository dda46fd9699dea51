"""Remembers what Jupyter has renamed, so that a run's notebook can be found again."""

from __future__ import annotations

import json
import time
from dataclasses import astuple, dataclass
from pathlib import Path

from ..runtime.files import make_folder, write_json
from . import locks
from .home import Home

_FILE_NAME = "moves.json"
_MOST_KEPT = 2000


@dataclass
class _Move:
    """A notebook or a folder that has been renamed or moved."""

    source: str
    target: str
    time: float


def add(home: Home, source: Path, target: Path) -> None:
    """Note that a notebook or a folder has moved just now."""
    with locks.holding(make_folder(home.path) / "moves.lock"):
        moves = [*_read(home), _Move(str(source), str(target), time.time())]
        write_json(home.path / _FILE_NAME, [astuple(move) for move in moves[-_MOST_KEPT:]])


def follow(home: Home, path: str, since: float) -> Path:
    """Return the present path of the file that had this one at the time `since`."""
    present = Path(path)
    for move in _read(home):
        if move.time >= since and present.is_relative_to(move.source):
            present = move.target / present.relative_to(move.source)
    return present


def _read(home: Home) -> list[_Move]:
    try:
        return [_Move(*move) for move in json.loads((home.path / _FILE_NAME).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []
