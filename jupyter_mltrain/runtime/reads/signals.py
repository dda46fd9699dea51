"""Keeps frequent signals from failing the calls that wait for the watcher.

Python's handlers interrupt a waiting call. On a local disk `stat` never waits otherwise, so
nothing tries it again, and `os.path.exists` would return False.
"""

from __future__ import annotations

import functools
import signal
from typing import Any

_FREQUENT = (signal.SIGCHLD, signal.SIGPROF, signal.SIGVTALRM)
_FREQUENT_SECONDS = 0.05  # a slower timer has to wake code that waits


def restart_interrupted_calls() -> None:
    """From now on, have the kernel repeat a call after a frequent signal or a repeating timer."""
    set_handler = signal.signal
    set_timer = signal.setitimer

    @functools.wraps(set_handler)
    def set_handler_and_restart(signalnum: int, handler: Any) -> Any:
        previous = set_handler(signalnum, handler)
        _restart_calls()
        return previous

    @functools.wraps(set_timer)
    def set_timer_and_restart(*arguments: Any) -> Any:
        previous = set_timer(*arguments)
        _restart_calls()
        return previous

    signal.signal = set_handler_and_restart
    signal.setitimer = set_timer_and_restart


def _restart_calls() -> None:
    for number in _FREQUENT:
        signal.siginterrupt(number, False)
    # A single alarm is a time limit, and has to interrupt.
    _, interval = signal.getitimer(signal.ITIMER_REAL)
    signal.siginterrupt(signal.SIGALRM, not 0 < interval < _FREQUENT_SECONDS)
