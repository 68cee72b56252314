"""The `acceptance` key of a profile."""

import shlex
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Duration, Line, Model
from lifecycle.stages.hardware.in_band.model import defaults_if_true
from lifecycle.units import PERCENT, parse_quantity

_DCGM_TIMEOUTS = {1: 300.0, 2: 1200.0, 3: 3600.0, 4: 14400.0}


def _words(value: Any) -> Any:
    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ProblemError(f"the command cannot be split into words: {error}", "Close its quotes.") from None


def _percent(value: Any) -> float:
    percent = parse_quantity(value, PERCENT)
    if percent is None or percent > 100:
        raise ProblemError(f"{value!r} is not a percentage", "Write it like 90%, or 0% for no comparison.")
    return percent


class Dcgm(Model):
    """The DCGM diagnostic. Each level has its own default timeout."""

    level: Annotated[int, Field(ge=1, le=4)] = 2
    timeout: Duration | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"level": text} if text.isdigit() else defaults_if_true(text)

    @property
    def seconds(self) -> float:
        return self.timeout or _DCGM_TIMEOUTS[self.level]


class Nccl(Model):
    """The NCCL test within one node, and the bus bandwidth that it must reach."""

    command: Annotated[list[Line], Field(min_length=1), BeforeValidator(_words)] = shlex.split(
        "all_reduce_perf -b 8 -e 2G -f 4 -g {gpus}"
    )
    min_bus_bandwidth: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """In GB/s."""
    min_vs_peers: Annotated[float, BeforeValidator(_percent)] = 90.0
    timeout: Duration = 600.0

    @classmethod
    def from_text(cls, text: str) -> Any:
        return defaults_if_true(text)


class Acceptance(Model):
    """The tests that a node must pass before it goes into service."""

    dcgm: Dcgm | None = None
    nccl: Nccl | None = None

    @classmethod
    def from_text(cls, text: str) -> Any:
        return dict.fromkeys(("dcgm", "nccl"), defaults_if_true(text))

    @property
    def seconds(self) -> float:
        return (self.dcgm.seconds if self.dcgm else 0) + (self.nccl.timeout if self.nccl else 0)

    @model_validator(mode="after")
    def _has_a_test(self) -> Self:
        if not (self.dcgm or self.nccl):
            raise ProblemError("there is no test to run", "Add `dcgm: 2` or `nccl: true`.")
        return self
