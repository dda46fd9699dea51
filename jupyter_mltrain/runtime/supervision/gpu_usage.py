"""Reports the model, use and memory of a replica's GPUs, from one long-lived `nvidia-smi`."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Callable
from typing import Any

from .. import events, units
from ..channel import Loop
from ..events import Event, Finding
from ..launch import Launch
from ..rate_limit import RateLimit

_FIELDS = ("index", "uuid", "name", "utilization.gpu", "memory.used", "memory.total")
_EVERY_SECONDS = 5
_BUSY_PERCENT = 5
_READ_BYTES = 1 << 16
_COMMAND = [
    "nvidia-smi",
    f"--query-gpu={','.join(_FIELDS)}",
    "--format=csv,noheader,nounits",
    f"--loop={_EVERY_SECONDS}",
]


class GpuUsage:
    """Reports changes in the usage of a replica's GPUs, and a finding while some lie idle."""

    def __init__(self, loop: Loop, launch: Launch, emit: Callable[[Event], None]) -> None:
        self._loop = loop
        self._launch = launch
        self._gpus = launch.gpus  # each is named by its index or its UUID
        self._emit = emit
        self._unfinished_line = b""
        self._devices: dict[str, dict[str, Any]] = {}  # by their names in `_gpus`
        self._reported: list[dict[str, Any]] = []
        self._reports = RateLimit(_EVERY_SECONDS, time.monotonic())
        self._busy_at: dict[str, float] = {}
        self._started_at = 0.0
        self._idle_seconds = launch.config.stall_after  # after which a GPU counts as idle
        self._idle_gpus: list[str] = []  # those that the finding is about
        self._finding: Finding | None = None
        self._process: subprocess.Popen[bytes] | None = None
        if not self._gpus:
            return
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                _COMMAND, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0
            )
            loop.watch(self._process.stdout, self._read)

    def restart(self, now: float) -> None:
        """Count idle time from now, when the code starts."""
        self._started_at = now

    def is_busy(self, rank: int, processes: int) -> bool:
        """Tell whether a GPU of one of the replica's processes is at work."""
        own = [self._gpus[rank]] if processes == len(self._gpus) else self._gpus
        return any((self._percent(gpu) or 0) >= _BUSY_PERCENT for gpu in own)

    def report(self, now: float) -> None:
        """Emit what has changed, as far as it is due."""
        self._report_devices(now)
        idle = [gpu for gpu in self._gpus if self._is_idle(gpu, now)]
        if self._finding and not set(self._idle_gpus) <= set(idle):
            self._emit(events.FindingWithdrawn(self._finding))
            self._finding = None
            self._idle_seconds *= 2  # such a pause may come in every epoch
        elif idle and not self._finding:
            self._idle_gpus = idle
            self._finding = self._idle_finding(idle)
            self._emit(events.FindingAdded(self._finding))

    def close(self) -> None:
        if self._process:
            self._loop.close(self._process.stdout)
            self._process.kill()
            self._process.wait()

    def _percent(self, gpu: str) -> int | None:
        percent: int | None = self._devices.get(gpu, {}).get("percent")
        return percent

    def _is_idle(self, gpu: str, now: float) -> bool:
        percent = self._percent(gpu)
        if percent is None or percent >= _BUSY_PERCENT:
            self._busy_at[gpu] = now
        return now >= max(self._busy_at.get(gpu, 0), self._started_at) + self._idle_seconds

    def _idle_finding(self, idle: list[str]) -> Finding:
        count = len(self._gpus)
        which = f"{len(idle)} of its {count} GPUs" if count > 1 else "its GPU"
        how_long = units.duration(self._idle_seconds)
        message = f"{self._launch.replica} has left {which} idle for {how_long}."
        if len(idle) < count:
            hint = "Have the code use them all, or lower `--gpus`."
        else:
            hint = (
                "Check that the model and its batches are on the GPU. Prepare data in a cell or "
                "a step that asks for no GPU."
            )
        return Finding("gpu-idle", message, hint)

    def _report_devices(self, now: float) -> None:
        devices = list(self._devices.values())
        if devices != self._reported and now >= self._reports.due:
            self._reports.postpone(now)
            self._reported = devices
            self._emit(events.GpuUsageMeasured(devices))

    def _read(self) -> None:
        assert self._process and self._process.stdout
        chunk = self._process.stdout.read(_READ_BYTES)
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        for line in lines:
            self._read_row(line.decode(errors="replace").strip().split(", "))
        if not self._reported:  # so that even a short run names its GPUs
            self._report_devices(time.monotonic())
        if not chunk:
            self.close()

    def _read_row(self, row: list[str]) -> None:
        """Keep what one row says, if it is about one of the replica's GPUs."""
        if len(row) != len(_FIELDS):
            return
        index, uuid, model, percent, used, total = row
        if index in self._gpus or uuid in self._gpus:
            self._devices[index if index in self._gpus else uuid] = {
                "percent": _amount(percent),
                "used": _amount(used),
                "total": _amount(total),
                "model": model,
            }


def _amount(text: str) -> int | None:
    return int(text) if text.isdigit() else None  # it may be "[N/A]"
