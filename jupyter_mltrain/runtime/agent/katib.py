"""Hands a trial's score to Katib's collector, a container that shares our processes."""

from __future__ import annotations

import contextlib
import re
import threading
import time
from pathlib import Path

METRICS_FILE = Path("/var/log/katib/metrics.log")

_SETTLING_SECONDS = 1.0  # from its start until it has found our process


def metric_name(metric: str) -> str:
    """As far as the collector's filter can read it."""
    return re.sub(r"[^\w-]", "_", metric, flags=re.ASCII)


class Collector:
    """It fails the trial if we have gone by the time it starts, as when its image comes slowly."""

    def __init__(self, metric: str) -> None:
        self._name, self._is_ready = metric_name(metric), threading.Event()
        METRICS_FILE.touch()  # it spins until the file is there
        threading.Thread(target=self._watch, daemon=True).start()

    @classmethod
    def if_present(cls, metric: str) -> Collector | None:
        return cls(metric) if METRICS_FILE.parent.is_dir() else None

    def report(self, score: float) -> None:
        """One finite value, so that Katib has no choice to make."""
        METRICS_FILE.write_text(f"{self._name}={score!r}\n")

    def wait(self, seconds: float, gives_up: threading.Event) -> None:
        deadline = time.monotonic() + seconds
        while not (self._is_ready.wait(0.1) or gives_up.is_set() or time.monotonic() > deadline):
            pass

    def _watch(self) -> None:
        while not any(map(_is_collector, Path("/proc").glob("[0-9]*/cmdline"))):
            time.sleep(0.05)
        time.sleep(_SETTLING_SECONDS)
        self._is_ready.set()


def _is_collector(command_line: Path) -> bool:
    with contextlib.suppress(OSError):
        return bytes(METRICS_FILE) in command_line.read_bytes().split(b"\0")
    return False
