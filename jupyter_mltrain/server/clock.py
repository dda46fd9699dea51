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
    threading.Thread(target=_tick, args=(home, log), name="schedules", daemon=True).start()


def _tick(home: Home, log: logging.Logger) -> None:
    while True:
        time.sleep(_TICK_SECONDS)
        with _logging(log, "The schedules could not be read."):
            for schedule in schedules.of_home(home):
                with _logging(log, f"The schedule {schedule.name} could not be started."):
                    if remark := schedule.fire_if_due():
                        log.warning("The schedule %s", remark)


@contextlib.contextmanager
def _logging(log: logging.Logger, message: str) -> Iterator[None]:
    try:
        yield
    except Exception:  # the others go on
        log.exception(message)
