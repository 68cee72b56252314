"""The model of the `checks` key in fabric.yaml."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Duration, EmptyIsMapping, Line, Model, Name, OneOrMany
from lifecycle.site.gates import Script
from lifecycle.site.node_fields import Selector
from lifecycle.units import EVENTS_PER_SECOND, parse_quantity

_LONGEST_WINDOW = 600


def _per_second(value: Any) -> float:
    if (rate := parse_quantity(value, EVENTS_PER_SECOND)) is None:
        raise ProblemError(f"{value!r} is not a rate", "Write it like 0, 100/s or 30/m.")
    return rate


def _can_be_waited_for(seconds: float) -> float:
    if seconds > _LONGEST_WINDOW:
        raise ProblemError("every `verify` would wait this long", "Use at most 10m, and a gate's `soak` for more.")
    return seconds


_Rate = Annotated[float, BeforeValidator(_per_second)]
_Optional = Literal["ecmp", "reach", "cabling", "rails", "speed", "mtu", "errors", "pfc"]


class NcclRun(Model):
    """A run of nccl-tests that a gate can ask for."""

    node: Name
    command: Script
    min_bus_bandwidth: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    """The lowest bus bandwidth that passes, in GB/s."""
    timeout: Duration = 120


class CheckSettings(Model):
    """The limits and options of the fabric's checks."""

    window: Annotated[Duration, AfterValidator(_can_be_waited_for)] = 5
    max_errors: _Rate = 1
    max_pauses: _Rate = 1000
    aliases: Annotated[dict[Name, Annotated[list[Line], OneOrMany]], EmptyIsMapping] = {}
    """Each device's other names in LLDP or ibnetdiscover: host names, a chassis MAC address, or a GUID."""
    discover_from: Selector | None = None
    nccl: NcclRun | None = None
    skip: Annotated[list[_Optional], OneOrMany] = []
