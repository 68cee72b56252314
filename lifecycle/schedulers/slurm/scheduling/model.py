"""The parts of scheduling.yaml that only Slurm reads."""

import math
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lifecycle.kinds.files.model import FilePath
from lifecycle.schedulers.model import BaseTenant
from lifecycle.schedulers.slurm.bootstrap.files import PARTITIONS_FILE
from lifecycle.schedulers.slurm.bootstrap.model import SettingName
from lifecycle.schedulers.slurm.scheduling.partition_settings import (
    FIELDS,
    OVERRIDDEN_BY,
    minutes_in,
    setting_name,
)
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import EmptyIsMapping, Model, Name, OneOrMany, matching, parse_duration
from lifecycle.site.node_fields import NodeName, Selector


def _minutes(value: Any) -> float:
    """Returns a time limit in minutes. A bare number is minutes, as in Slurm."""
    minutes = minutes_in(str(value))
    if minutes is None:
        minutes = math.ceil(parse_duration(value) / 60)
    if not minutes:
        raise ProblemError("a time limit cannot be zero", "Give one like 30m, 4h, 2-00:00:00 or unlimited.")
    return minutes


def _timestamp(value: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        moment = None
    if not moment or not moment.tzinfo or not 2000 <= moment.year < 2099:
        raise ProblemError(f"{value!r} is not a time with its zone", "Write it like 2030-01-31T18:00+01:00.")
    return moment.astimezone(UTC).replace(microsecond=0)


def _further_settings(settings: dict[str, str]) -> dict[str, str]:
    """Validates a partition's `settings`, and returns them with our spelling of their names."""
    keys = {name: key for key, name in FIELDS.items()} | {"priority": "priority_tier"}
    spellings: dict[str, str] = {}
    for written in settings:
        if (name := setting_name(written)) in keys:
            raise ProblemError(f"{written} has a key of its own", f"Use `{keys[name]}`, beside `settings`.")
        if name in ("partitionname", "nodename", "nodeset", "include"):
            raise ProblemError(f"{written} is not a setting of a partition", "Remove it.")
        if spellings.setdefault(name, written) != written:
            raise ProblemError(f"{spellings[name]} and {written} are the same setting to Slurm", "Keep one.")
    for name, other in OVERRIDDEN_BY.items():
        if name in spellings and other in spellings:
            raise ProblemError(f"Slurm ignores {name} beside {other}", "Keep one.")
    return {name: settings[written] for name, written in spellings.items()}


SettingValue = Annotated[
    str, matching(r'[^\s"\\\x00]*', "a value of a Slurm setting", "Leave out spaces, quotes and backslashes.")
]
FurtherSettings = Annotated[dict[SettingName, SettingValue], EmptyIsMapping, AfterValidator(_further_settings)]
Minutes = Annotated[float, BeforeValidator(_minutes)]
Timestamp = Annotated[datetime, BeforeValidator(_timestamp)]
# sacctmgr turns a name into lower case, which would make it another user's.
USER_PATTERN = r"[a-z0-9_][a-z0-9_.@-]{0,63}"
USER_ADVICE = "Use lower-case letters, digits, '.', '_', '@' and '-'."


class Partition(Model):
    nodes: Selector
    default: bool = False
    state: Literal["up", "down", "drain", "inactive"] = "up"
    max_time: Minutes = math.inf
    default_time: Minutes | None = None
    max_nodes: Annotated[int, Field(ge=0)] | None = None
    priority_tier: Annotated[int, Field(ge=0, le=65533)] = 1
    allow_groups: Annotated[list[Name], OneOrMany] = []
    allow_accounts: Annotated[list[Name], OneOrMany] = []
    settings: FurtherSettings = {}

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if self.default_time and self.default_time > self.max_time:
            raise ProblemError("default_time is longer than max_time", "Shorten the one, or raise the other.")
        if self.allow_accounts and "DenyAccounts" in self.settings:
            raise ProblemError("Slurm ignores DenyAccounts beside `allow_accounts`", "Keep one.")
        return self


class Reservation(Model):
    nodes: Selector
    start: Timestamp
    end: Timestamp
    tenants: Annotated[list[Name], OneOrMany] = []
    users: Annotated[list[Annotated[str, matching(USER_PATTERN, "a user's name", USER_ADVICE)]], OneOrMany] = []

    @model_validator(mode="after")
    def _can_be_used(self) -> Self:
        if bool(self.tenants) == bool(self.users):
            raise ProblemError("a reservation is for tenants or for users", "Give either `tenants` or `users`.")
        if self.end <= self.start:
            raise ProblemError("the reservation ends before it starts", "Give a later `end`.")
        return self


class SlurmTenant(BaseTenant):
    """A tenant, with the keys that only Slurm reads."""

    max_time: Minutes = math.inf
    default_time: Minutes | None = None
    reserved: bool = False
    settings: FurtherSettings = {}
    """Further settings of the tenant's partition."""


class SlurmScheduling(Model):
    """The top-level keys that only Slurm reads."""

    controller: NodeName | None = None
    file: FilePath = PARTITIONS_FILE
    partitions: Annotated[dict[Name, Partition], EmptyIsMapping] = {}
    reservations: Annotated[dict[Name, Reservation], EmptyIsMapping] = {}

    def reserved_claims(self) -> tuple[str, ...]:
        return (f"file:{self.file}",)
