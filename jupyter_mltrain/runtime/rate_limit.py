"""Spaces out repeated reports, so that a long run's log of events stays small."""

from __future__ import annotations

_SHARE_OF_AGE = 0.01
_LONGEST_SECONDS = 60.0  # about 10,000 reports a week


class RateLimit:
    """Says when the next report is due. The interval grows with the time since the start."""

    def __init__(self, shortest_seconds: float, start: float) -> None:
        self._shortest_seconds = shortest_seconds
        self._start = start
        self.due = start

    def postpone(self, now: float) -> None:
        """Move `due` to one interval from now."""
        interval = max((now - self._start) * _SHARE_OF_AGE, self._shortest_seconds)
        self.due = now + min(interval, _LONGEST_SECONDS)
