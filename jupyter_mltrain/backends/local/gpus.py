"""Finds the GPUs of this machine, and lends each to one run at a time."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import socket
import subprocess
from collections.abc import Iterator

from ...records import locks
from ...records.home import Home
from ...runtime.files import write_json


def present() -> list[str]:
    """Return the GPUs as CUDA_VISIBLE_DEVICES names them. Asking CUDA itself would start it."""
    installed = _ask_driver()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return installed or []

    def exists(name: str) -> bool:
        if name.startswith(("GPU-", "MIG-")):
            return True
        return name.isdigit() and (installed is None or name in installed)

    names = [name.strip() for name in visible.split(",")]
    # CUDA ignores everything after the first name that it does not know.
    usable = itertools.takewhile(exists, names)
    return list(dict.fromkeys(usable))


def _ask_driver() -> list[str] | None:
    """Return the numbers of the installed GPUs, or None if `nvidia-smi` does not answer."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    return [str(index) for index in range(count)]


class Leases:
    """Says which run has each GPU. It keeps them while its recorder or any replica is alive."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._file = home.path / "gpus.json"
        self._host = f"{socket.gethostname()} "  # machines may share a home folder

    def take(self, run: str, devices: list[str], count: int) -> tuple[list[str], list[str]]:
        """Give a run `count` devices or none. Return them, and the runs that hold the others."""
        with self._leases_without(run) as holders:
            free = [device for device in devices if device not in holders]
            others = sorted({holders[device] for device in devices if device in holders})
            taken = free[:count] if len(free) >= count else []
            holders.update(dict.fromkeys(taken, run))
        return taken, others

    def release(self, run: str) -> None:
        """Take back the GPUs of a run."""
        with self._leases_without(run):
            pass

    @contextlib.contextmanager
    def _leases_without(self, run: str) -> Iterator[dict[str, str]]:
        """Give the holder of each GPU here, leaving out `run` and dead runs, and store that."""
        with locks.holding(self._home.path / "gpus.lock"):
            stored = json.loads(self._file.read_bytes()) if self._file.exists() else {}
            live = {
                gpu: name for gpu, name in stored.items() if name != run and self._is_alive(name)
            }
            here = [gpu for gpu in live if gpu.startswith(self._host)]
            holders = {gpu.removeprefix(self._host): live.pop(gpu) for gpu in here}
            yield holders
            live |= {self._host + gpu: name for gpu, name in holders.items()}
            if live != stored:
                write_json(self._file, live)

    def _is_alive(self, run: str) -> bool:
        folder = self._home.folder(run)
        return any(map(locks.is_held, [folder.recorder_lock, *folder.scratch.glob("*.out")]))
