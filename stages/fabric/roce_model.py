"""The model of the `roce` key in fabric.yaml."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import EmptyIsMapping, Model, matching
from lifecycle.units import KIB, MILLISECONDS, PERCENT, SWITCH_BYTES, parse_quantity

# Unmarked traffic has DSCP 0 and priority 0, so RoCE cannot use those.
_Dscp = Annotated[int, Field(ge=1, le=63)]
_Priority = Annotated[int, Field(ge=1, le=7)]
_PolicyName = Annotated[str, matching(r"[A-Za-z0-9][\w.:-]{0,62}", "a policy's name", "Use no spaces or quotes.")]


def _bytes_in(value: Any) -> int:
    size = round(parse_quantity(str(value).lower(), SWITCH_BYTES, below=1e10) or 0)
    if not size:
        raise ProblemError(f"{value!r} is not a size", "Write it with a unit, like 150KB, 1.5MB or 153600B.")
    return size


def _milliseconds_in(value: Any) -> int | None:
    if str(value).lower() in ("off", "false"):
        return None
    time = round(parse_quantity(value, MILLISECONDS, below=1e5) or 0)
    if not time:
        raise ProblemError(f"{value!r} is not a watchdog's time", "Write it like 100ms, or `off`.")
    return time


def _percent_in(value: Any) -> Any:
    """Returns a percentage without its sign. Any other value is left for the model to check."""
    percent = parse_quantity(value, PERCENT)
    return value if percent is None else percent


_Percent = Annotated[int, BeforeValidator(_percent_in), Field(ge=1, le=100)]
_Size = Annotated[int, BeforeValidator(_bytes_in)]


class EcnThresholds(Model):
    """The queue lengths, in bytes, between which packets are marked as congested."""

    min: _Size = 150 * KIB
    max: _Size = 3000 * KIB
    probability: _Percent = 7

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.min >= self.max:
            cause = f"min ({self.min / KIB:g}KB) is not below max ({self.max / KIB:g}KB)"
            raise ProblemError(cause, "State both, with the lower as `min`.")
        return self


class BufferSizes(Model):
    """The lossless queue's buffer, and the levels at which it pauses and resumes the sender, in bytes."""

    size: _Size
    pause: _Size
    resume: _Size

    @model_validator(mode="after")
    def _leaves_headroom(self) -> Self:
        if not self.resume < self.pause < self.size:
            raise ProblemError("these leave no room for what arrives after a pause", "Keep resume < pause < size.")
        return self


class Roce(Model):
    """How RoCEv2 data and its congestion notifications (CNP) are marked. Only the data's priority is lossless."""

    dscp: _Dscp = 26
    priority: _Priority = 3
    cnp_dscp: _Dscp = 48
    cnp_priority: _Priority = 6
    cnp_queue: _Priority | None = None
    ecn: EcnThresholds = EcnThresholds()
    bandwidth: Annotated[_Percent, Field(le=99)] = 50
    watchdog: Annotated[int | None, BeforeValidator(_milliseconds_in)] = 100
    buffers: BufferSizes | None = None
    names: Annotated[dict[str, _PolicyName], EmptyIsMapping] = {}
    accept_lossy: bool = False

    @model_validator(mode="after")
    def _keeps_notifications_apart(self) -> Self:
        for name, other in (("dscp", "cnp_dscp"), ("priority", "cnp_priority"), ("priority", "cnp_queue")):
            if getattr(self, name) == getattr(self, other):
                raise ProblemError(
                    f"{name} and {other} are both {getattr(self, name)}, "
                    "so congestion notifications would be paused with the data that they should slow down",
                    "Give each its own. The defaults are DSCP 26 on priority 3, and 48 on 6.",
                )
        return self
