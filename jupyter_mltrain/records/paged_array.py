"""An array that keeps its older items in a file, for a process that only appends to it."""

from __future__ import annotations

import functools
import os
import tempfile
import weakref
from array import array
from pathlib import Path
from typing import Any

from ..runtime.event_stream import write_all
from ..runtime.files import when_there_is_room

PAGE = 8192  # items


class PagedArray:
    """Has as much of `array` as a `Series` needs to add, replace and outline its points."""

    def __init__(self, items: array[Any], folder: Path) -> None:
        """Take over the items. The file is in `folder`, and has no name."""
        file = when_there_is_room(functools.partial(tempfile.TemporaryFile, dir=folder))
        weakref.finalize(self, file.close)
        self._descriptor = file.fileno()
        self._paged_count = 0
        self._latest = items
        self._page_out()

    def __len__(self) -> int:
        return self._paged_count + len(self._latest)

    def __getitem__(self, place: int | slice) -> Any:
        """Return an item, or an array of consecutive ones."""
        if isinstance(place, slice):
            start, stop, _ = place.indices(len(self))
            return self._between(start, stop)
        if place == -1 and self._latest:  # which is asked for at every point
            return self._latest[-1]
        position = range(len(self))[place]
        return self._between(position, position + 1)[0]

    def __delitem__(self, ending: slice) -> None:
        """Delete the items from a position on."""
        start, _, _ = ending.indices(len(self))
        self._paged_count = min(self._paged_count, start)
        del self._latest[start - self._paged_count :]

    def append(self, item: float) -> None:
        self._latest.append(item)
        if len(self._latest) >= PAGE:
            self._page_out()

    def pop(self) -> None:
        del self[-1:]

    def _page_out(self) -> None:
        os.lseek(self._descriptor, self._paged_count * self._latest.itemsize, os.SEEK_SET)
        write_all(self._descriptor, self._latest.tobytes())
        self._paged_count += len(self._latest)
        del self._latest[:]

    def _between(self, start: int, stop: int) -> array[Any]:
        paged = self._paged_count
        size = self._latest.itemsize
        count = max(min(stop, paged) - start, 0)
        older = array(self._latest.typecode, os.pread(self._descriptor, count * size, start * size))
        return older + self._latest[max(start - paged, 0) : max(stop - paged, 0)]
