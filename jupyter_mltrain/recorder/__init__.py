"""The background process that owns a run: it follows its execution and writes its folder."""

from __future__ import annotations

import os

from ..backends import background
from ..records import locks
from ..records.folder import RunFolder
from ..records.home import Home


def ensure_running(home: Home, folder: RunFolder) -> bool:
    """Start a recorder unless the run has one. Return whether one was started."""
    with locks.holding(folder.recorder_lock, wait=False) as lock:
        if lock is None:
            return False
        log = locks.open_private(folder.recorder_log)
        try:
            arguments = [home.path, folder.name]
            background.start(
                f"{__name__}.process", "record", arguments, output=log, pass_fds=[lock]
            )
        finally:
            os.close(log)
    return True
