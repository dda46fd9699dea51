"""What Linux says about memory: a process's own, and its container's."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_UNLIMITED = 1 << 60


def used_by_process(pid: int) -> int:
    """Return a process's own bytes: not those shared with the warm server or mapped from files."""
    usage = _read_first(Path(f"/proc/{pid}/smaps_rollup"))
    kilobytes = dict(re.findall(r"^(\w+):\s+(\d+) kB", usage, re.MULTILINE))
    return 1024 * min(int(kilobytes.get(key, 0)) for key in ("Private_Dirty", "Anonymous"))


def oom_kills() -> int:
    """Return how many of the container's processes have been killed for lack of memory."""
    counters = _read_first(_CGROUP / "memory.events", _CGROUP / "memory/memory.oom_control")
    return sum(map(int, re.findall(r"^oom_kill (\d+)", counters, re.MULTILINE)))


def container_limit() -> int | None:
    """Return the bytes that the container may use, or None if it has no limit."""
    text = _read_first(_CGROUP / "memory.max", _CGROUP / "memory/memory.limit_in_bytes").strip()
    if text.isdigit() and int(text) < _UNLIMITED:
        return int(text)
    return None


def _read_first(*paths: Path) -> str:
    """Return the text of the first file that can be read. The two versions of cgroups differ."""
    for path in paths:
        with contextlib.suppress(OSError):
            return path.read_text()
    return ""
