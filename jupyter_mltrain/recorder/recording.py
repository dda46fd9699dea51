"""Follows one run's execution, and appends what happens to its folder."""

from __future__ import annotations

import base64
import collections
import contextlib
import dataclasses
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ..backends import runners
from ..errors import describe
from ..records import cache, disk, locks, recovery
from ..records.folder import EventReader, Record, RunFolder
from ..records.home import Home
from ..records.snapshot import Snapshot
from ..runtime import checkpoints, event_stream, events
from ..runtime.events import Event, Failure, Outcome, Status
from ..runtime.files import make_folder, write_atomically
from ..views import run_rows
from .replica_stream import ReplicaStream

if TYPE_CHECKING:
    from .scraping import Scraper

# A young run is polled more often, so that a quick trial does not wait to be noticed.
_SHORTEST_POLL_SECONDS = 0.001
_LONGEST_POLL_SECONDS = 0.025
_POLL_SHARE_OF_AGE = 0.05
_SENT_FILE = re.compile(r"(artifacts/[\w-]+|displays|reads)/[\w-][\w.-]*")
_CACHE_BYTES = 1 << 20  # a shorter event log is quick to read, and gets no cache

# Returns what carries out the run of a record.
Execute = Callable[[Record, "Recording"], runners.Execution]


class Recording:
    """The only writer of a run's events and logs."""

    def __init__(self, home: Home, folder: RunFolder, wake: threading.Event) -> None:
        """Open the run's event log. Setting `wake` cuts a pause short."""
        self._home = home
        self._folder = folder
        self.wake = wake
        self.lock = threading.Lock()  # held while the snapshot changes
        self.is_current = False  # whether the snapshot has all that was recorded before
        self._record = folder.read_record()
        self._record_size = folder.record_file.stat().st_size
        self._event_log = locks.open_private(folder.events_file)
        self._log_size = os.fstat(self._event_log).st_size
        if self._log_size and os.pread(self._event_log, 1, self._log_size - 1) != b"\n":
            self._write(b"\n")  # close the line that the last recorder tore
        self._reader = EventReader(folder, self._record, from_start=True)
        self._cached_offset = 0
        self._outcome: Outcome | None = None
        self._execution: runners.Execution | None = None
        self._streams: dict[str, ReplicaStream] = {}

    @property
    def snapshot(self) -> Snapshot:
        return self._reader.snapshot

    @property
    def version(self) -> int:
        """A number that changes whenever the snapshot does."""
        return self._reader.offset

    def run(self, execute: Execute) -> None:
        """Record the run until it has ended, unless it has ended already."""
        try:
            recorded = EventReader(self._folder, self._record)
            if recorded.refresh().status.is_final:
                self._reader = recorded
                self.is_current = True
            else:
                self._record_to_the_end(execute)
        finally:
            os.close(self._event_log)
            for stream in self._streams.values():
                stream.close()

    def _record_to_the_end(self, execute: Execute) -> None:
        """Follow the run and end it. An error fails it, unless another recorder can take over."""
        try:
            execution = self._catch_up(execute)
            self._follow(execution)
        except runners.NotStarted as error:
            if not self._folder.stop_file.exists():
                self._outcome = Outcome(Failure.from_error(error))
        except Exception as error:
            # The next recorder would skip a malformed event, and so hide the bug from the tests.
            is_malformed = isinstance(error, events.MalformedEventWarning)
            if self._execution and self._execution.outlives_recorder and not is_malformed:
                raise
            traceback.print_exc()
            if self._outcome is None:
                message = f"The run could not be followed: {describe(error)}"
                hint = f"Check the disk, and see {self._folder.recorder_log}."
                self._outcome = Outcome(Failure("recorder-failed", message, hint))
        self._finish()

    def _catch_up(self, execute: Execute) -> runners.Execution:
        """Return the run's execution, once it has seen everything that was recorded before."""
        record = self._record
        # The cache may stand for events that have been lost.
        self._folder.cache_file.unlink(missing_ok=True)
        self._execution = execute(record, self)
        counts = collections.Counter[str]()  # of events, by the replica that they came from
        for event in self._reader.read_new():
            counts[event.source] += 1
            self._observe(event)
        self.is_current = True
        if not record.search and not record.is_pipeline:
            for replica in self.snapshot.replicas:
                name = replica.name
                self._streams[name] = ReplicaStream(
                    self._folder.log_file(name), record.token, counts[name], self._scraper_for(name)
                )
        return self._execution

    def _scraper_for(self, replica: str) -> Scraper | None:
        """Return a scraper if the replica runs a spec's code, which reports nothing to us."""
        plan = self._record.plan
        if not plan.foreign and not plan.applied:
            return None
        from .scraping import Scraper

        return Scraper(plan, replica, is_chief_replica=replica == self.snapshot.chief.name)

    def _follow(self, execution: runners.Execution) -> None:
        """Record until the run has an outcome, is asked to stop, or is deleted."""
        folder = self._folder
        began = time.monotonic()
        waiter_lock = folder.waiter_lock
        # A lock that is already abandoned is left from a machine that went down. It does not
        # mean that anyone wants the run stopped.
        if locks.is_abandoned(waiter_lock):
            waiter_lock.unlink(missing_ok=True)
        while True:
            if locks.is_abandoned(waiter_lock):
                folder.ask_to_stop()
            self.wake.clear()
            self._write(b"")  # notices if the log has been cut short
            had_output = self._record_output(execution)
            if self._outcome or folder.stop_file.exists() or not folder.path.exists():
                return
            for event in execution.advance():
                self._append([event])
            if self._is_cache_due():
                self._save_cache()
            if not had_output:
                pause = (time.monotonic() - began) * _POLL_SHARE_OF_AGE
                self.wake.wait(min(max(pause, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS))

    def _record_output(self, execution: runners.Execution) -> bool:
        """Record the replicas' new output, and return whether there was any."""
        chunks = list(execution.read())
        for replica, chunk in chunks:
            new_events = self._streams[replica].feed(chunk)
            for event in new_events:
                event.source = replica
                if isinstance(event, events.FileSent):
                    self._save_sent_file(event)
            self._append(new_events)
        return bool(chunks)

    def _save_sent_file(self, event: events.FileSent) -> None:
        """Move the content of a file that a pod has sent from the event into the run's folder."""
        if event.content is None or not _SENT_FILE.fullmatch(event.path):
            return
        path = self._folder.inside(event.path)
        make_folder(path.parent)
        write_atomically(path, base64.b64decode(event.content))
        event.content = None

    def _finish(self) -> None:
        """End whatever still runs, and write the run's last event."""
        if self._execution:
            self._halt(self._execution)
        outcome = self._outcome or Outcome(stopped=True)
        status = outcome.status
        if status is Status.STOPPED and self._folder.is_pruned():
            status = Status.PRUNED
            checkpoints.remove_all(self._folder.path)
        failure = outcome.failure
        if failure and (hint := recovery.hint(self._folder, "the error")):
            failure = dataclasses.replace(failure, hint=f"{failure.hint} {hint}")
        self.is_current = True
        self._note_short_disk()
        ended = events.RunEnded(status, failure)
        if outcome.finished:  # a job on a cluster may have ended long before we heard of it
            ended.time = min(outcome.finished, ended.time)
        self._append([ended])
        with contextlib.suppress(FileNotFoundError):  # the run can be deleted from now on
            self._save_for_readers()

    def _halt(self, execution: runners.Execution) -> None:
        """Halt the execution, record the last of its output, and release it."""
        for event in execution.halt():
            self._append([event])
        try:
            while self._streams and self._record_output(execution):
                pass
        finally:
            execution.release()

    def _save_for_readers(self) -> None:
        """Save the cache and the summary, which spare readers the fold of a finished run."""
        if self._reader.offset > _CACHE_BYTES:
            self._save_cache()
        if self._folder.parent:  # trials and steps are not listed
            return
        row = run_rows.of(self._home, self._folder, self._record, self.snapshot)
        run_rows.save(self._folder, row, self._record_size)

    def _note_short_disk(self) -> None:
        """Say so if the run's outputs have left little room, unless its start has said it."""
        if self._folder.parent or any(each.code == disk.SHORT for each in self.snapshot.findings):
            return
        with contextlib.suppress(OSError):
            self._append(map(events.FindingAdded, disk.findings(self._home, self._folder)))

    def _is_cache_due(self) -> bool:
        """Tell whether to save the cache: ever more rarely, so its cost stays in proportion."""
        uncached = self._reader.offset - self._cached_offset
        return uncached > max(_CACHE_BYTES, self._cached_offset // 25)

    def _save_cache(self) -> None:
        self._cached_offset = self._reader.offset
        if type(self.snapshot) is Snapshot:  # only a job's is cached
            if not self._folder.parent:  # a search or a pipeline reads its children's curves
                cache.page_out(self.snapshot, self._folder.path)
            cache.save(self._folder.cache_file, self.snapshot, self._cached_offset)

    def _append(self, new_events: Iterable[Event]) -> None:
        """Write events to the log, and fold the written lines, exactly as readers will."""
        lines = [events.json_line(event) for event in new_events]
        self._write(b"".join(lines))
        with self.lock:
            folded = [self._reader.add_fresh(line) for line in lines]
        for event in folded:
            if event:
                self._observe(event)

    def _write(self, data: bytes) -> None:
        """Append to the log. If it has been cut short, restart this process, which refills it."""
        event_stream.write_all(self._event_log, data)
        self._log_size += len(data)
        actual_size = os.fstat(self._event_log).st_size
        if actual_size < self._log_size:
            os.ftruncate(self._event_log, max(actual_size - len(data), 0))
            os.execv(sys.executable, sys.orig_argv)

    def _observe(self, event: Event) -> None:
        if isinstance(event, events.OutcomeDecided) and self._outcome is None:
            self._outcome = event.outcome
        if self._execution:
            self._execution.observe(event)
