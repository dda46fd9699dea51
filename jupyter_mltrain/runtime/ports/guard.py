"""Accepts connections on behalf of a replica's processes, and hangs up on those of strangers.

The framework never sees a stranger's connection. One that is admitted is handed over whole, so
no byte of training passes through here.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import re
import select
import shutil
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path

from .. import events, frameworks, open_ports
from ..bundle import Program
from ..channel import Loop
from ..events import Event, Failure, Finding
from ..launch import Launch
from ..seccomp import Call
from . import connections, system
from .accepts import Accept, Accepts
from .borrowing import Borrower
from .connections import Endpoint


class Guard:
    """Admits the job's other pods, and this machine's processes that run as the same user."""

    def __init__(
        self,
        launch: Launch,
        loop: Loop,
        emit: Callable[[Event], None],
        fail: Callable[[Failure], None],
    ) -> None:
        self._launch = launch
        self._loop = loop
        self._emit = emit
        self._fail = fail
        self.calls: tuple[str, ...] = ()  # that each worker is to have paused
        self._waiting: dict[Accept, socket.socket] = {}  # each with its listening socket
        self._has_reported_stranger = False

    def start(self, program: Program) -> None:
        """Get ready to guard the workers, or note in the launch why that cannot be."""
        launch = self._launch
        if open_ports.OPEN_PORTS in launch.config.allow:
            return
        if sum(len(peer.addresses) for peer in launch.peers) == 1 and program.kind != "command":
            if frameworks.named(launch.config.framework).is_plain_python:
                return
            # One process seldom listens, so it does without a filter that would break its code.
            launch.why_ports_are_open = _why_filter_would_break(program)
        launch.why_ports_are_open = (
            launch.why_ports_are_open
            or system.why_unavailable()
            or system.why_processes_are_hidden()
        )
        if not launch.why_ports_are_open:
            self._take_over_accepts()

    def note_refusal(self, error: OSError) -> None:
        """Note in a worker that its calls cannot be paused."""
        reason = f"the system refuses a seccomp filter ({error.strerror})"
        if error.errno == errno.EBUSY:
            reason = "a sandbox or another job around it already uses seccomp's notifications"
        if self.calls:
            self._launch.why_ports_are_open = reason

    def take_call(self, call: Call) -> None:
        """Take one of `calls`, in any thread. It is answered in the loop."""
        self._accepts.put(call)

    def tick(self) -> None:
        """Let go of the sockets of cancelled calls, so that their ports can be used again."""
        for call in list(self._waiting):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                self._accepts.interrupt_if_signalled(call)
            if not self._accepts.is_waiting(call):
                self._forget(call)

    def _take_over_accepts(self) -> None:
        if self._launch.gpus:
            _create_gpu_device_files()
        self.calls = ("accept", "accept4")
        self._accepts = Accepts()
        self._loop.watch(self._accepts, functools.partial(self._on_call, Borrower()))

    def _on_call(self, borrower: Borrower) -> None:
        """Take up a call that has been paused. Only those for TCP are ours to answer."""
        call = self._accepts.receive()
        try:
            listener = borrower.borrow(call.thread, call.descriptor)
        except OSError as error:
            self._on_out_of_reach(call, error)
            return
        if listener.family in (socket.AF_INET, socket.AF_INET6):
            self._waiting[call] = listener
            self._loop.watch(listener, functools.partial(self._answer, call))
            self._answer(call)
        else:
            listener.close()
            with contextlib.suppress(FileNotFoundError):
                self._accepts.leave_to_kernel(call)

    def _answer(self, call: Accept) -> None:
        """Give a call the next connection if that is admitted. Without one, it may have to wait."""
        listener = self._waiting[call]
        try:
            if self._accepts.is_waiting(call):
                is_answered = _is_readable(listener) and self._pass_on_one(call, listener)
                if not is_answered:
                    if os.get_blocking(listener.fileno()) or _is_readable(listener):
                        return
                    self._accepts.fail(call, errno.EAGAIN)
        except PermissionError as error:
            self._refuse(f"the memory of its processes is out of reach ({error.strerror})")
        except OSError as error:  # the process gets what its own call would have got
            with contextlib.suppress(FileNotFoundError):
                self._accepts.fail(call, error.errno or errno.ECONNABORTED)
        self._forget(call)

    def _pass_on_one(self, call: Accept, listener: socket.socket) -> bool:
        """Accept a connection, and return whether the call has got it."""
        connection, peer = listener.accept()
        with connection:
            if not self._admits(Endpoint.of(connection.getsockname()), Endpoint.of(peer)):
                return False
            self._accepts.give(call, connection)
        return True

    def _admits(self, ours: Endpoint, theirs: Endpoint) -> bool:
        """Tell whether a connection is the job's, and report the first that is a stranger's."""
        if theirs.address.is_loopback or theirs.address == ours.address:
            user = connections.user_at(theirs, ours)
            if user is None:  # it has hung up, and nobody can tell whose it was
                return False
            if user == os.geteuid():
                return True
            stranger = f"user {user} of the same machine"
        elif str(theirs.address) in self._launch.peer_addresses:
            return True
        else:
            stranger = str(theirs.address)
        if not self._has_reported_stranger:
            self._has_reported_stranger = True
            finding = Finding(
                "connection-refused",
                f"{self._launch.replica} refused a connection to its port {ours.port} from "
                f"{stranger}, which is not part of the job.",
                "If the job needs that connection, add `--allow open-ports`.",
            )
            self._emit(events.FindingAdded(finding))
        return False

    def _on_out_of_reach(self, call: Accept, error: OSError) -> None:
        """Fail the job if a socket that cannot be borrowed is open to the network."""
        port = _public_port(call)
        if port and self._accepts.is_waiting(call):
            program = f"a program that the job has started listens on port {port}"
            self._refuse(f"{program}, and its socket is out of reach ({error.strerror or error})")
        else:
            with contextlib.suppress(FileNotFoundError):
                self._accepts.leave_to_kernel(call)

    def _refuse(self, reason: str) -> None:
        """Fail the job. The call stays paused until its process is ended."""
        error = open_ports.refusal(reason)
        self._fail(
            Failure(error.code, error.message, error.hint, self._launch.replica, is_final=True)
        )

    def _forget(self, call: Accept) -> None:
        self._loop.close(self._waiting.pop(call))


def _why_filter_would_break(program: Program) -> str:
    if program.starts_runs:
        return "it starts runs, each of which needs a guard of its own"
    if re.search(r"\bsudo\b", program.source):
        return "its code uses `sudo`, which does not work under the guard"
    return ""


def _is_readable(listener: socket.socket) -> bool:
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    return bool(waiting.poll(0))


def _public_port(call: Accept) -> int | None:
    """Return the TCP port that a call accepts from, unless that is on loopback."""
    try:
        inode = Path(f"/proc/{call.thread}/fd/{call.descriptor}").stat().st_ino
    except OSError:  # it is closed, or its process keeps others out, as ssh-agent does
        return None
    for each in connections.tcp_sockets():
        if each.inode == inode and not each.local.address.is_loopback:
            return each.local.port
    return None


def _create_gpu_device_files() -> None:
    """Do what CUDA does at its first use after a boot, with a setuid program that will not run."""
    if not Path("/dev/nvidia-uvm").exists() and shutil.which("nvidia-modprobe"):
        subprocess.run(["nvidia-modprobe", "-u", "-c=0"], capture_output=True, check=False)
