"""Puts one replica's log together from its pods' lines, its journals and our own events."""

from __future__ import annotations

import threading
from pathlib import Path

from ....runtime import event_stream, events
from ....runtime.agent import frames
from ....runtime.events import Event, Finding
from ....runtime.storage import object_store
from ....runtime.storage.layout import Paths
from .log_buffer import LogBuffer

_OWN_EVENTS = "notes"  # the source, in the buffer, of the events that the recorder adds


class ReplicaLog:
    """Takes lines in any number of times, and keeps each byte once."""

    def __init__(
        self, path: Path, paths: Paths, replica: str, token: str, *, is_warm: bool
    ) -> None:
        self.log_buffer = LogBuffer(path)
        self.replica = replica
        # The log of a warm pod has the frames of other runs too.
        self._only_life = frames.life_in_warm_pod(token) if is_warm else None
        self._token = token
        self._journals = paths.journals(replica)
        self._lock = threading.RLock()

    def position_in(self, source: str) -> int:
        """Return how far a source has been fetched."""
        return self.log_buffer.positions.get(source, 0)

    def add_event(self, event: Event) -> None:
        """Add an event, which is then recorded after all that has been fetched so far."""
        self.log_buffer.append(_OWN_EVENTS, 0, event_stream.encode(self._token, event))

    def add_event_once(self, source: str, position: int, event: Event) -> None:
        """Add an event, unless its source has been fetched up to this position already."""
        if position > self.position_in(source):
            self.log_buffer.append(source, position, event_stream.encode(self._token, event))

    def add_line(self, pod: str, position: int, line: bytes) -> None:
        """Add a line that our runtime did not write. Its time is its position."""
        if position > self.position_in(pod):
            self.log_buffer.append(pod, position, line + b"\n")

    def is_of_another_run(self, frame: frames.Frame) -> bool:
        return self._only_life is not None and frame.life != self._only_life

    def follows_on(self, frame: frames.Frame) -> bool:
        """Tell whether nothing can be missing before this frame."""
        fetched = self.log_buffer.positions.get(frame.life)
        if fetched is None:  # an earlier start of the replica may have written more than we have
            return frame.offset == 0 and not frames.lives_before(frame.life)
        return frame.offset <= fetched

    def add_frame(self, frame: frames.Frame) -> None:
        """Add the part of a frame that is new, after a notice if something is missing before it."""
        with self._lock:
            fetched = self.position_in(frame.life)
            end = frame.offset + len(frame.data)
            if not frame.data or end <= fetched:
                return
            if frame.offset > fetched:
                data = self._gap_notice(frame.offset - fetched) + frame.data
            else:
                data = frame.data[fetched - frame.offset :]
            self.log_buffer.append(frame.life, end, data)

    def refill(self, store: object_store.ObjectStore) -> None:
        """Add what the replica's journals hold beyond what we have."""
        parts = []
        for path, size in store.sizes(self._journals).items():
            life, _, offset_text = path.removeprefix(self._journals).partition("/")
            # Reading the path as the header of a frame checks both of its halves.
            header = frames.decode(f"{life}:{offset_text}:1| ".encode())
            if header:
                parts.append((frames.lives_before(life), life, header.offset, size, path))
        for _, life, offset, size, path in sorted(parts):
            if offset + size > self.position_in(life):
                self.add_frame(frames.Frame(life, offset, object_store.read_bytes(store, path)))

    def _gap_notice(self, size: int) -> bytes:
        """Return a line and a finding to stand in the place of missing output."""
        message = f"A part of {self.replica}'s output is missing, with any metrics in it."
        hint = (
            "Kubernetes had already deleted that part of the log, and the run's own copy could "
            "not be read."
        )
        event = events.FindingAdded(Finding("log-gap", message, hint))
        return b"\n[%d bytes are missing here]\n" % size + event_stream.encode(self._token, event)
