"""The recorder's own program."""

from __future__ import annotations

import base64
import collections
import contextlib
import math
import os
import re
import resource
import time
import traceback
from pathlib import Path

from .. import engines
from ..errors import describe
from ..runtime import failures, wire
from ..runtime.files import make_folder, write_atomically, write_json
from ..store import cache, locks
from ..store.folder import EventReader, RunFolder
from ..store.home import Home
from ..store.snapshot import Status
from ..views import browser

_POLL_SECONDS = 0.025
_OPEN_FILES = 10_240
_SENT_FILE = re.compile(r"(artifacts/[\w-]+|displays)/[\w-][\w.-]*")
_CACHE_BYTES = 1 << 20  # of events; fewer are quick to read


def record(home_path: str, name: str) -> None:
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):  # each replica costs a few
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, min(most, _OPEN_FILES)), most))
    home = Home(Path(home_path))
    _Recorder(home, home.folder(name)).run()


class _Stream:
    """One replica's output, split into its log and its events.

    A recorder that takes over reads it from the start again, and passes over as many events and
    as much text as the folder already has: nothing is lost or doubled, wherever the last one died.
    """

    def __init__(self, log_file: Path, token: str, recorded_events: int) -> None:
        make_folder(log_file.parent)
        self._log = locks.open_private(log_file)
        self._splitter = wire.Splitter(token)
        self._events_to_skip, self._bytes_to_skip = recorded_events, os.fstat(self._log).st_size

    def feed(self, chunk: bytes) -> list[wire.Event]:
        items = list(self._splitter.feed(chunk))
        text = b"".join(item for item in items if isinstance(item, bytes))
        events = [item for item in items if not isinstance(item, bytes)]
        wire.write_all(self._log, text[self._bytes_to_skip :])
        new = events[self._events_to_skip :]
        self._bytes_to_skip = max(self._bytes_to_skip - len(text), 0)
        self._events_to_skip = max(self._events_to_skip - len(events), 0)
        return new


class _Recorder:
    def __init__(self, home: Home, folder: RunFolder) -> None:
        self._home, self._folder = home, folder
        self._record = folder.read_record()
        self._record_size = folder.record_file.stat().st_size
        self._events = locks.open_private(folder.events_file)
        size = os.fstat(self._events).st_size
        if size and os.pread(self._events, 1, size - 1) != b"\n":
            wire.write_all(self._events, b"\n")  # close the line that the last recorder tore
        self._reader = EventReader(folder, self._record, from_start=True)
        self._cached_offset = 0
        self._verdict: wire.Event | None = None
        self._execution: engines.Execution | None = None
        self._streams: dict[str, _Stream] = {}

    def run(self) -> None:
        if EventReader(self._folder, self._record).refresh().status.is_final:
            return
        try:
            self._follow(self._catch_up())
        except Exception as error:
            if self._execution and self._execution.outlives_recorder:
                raise
            traceback.print_exc()
            failure = failures.failure(
                "recorder-failed",
                f"The run could not be followed: {describe(error)}",
                f"Check the disk, and see {self._folder.recorder_log}.",
            )
            self._verdict = self._verdict or wire.event("verdict", failure=failure)
        self._finish()

    def _catch_up(self) -> engines.Execution:
        record, folder = self._record, self._folder
        engine = engines.named(record.plan["engine"])
        self._execution = engine.execute(self._home, folder, record)
        reader, counts = self._reader, collections.Counter[str]()
        for event in reader.read_new():
            counts[event.get("from", "")] += 1
            self._observe(event)
        for replica in reader.snapshot.replicas:
            log_file = folder.log_file(replica.name)
            self._streams[replica.name] = _Stream(log_file, record.token, counts[replica.name])
        return self._execution

    def _follow(self, execution: engines.Execution) -> None:
        while True:
            busy = self._drain(execution)
            if self._verdict or self._folder.stop_file.exists() or not self._folder.path.exists():
                return
            for event in execution.advance():
                self._append([event])
            # Saved ever more rarely as it grows, so that its cost stays in proportion.
            if self._reader.offset - self._cached_offset > max(
                _CACHE_BYTES, self._cached_offset // 25
            ):
                self._save_cache()
            if not busy:
                time.sleep(_POLL_SECONDS)

    def _drain(self, execution: engines.Execution) -> bool:
        chunks = list(execution.read())
        for replica, chunk in chunks:
            events = map(self._unpack, self._streams[replica].feed(chunk))
            self._append([{**event, "from": replica} for event in events])
        return bool(chunks)

    def _unpack(self, event: wire.Event) -> wire.Event:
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
        verdict, status = self._verdict or {}, Status.of_verdict(self._verdict)
        ended = wire.event("ended", status=status, failure=verdict.get("failure"))
        # A job on a cluster may have ended long before we heard of it.
        self._append([ended | {"time": min(verdict.get("finished") or math.inf, ended["time"])}])
        with contextlib.suppress(FileNotFoundError):  # it can be deleted from now on
            self._leave_shortcuts()

    def _leave_shortcuts(self) -> None:
        if self._reader.offset > _CACHE_BYTES:
            self._save_cache()
        is_own = not self._home.adopted_here(self._record)
        summary = vars(browser.summary(self._record, self._reader.snapshot, is_own=is_own))
        write_json(self._folder.summary_file, {**summary, "record_size": self._record_size})

    def _save_cache(self) -> None:
        self._cached_offset = self._reader.offset
        cache.save(self._folder.cache_file, self._reader.snapshot, self._cached_offset)

    def _append(self, events: list[wire.Event]) -> None:
        data = b"".join(map(wire.json_line, events))
        wire.write_all(self._events, data)
        self._reader.offset += len(data)
        for event in events:
            if self._reader.apply(event):
                self._observe(event)

    def _observe(self, event: wire.Event) -> None:
        if event["type"] == "verdict":
            self._verdict = self._verdict or event
        if self._execution:
            self._execution.observe(event)
