"""What Linux says of the work that a worker does, with all the processes that it has started."""

from __future__ import annotations

import collections
import contextlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from . import traffic

IS_MEASURABLE = Path("/proc/self/stat").exists()

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
# Positions in /proc/PID/stat, counted from the field after the name.
_STATE = 0
_PARENT = 1
_GROUP = 2
_CPU_TICKS = slice(11, 15)  # its own, and those of the children that it has waited for
_WAKE_UP_BYTES = 8  # threads wake one another by writing so much to an eventfd

# One sample that reaches any of these shows work.
_BUSY_CORES = 0.25
_BUSY_RUNNABLE_SHARE = 0.7  # of one thread's time: on a crowded machine it gets little CPU
_BUSY_BYTES = 1 << 16
# Slower work shows over time. A loop that only polls, or a library's heartbeat, stays below these.
_WORKING_CORES = 0.1
_WORKING_BYTES_PER_SECOND = 1000
_LONGEST_GAP_SECONDS = 5.0  # between the pieces of a slow read, on average


class _Sample(NamedTuple):
    time: float
    cpu_seconds: float  # these two count from the sample before
    moved_bytes: int


class Activity:
    """Samples the CPU time of one worker, and the bytes that it reads and writes."""

    def __init__(self, pid: int, now: float, window: float, job_ports: Collection[int]) -> None:
        """`window` is how long it must do nothing to be idle. Bytes on `job_ports` do not count."""
        self.pids = [pid]
        self.cpu_seconds = 0.0  # in all
        self.progress_at = now  # when it last printed or reported anything
        self._worker = pid
        self._window = window
        self._job_ports = job_ports
        self._unrelated: set[int] = set()
        self._busy_at = now
        self._sampled_at = now
        self._samples: collections.deque[_Sample] = collections.deque()
        self._cpu_reading = 0.0
        self._bytes_readings: dict[str, int] = {}  # by process or connection
        self._runnable_readings: dict[str, float] = {}  # by thread

    def sample(self, now: float) -> None:
        """Measure what has been done since the last sample."""
        self._find_processes()
        ticks = sum(int(field) for pid in self.pids for field in _status(pid)[_CPU_TICKS])
        # The reading falls when a process ends that none of the others waits for.
        cpu_seconds = max(ticks / _TICKS_PER_SECOND - self._cpu_reading, 0)
        self._cpu_reading = ticks / _TICKS_PER_SECOND
        self.cpu_seconds += cpu_seconds
        elapsed = now - self._sampled_at
        # The rest costs more to measure, and is left out while the worker is plainly at work.
        is_computing = cpu_seconds >= _BUSY_CORES * elapsed
        if is_computing:
            self._runnable_readings = {}
        else:
            is_computing = self._longest_runnable_seconds() >= _BUSY_RUNNABLE_SHARE * elapsed
        moved_bytes = 0 if is_computing else self._newly_moved_bytes()
        if is_computing or moved_bytes >= _BUSY_BYTES:
            self.note_work(now)
        self._sampled_at = now
        self._samples.append(_Sample(now, cpu_seconds, moved_bytes))
        while self._samples[0].time < now - self._window:
            self._samples.popleft()

    def note_work(self, now: float) -> None:
        self._busy_at = now

    def is_silent(self, now: float) -> bool:
        """Tell whether it has printed and reported nothing for the whole window."""
        return now >= self.progress_at + self._window

    def is_idle(self, now: float) -> bool:
        """Tell whether it has been silent, and has done no work, for the whole window."""
        window = self._window
        if not self.is_silent(now) or now < self._busy_at + window:
            return False
        moves = [sample.moved_bytes for sample in self._samples if sample.moved_bytes]
        is_trickling = len(moves) >= window / _LONGEST_GAP_SECONDS
        if is_trickling or sum(moves) >= _WORKING_BYTES_PER_SECOND * window:
            return False
        return sum(sample.cpu_seconds for sample in self._samples) < _WORKING_CORES * window

    def _find_processes(self) -> None:
        """Bring `pids` up to date. Each process of the machine is examined only once."""
        present = {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
        self._unrelated &= present
        self.pids = [pid for pid in self.pids if pid in present]
        for pid in sorted(present - self._unrelated - set(self.pids)):  # parents come first
            status = _status(pid)
            if status and (
                int(status[_GROUP]) == self._worker or int(status[_PARENT]) in self.pids
            ):
                self.pids.append(pid)
            else:
                self._unrelated.add(pid)

    def _longest_runnable_seconds(self) -> float:
        """Return the most time that one thread has newly spent on a core, or in line for one."""
        before = self._runnable_readings
        readings = dict(reading for pid in self.pids for reading in _runnable_seconds(pid))
        self._runnable_readings = readings
        return max((now - before.get(key, now) for key, now in readings.items()), default=0.0)

    def _newly_moved_bytes(self) -> int:
        before = self._bytes_readings
        self._bytes_readings = dict(self._read_byte_counters())
        return sum(max(now - before.get(key, 0), 0) for key, now in self._bytes_readings.items())

    def _read_byte_counters(self) -> Iterator[tuple[str, int]]:
        for pid in self.pids:
            whole = _io_counters(f"/proc/{pid}/io")
            main = _io_counters(f"/proc/{pid}/task/{pid}/io")
            others = whole - main
            wake_ups = _WAKE_UP_BYTES * (others["syscr"] + others["syscw"])
            yield f"{pid} main thread", main["rchar"] + main["wchar"]
            yield f"{pid} other threads", others["rchar"] + others["wchar"] - wake_ups
            yield f"{pid} mapped files", whole["read_bytes"]
        for inode, count in traffic.moved_bytes(self.pids, self._job_ports).items():
            yield f"connection {inode}", count


def is_stopped(pid: int) -> bool:
    """Tell whether a signal or a debugger has stopped a process."""
    status = _status(pid)
    return bool(status) and status[_STATE] in (b"T", b"t")


def _status(pid: int) -> list[bytes]:
    """Return the fields of a process's status, or none if it has gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def _runnable_seconds(pid: int) -> Iterator[tuple[str, float]]:
    with contextlib.suppress(OSError):  # it has ended, or the kernel keeps no such figures
        for thread in Path(f"/proc/{pid}/task").iterdir():
            running, waiting, *_ = (thread / "schedstat").read_bytes().split()
            yield thread.name, (int(running) + int(waiting)) / 1e9


def _io_counters(path: str) -> collections.Counter[str]:
    counters: collections.Counter[str] = collections.Counter()
    with contextlib.suppress(OSError):
        for name, count in re.findall(r"(\w+): (\d+)", Path(path).read_text()):
            counters[name] = int(count)
    return counters
