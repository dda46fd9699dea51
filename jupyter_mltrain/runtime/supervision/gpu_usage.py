"""Reports the model, use and memory of a replica's GPUs, from one long-lived `nvidia-smi`."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Callable
from typing import Any

from ..channel import Loop

_FIELDS = "index,uuid,name,utilization.gpu,memory.used,memory.total"
_EVERY_SECONDS = 5


class GpuUsage:
    def __init__(self, loop: Loop, gpus: list[str], emit: Callable[..., None]) -> None:
        self._loop, self._gpus, self._emit = loop, gpus, emit
        self._held = b""
        self._latest: dict[str, dict[str, Any]] = {}
        self._process: subprocess.Popen[bytes] | None = None
        if not gpus:
            return
        query = [f"--query-gpu={_FIELDS}", "--format=csv,noheader,nounits"]
        with contextlib.suppress(OSError):
            self._process = subprocess.Popen(
                ["nvidia-smi", *query, f"--loop={_EVERY_SECONDS}"],
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
            )
            loop.watch(self._process.stdout, self._read)

    def close(self) -> None:
        if self._process:
            self._loop.close(self._process.stdout)
            self._process.kill()
            self._process.wait()

    def _read(self) -> None:
        assert self._process and self._process.stdout
        chunk, before = self._process.stdout.read(1 << 16), dict(self._latest)
        *lines, self._held = (self._held + chunk).split(b"\n")
        for row in (line.decode(errors="replace").strip().split(", ") for line in lines):
            if len(row) == _FIELDS.count(",") + 1 and {*row[:2]} & {*self._gpus}:
                amounts = (int(text) if text.isdigit() else None for text in row[3:])  # or "[N/A]"
                self._latest[row[0]] = dict(
                    zip(("percent", "used", "total"), amounts), model=row[2]
                )
        if self._latest != before:
            self._emit("gpus", devices=list(self._latest.values()))
        if not chunk:
            self.close()
