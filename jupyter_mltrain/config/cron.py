"""Parses cron lines and computes their times. It accepts only what Argo reads the same way."""

from __future__ import annotations

import contextlib
import datetime
import heapq
import re
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import Error

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FIELD = re.compile(r"([\d*,/-]|[a-z]{3})+", re.IGNORECASE)
_WEEKDAY = 4  # the index of that field


@dataclass(frozen=True)
class Cron:
    """A cron line, and the time zone in which it is read."""

    line: str
    zone: str

    @classmethod
    def read(cls, written: str, zone: str | None) -> Cron:
        """Check a line that a user wrote. The zone defaults to this machine's."""
        import cronsim
        import tzlocal

        fields = _MACROS.get(written.strip().lower(), written).split()
        try:
            if len(fields) != 5:
                raise cronsim.CronSimError(f"it has {len(fields)} fields, not 5")
            if not all(map(_FIELD.fullmatch, fields)):
                raise cronsim.CronSimError("it has a sign other than * , - and /")
            parsed = cronsim.CronSim(" ".join(fields), datetime.datetime.now())
            if next(parsed, None) is None:
                raise cronsim.CronSimError("that time never comes")
        except cronsim.CronSimError as error:
            message = f"{written!r:.80} is not a cron line: {str(error).lower()}."
            hint = 'Give minute, hour, day, month and weekday, as in "30 2 * * mon-fri".'
            raise Error("bad-schedule", message, hint) from None
        if "7" in fields[_WEEKDAY]:  # Argo knows Sunday only as 0
            weekdays = {int(str(day)) % 7 for day in parsed.weekdays}
            fields[_WEEKDAY] = ",".join(str(day) for day in sorted(weekdays))
        return cls(" ".join(fields), zone or tzlocal.get_localzone_name() or "UTC")

    def __str__(self) -> str:
        return f"{self.line} ({self.zone})"

    def after(self, moment: float) -> Iterator[float]:
        """Return the scheduled times after `moment`, in order, as Unix timestamps."""
        import cronsim

        start = datetime.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(self.zone))
        schedules = []
        for line in self.line.split("; "):  # an applied CronWorkflow may have several, in any form
            with contextlib.suppress(cronsim.CronSimError):
                schedules.append(cronsim.CronSim(_MACROS.get(line, line), start))
        timestamps = [map(datetime.datetime.timestamp, schedule) for schedule in schedules]
        # In the hour that repeats when clocks go back, cronsim can give a time that has passed.
        return (time for time in heapq.merge(*timestamps) if time > moment)

    def clock(self, moment: float) -> str:
        """Format `moment` in the schedule's time zone."""
        local_time = datetime.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(self.zone))
        return f"{local_time:%Y-%m-%d %H:%M %Z}"
