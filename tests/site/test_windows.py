from datetime import datetime

import pytest

from lifecycle.site.windows import Window, next_opening

NIGHTS = Window(days=["fri-sun"], start="22:00", end="4:00", zone="Europe/Berlin")


@pytest.mark.parametrize(
    ("now", "opens"),
    [
        ("2026-01-02T20:59Z", "2026-01-02T22:00+01:00"),
        ("2026-01-02T21:00Z", None),
        ("2026-01-05T02:59Z", None),
        ("2026-01-05T03:00Z", "2026-01-09T22:00+01:00"),
        # Summer time starts in this night, and ends in the next one.
        ("2026-03-29T01:59Z", None),
        ("2026-03-29T02:00Z", "2026-03-29T22:00+02:00"),
        ("2026-10-25T02:59Z", None),
        ("2026-10-25T03:00Z", "2026-10-25T22:00+01:00"),
    ],
)
def test_a_window_keeps_to_its_zones_wall_clock_and_to_the_day_it_starts_on(now, opens):
    assert next_opening([NIGHTS], datetime.fromisoformat(now)) == (opens and datetime.fromisoformat(opens))
