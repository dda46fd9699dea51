"""Finds and ends every process of a run."""

from __future__ import annotations

import contextlib
import os
import socket
import time
from collections.abc import Collection
from pathlib import Path

import psutil

from ...runtime.launch import RUN_VARIABLE

_KILL_SECONDS = 10  # how long to go on killing
_PID_REUSE_SECONDS = 2  # no process id is given out twice within this time


def boot_identity() -> str:
    """Return a text that names this machine and this boot, as process ids last no longer."""
    boot_id_file = Path("/proc/sys/kernel/random/boot_id")
    boot = boot_id_file.read_text() if boot_id_file.exists() else psutil.boot_time()
    return f"{socket.gethostname()} {boot}"


class UnrelatedProcesses:
    """The processes that were there before a run, so that a short one need not examine them."""

    def __init__(self) -> None:
        self._pids: set[int] = set()
        self._noted_at = 0.0

    def note_all(self) -> None:
        """Take every process that there is now as unrelated."""
        self._pids = set(psutil.pids())
        self._noted_at = time.monotonic()

    def add(self, pids: Collection[int]) -> None:
        self._pids.update(pids)

    def all_others(self) -> set[int]:
        """Return the ids of the processes that may belong to the run."""
        is_recent = time.monotonic() < self._noted_at + _PID_REUSE_SECONDS
        pids = set(psutil.pids())
        return pids - self._pids if is_recent else pids


def end_all(
    supervisors: Collection[int],
    run_folder: Path | None = None,
    unrelated: UnrelatedProcesses | None = None,
) -> None:
    """Kill the supervisors' sessions and, given the folder, the daemons that left them."""
    deadline = time.monotonic() + _KILL_SECONDS
    unrelated = unrelated or UnrelatedProcesses()
    while True:
        found = _find(unrelated.all_others(), supervisors, run_folder)
        if not found or time.monotonic() >= deadline:
            return
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.001)


def _find(
    pids: set[int], supervisors: Collection[int], run_folder: Path | None
) -> list[psutil.Process]:
    """Return those of the processes that are alive and belong to the run, with their children."""
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            belongs = os.getsid(pid) in supervisors or _is_marked(process, run_folder)
            if belongs and process.status() != psutil.STATUS_ZOMBIE:
                found += [process, *process.children(recursive=True)]
    return found


def _is_marked(process: psutil.Process, run_folder: Path | None) -> bool:
    """Tell whether a process's environment says that this run has started it."""
    return run_folder is not None and process.environ().get(RUN_VARIABLE) == str(run_folder)
