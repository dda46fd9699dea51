"""What Linux says about memory: a process's own, and the machine's."""

from __future__ import annotations

import re
from pathlib import Path

from . import cgroup


def used_by_process(pid: int) -> int:
    """Return a process's own bytes: not those shared with the warm server or mapped from files."""
    sizes = _read_sizes(f"/proc/{pid}/smaps_rollup")
    return min(sizes.get(key, 0) for key in ("Private_Dirty", "Anonymous"))


def of_machine() -> tuple[int, int]:
    """Return the bytes that are in use and those that there are, in a container its own."""
    if limit := cgroup.memory_limit():
        return cgroup.memory_used(), limit
    sizes = _read_sizes("/proc/meminfo")
    total = sizes.get("MemTotal", 0)
    return total - sizes.get("MemAvailable", total), total


def _read_sizes(path: str) -> dict[str, int]:
    """Return the bytes that each line of a file such as /proc/meminfo gives, by its name."""
    try:
        text = Path(path).read_text()
    except OSError:
        return {}
    return {name: 1024 * int(size) for name, size in re.findall(r"(\w+):\s+(\d+) kB", text)}
