"""Quantities as people write them, and as the review prints them. Each is held in its base unit."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator

from lifecycle import units
from lifecycle.site.diagnostics import ProblemError


def _quantity(table: units.Units, what: str, example: str) -> BeforeValidator:
    def parse(value: Any) -> float:
        if not (quantity := units.parse_quantity(value, table)):
            raise ProblemError(f"{value!r} is not {what}", f"Write it like {example}.")
        return quantity

    return BeforeValidator(parse)


def _share(value: Any) -> float:
    percentage = units.parse_quantity(value, units.PERCENT)
    if not percentage or percentage > 100:
        raise ProblemError(f"{value!r} is not a percentage", "Write it like 25%.")
    return percentage / 100


Number = Annotated[float, _quantity(units.COUNT, "a number", "8192, 200k or 70B")]
Size = Annotated[float, _quantity(units.BYTES, "a size", "200KB or 80GB")]
Rate = Annotated[float, _quantity(units.BYTES_PER_SECOND, "a rate", "100GB/s, 400Gb/s or 20TB/day")]
Power = Annotated[float, _quantity(units.WATTS, "a power", "900W or 40kW")]
Share = Annotated[float, BeforeValidator(_share)]


def number(value: float) -> str:
    """To three figures, or in whole digits from 100 on."""
    if abs(value) >= 100 or not value:
        return f"{value:,.0f}"
    return f"{value:.{2 - math.floor(math.log10(abs(value)))}f}".rstrip("0").rstrip(".")


def _scaled(value: float, unit: str, prefixes: str = "kMGTP") -> str:
    power = min(len(prefixes), int(math.log10(value) // 3)) if value >= 1 else 0
    return f"{number(value / 1000**power)} {prefixes[power - 1] if power else ''}{unit}"


def size(value: float) -> str:
    return _scaled(value, "B")


def rate(value: float) -> str:
    return _scaled(value, "B/s")


def flops(value: float) -> str:
    return _scaled(value, "FLOP/s")


def watts(value: float) -> str:
    return _scaled(value, "W", "kM")


def many(value: float) -> str:
    return number(value) if value < 1e6 else _scaled(value, "", "kMBT").replace(" ", "")


def seconds(value: float) -> str:
    return f"{number(value * 1000)} ms" if value < 1 else f"{number(value)} s"


def percent(value: float) -> str:
    return f"{number(100 * value)}%"
