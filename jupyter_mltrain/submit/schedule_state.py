"""What a schedule remembers between its runs: when it is due, and what it has missed."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from ..config.cron import Cron
from ..views import wording

FILE_NAME = "schedule.json"


@dataclass
class ScheduleState:
    """The contents of `schedule.json`. The names of the fields are its keys."""

    line: str
    zone: str
    next: float  # the earliest of its times that has not been dealt with
    is_paused: bool = False
    latest: str | None = None  # the name of its latest run
    missed: int = 0
    note: str = ""  # about the last runs that were missed
    is_told: bool = True  # whether a run has that note as a finding
    reported: list[str] = field(default_factory=list)  # Argo's runs that are in the outbox, or were

    @property
    def cron(self) -> Cron:
        return Cron(self.line, self.zone)

    def due_times(self, until: float) -> list[float]:
        """Return the times up to `until` that have not been dealt with."""
        if self.is_paused:
            return []
        times = itertools.chain([self.next], self.cron.after(self.next))
        return list(itertools.takewhile(lambda time: time <= until, times))

    def add_missed(self, times: list[float], reason: str) -> None:
        """Count these times as missed, and keep a note of it for the next run."""
        if times:
            self.missed += len(times)
            self.note = self.describe_missed(times, reason)
            self.is_told = False

    def describe_missed(self, times: list[float], reason: str) -> str:
        """Return a sentence that says that these times were missed, and why."""
        last = self.cron.clock(times[-1])
        when = f"the last at {last}" if len(times) > 1 else f"at {last}"
        return f"It missed {wording.counted(len(times), 'run')}, {when}: {reason}."
