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

_PATIENCE_SECONDS = 10


def boot_identity() -> str:
    """Process ids mean something only on one machine, and only until it restarts."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return (
        f"{socket.gethostname()} {boot_id.read_text() if boot_id.exists() else psutil.boot_time()}"
    )


def end_all(supervisors: Collection[int], run_folder: Path | None = None) -> None:
    """Kill the supervisors' sessions and, given the folder, the daemons that left them."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (found := _find(supervisors, run_folder)) and time.monotonic() < deadline:
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def _find(supervisors: Collection[int], run_folder: Path | None) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            belongs = os.getsid(process.pid) in supervisors or (
                run_folder and process.environ().get(RUN_VARIABLE) == str(run_folder)
            )
            if belongs and process.status() != psutil.STATUS_ZOMBIE:
                found += [process, *process.children(recursive=True)]
    return found
