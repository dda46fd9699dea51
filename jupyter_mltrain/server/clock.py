"""Starts the runs of schedules that Argo does not."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

from ..records.home import Home
from ..submit import schedules

_TICK_SECONDS = 1.0


def start(home: Home, log: logging.Logger) -> None:
    """Start a thread that fires each schedule when it is due, for as long as the server lives."""
    threading.Thread(
        target=_fire_schedules, args=(home, log), name="schedules", daemon=True
    ).start()


def _fire_schedules(home: Home, log: logging.Logger) -> None:
    while True:
        time.sleep(_TICK_SECONDS)
        with _errors_logged(log, "The schedules could not be read."):
            for schedule in schedules.of_home(home):
                with _errors_logged(log, f"The schedule {schedule.name} could not be started."):
                    warning = schedule.fire_if_due()
                    if warning:
                        log.warning("The schedule %s", warning)


@contextlib.contextmanager
def _errors_logged(log: logging.Logger, message: str) -> Iterator[None]:
    """Log any exception and go on, so that one schedule cannot hold up the others."""
    try:
        yield
    except Exception:
        log.exception(message)
