"""What Linux says about memory: a process's own, and its container's."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_UNLIMITED = 1 << 60


def of_process(pid: int) -> int:
    """Bytes of its own: not what it shares with the warm server or maps from the bundle."""
    usage = _read(Path(f"/proc/{pid}/smaps_rollup"))
    sizes = dict(re.findall(r"^(\w+):\s+(\d+) kB", usage, re.MULTILINE))
    return 1024 * min(int(sizes.get(key, 0)) for key in ("Private_Dirty", "Anonymous"))


def kills() -> int:
    """How many of the container's processes have been killed for lack of memory."""
    events = _read(_CGROUP / "memory.events", _CGROUP / "memory/memory.oom_control")
    return sum(map(int, re.findall(r"^oom_kill (\d+)", events, re.MULTILINE)))


def limit() -> int | None:
    text = _read(_CGROUP / "memory.max", _CGROUP / "memory/memory.limit_in_bytes").strip()
    return int(text) if text.isdigit() and int(text) < _UNLIMITED else None


def _read(*choices: Path) -> str:
    for path in choices:
        with contextlib.suppress(OSError):
            return path.read_text()
    return ""
