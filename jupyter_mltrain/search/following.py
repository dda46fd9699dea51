"""A run that is a part of another, as the execution of the whole sees it."""

from __future__ import annotations

import contextlib
from typing import Protocol

from ..records.snapshot import Snapshot


class Followed(Protocol):
    """A trial or a step that is being recorded."""

    is_done: bool
    error: BaseException | None  # that ended the recording

    def news(self) -> contextlib.AbstractContextManager[Snapshot | None]:
        """Its snapshot, held still, if that has changed since the last call."""
