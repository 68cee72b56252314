"""The model of `slurm` in bootstrap.yaml."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Duration, EmptyIsMapping, Line, Model, Name, OneOrMany, SecretReference, matching
from lifecycle.site.node_fields import NodeName, Selector

Positive = Annotated[int, Field(ge=1)]
SettingName = Annotated[str, matching(r"[A-Za-z]\w*", "a Slurm setting", "Use its name from slurm.conf(5).")]
# Slurm kills a health check after 60 s, and ours needs the rest to ask and tell the controller.
_LONGEST_CHECK_SECONDS = 40


def _without_duplicates(settings: dict[str, str]) -> dict[str, str]:
    spellings: dict[str, str] = {}
    for name in settings:
        if (first := spellings.setdefault(name.lower(), name)) != name:
            raise ProblemError(f"{first} and {name} are the same setting to Slurm", "Keep one.")
    return settings


def _optional_section(value: Any) -> Any:
    """Reads an empty section or `true` as the defaults, and `false` as no section."""
    word = str(value).lower() if value is None or isinstance(value, str | bool) else None
    return {} if word in ("none", "true", "yes", "on") else None if word in ("false", "no", "off") else value


Settings = Annotated[dict[SettingName, Line], EmptyIsMapping, AfterValidator(_without_duplicates)]


class ComputeNode(Model):
    cpus: Positive
    memory_mib: Positive
    gpus: Annotated[int, Field(ge=0, le=64)] = 0
    gpu_type: Name | None = None


class DatabaseServer(Model):
    """A MariaDB or MySQL that somebody else runs."""

    host: Annotated[str, matching(r"\w[\w.:-]*", "a host", "Give an IP address or a host name.")]
    port: Annotated[int, Field(ge=1, le=65535)] = 3306
    user: Name = "slurm"
    password: SecretReference


class Accounting(Model):
    database: Annotated[str, matching(r"[A-Za-z_]\w{0,63}", "a database's name", "Use letters, digits and '_'.")] = (
        "slurm_acct_db"
    )
    server: DatabaseServer | None = None
    gpu_types: Annotated[list[Name], OneOrMany] = []
    settings: Settings = {}


class HealthCheck(Model):
    interval: Duration = 300
    timeout: Duration = 30
    commands: Annotated[dict[Name, str], EmptyIsMapping] = {}

    @model_validator(mode="after")
    def _is_within_slurms_limits(self) -> Self:
        if self.timeout > _LONGEST_CHECK_SECONDS:
            cause = "Slurm would kill the health check before it could drain the node"
            raise ProblemError(cause, f"Give a timeout of at most {_LONGEST_CHECK_SECONDS}s.")
        if self.interval > 65533:
            raise ProblemError("Slurm does not accept an interval that long", "Give one of at most 18h.")
        return self


class Slurm(Model):
    dispensable = ("munge_key", "settings*", "cgroup*", "health_check*")

    controller: NodeName
    nodes: dict[Selector, ComputeNode]
    munge_key: SecretReference | None = None
    accounting: Annotated[Accounting | None, BeforeValidator(_optional_section)] = None
    health_check: Annotated[HealthCheck | None, BeforeValidator(_optional_section)] = None
    settings: Settings = {}
    cgroup: Settings = {}

    @model_validator(mode="after")
    def _has_one_health_check(self) -> Self:
        if self.health_check and "healthcheckprogram" in map(str.lower, self.settings):
            cause = "HealthCheckProgram in `settings` would replace `health_check`"
            raise ProblemError(cause, "Move that program to `health_check.commands`.")
        return self
