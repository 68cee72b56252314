"""Slurm's resources as Pulumi sees them."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import Field

from lifecycle.node.slurm.scheduling.accounting import (
    GPUS,
    INHERITED,
    MOST_PER_JOB,
    NONE_OF,
    ONLY_FOR,
    limit_fields,
)
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.schedulers.slurm.bootstrap.files import CHECK_PARTITION, PARTITIONS_FILE
from lifecycle.schedulers.slurm.scheduling import model
from lifecycle.schedulers.slurm.scheduling.partition_lines import PartitionLine
from lifecycle.schedulers.slurm.scheduling.partition_settings import FIELDS, UNLIMITED
from lifecycle.schedulers.slurm.scheduling.partitions import DECLARED, partition_resource
from lifecycle.schedulers.slurm.scheduling.reservations import reservation_resource
from lifecycle.schedulers.slurm.scheduling.tenants import OF_A_TENANT
from lifecycle.sdk.document import Fields, Resource
from lifecycle.sdk.properties import Properties
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site

Count = Annotated[int, Field(ge=0)]


class _Named(Properties):
    name: str
    """Its name in Slurm."""

    @property
    def key(self) -> str:
        return self.name


class Partition(_Named):
    """A partition, in the running slurmctld and in a file that slurm.conf includes."""

    token = "lifecycle:slurm:Partition"
    kind = "partitions"
    computed = ("other_fields", "file", "saved_lines")

    nodes: str | None = None
    """A list such as gpu[01-08]. A program may give any selector."""
    default: bool | None = None
    state: str | None = None
    max_time: str | None = None
    default_time: str | None = None
    max_nodes: int | str | None = None
    priority_tier: int | None = None
    allow_groups: list[str] | None = None
    allow_accounts: list[str] | None = None
    settings: dict[str, str] | None = None
    """Further settings, by Slurm's names."""
    file: str | None = None
    """The file that it is saved in."""
    saved_lines: dict[str, str] | None = None
    """Its line in that file, on each controller."""

    @classmethod
    def from_state(cls, key: str, state: Any, resource: Resource | None) -> Self:
        saved = {"file": resource.payload.get("file") if resource else None, "saved_lines": state["lines"] or None}
        return super().from_state(key, state["settings"] or {}, resource).model_copy(update=saved)

    @classmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        return cls(
            name=key,
            nodes=fields.get("nodes"),
            default={"YES": True, "NO": False}.get(fields.get("default", "")),
            state=fields.get("state"),
            max_time=fields.get("max_time"),
            default_time=fields.get("default_time"),
            max_nodes=fields.get("max_nodes") if (most := _number(fields.get("max_nodes"))) is None else most,
            priority_tier=_number(fields.get("priority_tier")),
            allow_groups=_split(fields.get("allow_groups")),
            allow_accounts=_split(fields.get("allow_accounts")),
            settings={name: value for name, value in fields.items() if name not in FIELDS} or None,
        )

    def _typed_fields(self) -> Fields:
        return {
            "nodes": self.nodes,
            "default": {True: "YES", False: "NO", None: None}[self.default],
            "state": self.state,
            "max_time": self.max_time,
            "default_time": self.default_time,
            "max_nodes": None if self.max_nodes is None else str(self.max_nodes),
            "priority_tier": None if self.priority_tier is None else str(self.priority_tier),
            "allow_groups": _joined(self.allow_groups),
            "allow_accounts": _joined(self.allow_accounts),
            **(self.settings or {}),
        }

    def to_resource(self) -> Resource:
        fields = self.to_fields()
        line = PartitionLine(self.name, {name: fields[field] for field, name in FIELDS.items() if field in fields})
        # As with a tenant's, its removal names the jobs that are in the way.
        return Resource(fields, {"file": self.file, "line": line.text, DECLARED: True, OF_A_TENANT: True})

    def checked(self, site: Site) -> Self:
        _check_names([self.name], _NAME)
        if self.name == CHECK_PARTITION or self.name.upper() == "DEFAULT":
            raise ProblemError(f"the name {self.name!r} is reserved", "Choose another.")
        given = self.model_dump(exclude_none=True, exclude={"name", *self.computed})
        if self.state:
            given["state"] = self.state.lower()
        if str(self.max_nodes).upper() == UNLIMITED:
            del given["max_nodes"]
        partition = model.Partition.model_validate(given)
        file = site.configs[SCHEDULING].file if SCHEDULING in site.configs else PARTITIONS_FILE
        resource = partition_resource(self.name, partition, site.select(partition.nodes), file)
        return self.from_state(self.name, {"settings": resource.fields, "lines": {}}, resource)


