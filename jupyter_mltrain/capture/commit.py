"""Asks git where the folder of a run stands."""

from __future__ import annotations

import subprocess
from pathlib import Path

_MOST_SECONDS = 2  # looking at every file of a very large repository can take longer


def of(folder: Path) -> tuple[str | None, bool | None]:
    """Return the commit, and whether any tracked file differs from it. What is unknown is None."""
    if not any((each / ".git").exists() for each in (folder, *folder.parents)):
        return None, None
    commit = _git(folder, "rev-parse", "--verify", "HEAD")
    if not commit:
        return None, None
    changes = _git(folder, "status", "--porcelain", "--untracked-files=no")
    return commit, None if changes is None else bool(changes)


def _git(folder: Path, *arguments: str) -> str | None:
    """Return what git prints, or None if it is missing, fails or is slow."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_MOST_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace").strip()
