"""Gets the supervisor a copy of a socket that one of its descendants holds.

Linux has a call for that, but the default seccomp profile of containers forbids it. There each
worker has a lender: a small process that shares the worker's descriptors. A thread would not do,
as TensorFlow holds the interpreter's lock while it waits for its peers.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import gc
import os
import re
import signal
import socket
from pathlib import Path
from typing import NoReturn

from . import system

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # on every architecture
_CLONE_FILES = 0x400
_PR_SET_PDEATHSIG = 1
_MESSAGE_BYTES = 32
_LENDER_SECONDS = 30.0


class Borrower:
    """Borrows sockets directly where it may, and else from the workers' lenders."""

    def __init__(self) -> None:
        self._lenders: dict[int, socket.socket] = {}  # by the worker's process id
        # A worker sends its process id through this pair, with a line to its lender.
        self._inbox, self._outbox = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._inbox.setblocking(False)
        try:
            _take(os.getpid(), self._inbox.fileno()).close()
            self._needs_lenders = False
        except OSError:
            self._needs_lenders = True
        # A lender must start before its worker has a second thread, or it may wait for ever to
        # hand the interpreter's lock to a thread that it does not have.
        self._is_in_supervisor = True
        os.register_at_fork(after_in_child=self._prepare_worker)

    def _prepare_worker(self) -> None:
        """Start a lender, if this fork is a worker and needs one."""
        if not self._is_in_supervisor:
            return
        self._is_in_supervisor = False
        if self._needs_lenders:
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                socket.send_fds(self._outbox, [b"%d" % os.getpid()], [theirs.fileno()])
            _start_lender(ours)
        for inherited in (self._inbox, self._outbox, *self._lenders.values()):
            inherited.close()

    def borrow(self, thread: int, descriptor: int) -> socket.socket:
        """Return a copy of a thread's socket, or raise `OSError`."""
        process = _process_of(thread)
        if not self._needs_lenders:
            return _take(process, descriptor)
        with contextlib.suppress(BlockingIOError):
            while True:
                worker, (line,), _, _ = socket.recv_fds(self._inbox, _MESSAGE_BYTES, 1)
                self._lenders[int(worker)] = socket.socket(fileno=line)
        if process not in self._lenders:
            raise PermissionError(errno.EPERM, "the container forbids `pidfd_getfd`")
        return _ask(self._lenders[process], descriptor)


def _process_of(thread: int) -> int:
    status = Path(f"/proc/{thread}/status").read_bytes()
    return int(re.findall(rb"^Tgid:\s*(\d+)", status, re.MULTILINE)[0])


def _take(process: int, descriptor: int) -> socket.socket:
    handle = system.call(_PIDFD_OPEN, process, 0)
    try:
        return socket.socket(fileno=system.call(_PIDFD_GETFD, handle, descriptor, 0))
    finally:
        os.close(handle)


def _ask(lender: socket.socket, descriptor: int) -> socket.socket:
    lender.settimeout(_LENDER_SECONDS)
    lender.send(b"%d" % descriptor)
    _, copies, _, _ = socket.recv_fds(lender, _MESSAGE_BYTES, 1)
    if not copies:
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))
    return socket.socket(fileno=copies[0])


def _start_lender(line: socket.socket) -> None:
    """Fork a process that shares this one's descriptors, and that `os.wait` does not see."""
    worker = os.getpid()
    if system.call(system.architecture().clone, _CLONE_FILES, 0, 0, 0, 0) == 0:
        _lend(line, worker)
    line.detach()  # closing it here would close it for the lender too


def _lend(line: socket.socket, worker: int) -> NoReturn:
    """Send each descriptor that is asked for, until the worker ends."""
    try:
        gc.disable()  # a file that is collected here would be closed in the worker
        os.setpgid(0, 0)  # the supervisor waits for the worker's group to be empty
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        while os.getppid() == worker and (request := line.recv(_MESSAGE_BYTES)):
            try:
                socket.send_fds(line, [request], [int(request)])
            except OSError:  # closed meanwhile
                line.send(request)
    finally:
        os._exit(0)
