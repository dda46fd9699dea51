"""Reads the Python stacks of a worker, without disturbing its code.

A thread in the worker answers the supervisor over a socket. That thread needs the interpreter's
lock, so if C code keeps the lock, a signal has `faulthandler` write the stacks instead. The signal
comes second because `faulthandler` reads frames safely only while no Python code runs. It is sent
to our own thread, so that it cuts none of the code's system calls short.
"""

from __future__ import annotations

import _thread
import contextlib
import faulthandler
import json
import linecache
import os
import re
import select
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from . import activity

MAIN_THREAD = "MainThread"

_SIGNAL = signal.SIGURG  # programs leave it alone, and it ends none that has no handler
_ANSWER_SECONDS = 2.0
_QUIET_SECONDS = 0.2  # nothing marks the end of what `faulthandler` writes
_READ_BYTES = 1 << 16
_DUMPED_THREAD = re.compile(r"(?:Current thread|Thread) (0x[0-9a-f]+)")
_DUMPED_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')


class Frame(NamedTuple):
    """One call in a stack."""

    filename: str
    line: int
    function: str
    source: str  # empty if it has to be read from the file


class Thread(NamedTuple):
    """The stack of one thread."""

    name: str
    frames: list[Frame]  # the innermost is last


class Answer(NamedTuple):
    """The stacks of one worker. It has no threads if the worker has not answered."""

    threads: list[Thread]
    holds_lock: bool = False  # C code does not let go of the interpreter's lock
    is_stopped: bool = False  # by a signal or a debugger
    has_ended: bool = False


class StackProbe:
    """Is made before a worker is forked. Each side then calls its own `start_` method."""

    def __init__(self) -> None:
        self._socket, self._workers_socket = socket.socketpair()
        self._main_thread = threading.get_ident()  # a fork keeps it
        self._pid = 0
        self._thread_id = 0  # of the thread that answers, as the system numbers it
        self._unfinished_line = b""
        self._is_asking = False
        self._has_ended = False
        self._threads: list[Thread] = []  # the last answer
        self._dump: list[str] = []  # what `faulthandler` has written since the last question
        self._read_at = 0.0

    def start_in_worker(self) -> None:
        self._socket.close()
        faulthandler.register(_SIGNAL, self._workers_socket, all_threads=True)
        # Not one of `threading`'s, so that the code does not find it among its own.
        _thread.start_new_thread(_answer_questions, (self._workers_socket,))

    def start_in_supervisor(self, pid: int) -> None:
        self._workers_socket.close()
        self._pid = pid

    def close(self) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def _ask(self) -> bool:
        """Send a question. Return False if the last one is still open, as nothing has moved."""
        while select.select([self], [], [], 0)[0] and self._read():
            pass
        if self._is_asking or self._has_ended:
            return False
        self._is_asking = True
        self._dump = []
        with contextlib.suppress(OSError):  # it has ended
            self._socket.send(b"?")
        return True

    def _signal(self) -> bool:
        """Have `faulthandler` write the stacks, if they are still needed. Return whether so."""
        if self._has_ended or not self._is_asking or self._dump:
            return False
        if activity.is_stopped(self._pid):
            return False
        try:
            # Linux gives a signal to the thread that it is addressed to.
            is_addressable = self._thread_id and sys.platform == "linux"
            os.kill(self._thread_id if is_addressable else self._pid, _SIGNAL)
        except ProcessLookupError:
            return False
        return True

    def _read(self) -> bool:
        """Take in what has arrived. Return False if the worker has gone."""
        try:
            chunk = self._socket.recv(_READ_BYTES)
        except OSError:
            chunk = b""
        self._read_at = time.monotonic()
        *lines, self._unfinished_line = (self._unfinished_line + chunk).split(b"\n")
        for line in lines:
            if line.isdigit():
                self._thread_id = int(line)
            elif line.startswith(b"["):
                self._threads = _parse_answer(line)
                self._is_asking = False
            else:
                self._dump.append(line.decode("unicode_escape", errors="replace"))
        self._has_ended = not chunk
        return bool(chunk)

    def _has_answered(self) -> bool:
        is_quiet = time.monotonic() > self._read_at + _QUIET_SECONDS
        return not self._is_asking or (bool(self._dump) and is_quiet)

    def _answer(self) -> Answer:
        if self._has_ended:
            return Answer([], has_ended=True)
        if not self._is_asking:
            return Answer(self._threads)
        threads = _parse_dump(self._dump, self._main_thread)
        return Answer(threads, holds_lock=bool(threads), is_stopped=activity.is_stopped(self._pid))


def ask(probes: Collection[StackProbe]) -> list[Answer]:
    """Return the stacks of these workers. It takes a few seconds if one of them is stuck."""
    _wait_after(StackProbe._ask, probes)
    _wait_after(StackProbe._signal, probes)
    return [probe._answer() for probe in probes]


def _wait_after(request: Callable[[StackProbe], bool], probes: Collection[StackProbe]) -> None:
    """Make a request of each worker, and wait a while for those that have something to answer."""
    awaited = [probe for probe in probes if request(probe)]
    deadline = time.monotonic() + _ANSWER_SECONDS
    while awaited and time.monotonic() < deadline:
        readable, _, _ = select.select(awaited, [], [], _QUIET_SECONDS)
        gone = [probe for probe in readable if not probe._read()]
        awaited = [probe for probe in awaited if probe not in gone and not probe._has_answered()]


def _parse_answer(line: bytes) -> list[Thread]:
    try:
        threads = json.loads(line)
    except ValueError:  # `faulthandler` has written into the middle of it
        return []
    return [Thread(name, [Frame(*frame) for frame in frames]) for name, frames in threads]


def _parse_dump(lines: list[str], main_thread: int) -> list[Thread]:
    threads: list[Thread] = []
    for line in lines:
        if heading := _DUMPED_THREAD.match(line):
            is_main = int(heading[1], 16) == main_thread
            threads.append(Thread(MAIN_THREAD if is_main else "", []))
        elif threads and (frame := _DUMPED_FRAME.match(line)):
            threads[-1].frames.insert(0, Frame(frame[1], int(frame[2]), frame[3], ""))
    return threads


# The worker's side.


def _answer_questions(connection: socket.socket) -> None:
    """Say which thread this is, and then answer each byte that arrives with a line of JSON."""
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {_SIGNAL})
    with contextlib.suppress(OSError):  # the code may close descriptors that are not its own
        connection.sendall(b"%d\n" % threading.get_native_id())
        while connection.recv(1):
            connection.sendall(json.dumps(_current_threads()).encode() + b"\n")


def _current_threads() -> list[Thread]:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    names[threading.main_thread().ident] = MAIN_THREAD
    threads = []
    for identity, innermost in sys._current_frames().items():
        frames = [_describe(frame, line) for frame, line in traceback.walk_stack(innermost)]
        threads.append(Thread(names.get(identity, ""), frames[::-1]))
    return threads


def _describe(frame: Any, line: int | None) -> Frame:
    """Describe a frame without opening its file, which would count as an input of a step."""
    code = frame.f_code
    cached: Any = linecache.cache.get(code.co_filename, ())
    lines = cached[2] if len(cached) > 2 else []
    source = lines[line - 1].strip() if line and line <= len(lines) else ""
    return Frame(code.co_filename, line or 0, code.co_name, source)
