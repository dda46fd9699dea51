"""Reports the model, use and memory of a replica's GPUs, from one long-lived `nvidia-smi`."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable
from typing import Any

from .. import events
from ..channel import Loop
from ..events import Event

_FIELDS = ("index", "uuid", "name", "utilization.gpu", "memory.used", "memory.total")
_EVERY_SECONDS = 5
_READ_BYTES = 1 << 16
_COMMAND = [
    "nvidia-smi",
    f"--query-gpu={','.join(_FIELDS)}",
    "--format=csv,noheader,nounits",
    f"--loop={_EVERY_SECONDS}",
]


class GpuUsage:
    """Emits an event whenever the usage of these GPUs, named by index or UUID, has changed."""

    def __init__(self, loop: Loop, gpus: list[str], emit: Callable[[Event], None]) -> None:
        self._loop = loop
        self._gpus = gpus
        self._emit = emit
        self._unfinished_line = b""
        self._devices: dict[str, dict[str, Any]] = {}  # by index
        self._process: subprocess.Popen[bytes] | None = None
        if not gpus:
            return
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                _COMMAND, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
            )
            loop.watch(self._process.stdout, self._read)

    def close(self) -> None:
        if self._process:
            self._loop.close(self._process.stdout)
            self._process.kill()
            self._process.wait()

    def _read(self) -> None:
        assert self._process and self._process.stdout
        chunk = self._process.stdout.read(_READ_BYTES)
        before = dict(self._devices)
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        for line in lines:
            self._read_row(line.decode(errors="replace").strip().split(", "))
        if self._devices != before:
            self._emit(events.GpuUsageMeasured(list(self._devices.values())))
        if not chunk:
            self.close()

    def _read_row(self, row: list[str]) -> None:
        """Keep what one row says, if it is about one of the replica's GPUs."""
        if len(row) != len(_FIELDS):
            return
        index, uuid, model, percent, used, total = row
        if index in self._gpus or uuid in self._gpus:
            self._devices[index] = {
                "percent": _amount(percent),
                "used": _amount(used),
                "total": _amount(total),
                "model": model,
            }


def _amount(text: str) -> int | None:
    return int(text) if text.isdigit() else None  # it may be "[N/A]"
