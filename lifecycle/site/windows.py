"""Maintenance windows."""

import re
import zoneinfo
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Model, OneOrMany
from lifecycle.site.typos import correct_typo

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def _weekdays(text: Any) -> tuple[int, ...]:
    words = str(text).lower().split("-")
    ends = [index for word in words for index, day in enumerate(_DAYS) if len(word) > 2 and day.startswith(word)]
    if len(ends) != len(words) or len(words) > 2:
        raise ProblemError(f"{text!r} is not a day of the week", "Write it like sat, or mon-fri.")
    return tuple((ends[0] + offset) % 7 for offset in range((ends[-1] - ends[0]) % 7 + 1))


def _minutes(text: Any) -> int:
    found = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)|24:00", str(text))
    if not found:
        raise ProblemError(f"{text!r} is not a time of day", "Write it like 22:30, on the 24-hour clock.")
    return int(found[1] or 24) * 60 + int(found[2] or 0)


def _zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        intended = correct_typo(name, zoneinfo.available_timezones())
        advice = f"Did you mean {intended!r}?" if intended else "Write it like Europe/Berlin or UTC."
        raise ProblemError(f"{name!r} is not a time zone", advice) from None
    return name


Zone = Annotated[str, AfterValidator(_zone)]


class Window(Model):
    """A daily or weekly period in which changes are allowed. Its times are minutes after midnight."""

    start: Annotated[int, BeforeValidator(_minutes)]
    end: Annotated[int, BeforeValidator(_minutes)]
    zone: Zone
    days: Annotated[list[Annotated[tuple[int, ...], BeforeValidator(_weekdays)]], OneOrMany] = []
    """The days on which it starts."""

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.start in (self.end, 24 * 60):
            raise ProblemError("the window has no length", "For a whole day, write 00:00 and 24:00.")
        return self

    def spans_around(self, now: datetime) -> Iterator[tuple[datetime, datetime]]:
        """Yields the start and end of each opening from yesterday to a week ahead."""
        zone = zoneinfo.ZoneInfo(self.zone)
        end = self.end + 24 * 60 if self.end < self.start else self.end
        for offset in range(-1, 8):
            midnight = datetime.combine(now.astimezone(zone).date() + timedelta(days=offset), time(), zone)
            if not self.days or any(midnight.weekday() in days for days in self.days):
                # Adding within a zone keeps to the wall clock when summer time starts or ends.
                yield midnight + timedelta(minutes=self.start), midnight + timedelta(minutes=end)


def next_opening(windows: Sequence[Window], now: datetime) -> datetime | None:
    """Returns when the next window opens, or None if one is open now or there are no windows."""
    now = now.astimezone(UTC)
    spans = [span for window in windows for span in window.spans_around(now)]
    if not spans or any(start <= now < end for start, end in spans):
        return None
    return min(start for start, _ in spans if start > now)
