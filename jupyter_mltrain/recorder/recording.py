"""Follows one run's execution, and appends what happens to its folder."""

from __future__ import annotations

import base64
import collections
import contextlib
import math
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..backends import runners
from ..errors import describe
from ..records import cache, locks
from ..records.folder import EventReader, Record, RunFolder
from ..records.home import Home
from ..records.snapshot import Snapshot, Status
from ..runtime import event_stream, failures
from ..runtime.files import make_folder, write_atomically, write_json
from ..views import browser

if TYPE_CHECKING:
    from .scraping import Scraper

# A young run is looked at more often, so that a quick trial does not wait to be noticed.
_FIRST_POLL_SECONDS, _POLL_SECONDS, _POLL_SHARE_OF_AGE = 0.001, 0.025, 0.05
_SENT_FILE = re.compile(r"(artifacts/[\w-]+|displays)/[\w-][\w.-]*")
_CACHE_BYTES = 1 << 20  # of events; fewer are quick to read

Execute = Callable[[Record, "Recording"], runners.Execution]


class _Stream:
    """One replica's output, split into its log and its events.

    A recorder that takes over reads it from the start again, and passes over as many events and
    as much text as the folder already has: nothing is lost or doubled, wherever the last one died.
    """

    def __init__(
        self, log_file: Path, token: str, recorded_events: int, scraper: Scraper | None
    ) -> None:
        make_folder(log_file.parent)
        self._log = locks.open_private(log_file)
        self._splitter, self._scraper = event_stream.Splitter(token), scraper
        self._events_to_skip, self._bytes_to_skip = recorded_events, os.fstat(self._log).st_size

    def feed(self, chunk: bytes) -> list[event_stream.Event]:
        items = list(self._splitter.feed(chunk))
        text = b"".join(item for item in items if isinstance(item, bytes))
        if self._scraper:
            items = [event for item in items for event in self._scraper.feed(item)]
        events = [item for item in items if not isinstance(item, bytes)]
        event_stream.write_all(self._log, text[self._bytes_to_skip :])
        new = events[self._events_to_skip :]
        self._bytes_to_skip = max(self._bytes_to_skip - len(text), 0)
        self._events_to_skip = max(self._events_to_skip - len(events), 0)
        return new

    def close(self) -> None:
        os.close(self._log)


