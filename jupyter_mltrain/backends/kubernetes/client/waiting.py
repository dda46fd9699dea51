"""Small tools for waiting without blocking."""

from __future__ import annotations

import concurrent.futures
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def after(seconds: float) -> Callable[[], bool]:
    """Return a function that tells whether so many seconds have passed since this call."""
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline


def in_background(function: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Call a function on a thread that does not keep the process from ending."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Timers:
    """Named timers for a loop that polls."""

    def __init__(self) -> None:
        self._running: dict[str, Callable[[], bool]] = {}

    def held(self, name: str, condition: object, seconds: float) -> bool:
        """Tell whether the condition has been true at every call for that long."""
        if not condition:
            self._running.pop(name, None)
            return False
        has_run_out = self._running.setdefault(name, after(seconds))
        return has_run_out()

    def every(self, name: str, seconds: float) -> bool:
        """Tell whether the timer has run out. If so, the next call starts it again."""
        is_due = self.held(name, True, seconds)
        if is_due:
            self._running.pop(name, None)
        return is_due
