"""Relays the metrics that a spec's command writes to a file or to TensorBoard's event files."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from .. import events, serialization
from ..job import Job
from ..tfevents import EventFiles

_LONGEST_LINE = 1000


class CommandMetrics:
    """Emits what is written after it is made. It ignores what was there before."""

    def __init__(self, job: Job, metrics_file: Path | None, event_folder: Path | None) -> None:
        self._job = job
        self._event_files = EventFiles(str(event_folder), time.time()) if event_folder else None
        self._metrics_file = metrics_file
        self._content = b""  # of the metrics file, when it was last read
        self._time_and_size = (0, 0)
        self._unfinished_line = b""
        self._read_new_bytes()

    def send_new(self, *, has_ended: bool) -> None:
        """Emit the new scalars and lines. Once the command has ended, an unfinished line counts."""
        if self._event_files:
            for scalars in self._event_files.read_new():
                self._job.emit(serialization.from_json(events.ScalarsRead, scalars))
        data = self._unfinished_line + self._read_new_bytes()
        if has_ended:
            data += b"\n"
        *lines, self._unfinished_line = data.split(b"\n")
        for line in lines:
            if line:
                text = line.decode(errors="replace")[-_LONGEST_LINE:]
                self._job.emit(events.MetricsLineRead(text))

    def _read_new_bytes(self) -> bytes:
        """Return what was added to the metrics file, or a newline and all of a rewritten one."""
        if not self._metrics_file:
            return b""
        with contextlib.suppress(OSError):
            status = self._metrics_file.stat()
            time_and_size = (status.st_mtime_ns, status.st_size)
            if time_and_size != self._time_and_size:
                before = self._content
                self._content = self._metrics_file.read_bytes()
                self._time_and_size = time_and_size
                if self._content.startswith(before):
                    return self._content[len(before) :]
                return b"\n" + self._content
        return b""
