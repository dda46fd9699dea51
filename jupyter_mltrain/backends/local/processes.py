"""Finding and ending every process of a run."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Collection
from pathlib import Path

import psutil

from ...runtime.launch import RUN_VARIABLE

_PATIENCE_SECONDS, _BEFORE_IDS_ARE_REUSED = 10, 2


def boot_identity() -> str:
    """Process ids mean something only on one machine, and only until it restarts."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return (
        f"{socket.gethostname()} {boot_id.read_text() if boot_id.exists() else psutil.boot_time()}"
    )


class Strangers:
    """The processes that were there before a run, so that a short one need not examine them."""

    def __init__(self) -> None:
        self._pids, self._noted = set[int](), 0.0

    def note_all(self) -> None:
        self._pids, self._noted = set(psutil.pids()), time.monotonic()

    def add(self, pids: Collection[int]) -> None:
        self._pids.update(pids)

    def others(self) -> set[int]:
        is_recent = time.monotonic() < self._noted + _BEFORE_IDS_ARE_REUSED
        return set(psutil.pids()) - (self._pids if is_recent else set())


def end_all(
    supervisors: Collection[int], run_folder: Path | None = None, strangers: Strangers | None = None
) -> None:
    """Kill the supervisors' sessions and, given the folder, the daemons that left them."""
    deadline, known = time.monotonic() + _PATIENCE_SECONDS, strangers or Strangers()
    while (found := _find(known.others(), supervisors, run_folder)) and time.monotonic() < deadline:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.001)


def _find(
    pids: set[int], supervisors: Collection[int], run_folder: Path | None
) -> list[psutil.Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            belongs = os.getsid(pid) in supervisors or (
                run_folder and process.environ().get(RUN_VARIABLE) == str(run_folder)
            )
            if belongs and process.status() != psutil.STATUS_ZOMBIE:
                found += [process, *process.children(recursive=True)]
    return found
