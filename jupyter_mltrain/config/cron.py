"""The times of a schedule. Only what Argo's cron reads in the same way is accepted."""

from __future__ import annotations

import contextlib
import datetime
import heapq
import re
import zoneinfo
from collections.abc import Iterator
from dataclasses import dataclass

from ..errors import Error

_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_FIELD = re.compile(r"([\d*,/-]|[a-z]{3})+", re.IGNORECASE)


@dataclass(frozen=True)
class Cron:
    line: str
    zone: str

    @classmethod
    def read(cls, written: str, zone: str | None) -> Cron:
        import cronsim
        import tzlocal

        fields = _WORDS.get(written.strip().lower(), written).split()
        try:
            if len(fields) != 5:
                raise cronsim.CronSimError(f"it has {len(fields)} fields, not 5")
            if not all(map(_FIELD.fullmatch, fields)):
                raise cronsim.CronSimError("it has a sign other than * , - and /")
            parsed = cronsim.CronSim(" ".join(fields), datetime.datetime.now())
            if next(parsed, None) is None:
                raise cronsim.CronSimError("that time never comes")
        except cronsim.CronSimError as error:
            message = f"`--schedule {written!r:.80}` is not a cron line: {str(error).lower()}."
            hint = 'Give minute, hour, day, month and weekday in quotes: "30 2 * * mon-fri".'
            raise Error("bad-schedule", message, hint) from None
        if "7" in fields[4]:  # Argo knows Sunday only as 0
            fields[4] = ",".join(map(str, sorted({int(str(day)) % 7 for day in parsed.weekdays})))
        return cls(" ".join(fields), zone or tzlocal.get_localzone_name() or "UTC")

    def __str__(self) -> str:
        return f"{self.line} ({self.zone})"

    def after(self, moment: float) -> Iterator[float]:
        import cronsim

        start = datetime.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(self.zone))
        each = []
        for line in self.line.split("; "):  # an applied CronWorkflow may have several, in any form
            with contextlib.suppress(cronsim.CronSimError):
                each.append(cronsim.CronSim(_WORDS.get(line, line), start))
        times = heapq.merge(*((time.timestamp() for time in series) for series in each))
        return (time for time in times if time > moment)  # within an hour that comes twice

    def clock(self, moment: float) -> str:
        there = datetime.datetime.fromtimestamp(moment, zoneinfo.ZoneInfo(self.zone))
        return f"{there:%Y-%m-%d %H:%M %Z}"
