"""Follows the folder that a search runs in, which the user may rename between two trials."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from ...records.plans import LocalPlan


class WorkingFolder:
    """Holds a folder open, as Linux then tells its present name."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._descriptor: int | None = None
        with contextlib.suppress(OSError):  # each trial then says that it has gone
            self._descriptor = os.open(path, os.O_RDONLY)

    def followed(self, plan: LocalPlan) -> LocalPlan:
        """Return the plan with its paths where the folder is now."""
        present = Path(f"/proc/self/fd/{self._descriptor}").resolve()
        if not present.is_dir() or present == self._path.resolve():
            return plan

        def moved(path: str) -> str:
            if Path(path).is_relative_to(self._path):
                return str(present / Path(path).relative_to(self._path))
            return path

        import_path = [moved(path) for path in plan.import_path]
        return replace(plan, workdir=moved(plan.workdir), import_path=import_path)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
