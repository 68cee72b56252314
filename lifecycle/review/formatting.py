"""Formats the figures that the review prints. Each function takes a value in its base unit."""

import math


def number(value: float) -> str:
    """Returns three significant digits, or the whole number from 100 up."""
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
    """Returns a count such as `8,192` or `70B`."""
    return number(value) if value < 1e6 else _scaled(value, "", "kMBT").replace(" ", "")


def seconds(value: float) -> str:
    return f"{number(value * 1000)} ms" if value < 1 else f"{number(value)} s"


def percent(value: float) -> str:
    return f"{number(100 * value)}%"
