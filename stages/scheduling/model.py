"""The model of scheduling.yaml."""

import math
from typing import Annotated

from pydantic import Field

from lifecycle.kinds.files.model import FilePath
from lifecycle.schedulers.kubernetes.scheduling.model import Egress, KubernetesSettings, PodSecurity, Quantities
from lifecycle.schedulers.slurm.bootstrap.files import PARTITIONS_FILE
from lifecycle.schedulers.slurm.scheduling.model import FurtherSettings, Minutes, Partition, Reservation
from lifecycle.site.fields import EmptyIsMapping, Line, Model, Name, OneOrMany, matching
from lifecycle.site.node_fields import NodeName, Selector

TenantName = Annotated[
    str,
    matching(
        r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?",
        "a tenant's name",
        "Use up to 40 lower-case letters, digits and '-', beginning with a letter.",
    ),
]
MigProfile = Annotated[str, matching(r"\dg\.\d+gb([+-][a-z.]+)?", "a MIG profile", "Write it like 1g.10gb.")]
Count = Annotated[int, Field(ge=0, le=10**7)]


class Tenant(Model):
    nodes: Selector
    """Its pool. The tenant exists in each scheduler that has some of these nodes."""
    gpus: Count
    """Whole GPUs that it may use at once."""
    mig: Annotated[dict[MigProfile, Count], EmptyIsMapping] = {}
    """Likewise, by profile. It may use none of a profile that is not named."""
    members: Annotated[list[Line], OneOrMany] = []
    priority: Annotated[int, Field(ge=0, le=10**9)] = 0

    # Only Slurm reads these.
    max_time: Minutes = math.inf
    default_time: Minutes | None = None
    reserved: bool = False
    settings: FurtherSettings = {}
    """For its partition."""

    # Only Kubernetes reads these.
    groups: Annotated[list[Line], OneOrMany] = []
    egress: Annotated[list[Egress], OneOrMany] = []
    limits: Quantities = {}
    pod_security: PodSecurity = "baseline"


class SchedulingFile(Model):
    dispensable = ("partitions/*", "tenants/*", "reservations/*")

    tenants: Annotated[dict[TenantName, Tenant], EmptyIsMapping] = {}
    kubernetes: KubernetesSettings = KubernetesSettings()

    # Slurm's.
    controller: NodeName | None = None
    file: FilePath = PARTITIONS_FILE
    partitions: Annotated[dict[Name, Partition], EmptyIsMapping] = {}
    reservations: Annotated[dict[Name, Reservation], EmptyIsMapping] = {}

    def reserved_claims(self) -> tuple[str, ...]:
        return (f"file:{self.file}",)
