"""Follows the folder that a local run works in, which the user may rename meanwhile."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path


class WorkingFolder:
    """Holds a folder open, as Linux then tells its present name."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._real_path = self._path.resolve()
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):  # the worker then says that it has gone
            self._descriptor = os.open(path, os.O_RDONLY)

    def followed(self, path: str) -> str:
        """Return where a path in the folder is now. Any other path is returned as it is."""
        present = Path(f"/proc/self/fd/{self._descriptor}").resolve()
        has_moved = present.is_dir() and present != self._real_path
        if has_moved and Path(path).is_relative_to(self._path):
            return str(present / Path(path).relative_to(self._path))
        return path

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
