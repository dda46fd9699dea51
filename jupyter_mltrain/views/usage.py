"""Shows a replica's CPU and memory against their limits."""

from __future__ import annotations

from ..records.snapshot import Replica
from ..runtime import units
from ..runtime.events import Status
from .model import Gauge


def gauges(replica: Replica) -> list[Gauge]:
    """Return what a running replica uses, or the most memory that one that has ended had."""
    usage = replica.usage
    if usage is None or replica.status is Status.PENDING:
        return []
    if replica.status.is_final:
        return [_memory("Peak memory", usage.peak_memory, usage.memory_limit)]
    cpu = _cpu(usage.cores, usage.core_limit)
    return [cpu, _memory("Memory", usage.memory, usage.memory_limit)]


def text(replica: Replica) -> str:
    """Return a phrase such as "CPU 1.9 of 2 cores · Memory 1.2 GiB of 4 GiB"."""
    return " · ".join(f"{gauge.name} {gauge.text}" for gauge in gauges(replica))


def _cpu(cores: float, limit: float | None) -> Gauge:
    if not limit:
        return Gauge("CPU", f"{cores:.1f} cores", None)
    noun = "core" if limit == 1 else "cores"
    return Gauge("CPU", f"{cores:.1f} of {limit:g} {noun}", cores / limit)


def _memory(name: str, used: int, limit: int | None) -> Gauge:
    if not limit:
        return Gauge(name, units.memory(used), None)
    return Gauge(name, f"{units.memory(used)} of {units.memory(limit)}", used / limit)
