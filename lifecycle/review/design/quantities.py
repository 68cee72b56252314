"""The field types for quantities in design.yaml. Each is stored in its base unit."""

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
