"""Records a trial or a step, on a thread of the recorder of its search or pipeline."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from ..records import locks
from ..records.folder import RunFolder
from ..records.home import Home
from ..records.snapshot import Snapshot
from .recording import Execute, Recording


class ChildRecording:
    """Starts to record a run at once, and calls `on_end` when the recording is over."""

    def __init__(
        self, home: Home, folder: RunFolder, execute: Execute, on_end: Callable[[], None]
    ) -> None:
        self._recording: Recording | None = None
        self._seen_version = -1
        self._on_end = on_end
        self.error: BaseException | None = None  # the one that ended the recording
        self.is_done = False
        threading.Thread(target=self._run, args=(home, folder, execute), daemon=True).start()

    @contextlib.contextmanager
    def news(self) -> Iterator[Snapshot | None]:
        """Give the run's snapshot, held still, or None if it has not changed since last time."""
        recording = self._recording
        if recording is None or not recording.is_current:
            yield None
            return
        with recording.lock:
            is_new = recording.version != self._seen_version
            self._seen_version = recording.version
            yield recording.snapshot if is_new else None

    def _run(self, home: Home, folder: RunFolder, execute: Execute) -> None:
        try:
            self._recording = Recording(home, folder, threading.Event())
            with locks.holding(folder.recorder_lock):
                self._recording.run(execute)
        except BaseException as error:
            self.error = error
        self.is_done = True
        self._on_end()
