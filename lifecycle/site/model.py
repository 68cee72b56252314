"""The model of inventory/site.yaml."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import (
    Duration,
    EmptyIsMapping,
    KeyLine,
    Line,
    Model,
    Name,
    OneOrMany,
    SecretReference,
    matching,
    parse_duration,
)

User = Annotated[str, matching(r"\w[\w.@\\-]*\$?", "a user name", "Use letters, digits, '.', '_' and '-'.")]
Port = Annotated[int, Field(ge=1, le=65535)]
_HOP = r"(ssh://)?(\w[\w.@\\-]*@)?(\w[\w.-]*|\[[\w:.%]+\])(:\d{1,5})?"
Jump = Annotated[str, matching(f"{_HOP}(,{_HOP})*", "a jump host", "Write it like user@host:port, or `none`.")]


class Login(Model):
    """SSH settings. A value that is not set comes from the site's `ssh`, and then from the SSH config."""

    user: User | None = None
    port: Port | None = None
    key: KeyLine | None = None
    jump: Jump | None = None
    jump_key: KeyLine | None = None
    sudo: bool | None = None
    python: Line | None = None


class SshSettings(Login):
    """The SSH settings of the whole site."""

    known_hosts: Line | None = None
    config: Line | None = None
    timeout: Duration = 10


class PulumiSettings(Model):
    backend: Line | None = None
    secrets_provider: Line | None = None
    passphrase: SecretReference | None = None

    @field_validator("backend")
    @classmethod
    def _has_no_password(cls, backend: str | None) -> str | None:
        if backend and re.match(r"\w+://[^/]*:[^/]*@", backend):
            raise ProblemError("this URL has a password in it", 'Keep it elsewhere, and write "env:NAME".')
        if backend and backend.startswith("file://"):
            return backend.removeprefix("file://")  # Otherwise it would be taken for a `file:` reference.
        return backend


def parse_period(value: Any) -> float:
    """Does `parse_duration`, but refuses a bare number: whoever keeps runs for 30 does not mean seconds."""
    seconds = parse_duration(value)
    if not str(value).strip()[-1].isalpha():
        raise ProblemError(f"{value!r} has no unit", f"Write {value}d for days.")
    return seconds


class Retention(Model):
    """Which runs stay when the state is pruned: each that either key keeps."""

    keep_for: Annotated[float, BeforeValidator(parse_period)] | None = None
    keep_runs: Annotated[int, Field(ge=1)] = 1
    """How many of the latest runs that changed something."""

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"keep_for": text}

    @model_validator(mode="after")
    def _says_what_to_keep(self) -> Self:
        if not self.keep_for and "keep_runs" not in self.model_fields_set:
            raise ProblemError("this does not say what to keep", "Give `keep_for`, `keep_runs` or both.")
        return self


class StateSettings(Model):
    """Where the state is stored, its encryption key, and how long runs are kept."""

    url: SecretReference | None = None
    key: SecretReference | None = None
    reconnect_within: Duration = 120
    pulumi: PulumiSettings = PulumiSettings()
    retention: Retention | None = None

    @model_validator(mode="after")
    def _a_shared_state_has_a_key(self) -> Self:
        if self.url and not self.key:
            raise ProblemError(
                "`url` needs `key`, since a generated key would stay on one machine", 'Add key: "env:LIFECYCLE_KEY".'
            )
        return self


class WorkerSettings(Model):
    zones: Annotated[dict[Name, Annotated[list[Line], OneOrMany]], EmptyIsMapping] = {}
    """For each zone, the selectors of the devices that its worker reaches."""
    deadline: Duration = 60

    @field_validator("deadline")
    @classmethod
    def _allows_a_few_heartbeats(cls, seconds: float) -> float:
        if seconds < 3:
            raise ProblemError("a worker sends a heartbeat only once a second", "Allow 3s or more.")
        return seconds


