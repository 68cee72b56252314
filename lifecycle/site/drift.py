"""The model of inventory/drift.yaml."""

import re
import zoneinfo
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from lifecycle.site.diagnostics import ProblemError, require_one_of
from lifecycle.site.fields import Duration, EmptyIsMapping, Line, Model, Name, OneOrMany, SecretReference, is_reference
from lifecycle.site.node_fields import Selector
from lifecycle.site.rollout import Size
from lifecycle.site.schedules import AnySchedule, Schedule
from lifecycle.site.selectors import DeviceSet
from lifecycle.site.windows import Zone

DRIFT = "drift"
OUTLIERS = "outliers"
"""Used like a stage's name, for the comparison of nodes with their peers."""
_EVERY_QUARTER_HOUR = Schedule("*/15 * * * *", cron="*/15 * * * *")
_DAY = 86400
_MAX_SECONDS = 36_500 * _DAY


def _targets(selector: str, info: ValidationInfo) -> str:
    if isinstance(info.context, DeviceSet):
        info.context.select_devices(selector)
    return selector


def _expiry(value: Any) -> datetime:
    """Parses a date or a time. A date lasts until the end of its day. Without an offset, the file's `zone` applies."""
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)):
            moment = datetime.combine(date.fromisoformat(value) + timedelta(days=1), time())
        else:
            moment = datetime.fromisoformat(value)
        if 2000 <= moment.year < 9999:
            return moment
    except (ValueError, TypeError, OverflowError):
        pass
    raise ProblemError(f"{value!r} is not a date", "Write it like 2027-01-31, or 2027-01-31 18:00.")


def _reason(reason: str) -> str:
    if not reason.strip():
        raise ProblemError("the reason is empty", "Say why, for whoever finds the rule later.")
    return " ".join(reason.split())


def _webhook(value: str) -> str:
    if not is_reference(value) and not re.fullmatch(r"https?://[^\s@/]+(/\S*)?", value):
        raise ProblemError("this is not a URL without a login", 'Write it like https://host/path, or as "env:NAME".')
    return value


def _bounded(seconds: float) -> float:
    if seconds > _MAX_SECONDS:
        raise ProblemError("this is over a hundred years", "Give a shorter time.")
    return seconds


Span = Annotated[Duration, AfterValidator(_bounded)]


class IgnoreRule(Model):
    """Drift that is accepted, and not reported."""

    path: Line
    reason: Annotated[str, AfterValidator(_reason)]
    field: Line | None = None
    targets: Annotated[str, AfterValidator(_targets)] = "all"
    stage: Name | None = None
    until: Annotated[datetime, BeforeValidator(_expiry)] | None = None


class Channel(Model):
    """Where notifications are sent."""

    apprise: SecretReference | None = None
    webhook: Annotated[str, AfterValidator(_webhook)] | None = None
    token: SecretReference | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        given = {"apprise": self.apprise is not None, "webhook": self.webhook is not None}
        require_one_of("a channel", given, "Make two channels of it, each with its own name.")
        if self.token and self.apprise:
            raise ProblemError("`token` goes with `webhook` only", "Put it in the Apprise URL.")
        return self


class Repair(Model):
    """Which drift is repaired automatically."""

    kinds: Annotated[list[Name], OneOrMany] = []
    stages: Annotated[list[Name], OneOrMany] = []
    max_targets: Size | None = None


class Flapping(Model):
    """When drift that keeps coming back counts as flapping."""

    times: Annotated[int, Field(ge=2)] = 3
    within: Span = _DAY
    calm_for: Span = 3600


class DriftFile(Model):
    schedule: Annotated[
        dict[Name, AnySchedule],
        BeforeValidator(lambda value: {"all": value} if isinstance(value, str) else value or {}),
    ] = {}
    zone: Zone = "UTC"
    ignore: Annotated[list[IgnoreRule], OneOrMany] = []
    peers: Annotated[list[Selector], OneOrMany] = []
    notify: Annotated[dict[Name, Channel], EmptyIsMapping] = {}
    repair: Repair = Repair()
    drain_faulty: bool = False
    flapping: Flapping = Flapping()
    unreadable_after: Span = 300
    retention: Span = 90 * _DAY
    connections: Annotated[int, Field(ge=0, le=16_384)] = 1024

    def schedule_of(self, stage: str) -> Schedule:
        default = Schedule("never") if stage == OUTLIERS else self.schedule.get("all", _EVERY_QUARTER_HOUR)
        return self.schedule.get(stage, default)

    def expiry_of(self, rule: IgnoreRule) -> datetime | None:
        """Returns when a rule expires, in UTC, or None if it never does."""
        until = rule.until
        return until and until.replace(tzinfo=until.tzinfo or zoneinfo.ZoneInfo(self.zone)).astimezone(UTC)
