"""Reports a replica's CPU and memory, and warns before the memory runs out."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from .. import cgroup, events, memory, units
from ..events import Event, Finding, Usage
from ..launch import Launch
from ..rate_limit import RateLimit
from .activity import Activity

_NEAR_LIMIT = 0.85
_SHARE_TO_BLAME = 0.25  # of memory that the replica shares with other programs
_SHORTEST_REPORT_SECONDS = 2.0
_CONTAINER_CHECK_SECONDS = 0.5
_MEASURING_SHARE = 0.002  # of the time. Measuring a process takes longer the larger it is
# Smaller changes are not worth an event.
_CORES_CHANGE = 0.15
_CORES_CHANGE_SHARE = 0.1
_MEMORY_CHANGE_SHARE = 0.03


class UsageMeter:
    """Measures one replica through all its attempts."""

    def __init__(self, launch: Launch, emit: Callable[[Event], None]) -> None:
        self._launch = launch
        self._emit = emit
        self._is_in_pod = bool(launch.host)
        self._usage: Usage | None = None  # as last reported
        self._memory = 0
        self._peak_memory = 0
        self._memory_due = 0.0
        self._container_check_due = 0.0
        self._has_warned = False
        self.restart(time.monotonic())

    def restart(self, now: float) -> None:
        """Start to measure new workers."""
        self._reports = RateLimit(_SHORTEST_REPORT_SECONDS, now)
        self._cpu_seconds = 0.0
        self._cpu_read_at = now

    def measure(self, now: float, workers: Sequence[Activity]) -> None:
        """Take in a new sample of the workers, and report it if it is time and there is news."""
        if now >= self._memory_due:
            self._measure_memory(workers)
        if now < self._reports.due:
            return
        self._reports.postpone(now)
        cpu_seconds = sum(worker.cpu_seconds for worker in workers)
        cores = round((cpu_seconds - self._cpu_seconds) / (now - self._cpu_read_at), 2)
        self._cpu_seconds = cpu_seconds
        self._cpu_read_at = now
        usage = Usage(cores, self._core_limit(), self._memory, self._peak_memory, self._limit())
        if self._usage is None or _differs(usage, self._usage):
            self._report(usage)

    def check_container(self, now: float) -> None:
        """Look at a pod's memory between samples, as the system ends it at once at the limit."""
        if self._is_in_pod and now >= self._container_check_due:
            self._container_check_due = now + _CONTAINER_CHECK_SECONDS
            used = cgroup.memory_used()
            self.note_peak(used)
            self.warn_if_near_limit(used)

    def note_peak(self, used: int) -> None:
        self._peak_memory = max(self._peak_memory, used)

    def warn_if_near_limit(self, used: int) -> None:
        """Warn, once, if little memory is left while the replica uses so much."""
        if self._has_warned:
            return
        if finding := self._near_own_limit(used) or self._near_shared_limit(used):
            self._has_warned = True
            self._emit(events.FindingAdded(finding))

    def report_peak(self) -> None:
        """Report the most memory so far, without waiting for the next report to be due."""
        if self._usage and self._usage.peak_memory != self._peak_memory:
            self._report(replace(self._usage, peak_memory=self._peak_memory))

    def _report(self, usage: Usage) -> None:
        self._usage = usage
        self._emit(events.UsageMeasured(usage))

    def _measure_memory(self, workers: Sequence[Activity]) -> None:
        began = time.process_time()
        used = cgroup.memory_used() if self._is_in_pod else 0
        pids = [pid for worker in workers for pid in worker.pids]
        self._memory = used or sum(map(memory.used_by_process, pids))
        self.note_peak(self._memory)
        self.warn_if_near_limit(self._memory)
        self._memory_due = time.monotonic() + (time.process_time() - began) / _MEASURING_SHARE

    def _limit(self) -> int | None:
        return cgroup.memory_limit() if self._is_in_pod else self._launch.memory_limit

    def _core_limit(self) -> float | None:
        """Return a pod's limit, or the share of this machine that the replica has threads for."""
        if self._is_in_pod:
            return cgroup.core_limit()
        threads = self._launch.threads
        return threads * len(self._launch.me.addresses) if threads else None

    def _near_own_limit(self, used: int) -> Finding | None:
        limit = self._limit()
        if not limit or used < _NEAR_LIMIT * limit:
            return None
        message = (
            f"{self._launch.replica} has used {units.memory(used)} of its "
            f"{units.memory(limit)} of memory."
        )
        hint = (
            "It is killed if it reaches the limit. Raise `--memory`, or hold less data in memory."
        )
        return Finding("memory-near-limit", message, hint)

    def _near_shared_limit(self, used: int) -> Finding | None:
        """Warn of the machine's memory, or that of the container which the notebook is in."""
        if self._is_in_pod:
            return None
        taken, total = memory.of_machine()
        if taken < _NEAR_LIMIT * total or used <= _SHARE_TO_BLAME * total:
            return None
        message = (
            f"{self._launch.replica} has used {units.memory(used)} of memory, which left "
            f"{units.memory(max(total - taken, 0))} of this machine's {units.memory(total)}."
        )
        hint = "When none is left, the system ends a process. Hold less data in memory."
        return Finding("memory-near-limit", message, hint)


def _differs(new: Usage, old: Usage) -> bool:
    return (
        abs(new.cores - old.cores) >= max(_CORES_CHANGE, _CORES_CHANGE_SHARE * old.cores)
        or abs(new.memory - old.memory) > _MEMORY_CHANGE_SHARE * old.memory
        or new.peak_memory - old.peak_memory > _MEMORY_CHANGE_SHARE * old.peak_memory
    )
