"""Which GPUs this machine has, and which run has each."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import subprocess
from collections.abc import Iterator

from ...records import locks
from ...records.home import Home
from ...runtime.files import write_json


def present() -> list[str]:
    """Names that CUDA_VISIBLE_DEVICES accepts. Asking CUDA itself would start it."""
    installed = _ask_driver()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return installed or []

    def exists(name: str) -> bool:
        if name.startswith(("GPU-", "MIG-")):
            return True
        return name.isdigit() and (installed is None or name in installed)

    # CUDA ignores everything after the first name that it does not know.
    return list(dict.fromkeys(itertools.takewhile(exists, map(str.strip, visible.split(",")))))


def _ask_driver() -> list[str] | None:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    return [str(index) for index in range(count)]


class Leases:
    """A run keeps its GPUs for as long as its recorder or any of its replicas lives."""

    def __init__(self, home: Home) -> None:
        self._home, self._file = home, home.path / "gpus.json"

    def take(self, run: str, devices: list[str], count: int) -> tuple[list[str], list[str]]:
        """All `count` devices or none; and the runs that hold the others."""
        with self._others(run) as holders:
            free = [device for device in devices if device not in holders]
            others = sorted({holders[device] for device in devices if device in holders})
            taken = free[:count] if len(free) >= count else []
            holders.update(dict.fromkeys(taken, run))
        return taken, others

    def release(self, run: str) -> None:
        with self._others(run):
            pass

    @contextlib.contextmanager
    def _others(self, run: str) -> Iterator[dict[str, str]]:
        with locks.holding(self._home.path / "gpus.lock"):
            stored = json.loads(self._file.read_bytes()) if self._file.exists() else {}
            holders = {
                gpu: name for gpu, name in stored.items() if name != run and self._lives(name)
            }
            yield holders
            if holders != stored:
                write_json(self._file, holders)

    def _lives(self, run: str) -> bool:
        folder = self._home.folder(run)
        return any(map(locks.is_held, [folder.recorder_lock, *folder.scratch.glob("*.out")]))
