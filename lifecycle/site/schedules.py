"""Schedules of scans: a cron expression or an interval."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Annotated, Any

from pydantic import PlainValidator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import parse_duration

_ALIASES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_ADVICE = 'Write five cron fields in quotes, like "*/15 * * * *", an interval like 10m, or `never`.'
_LONGEST_INTERVAL = 366 * 86400


@dataclass(frozen=True)
class Schedule:
    text: str
    cron: str | None = None
    seconds: float | None = None

    @property
    def is_never(self) -> bool:
        return not (self.cron or self.seconds)

    def next_after(self, began: datetime, now: datetime, zone: tzinfo) -> datetime | None:
        """Returns when the next scan is due, after one that `began` then and ends `now`. Missed times are skipped."""
        if self.seconds:
            steps = max(0, math.floor((now - began).total_seconds() / self.seconds)) + 1
            return began + timedelta(seconds=steps * self.seconds)
        if not self.cron:
            return None
        from cronsim import CronSim

        times = (due.astimezone(UTC) for due in CronSim(self.cron, now.astimezone(zone)))
        return next((due for due in times if due > now), None)


def parse_schedule(value: Any) -> Schedule:
    """Parses a cron expression, an interval or `never`. Raises ProblemError."""
    text = " ".join(value.split()) if isinstance(value, str) else ""
    if text.lower() == "never":
        return Schedule("never")
    if re.fullmatch(r"[\d.]+( ?[a-z]\S*)", text):
        if not 1 <= (seconds := parse_duration(text)) <= _LONGEST_INTERVAL:
            raise ProblemError(f"{text} is not between a second and a year", _ADVICE)
        return Schedule(text, seconds=seconds)
    from cronsim import CronSim, CronSimError

    cron = _ALIASES.get(text.lower(), text)
    try:
        next(CronSim(cron, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ProblemError(
            f"{value!r} is not a schedule ({str(error).lower() or 'it is never due'})", _ADVICE
        ) from None
    return Schedule(text, cron=cron)


AnySchedule = Annotated[Schedule, PlainValidator(parse_schedule)]
