"""Small tools for waiting without blocking."""

from __future__ import annotations

import concurrent.futures
import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def after(seconds: float) -> Callable[[], bool]:
    """A test that becomes true then."""
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline


def in_background(function: Callable[[], T]) -> concurrent.futures.Future[T]:
    """On a thread that does not keep the process from ending."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class Timers:
    def __init__(self) -> None:
        self._running: dict[str, Callable[[], bool]] = {}

    def held(self, name: str, condition: object, seconds: float) -> bool:
        """Whether the condition has been true at every call for that long."""
        if not condition:
            self._running.pop(name, None)
            return False
        return self._running.setdefault(name, after(seconds))()

    def every(self, name: str, seconds: float) -> bool:
        is_due = self.held(name, True, seconds)
        self.held(name, not is_due, seconds)
        return is_due
