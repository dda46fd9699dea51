"""Starts the runs of schedules that Argo does not, and sees that all runs get reported."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator

from ..records.home import Home
from ..submit import schedules
from ..tracking import outbox

_TICK_SECONDS = 1.0
_REPORT_SECONDS = 60.0


def start(home: Home, log: logging.Logger) -> None:
    """Start the threads that do this for as long as the server lives."""
    for name, work in (("schedules", _fire_schedules), ("reports", _report_runs)):
        threading.Thread(target=work, args=(home, log), name=name, daemon=True).start()


def _report_runs(home: Home, log: logging.Logger) -> None:
    while True:
        with _errors_logged(log, "The outbox could not be read."):
            outbox.send_waiting(home)
            for schedule in schedules.of_home(home):
                with _errors_logged(log, f"The runs of {schedule.name} could not be listed."):
                    schedule.report_new_runs()
        time.sleep(_REPORT_SECONDS)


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
