"""Answers the calls of `accept` that Linux has paused in a job's processes."""

from __future__ import annotations

import collections
import ctypes
import errno
import fcntl
import os
import re
import socket
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..seccomp import Call

# From linux/seccomp.h.
_SEND, _ID_VALID, _ADDFD = 0xC0182101, 0x40082102, 0x40182103
_RESPONSE = struct.Struct("QqiI")
_NEW_DESCRIPTOR = struct.Struct("QIIII")
_FLAG_CONTINUE = 1
_SOCKLEN = struct.Struct("i")
_ERESTARTSYS = 512  # Linux turns it into EINTR, or repeats the call, as the signal's handler asks


@dataclass(frozen=True)
class Accept:
    """One paused call of `accept`, with its arguments."""

    listener: IO[bytes]
    identity: int
    thread: int
    descriptor: int
    address_at: int  # where in its memory it wants the peer's address, or 0
    length_at: int
    flags: int


class Accepts:
    """The paused calls of this process's descendants. Answering a cancelled one raises."""

    def __init__(self) -> None:
        self._calls: collections.deque[Call] = collections.deque()
        self._reader, self._writer = os.pipe()  # has a byte for each of them

    def fileno(self) -> int:
        return self._reader

    def close(self) -> None:
        os.close(self._reader)
        os.close(self._writer)

    def put(self, call: Call) -> None:
        """Add a call, from any thread."""
        self._calls.append(call)
        os.write(self._writer, b".")

    def receive(self) -> Accept:
        """Return the next call, once the descriptor can be read."""
        os.read(self._reader, 1)
        call = self._calls.popleft()
        descriptor, address_at, length_at, flags = call.arguments[:4]
        if call.name != "accept4":
            flags = 0
        descriptor = ctypes.c_int(descriptor).value
        return Accept(call.listener, call.id, call.thread, descriptor, address_at, length_at, flags)

    def is_waiting(self, call: Accept) -> bool:
        """Tell whether the call is still paused. A signal or its process's end cancels it."""
        try:
            _ask_kernel(call, _ID_VALID, struct.pack("Q", call.identity))
        except FileNotFoundError:
            return False
        return True

    def interrupt_if_signalled(self, call: Accept) -> None:
        """End the call if a signal waits for its thread. Newer kernels leave that to us."""
        status = Path(f"/proc/{call.thread}/status").read_text(errors="replace")
        fields = dict(re.findall(r"^(\w+):\s*(\w+)$", status, re.MULTILINE))
        allowed = ~int(fields["SigBlk"], 16)
        for_thread = int(fields["SigPnd"], 16) & allowed
        for_process = int(fields["ShdPnd"], 16) & allowed
        if for_thread or (for_process and fields["Tgid"] == fields["Pid"]):
            self.fail(call, _ERESTARTSYS)
        elif for_process:  # if another thread got the signal, the code would see ERESTARTSYS
            self.fail(call, errno.EINTR)

    def leave_to_kernel(self, call: Accept) -> None:
        """Let the call go on as if it had not been paused."""
        self._respond(call, flags=_FLAG_CONTINUE)

    def fail(self, call: Accept, error_number: int) -> None:
        self._respond(call, error=-error_number)

    def give(self, call: Accept, connection: socket.socket) -> None:
        """Have the call return this connection."""
        connection.setblocking(not call.flags & os.O_NONBLOCK)
        if call.address_at:
            self._write_address(call, _peer_address(connection))
        flags = call.flags & os.O_CLOEXEC
        request = _NEW_DESCRIPTOR.pack(call.identity, 0, connection.fileno(), 0, flags)
        self._respond(call, value=_ask_kernel(call, _ADDFD, request))

    def _write_address(self, call: Accept, address: bytes) -> None:
        with Path(f"/proc/{call.thread}/mem").open("r+b", buffering=0) as memory:
            if not self.is_waiting(call):  # or the memory may have another use by now
                raise OSError(errno.ENOENT, "the call was cancelled")
            (room,) = _SOCKLEN.unpack(os.pread(memory.fileno(), _SOCKLEN.size, call.length_at))
            os.pwrite(memory.fileno(), address[:room], call.address_at)
            os.pwrite(memory.fileno(), _SOCKLEN.pack(len(address)), call.length_at)

    def _respond(self, call: Accept, value: int = 0, error: int = 0, flags: int = 0) -> None:
        _ask_kernel(call, _SEND, _RESPONSE.pack(call.identity, value, error, flags))


def _ask_kernel(call: Accept, request: int, data: bytes) -> int:
    if call.listener.closed:  # its attempt is over
        raise OSError(errno.ENOENT, "the call was cancelled")
    result: int = fcntl.ioctl(call.listener, request, bytearray(data))
    return result


def _peer_address(connection: socket.socket) -> bytes:
    """Return the peer's address as C has it."""
    so_peername = 28
    size = 16 if connection.family == socket.AF_INET else 28
    return connection.getsockopt(socket.SOL_SOCKET, so_peername, size)
