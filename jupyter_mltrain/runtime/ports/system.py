"""Tells whether this system lets the ports be guarded, and makes the calls that Python lacks."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import sys
from pathlib import Path
from typing import NamedTuple


class Architecture(NamedTuple):
    """The numbers of some system calls on one kind of processor."""

    seccomp: int
    clone: int


_ARCHITECTURES = {
    "x86_64": Architecture(seccomp=317, clone=56),
    "aarch64": Architecture(seccomp=277, clone=220),
}
_OLDEST_LINUX = (5, 9)  # the first that can give a descriptor to a paused process
_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
_PR_GET_DUMPABLE = 3

# From linux/seccomp.h.
_GET_ACTION_AVAIL = 2
_RET_USER_NOTIF = 0x7FC00000


def architecture() -> Architecture:
    return _ARCHITECTURES[platform.machine()]


def call(number: int, *arguments: int) -> int:
    """Make a system call without letting go of the interpreter's lock, or raise `OSError`."""
    syscall = ctypes.PyDLL(None, use_errno=True).syscall
    result: int = syscall(*map(ctypes.c_long, (number, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def why_unavailable() -> str:
    """Say what keeps this machine from pausing and answering calls, if anything is known to."""
    if sys.platform != "linux":
        return "the system is not Linux"
    if platform.machine() not in _ARCHITECTURES:
        return f"the processor is {platform.machine()}, and not x86-64 or 64-bit ARM"
    version = tuple(int(part) for part in re.findall(r"\d+", platform.release())[:2])
    if version < _OLDEST_LINUX:
        return f"Linux {platform.release()} is older than 5.9"
    if _PTRACE_SCOPE.exists() and int(_PTRACE_SCOPE.read_text()) > 1:
        return "`kernel.yama.ptrace_scope` is above 1"
    action = ctypes.c_uint32(_RET_USER_NOTIF)
    try:
        call(architecture().seccomp, _GET_ACTION_AVAIL, 0, ctypes.addressof(action))
    except OSError:
        return "the system does not offer seccomp's notifications"
    return ""


def why_processes_are_hidden() -> str:
    """Say what would keep this process from looking into its forks, if anything would."""
    if Path("/proc/self").resolve().name != str(os.getpid()):
        return "/proc does not show the job's processes"
    if ctypes.CDLL(None).prctl(_PR_GET_DUMPABLE) != 1:
        return "this Python has privileges of its own, so its processes cannot be looked into"
    return ""
