"""Splits one replica's output into its log and its events."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..records import locks
from ..runtime import event_stream
from ..runtime.events import Event
from ..runtime.files import make_folder

if TYPE_CHECKING:
    from .scraping import Scraper


class ReplicaStream:
    """The output of one replica, read from its start.

    A recorder that takes over passes over as many events and as much text as the folder already
    has: nothing is lost or doubled, wherever the last one died.
    """

    def __init__(
        self, log_file: Path, token: str, recorded_events: int, scraper: Scraper | None
    ) -> None:
        make_folder(log_file.parent)
        self._log = locks.open_private(log_file)
        self._splitter = event_stream.Splitter(token)
        self._scraper = scraper
        self._events_to_skip = recorded_events
        self._bytes_to_skip = os.fstat(self._log).st_size

    def feed(self, chunk: bytes) -> list[Event]:
        """Append the chunk's new text to the log, and return its new events."""
        items = list(self._splitter.feed(chunk))
        text = b"".join(item for item in items if isinstance(item, bytes))
        if self._scraper:
            found = [event for item in items for event in self._scraper.feed(item)]
        else:
            found = [item for item in items if not isinstance(item, bytes)]
        event_stream.write_all(self._log, text[self._bytes_to_skip :])
        new_events = found[self._events_to_skip :]
        self._bytes_to_skip = max(self._bytes_to_skip - len(text), 0)
        self._events_to_skip = max(self._events_to_skip - len(found), 0)
        return new_events

    def close(self) -> None:
        os.close(self._log)
