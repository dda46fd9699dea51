"""Reads the arguments of a waiting system call, and notes what it is about to do."""

from __future__ import annotations

import os
import sys

from ..seccomp import Call
from . import sockets
from .accesses import Accesses, normal

_CURRENT_FOLDER = -100 & 0xFFFFFFFF  # AT_FDCWD
_USUAL_PATH_BYTES = 256
_MOST_PATH_BYTES = 4096
_MOST_ADDRESS_BYTES = 128

# By name, the position of each call's path. In a call with `at` in its name, the argument before
# that is the folder from which the path starts.
_OPENS = {"open": 0, "openat": 1, "openat2": 1, "creat": 0}
_STARTS = {"execve": 0, "execveat": 1}
_RENAMES = {"rename": (0, 1), "renameat": (1, 3), "renameat2": (1, 3)}
_LINKS = {"link": (0, 1), "linkat": (1, 3)}
_LOOKS = {
    **dict.fromkeys(("stat", "lstat", "access", "readlink"), 0),
    **dict.fromkeys(("newfstatat", "statx", "faccessat", "faccessat2", "readlinkat"), 1),
}
_MAKES_FOLDER = {"mkdir": 0, "mkdirat": 1}
_WRITES = {"unlink": 0, "unlinkat": 1, "rmdir": 0, "truncate": 0, "symlink": 1, "symlinkat": 2}
_WITH_A_FOLDER = ("at", "at2", "statx")  # the ends of their names
_OTHERS = ("connect", "sendto", "bind", "listen", "io_uring_setup")

# These show which data a job reads. To be reused, a step must also account for the rest.
FOR_A_JOB = (*_OPENS, *_STARTS, *_RENAMES)
FOR_A_STEP = (*FOR_A_JOB, *_LOOKS, *_LINKS, *_MAKES_FOLDER, *_WRITES, *_OTHERS)


def note(call: Call, accesses: Accesses) -> None:
    """Add a call to the account. Raise `OSError` if its arguments cannot be read."""
    name = call.name
    arguments = call.arguments
    if name in _OPENS:
        accesses.open(_path(call, _OPENS[name]), _flags(call))
    elif name in _LOOKS:
        accesses.look_at(_path(call, _LOOKS[name]))
    elif name in _WRITES:
        accesses.write(_path(call, _WRITES[name]))
    elif name in _MAKES_FOLDER:
        accesses.make_folder(_path(call, _MAKES_FOLDER[name]))
    elif name in _RENAMES:
        accesses.rename(*(_path(call, position) for position in _RENAMES[name]))
    elif name in _LINKS:
        source, target = (_path(call, position) for position in _LINKS[name])
        accesses.open(source, os.O_RDONLY)
        accesses.write(target)
    elif name in _STARTS:
        program = _path(call, _STARTS[name])
        accesses.programs.add(program)
        accesses.look_at(program)
    elif name == "connect":
        sockets.connect(accesses, _address(call, 1))
    elif name == "sendto":
        sockets.connect(accesses, _address(call, 4))
    elif name == "bind":
        sockets.bind(accesses, _address(call, 1))
    elif name == "listen":
        sockets.listen(accesses, call.thread, arguments[0] & 0xFFFFFFFF)
    else:
        accesses.doubt("it uses io_uring, which can open files unseen")


def _flags(call: Call) -> int:
    """Return the flags of a call that opens a file."""
    if call.name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    after_path = call.arguments[_OPENS[call.name] + 1]
    if call.name == "openat2":  # it points to them
        return int.from_bytes(_memory(call, after_path, 8), sys.byteorder)
    return after_path


def _path(call: Call, position: int) -> str:
    """Return an argument as an absolute path."""
    address = call.arguments[position]
    if not address:  # some libraries ask in this way whether the kernel has a call
        return os.devnull
    data = _memory(call, address, _USUAL_PATH_BYTES)
    if b"\0" not in data:
        data = _memory(call, address, _MOST_PATH_BYTES)
    path = os.fsdecode(data.partition(b"\0")[0])
    if path.startswith("/"):
        return normal(path)
    start = "cwd"
    if position and call.name.endswith(_WITH_A_FOLDER):
        descriptor = call.arguments[position - 1] & 0xFFFFFFFF
        if descriptor != _CURRENT_FOLDER:
            start = f"fd/{descriptor}"
    return normal(os.readlink(f"/proc/{call.thread}/{start}").rstrip("/") + f"/{path}")


def _address(call: Call, position: int) -> bytes:
    """Return an argument that is the address of a socket. The next one is its length."""
    length = min(call.arguments[position + 1] & 0xFFFFFFFF, _MOST_ADDRESS_BYTES)
    return _memory(call, call.arguments[position], length)


def _memory(call: Call, address: int, length: int) -> bytes:
    descriptor = os.open(f"/proc/{call.thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, length, address)
    finally:
        os.close(descriptor)
