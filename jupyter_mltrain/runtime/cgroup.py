"""What Linux says of the container that this process is in. The two versions of cgroups differ."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

_ROOT = Path("/sys/fs/cgroup")
_UNLIMITED = 1 << 60


def oom_kills() -> int:
    """Return how many of the container's processes have been killed for lack of memory."""
    counters = _read_first("memory.events", "memory/memory.oom_control")
    return sum(map(int, re.findall(r"^oom_kill (\d+)", counters, re.MULTILINE)))


def memory_limit() -> int | None:
    """Return the bytes that the container may use, or None if it has no limit."""
    text = _read_first("memory.max", "memory/memory.limit_in_bytes").strip()
    if text.isdigit() and int(text) < _UNLIMITED:
        return int(text)
    return None


def memory_used() -> int:
    """Return the container's bytes, less the cache of files, which gives way at the limit."""
    counters = _read_first("memory.stat", "memory/memory.stat")
    names = "total_rss|total_shmem" if "total_rss" in counters else "anon|shmem"
    return sum(map(int, re.findall(rf"^(?:{names}) (\d+)", counters, re.MULTILINE)))


def core_limit() -> float | None:
    """Return the cores that the container may use, or None if it has no limit."""
    words = _read_first("cpu.max").split()
    if not words:
        words = [_read_first(f"cpu/cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    quota, period = words
    return int(quota) / int(period) if quota.isdigit() else None


def _read_first(*names: str) -> str:
    """Return the text of the first file that can be read."""
    for name in names:
        with contextlib.suppress(OSError):
            return (_ROOT / name).read_text()
    return ""