class Qos(_Named):
    """A quality of service, with its limits on GPUs."""

    token = "lifecycle:slurm:Qos"
    kind = "qos"

    priority: Count = 0
    gpus: Count | None = None
    """The GPUs that all of its jobs may use at once. Without it there is no limit."""
    gpus_by_type: dict[str, Count] | None = None
    """The same for single types of GPU, such as 1g.10gb."""
    only_for: list[str] | None = None
    """The MIG types that each job must ask for."""
    most_per_job: Count | None = None
    """With `only_for`, the GPUs that one job may use."""
    deny_on_limit: bool = False
    over_partition_qos: bool = False

    @classmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        by_type = dict.fromkeys(fields.get(NONE_OF, "").split(), 0)
        by_type |= {name.partition(":")[2]: most for name, most in fields.items() if name.startswith(f"{GPUS}:")}
        return cls(
            name=key,
            priority=fields["priority"],
            gpus=fields.get(GPUS),
            gpus_by_type=by_type or None,
            only_for=_split(fields.get(ONLY_FOR), " "),
            most_per_job=fields.get(MOST_PER_JOB),
            deny_on_limit=fields["deny_on_limit"],
            over_partition_qos=fields["over_partition_qos"],
        )

    def _typed_fields(self) -> Fields:
        limits = {} if self.gpus is None else {GPUS: self.gpus}
        limits |= {f"{GPUS}:{name}": most for name, most in (self.gpus_by_type or {}).items()}
        return limit_fields(limits) | {
            ONLY_FOR: _joined(self.only_for, " "),
            MOST_PER_JOB: self.most_per_job,
            "priority": self.priority,
            "deny_on_limit": self.deny_on_limit,
            "over_partition_qos": self.over_partition_qos,
        }

    def to_resource(self) -> Resource:
        return Resource(self.to_fields(), {DECLARED: True})

    def checked(self, site: Site) -> Self:
        _check_names([self.name], _NAME_IN_DATABASE)
        _check_names([*(self.gpus_by_type or ()), *(self.only_for or ())], _NAME)
        if self.most_per_job is not None and not self.only_for:
            raise ProblemError("most_per_job is only supported together with only_for", "Remove it.")
        return self.model_copy(update={"only_for": _sorted(self.only_for)})


class _Association(Properties):
    qos: list[str] | None = None
    """The QOS that jobs may use. Without it, they are inherited."""
    default_qos: str | None = None

    @staticmethod
    def _qos_in(fields: Fields) -> dict[str, Any]:
        own = {name: value for name, value in fields.items() if value != INHERITED}
        return {"qos": _split(own.get("qos")), "default_qos": own.get("default_qos")}

    def _typed_fields(self) -> Fields:
        return {"qos": _joined(self.qos) or INHERITED, "default_qos": self.default_qos or INHERITED}

    def checked(self, site: Site) -> Self:
        _check_names([*(self.qos or ()), *filter(None, [self.default_qos])], _NAME_IN_DATABASE)
        return self.model_copy(update={"qos": _sorted(self.qos)})


class Account(_Association, _Named):
    """An account's association with this cluster."""

    token = "lifecycle:slurm:Account"
    kind = "accounts"

    @classmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        return cls(name=key, **cls._qos_in(fields))

    def checked(self, site: Site) -> Self:
        _check_names([self.name], _NAME_IN_DATABASE)
        return super().checked(site)


class Member(_Association):
    """A user's association with an account."""

    token = "lifecycle:slurm:Member"
    kind = "members"

    account: str
    user: str

    @property
    def key(self) -> str:
        return f"{self.account}/{self.user}"

    @classmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        account, _, user = key.partition("/")
        return cls(account=account, user=user, **cls._qos_in(fields))

    def checked(self, site: Site) -> Self:
        _check_names([self.account, self.user], _NAME_IN_DATABASE)
        return super().checked(site)


class Reservation(_Named):
    """Nodes that are set aside for some accounts or users."""

    token = "lifecycle:slurm:Reservation"
    kind = "reservations"
    computed = ("other_fields", "partition", "groups", "magnetic")

    nodes: str | None = None
    """A list such as gpu[01-08]. A program may give any selector."""
    partition: str | None = None
    """In place of `nodes`, the partition whose nodes it follows."""
    accounts: list[str] | None = None
    users: list[str] | None = None
    groups: list[str] | None = None
    start: str | None = None
    """A time with its zone, such as 2030-01-31T18:00:00Z."""
    end: str | None = None
    magnetic: bool | None = None
    """Whether jobs use it without naming it."""

    @classmethod
    def _from_fields(cls, key: str, fields: Fields) -> Self:
        plain = {name: fields.get(name) for name in ("nodes", "partition", "start", "end", "magnetic")}
        return cls.model_validate({"name": key} | plain | {name: _split(fields.get(name)) for name in _WHO})

    def _typed_fields(self) -> Fields:
        fields = self.model_dump(exclude={"name", "other_fields"})
        return fields | {name: _joined(fields[name]) for name in _WHO}

    def checked(self, site: Site) -> Self:
        _check_names([self.name], _NAME)
        _check_names(self.accounts or (), _NAME_IN_DATABASE)
        if bool(self.accounts) == bool(self.users):
            raise ProblemError("a reservation is for accounts or for users", "Give either `accounts` or `users`.")
        given = self.model_dump(exclude_none=True, include={"nodes", "start", "end", "users"})
        reservation = model.Reservation.model_validate(given | {"tenants": self.accounts or []})
        resource = reservation_resource(self.name, reservation, site.select(reservation.nodes))
        return self.from_state(self.name, resource.fields, resource)


SLURM_TYPES = (Qos, Account, Member, Partition, Reservation)

_WHO = ("accounts", "users", "groups")
# To sacctmgr and scontrol, a comma would make it a list of names.
_NAME = (r"[A-Za-z0-9_][\w.+-]{0,63}", "Use letters, digits, '.', '_', '+' and '-'.")
_NAME_IN_DATABASE = (model.USER_PATTERN, model.USER_ADVICE)


def _check_names(names: Iterable[str], rule: tuple[str, str]) -> None:
    pattern, advice = rule
    for name in names:
        if not re.fullmatch(pattern, name, re.ASCII):
            raise ProblemError(f"{name!r} cannot be a name in Slurm", advice)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _split(text: str | None, separator: str = ",") -> list[str] | None:
    return text.split(separator) if text else None


def _joined(names: list[str] | None, separator: str = ",") -> str | None:
    return separator.join(names) if names else None


def _sorted(names: list[str] | None) -> list[str] | None:
    return sorted(set(names)) if names else None