class Recording:
    def __init__(self, home: Home, folder: RunFolder, wake: threading.Event) -> None:
        """Setting `wake` cuts a pause short."""
        self._home, self._folder, self.wake = home, folder, wake
        self.lock = threading.Lock()  # held while the snapshot changes
        self.is_current = False  # whether the snapshot has all that was recorded before
        self._record = folder.read_record()
        self._record_size = folder.record_file.stat().st_size
        self._events = locks.open_private(folder.events_file)
        self._size = os.fstat(self._events).st_size
        if self._size and os.pread(self._events, 1, self._size - 1) != b"\n":
            self._write(b"\n")  # close the line that the last recorder tore
        self._reader = EventReader(folder, self._record, from_start=True)
        self._cached_offset = 0
        self._outcome: event_stream.Event | None = None
        self._execution: runners.Execution | None = None
        self._streams: dict[str, _Stream] = {}

    @property
    def snapshot(self) -> Snapshot:
        return self._reader.snapshot

    @property
    def version(self) -> int:
        return self._reader.offset

    def run(self, execute: Execute) -> None:
        try:
            so_far = EventReader(self._folder, self._record)
            if so_far.refresh().status.is_final:
                self._reader, self.is_current = so_far, True
            else:
                self._record_to_the_end(execute)
        finally:
            os.close(self._events)
            for stream in self._streams.values():
                stream.close()

    def _record_to_the_end(self, execute: Execute) -> None:
        try:
            self._follow(self._catch_up(execute))
        except runners.NotStarted as error:
            if not self._folder.stop_file.exists():
                self._outcome = event_stream.event("verdict", failure=error.as_json())
        except Exception as error:
            if self._execution and self._execution.outlives_recorder:
                raise
            traceback.print_exc()
            failure = failures.failure(
                "recorder-failed",
                f"The run could not be followed: {describe(error)}",
                f"Check the disk, and see {self._folder.recorder_log}.",
            )
            self._outcome = self._outcome or event_stream.event("verdict", failure=failure)
        self._finish()

    def _catch_up(self, execute: Execute) -> runners.Execution:
        record, folder = self._record, self._folder
        folder.cache_file.unlink(missing_ok=True)  # it may stand for events that have been lost
        self._execution = execute(record, self)
        reader, counts = self._reader, collections.Counter[str]()
        for event in reader.read_new():
            counts[event.get("from", "")] += 1
            self._observe(event)
        self.is_current = True
        for replica in () if record.search or record.is_pipeline else reader.snapshot.replicas:
            name, scraper = replica.name, self._scraper_for(replica.name)
            self._streams[name] = _Stream(
                folder.log_file(name), record.token, counts[name], scraper
            )
        return self._execution

    def _scraper_for(self, replica: str) -> Scraper | None:
        plan = self._record.plan
        if not (plan.get("foreign") or plan.get("applied")):
            return None
        from .scraping import Scraper

        return Scraper(plan, replica, is_chief_replica=replica == self.snapshot.chief.name)

    def _follow(self, execution: runners.Execution) -> None:
        began, hold_while_waiting = time.monotonic(), self._folder.waiter_lock
        if locks.is_abandoned(
            hold_while_waiting
        ):  # by a machine that went down, which is no wish to stop
            hold_while_waiting.unlink(missing_ok=True)
        while True:
            if locks.is_abandoned(hold_while_waiting):
                self._folder.ask_to_stop()
            self.wake.clear()
            self._write(b"")
            busy = self._drain(execution)
            if self._outcome or self._folder.stop_file.exists() or not self._folder.path.exists():
                return
            for event in execution.advance():
                self._append([event])
            # Saved ever more rarely as it grows, so that its cost stays in proportion.
            if self._reader.offset - self._cached_offset > max(
                _CACHE_BYTES, self._cached_offset // 25
            ):
                self._save_cache()
            if not busy:
                pause = (time.monotonic() - began) * _POLL_SHARE_OF_AGE
                self.wake.wait(min(max(pause, _FIRST_POLL_SECONDS), _POLL_SECONDS))

    def _drain(self, execution: runners.Execution) -> bool:
        chunks = list(execution.read())
        for replica, chunk in chunks:
            events = map(self._unpack, self._streams[replica].feed(chunk))
            self._append([{**event, "from": replica} for event in events])
        return bool(chunks)

    def _unpack(self, event: event_stream.Event) -> event_stream.Event:
        """A pod sends its small files in its log."""
        if event["type"] == "file" and _SENT_FILE.fullmatch(event["path"]):
            path = self._folder.inside(event["path"])
            make_folder(path.parent)
            write_atomically(path, base64.b64decode(event.pop("content")))
        return event

    def _finish(self) -> None:
        if execution := self._execution:
            for event in execution.halt():
                self._append([event])
            try:
                while self._streams and self._drain(execution):
                    pass
            finally:
                execution.release()
        outcome, status = self._outcome or {}, Status.of_outcome(self._outcome)
        if status is Status.STOPPED and self._folder.is_pruned():
            status = Status.PRUNED
        self.is_current = True
        ended = event_stream.event("ended", status=status, failure=outcome.get("failure"))
        # A job on a cluster may have ended long before we heard of it.
        self._append([ended | {"time": min(outcome.get("finished") or math.inf, ended["time"])}])
        with contextlib.suppress(FileNotFoundError):  # it can be deleted from now on
            self._leave_shortcuts()

    def _leave_shortcuts(self) -> None:
        if self._reader.offset > _CACHE_BYTES:
            self._save_cache()
        if self._folder.parent:  # trials and steps are not listed
            return
        is_own = not self._home.adopted_here(self._record)
        summary = vars(browser.summary(self._record, self._reader.snapshot, is_own=is_own))
        write_json(self._folder.summary_file, {**summary, "record_size": self._record_size})

    def _save_cache(self) -> None:
        self._cached_offset = self._reader.offset
        if type(self.snapshot) is Snapshot:
            cache.save(self._folder.cache_file, self.snapshot, self._cached_offset)

    def _append(self, events: list[event_stream.Event]) -> None:
        data = b"".join(map(event_stream.json_line, events))
        self._write(data)
        with self.lock:
            self._reader.offset += len(data)
            applied = list(filter(self._reader.apply, events))
        for event in applied:
            self._observe(event)

    def _write(self, data: bytes) -> None:
        """If the file has been cut short, start over as the next recorder would, and refill it."""
        event_stream.write_all(self._events, data)
        self._size, size = self._size + len(data), os.fstat(self._events).st_size
        if size < self._size:
            os.ftruncate(self._events, max(size - len(data), 0))
            os.execv(sys.executable, sys.orig_argv)

    def _observe(self, event: event_stream.Event) -> None:
        if event["type"] == "verdict":
            self._outcome = self._outcome or event
        if self._execution:
            self._execution.observe(event)


class Child:
    """Records a run that is part of another, on a thread of the other's recorder."""

    def __init__(
        self, home: Home, folder: RunFolder, execute: Execute, on_end: Callable[[], None]
    ) -> None:
        self._recording: Recording | None = None
        self._seen, self._on_end = -1, on_end
        self.error: BaseException | None = None
        self.is_done = False
        threading.Thread(target=self._run, args=(home, folder, execute), daemon=True).start()

    @contextlib.contextmanager
    def news(self) -> Iterator[Snapshot | None]:
        if not ((recording := self._recording) and recording.is_current):
            yield None
            return
        with recording.lock:
            is_new, self._seen = recording.version != self._seen, recording.version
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
