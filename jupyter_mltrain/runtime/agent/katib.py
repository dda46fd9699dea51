"""Hands a trial's score to Katib's collector, a container that shares our processes."""

from __future__ import annotations

import re
import threading
import time
from pathlib import Path

METRICS_FILE = Path("/var/log/katib/metrics.log")

_SETTLING_SECONDS = 1.0  # from the collector's start until it has found our process


def metric_name(metric: str) -> str:
    """Return the metric's name in the characters that the collector's filter can read."""
    return re.sub(r"[^\w-]", "_", metric, flags=re.ASCII)


class Collector:
    """Katib's collector in this pod.

    It fails the trial if we have gone by the time it starts, as when its image comes slowly.
    """

    def __init__(self, metric: str) -> None:
        self._name = metric_name(metric)
        self._is_ready = threading.Event()
        METRICS_FILE.touch()  # the collector spins until the file is there
        threading.Thread(target=self._watch_for_start, daemon=True).start()

    @classmethod
    def if_present(cls, metric: str) -> Collector | None:
        """Return the pod's collector, or None if Katib has not added one."""
        return cls(metric) if METRICS_FILE.parent.is_dir() else None

    def report(self, score: float) -> None:
        """Write the score as the only value, so that Katib has no choice to make."""
        METRICS_FILE.write_text(f"{self._name}={score!r}\n")

    def wait_until_ready(self, seconds: float, cancelled: threading.Event) -> None:
        """Wait until the collector has found our process, for so many seconds at most."""
        deadline = time.monotonic() + seconds
        while not self._is_ready.wait(0.1):
            if cancelled.is_set() or time.monotonic() > deadline:
                return

    def _watch_for_start(self) -> None:
        while not any(map(_is_collector, Path("/proc").glob("[0-9]*/cmdline"))):
            time.sleep(0.05)
        time.sleep(_SETTLING_SECONDS)
        self._is_ready.set()


def _is_collector(command_line: Path) -> bool:
    """Tell whether a process has the metrics file among its arguments."""
    try:
        arguments = command_line.read_bytes().split(b"\0")
    except OSError:
        return False
    return bytes(METRICS_FILE) in arguments
