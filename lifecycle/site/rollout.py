"""The model of inventory/rollout.yaml."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, model_validator

from lifecycle.site.diagnostics import ProblemError, UnknownNameError, suggest
from lifecycle.site.fields import Duration, EmptyIsMapping, Model, OneOrMany
from lifecycle.site.gates import Gate
from lifecycle.site.selectors import DeviceSet
from lifecycle.site.windows import Window
from lifecycle.units import PERCENT, parse_quantity

ROLLOUT = "rollout"
Positive = Annotated[int, Field(ge=1)]


@dataclass(frozen=True)
class Amount:
    """A count, or a percentage of a total that is known later."""

    number: float
    is_share: bool = False

    def at_least(self, whole: int) -> int:
        """Returns the count out of `whole`, rounded up."""
        return math.ceil(self._of(whole))

    def at_most(self, whole: int) -> int:
        """Returns the count out of `whole`, rounded down."""
        return math.floor(self._of(whole))

    def _of(self, whole: int) -> Fraction:
        # In floating point, 7% of 100 rounds up to 8.
        exact = Fraction(str(self.number))
        return exact * whole / 100 if self.is_share else exact


def _amount(value: Any) -> Amount:
    if re.fullmatch(r"\d{1,9}", str(value), re.ASCII):
        return Amount(float(value))
    percent = parse_quantity(value, PERCENT)
    if percent is None or percent > 100:
        raise ProblemError(f"{value!r} is not a count or a percentage", "Write it like 4 or 25%, up to 100%.")
    return Amount(percent, is_share=True)


def _above_zero(amount: Amount) -> Amount:
    if not amount.number:
        raise ProblemError("with zero, nothing could ever change", "Give 1 or more, or a percentage above 0.")
    return amount


def _cumulative(waves: list[Amount]) -> list[Amount]:
    for is_share in (False, True):
        numbers = [wave.number for wave in waves if wave.is_share == is_share]
        if numbers != sorted(set(numbers)):
            raise ProblemError(
                "each entry must be larger than the one before", "They are running totals, like [1, 25%, 100%]."
            )
    return waves


def _group(name: str, info: ValidationInfo) -> str:
    if isinstance(info.context, DeviceSet) and name not in info.context.groups:
        raise UnknownNameError(f"{name!r} is not a group of this site", suggest(name, info.context.groups))
    return name


def _racks_exist(amount: Amount, info: ValidationInfo) -> Amount:
    if isinstance(info.context, DeviceSet) and not any(node.rack for node in info.context.nodes.values()):
        raise ProblemError("no node has a rack, so this would limit nothing", "Add `rack` to the nodes in site.yaml.")
    return amount


AnyAmount = Annotated[Amount, PlainValidator(_amount)]
Size = Annotated[AnyAmount, AfterValidator(_above_zero)]


class Budgets(Model):
    """The most nodes that one wave may change or drain."""

    cluster: Size | None = None
    rack: Annotated[Size, AfterValidator(_racks_exist)] | None = None
    groups: Annotated[dict[Annotated[str, AfterValidator(_group)], Size], EmptyIsMapping] = {}


class Drain(Model):
    """How long a drain may take, and what happens to the jobs that are left."""

    timeout: Duration = 3600
    on_timeout: Literal["defer", "requeue", "cancel"] = "defer"


class RolloutFile(Model):
    waves: Annotated[list[Size], OneOrMany, AfterValidator(_cumulative)] = []
    approve_after: Annotated[list[Positive], OneOrMany] = []
    approver: Literal["anyone", "not_author"] = "anyone"
    budgets: Budgets = Budgets()
    gates: Annotated[list[Gate], OneOrMany] = []
    windows: Annotated[list[Window], OneOrMany] = []
    drain: Drain = Drain()
    tolerate: AnyAmount = Amount(0)
    max_left_out: AnyAmount | None = None
    rollback: Literal["auto", "run", "wave"] = "auto"
    reboot_within: Duration = 1200
    revert_within: Duration = 300

    @model_validator(mode="after")
    def _refers_to_what_exists(self) -> Self:
        if self.waves and (beyond := [number for number in self.approve_after if number > len(self.waves)]):
            raise ProblemError(
                f"approve_after names wave {beyond[0]}, and `waves` ends at {len(self.waves)}",
                "Count the entries of `waves`, from 1.",
            )
        names = [gate.name for gate in self.gates]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ProblemError(f"two gates are named {repeated[0]}", "Rename one.")
        return self
