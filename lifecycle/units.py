"""Parses quantities with units, such as `10m`, `80GB`, `400Gb/s`, `40kW` and `25%`.

`parse_quantity` is the one parser, and the tables say what each unit is worth. KB, MB and GB are decimal, and KiB, MiB
and GiB are binary. The exception is a value for a device that defines the suffixes itself: it has a table of its own.
"""

import re
from collections.abc import Mapping
from fractions import Fraction

Units = Mapping[str, int | Fraction]
"""What each suffix is worth in the base unit. The suffix "" allows a bare number."""

KIB, MIB, GIB = 2**10, 2**20, 2**30

_DECIMAL = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15}
_BINARY = {"Ki": KIB, "Mi": MIB, "Gi": GIB, "Ti": 2**40, "Pi": 2**50}
_PERIODS = {"s": 1, "m": 60, "min": 60, "h": 3600, "day": 86400}
_BIT_RATES = ("b/s", "bit/s", "bps")

SECONDS: Units = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
MILLISECONDS: Units = {"ms": 1, "s": 1000}
PERCENT: Units = {"%": 1}
COUNT: Units = _DECIMAL | {"B": 10**9}
"""B is a billion, as in a model with 70B parameters."""
WATTS: Units = {"W": 1, "kW": 10**3, "KW": 10**3, "MW": 10**6}
BYTES: Units = {f"{prefix}B": factor for prefix, factor in (_DECIMAL | _BINARY).items()}
BYTES_PER_SECOND: Units = {
    **{f"{size}/{period}": Fraction(BYTES[size], _PERIODS[period]) for size in BYTES for period in _PERIODS},
    **{prefix + rate: Fraction(factor, 8) for prefix, factor in _DECIMAL.items() for rate in _BIT_RATES},
}
EVENTS_PER_SECOND: Units = {"": 1} | {f"/{period}": Fraction(1, seconds) for period, seconds in _PERIODS.items()}

SWITCH_BYTES: Units = {
    **dict.fromkeys(("b", "bytes"), 1),
    **dict.fromkeys(("kb", "kib", "kbytes"), KIB),
    **dict.fromkeys(("mb", "mib", "mbytes"), MIB),
}
"""For buffers and ECN thresholds, in lower case. A switch's `kbytes` is 1,024 bytes, so here KB is too."""
_LINK_GIGABITS: Units = {
    prefix + ending: factor
    for prefix, factor in {"m": Fraction(1, 1000), "g": Fraction(1), "t": Fraction(1000)}.items()
    for ending in ("", "b", "be", *_BIT_RATES)
}

_QUANTITY = re.compile(r"(\d{1,18}(?:\.\d{1,18})?(?:e\+?\d{1,2})?) ?(/ ?\w+|\S*)", re.ASCII)


def parse_quantity(value: object, units: Units, *, below: float = 1e19) -> float | None:
    """Returns `value` in the base unit of `units`, or None if it is not a number with one of those units.

    The number as written must be at least zero, and less than `below`.
    """
    parts = _QUANTITY.fullmatch(str(value).strip())
    if not parts or (unit := parts[2].replace(" ", "")) not in units:
        return None
    # In floating point, 1.1h would be slightly more than 66 minutes, and round up to 67.
    number = Fraction(parts[1])
    return float(number * units[unit]) if number < below else None


def parse_link_speed(value: object) -> float | None:
    """Returns a speed such as `400G` or `25GbE` in Gb/s, or None if `value` is not one.

    A bare number is in Gb/s, unless it is a multiple of 500 from 1,000 up: network tools write those in Mb/s.
    """
    if (bare := parse_quantity(value, {"": 1}, below=1e7)) is not None:
        return bare / 1000 if bare >= 1000 and bare % 500 == 0 else bare
    return parse_quantity(str(value).lower(), _LINK_GIGABITS, below=1e7)