class Bmc(Model):
    url: str
    user: Line
    password: SecretReference
    ca: Line | None = None
    auth: Literal["session", "basic"] = "session"

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if not url.startswith(("https://", "http://")) or "@" in url:
            raise ProblemError("this is not a BMC's URL", "Write it like https://10.0.1.15, with no login in it.")
        return url

    @property
    def endpoint(self) -> tuple[str, int]:
        """The host and the port."""
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


class Api(Model):
    """A switch's HTTPS API, at the switch's address."""

    user: Annotated[str, matching(r"[!-9;-~]+", "a user name", "Use ASCII, without spaces or ':'.")]
    password: SecretReference
    port: Port = 443
    ca: Line | None = None


class Device(Model):
    address: str | None = None
    rack: Name | None = None
    groups: Annotated[list[Name], OneOrMany] = []
    ssh: Login = Login()
    shares_address: bool = False


class Node(Device):
    os: Literal["debian", "rhel", "other"] | None = None
    bmc: Bmc | None = None


class Switch(Device):
    api: Api | None = None
    role: Literal["spine", "leaf"]
    platform: Name = "frr"

    @property
    def is_infiniband(self) -> bool:
        """Whether it is an InfiniBand switch. Those only appear in the cabling plan, and are never logged in to."""
        return self.platform == "infiniband"


class SchedulerSettings(Model):
    """An existing scheduler that no stage installed. A scheduler's plug-in adds its own keys in a subclass."""

    # The JSON schema must allow the keys of plug-ins.
    model_config = ConfigDict(json_schema_extra={"additionalProperties": True})

    controller: Name
    type: Name = "slurm"
    nodes: Line | None = None


class KubernetesAccess(Model):
    """How to reach an existing Kubernetes cluster, or another way to reach one that a stage installed."""

    controller: Name
    nodes: Line | None = None
    kubeconfig: KeyLine | None = None
    """A file on this machine. If it is set, the API server is reached directly and not through `controller`."""
    kubeconfig_on_controller: Line = "/etc/kubernetes/admin.conf"
    context: Line | None = None


class AnsibleSettings(Model):
    inventory: Line | None = None
    vault_password: SecretReference | None = None

    @field_validator("vault_password")
    @classmethod
    def _is_outside_the_vault(cls, reference: str | None) -> str | None:
        if reference and reference.startswith("ansible-vault:"):
            raise ProblemError("the vault's password cannot come from the vault", "Use env:, file: or cmd:.")
        return reference


class SiteFile(Model):
    name: Name
    nodes: Annotated[dict[str, Node], EmptyIsMapping]
    switches: Annotated[dict[str, Switch], EmptyIsMapping] = {}
    others: Annotated[dict[str, Device], EmptyIsMapping] = {}
    """Devices that only `export` and the site's own playbooks see. Nothing selects them or logs in to them."""
    groups: Annotated[dict[Name, Annotated[list[Name], OneOrMany]], EmptyIsMapping] = {}
    """The child groups of each group."""
    ansible: AnsibleSettings = AnsibleSettings()
    ssh: SshSettings = SshSettings()
    state: StateSettings = StateSettings()
    workers: WorkerSettings = WorkerSettings()
    scheduler: SchedulerSettings | None = None
    kubernetes: KubernetesAccess | None = None
    observe_only: Annotated[list[Name], OneOrMany] = []

    @field_validator("scheduler", mode="before")
    @classmethod
    def _skip_keys_of_plugin(cls, value: Any) -> Any:
        """The plug-in's own model checks them, once the plug-in is loaded."""
        if isinstance(value, dict) and value.get("type", "slurm") != "slurm":
            return {key: value[key] for key in value if key in SchedulerSettings.model_fields}
        return value

    @model_validator(mode="before")
    @classmethod
    def _nodes_may_come_from_ansible(cls, value: Any) -> Any:
        is_linked = (
            isinstance(value, dict) and isinstance(value.get("ansible"), dict) and "inventory" in value["ansible"]
        )
        return {"nodes": None} | value if is_linked else value


class LocalFile(Model):
    """The model of .lifecycle/local.yaml: another way to reach the same site, with its own state."""

    notice: Line | None = None
    state_dir: Line | None = None
    ssh: SshSettings | None = None
