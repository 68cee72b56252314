"""The model of bootstrap.yaml."""

from typing import Annotated

from pydantic import Field

from lifecycle.site.fields import EmptyIsMapping, Line, Model, Name, OneOrMany, SecretReference, matching

Positive = Annotated[int, Field(ge=1)]
Host = Annotated[str, matching(r"\w[\w.:-]*", "a host", "Give an IP address or a host name.")]
SettingName = Annotated[str, matching(r"[A-Za-z]\w*", "a Slurm setting", "Use its name from slurm.conf(5).")]


class ComputeNode(Model):
    cpus: Positive
    memory_mib: Positive
    gpus: Annotated[int, Field(ge=0, le=64)] = 0
    gpu_type: Name | None = None


class Slurm(Model):
    controller: Name
    nodes: dict[str, ComputeNode]
    munge_key: SecretReference | None = None
    settings: Annotated[dict[SettingName, Line], EmptyIsMapping] = {}
    cgroup: Annotated[dict[SettingName, Line], EmptyIsMapping] = {}


class BootstrapFile(Model):
    slurm: Slurm
    time_servers: Annotated[list[Host], OneOrMany] = []
