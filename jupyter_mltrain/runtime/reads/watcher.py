"""Answers the system calls of a supervisor's worker, and keeps an account of what it reads.

That is done in the supervisor because a worker's own thread would wait for the lock that the
calling thread holds, and because Linux may let only an ancestor read a process's memory.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import select
import socket
import threading
from collections.abc import Callable, Collection
from typing import IO

from .. import seccomp
from ..bundle import Program
from ..events import Event
from ..launch import Launch
from ..masking import Masker
from . import report, signals, system_calls
from .accesses import Accesses

# What a worker sends, in this order.
_LISTEN = b"l"  # with the listener
_BEGIN = b"b"
_COLLECT = b"c"
_REPORTED = b"r"

_JOIN_SECONDS = 2  # it may be held up by a file system that hangs


class Watch:
    """The worker's side of a `Watcher`."""

    def __init__(self, connection: socket.socket, launch: Launch, program: Program) -> None:
        self._connection = connection
        self._calls = system_calls.FOR_A_STEP if program.is_step else system_calls.FOR_A_JOB
        self.why_not = ""  # why its reads are not watched, if they are not
        if launch.config.no_watch:
            self.why_not = "`--no-watch` is given"
        elif program.starts_programs or program.starts_runs or program.kind == "command":
            # Under a filter `sudo` fails, and a run that it starts cannot have one of its own.
            self.why_not = "it starts a program"

    def install(self, other_calls: Collection[str]) -> OSError | None:
        """Have this process's reads and these calls paused. Return the error if that fails."""
        calls = [*other_calls, *(() if self.why_not else self._calls)]
        if not calls:
            return None
        try:
            listener = seccomp.install(calls)
        except OSError as error:
            self.why_not = self.why_not or f"its reads cannot be watched here ({error.strerror})"
            return error
        socket.send_fds(self._connection, [_LISTEN], [listener])
        os.close(listener)
        signals.restart_interrupted_calls()
        return None

    def begin(self) -> None:
        """Have the watcher open its account."""
        self._connection.sendall(_BEGIN)
        self._connection.recv(1)

    def collect(self) -> Accesses:
        """Have the watcher close its account, and return it."""
        self._connection.sendall(_COLLECT)
        with self._connection.makefile("rb") as file:
            accesses: Accesses = pickle.load(file)
        return accesses

    def confirm_report(self) -> None:
        self._connection.sendall(_REPORTED)


class Watcher:
    """Watches one worker through one attempt."""

    def __init__(
        self,
        launch: Launch,
        program: Program,
        rank: int,
        pass_on: Callable[[seccomp.Call], None],
    ) -> None:
        """`pass_on` is given the calls that are not about reads, in another thread."""
        self._launch = launch
        self._rank = rank
        self._attempt = launch.attempt
        self._pass_on = pass_on
        self._own_end, self._workers_end = socket.socketpair()
        self.watch = Watch(self._workers_end, launch, program)
        self._listener: IO[bytes] | None = None
        self._accesses: Accesses | None = None  # until the worker has made its report
        self._is_noting = False
        self._thread = threading.Thread(target=self._serve, name="reads", daemon=True)

    def start(self) -> None:
        """Start to answer. Call it after the last fork, which must not copy a running thread."""
        self._thread.start()

    def close(self, mask: Masker, emit: Callable[[Event], None]) -> None:
        """Stop, once the worker has gone. If it has made no report, make one in its place."""
        with contextlib.suppress(OSError):
            self._workers_end.shutdown(socket.SHUT_RDWR)
        if self._thread.is_alive():
            self._thread.join(_JOIN_SECONDS)
        if self._thread.is_alive():
            return
        self._own_end.close()
        self._workers_end.close()
        if self._listener:
            self._listener.close()
        if self._accesses:
            self._accesses.listed.clear()  # only the worker knew which were those of imports
            with contextlib.suppress(OSError):  # the run has been deleted, or the disk is full
                made = report.make(self._accesses, self._launch, is_hurried=True)
                report.store(made, self._launch, self._rank, self._attempt, mask, emit)

    def _serve(self) -> None:
        poller = select.poll()
        poller.register(self._own_end, select.POLLIN)
        requests = self._own_end.fileno()
        while True:
            for descriptor, state in poller.poll():
                if descriptor == requests:
                    if not self._handle_request(poller):
                        return
                elif state & select.POLLIN and self._listener:
                    self._answer(self._listener)
                elif state & select.POLLHUP:  # its processes have all gone
                    poller.unregister(descriptor)

    def _handle_request(self, poller: select.poll) -> bool:
        """Carry out the worker's next request. Return False if there will be no more."""
        try:
            request, descriptors, _, _ = socket.recv_fds(self._own_end, 1, 1)
            if request == _LISTEN:
                self._listener = os.fdopen(descriptors[0], "rb", buffering=0)
                seccomp.prefer_quick_answers(self._listener)
                poller.register(self._listener, select.POLLIN)
            elif request == _BEGIN:
                self._accesses = report.new_account(self._launch)
                self._is_noting = True
                self._own_end.sendall(_BEGIN)
            elif request == _COLLECT:
                self._is_noting = False
                self._own_end.sendall(pickle.dumps(self._accesses))
            elif request == _REPORTED:
                self._accesses = None
        except OSError:
            return False
        return bool(request)

    def _answer(self, listener: IO[bytes]) -> None:
        call = seccomp.receive(listener)
        if call is None:
            return
        if call.name not in system_calls.FOR_A_STEP:
            self._pass_on(call)
        elif self._is_noting and self._accesses:
            _note_and_resume(call, self._accesses)
        else:
            seccomp.resume(call)


def _note_and_resume(call: seccomp.Call, accesses: Accesses) -> None:
    try:
        system_calls.note(call, accesses)
    except Exception:  # whatever goes wrong here, the call has to go on
        if seccomp.resume(call):
            accesses.doubt(f"one of its calls to `{call.name}` could not be followed")
    else:
        seccomp.resume(call)
