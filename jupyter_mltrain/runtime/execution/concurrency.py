"""Ends the threads, pools and processes that the code has started, as Python's own exit would.

A worker stores its outputs and then leaves by `os._exit`, so that exit never comes.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn

from .. import failures
from ..job import Job
from . import outputs

_QUIET_SECONDS = 10.0  # a longer wait is explained
_POOL_MODULES = ("concurrent.futures.", "loky.")


def reset_exit_handlers() -> None:
    """Drop the warm server's handlers, except the one that waits for the code's processes."""
    atexit._clear()
    if util := sys.modules.get("multiprocessing.util"):
        atexit.register(util._exit_function)


@contextlib.contextmanager
def exiting_in_forks(labels: dict[str, str]) -> Iterator[None]:
    """End a process that the code has forked when it leaves the code, so it reports nothing."""
    pid = os.getpid()
    try:
        yield
    except BaseException as error:
        if os.getpid() != pid:
            _exit_by(error, labels)
        raise
    if os.getpid() != pid:
        _exit(0)


def _exit_by(error: BaseException, labels: dict[str, str]) -> NoReturn:
    """Exit with the status and the message that Python gives for an exception."""
    if not isinstance(error, SystemExit):
        _exit(1, failures.format_traceback(error, labels))
    if error.code is None or isinstance(error.code, int):
        _exit(error.code or 0)
    _exit(1, str(error.code))


def _exit(status: int, message: str = "") -> NoReturn:
    try:
        if message:
            print(message, file=sys.stderr)
        outputs.flush_open_files()
    finally:
        os._exit(status)


@contextlib.contextmanager
def waiting_for_threads(job: Job) -> Iterator[None]:
    """Wait, unless the code raises, for the threads that it starts and the work it gives pools."""
    earlier = set(threading.enumerate())
    yield
    # One thread may start another, or give a pool more work.
    while threads := [each for each in threading.enumerate() if _is_awaited(each, earlier)]:
        _join(threads[0], job)
    # These let each pool finish its work, and then end its idle workers. Without them, the exit
    # handler of `multiprocessing` would wait for joblib's workers until they time out.
    for shut_down in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        shut_down()


def _is_awaited(thread: threading.Thread, earlier: set[threading.Thread]) -> bool:
    if thread in earlier or thread.daemon or not thread.is_alive():
        return False
    target = getattr(thread, "_target", None) or type(thread)
    module = getattr(target, "__module__", None) or ""
    return not any(name in module for name in _POOL_MODULES)


def _join(thread: threading.Thread, job: Job) -> None:
    thread.join(_QUIET_SECONDS)
    if thread.is_alive():
        job.finding(
            "thread-awaited",
            f"The code has ended, and the run waits for its thread `{thread.name}`.",
            "Start a thread with `daemon=True` if the run is not to wait for it.",
        )
        thread.join()
