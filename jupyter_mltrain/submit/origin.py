"""Finds the notebook that a run is started from."""

from __future__ import annotations

from ..capture import kernel
from ..records import moves
from ..records.home import Home


def notebook() -> str | None:
    """Return its present path. A kernel only knows the path that it had when it started."""
    import psutil

    path = kernel.path_of_jobs_notebook() or kernel.notebook_path()
    if not path:
        return None
    return str(moves.follow(Home(), path, since=psutil.Process().create_time()))
