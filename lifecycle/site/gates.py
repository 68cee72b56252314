"""The model of a gate in rollout.yaml."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lifecycle.site.diagnostics import ProblemError, require_one_of
from lifecycle.site.fields import Duration, Line, Model, Name, OneOrMany, SecretReference, matching, parse_duration
from lifecycle.site.node_fields import Selector
from lifecycle.units import PERCENT, parse_quantity

_KINDS = ("run", "job", "check", "prometheus")
_LIMITS = ("min", "max", "min_vs_unchanged", "max_vs_unchanged")
# Longer than the usual scrape intervals, so that the samples are from after the change.
_METRICS_SOAK = 120.0


def _number(value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError):
        pass
    raise ProblemError(f"{value!r} is not a number", "Write it like 0, 0.95 or 1e9.")


def _ratio(value: Any) -> float:
    if (percent := parse_quantity(value, PERCENT)) is None:
        raise ProblemError(f"{value!r} is not a percentage", "Write it like 90% or 120%.")
    return percent / 100


def _script(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ProblemError("this is empty, or holds a zero byte", "Give the text to run.")
    return text


Number = Annotated[float, BeforeValidator(_number)]
Ratio = Annotated[float, BeforeValidator(_ratio)]
Script = Annotated[str, AfterValidator(_script)]
DurationOrZero = Annotated[float, BeforeValidator(lambda value: parse_duration(value, allow_zero=True))]
Url = Annotated[str, matching(r"https?://[^\s@/]+(/\S*)?", "an HTTP or HTTPS URL", "Give it with no login in it.")]


class Query(Model):
    """A Prometheus query, and the limits for its values."""

    url: Url
    query: Script
    label: Name | None = None
    min: Number | None = None
    max: Number | None = None
    min_vs_unchanged: Ratio | None = None
    max_vs_unchanged: Ratio | None = None
    token: SecretReference | None = None
    ca: Line | None = None

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if all(getattr(self, name) is None for name in _LIMITS):
            raise ProblemError("without a limit, any value would pass", f"Add one of {', '.join(_LIMITS)}.")
        for low, high in ((self.min, self.max), (self.min_vs_unchanged, self.max_vs_unchanged)):
            if low is not None and high is not None and low > high:
                raise ProblemError("the lower limit is above the upper one", "Swap them.")
        return self

    @property
    def compares(self) -> bool:
        """Whether changed nodes are compared with unchanged ones."""
        return self.min_vs_unchanged is not None or self.max_vs_unchanged is not None


class Gate(Model):
    """A health check that must pass before or after a wave."""

    name: Name
    run: Script | None = None
    job: Script | None = None
    check: Name | None = None
    prometheus: Query | None = None
    where: Literal["node", "controller"] = "node"
    gpus: Annotated[int, Field(ge=0, le=64)] = 0
    image: Line | None = None
    when: Literal["before", "after", "both"] = "after"
    nodes: Selector = "all"
    stages: Annotated[list[Name], OneOrMany] = []
    drained_only: bool = False
    timeout: Duration = 60
    retries: Annotated[int, Field(ge=0, le=1000)] = 0
    interval: Duration | None = None
    soak: DurationOrZero | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        require_one_of("a gate", {kind: getattr(self, kind) is not None for kind in _KINDS}, "Give each its own gate.")
        for key, kind in (("where", "run"), ("gpus", "job"), ("image", "job")):
            if key in self.model_fields_set and getattr(self, kind) is None:
                raise ProblemError(f"`{key}` goes with `{kind}` only", "Remove it.")
        if self.when == "before" and (self.soak or self.drained_only):
            raise ProblemError("`soak` and `drained_only` are for after a wave", "Use `when: after` or `both`.")
        return self

    @property
    def soak_seconds(self) -> float:
        """How long the gate must keep passing after a wave."""
        if self.soak is not None:
            return self.soak
        return _METRICS_SOAK if self.prometheus else 0.0

    @property
    def pause_seconds(self) -> float:
        """The pause between retries, and between checks during the soak."""
        return self.interval or (60 if self.prometheus else 10)
