"""Linux's seccomp notifications, by which one process sees the system calls of others.

They need no privileges, and cover C code, threads and child processes. A call waits until the
listener has answered it, and fails once there is no listener. A process can have only one, which
`reads` and `ports` share. See seccomp_unotify(2).
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import os
import struct
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

# fmt: off
_SHARED_NUMBERS = {"io_uring_setup": 425, "openat2": 437, "faccessat2": 439}
# By machine: its audit number, and the numbers of its calls.
_MACHINES = {
    "x86_64": (0xC000003E, {
        "open": 2, "stat": 4, "lstat": 6, "access": 21, "connect": 42, "sendto": 44, "bind": 49,
        "listen": 50, "execve": 59, "truncate": 76, "rename": 82, "mkdir": 83, "rmdir": 84,
        "creat": 85, "link": 86, "unlink": 87, "symlink": 88, "readlink": 89, "openat": 257,
        "mkdirat": 258, "newfstatat": 262, "unlinkat": 263, "renameat": 264, "linkat": 265,
        "symlinkat": 266, "readlinkat": 267, "faccessat": 269, "renameat2": 316, "seccomp": 317,
        "execveat": 322, "statx": 332, "accept": 43, "accept4": 288, **_SHARED_NUMBERS,
    }),
    "aarch64": (0xC00000B7, {
        "mkdirat": 34, "unlinkat": 35, "symlinkat": 36, "linkat": 37, "renameat": 38,
        "truncate": 45, "faccessat": 48, "openat": 56, "readlinkat": 78, "newfstatat": 79,
        "bind": 200, "listen": 201, "connect": 203, "sendto": 206, "execve": 221,
        "renameat2": 276, "seccomp": 277, "execveat": 281, "statx": 291, "accept": 202,
        "accept4": 242, **_SHARED_NUMBERS,
    }),
}
# fmt: on
_ARCHITECTURE, _NUMBERS = _MACHINES.get(os.uname().machine, (0, {}))
_NAMES = {number: name for name, number in _NUMBERS.items()}

# The instructions of a filter, and where it finds the parts of a call.
_LOAD = 0x20
_IF_EQUAL = 0x15
_IF_ANY_BIT = 0x45
_RETURN = 0x06
_ALLOW = 0x7FFF0000
_NOTIFY = 0x7FC00000
_NUMBER_AT = 0
_ARCHITECTURE_AT = 4
_ARGUMENTS_AT = 16

_AT_EMPTY_PATH = 0x1000
# The forms of a call that are not reported, each as the position of an argument and a test of it.
_EXEMPT = {
    "newfstatat": (3, _IF_ANY_BIT, _AT_EMPTY_PATH),  # an `fstat`
    "statx": (2, _IF_ANY_BIT, _AT_EMPTY_PATH),
    "sendto": (5, _IF_EQUAL, 0),  # with no address
    "accept4": (3, _IF_EQUAL, os.O_CLOEXEC),  # Python's own, of a server that is to be reached
}

_SET_MODE_FILTER = 1
_NEW_LISTENER = 8
_ALL_THREADS = 1 | 16  # TSYNC and TSYNC_ESRCH, from Linux 5.7 on, where a call can be resumed
_SPEC_ALLOW = 4  # or some kernels would slow the process with their defences against Spectre
_WAIT_KILLABLE = 32  # from Linux 5.19 on
_PR_SET_NO_NEW_PRIVS = 38

_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_SET_FLAGS = 0x40082104
_SYNC_WAKE_UP = 1  # from Linux 6.6 on
_CONTINUE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")


class Call(NamedTuple):
    """A system call that waits for its answer."""

    listener: IO[bytes]
    id: int
    thread: int
    name: str
    arguments: tuple[int, ...]


def install(calls: Iterable[str]) -> int:
    """Have these calls reported for good, and return the listener. Raise `OSError` if we cannot."""
    if sys.platform != "linux" or not _NUMBERS or sys.maxsize < 1 << 32:
        raise OSError(errno.ENOSYS, "only 64-bit Linux reports system calls")
    if Path("/proc/self").readlink().name != str(os.getpid()):
        raise OSError(errno.ENOSYS, "/proc belongs to another namespace")
    instructions = _filter([name for name in calls if name in _NUMBERS])
    flags = _NEW_LISTENER | _ALL_THREADS | _SPEC_ALLOW
    try:
        return _install(instructions, flags | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return _install(instructions, flags)


def _install(instructions: list[bytes], flags: int) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    code = ctypes.create_string_buffer(b"".join(instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    arguments = [*map(ctypes.c_long, (_NUMBERS["seccomp"], _SET_MODE_FILTER, flags)), program]
    listener: int = libc.syscall(*arguments)
    if listener < 0 and ctypes.get_errno() == errno.EACCES:
        # Without privileges, a process first has to give up gaining any, as through `sudo`.
        libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        listener = libc.syscall(*arguments)
    if listener < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return listener


def _filter(calls: list[str]) -> list[bytes]:
    """Return the instructions of a filter that reports these calls and allows all others."""
    instructions = [
        _instruction(_LOAD, _ARCHITECTURE_AT),
        _instruction(_IF_EQUAL, _ARCHITECTURE, skip_if_true=1),
        _instruction(_RETURN, _ALLOW),
        _instruction(_LOAD, _NUMBER_AT),
    ]
    for name in calls:
        body = [_instruction(_RETURN, _NOTIFY)]
        if name in _EXEMPT:
            position, test, operand = _EXEMPT[name]
            body = [
                _instruction(_LOAD, _ARGUMENTS_AT + 8 * position),
                _instruction(test, operand, skip_if_false=1),
                _instruction(_RETURN, _ALLOW),
                *body,
            ]
        instructions += [_instruction(_IF_EQUAL, _NUMBERS[name], skip_if_false=len(body)), *body]
    return [*instructions, _instruction(_RETURN, _ALLOW)]


def _instruction(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)


def prefer_quick_answers(listener: IO[bytes]) -> None:
    """Have the caller and the listener take turns on one core, where the kernel can do that."""
    with contextlib.suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)


def receive(listener: IO[bytes]) -> Call | None:
    """Return the next call, or None if its thread has given it up."""
    buffer = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, buffer)
    except OSError:
        return None
    fields = _NOTIFICATION.unpack(buffer)
    return Call(listener, fields[0], fields[1], _NAMES[fields[3]], fields[6:])


def resume(call: Call) -> bool:
    """Let a call go on as it would have. Return False if its thread no longer waits for that."""
    response = bytearray(_RESPONSE.pack(call.id, 0, 0, _CONTINUE))
    while True:
        try:
            fcntl.ioctl(call.listener, _SEND, response)
        except InterruptedError:
            continue
        except OSError:
            return False
        return True
