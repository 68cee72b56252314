"""The model of scheduling.yaml, which is put together from each scheduler's keys."""

from typing import Annotated

from lifecycle.schedulers.kubernetes.scheduling.model import KubernetesSettings, KubernetesTenant
from lifecycle.schedulers.slurm.scheduling.model import SlurmScheduling, SlurmTenant
from lifecycle.site.fields import EmptyIsMapping, matching

TenantName = Annotated[
    str,
    matching(
        r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?",
        "a tenant's name",
        "Use up to 40 lower-case letters, digits and '-', beginning with a letter.",
    ),
]


class Tenant(KubernetesTenant, SlurmTenant):
    """A team with a pool of nodes and a quota of GPUs."""


class SchedulingFile(SlurmScheduling):
    dispensable = ("partitions/*", "tenants/*", "reservations/*")

    tenants: Annotated[dict[TenantName, Tenant], EmptyIsMapping] = {}
    kubernetes: KubernetesSettings = KubernetesSettings()
