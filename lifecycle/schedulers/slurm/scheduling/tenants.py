"""Turns each tenant into a QOS, an account, an association for each member, and a partition."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from lifecycle.names import fold
from lifecycle.node.slurm.gres import gres_type_of
from lifecycle.node.slurm.scheduling.accounting import (
    GPUS,
    INHERITED,
    MOST_PER_JOB,
    ONLY_FOR,
    is_mig_type,
    limit_fields,
)
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.schedulers.slurm.bootstrap.accounting import gpu_types
from lifecycle.schedulers.slurm.bootstrap.files import CHECK_PARTITION, compute_nodes
from lifecycle.schedulers.slurm.bootstrap.model import Slurm
from lifecycle.schedulers.slurm.scheduling.model import USER_ADVICE, USER_PATTERN, Partition, SlurmTenant
from lifecycle.schedulers.slurm.scheduling.partitions import DECLARED, partition_resource
from lifecycle.schedulers.slurm.scheduling.reservations import standing_resource
from lifecycle.sdk.document import Document, Resource
from lifecycle.site.site import Site

OF_A_TENANT = "of_a_tenant"
"""This key in a partition's payload means that the partition belongs to a tenant."""
_RESERVED_NAMES = ("root", "normal", "default", "all", CHECK_PARTITION)


def tenant_documents(site: Site, bootstrap: Slurm | None, pools: Mapping[str, list[str]]) -> Document:
    """Returns the resources of the tenants in `pools`, and reports their errors."""
    config = site.configs[SCHEDULING]
    source, document = site.sources[SCHEDULING], Document()
    named = {gres_type_of(profile) for name in pools for profile in config.tenants[name].mig}
    tracked = gpu_types(bootstrap.accounting, site.once(compute_nodes)) if bootstrap and bootstrap.accounting else None
    if pools and bootstrap and tracked is None and "accountingstoragetype" not in map(str.lower, bootstrap.settings):
        advice = "Add `accounting: true` under `slurm` in bootstrap.yaml."
        source.report(["tenants"], "Slurm can enforce tenants' quotas only with accounting", advice)
    for name in pools:
        _report_errors(site, name, pools, tracked)
        own = _tenant_document(
            name, config.tenants[name], pools[name], named if tracked is None else tracked, config.file
        )
        document |= {
            address: replace(resource, place=source.place("tenants", name)) for address, resource in own.items()
        }
    return document


def gpu_limits(tenant: SlurmTenant, types: Collection[str]) -> dict[str, dict[str, Any]]:
    """Returns the limits of the tenant's own QOS under "", and those of the QOS for each of its MIG types.

    To Slurm a MIG instance is a GPU of another type, and a type's limit holds only for jobs that name the type. So one
    QOS cannot keep two quotas apart. One for MIG takes only jobs that name its type, and those can name no bare GPU.
    """
    instances = {gres_type_of(profile): count for profile, count in tenant.mig.items()}
    own = {f"{GPUS}:{name}": instances.get(name, 0) for name in sorted(types) if is_mig_type(name)}
    limits = {"": limit_fields({GPUS: tenant.gpus} | own)}
    knows_whole_types = not all(map(is_mig_type, types))
    for profile in (name for name, count in instances.items() if count):
        others = {f"{GPUS}:{name}": 0 for name in types if name != profile}
        limits[profile] = limit_fields({GPUS: instances[profile]} | others) | {ONLY_FOR: profile}
        # Otherwise a job could ask for a type that has no limit, in addition to the one that it must name.
        limits[profile] |= {} if knows_whole_types else {MOST_PER_JOB: 1}
    return limits


def _tenant_document(name: str, tenant: SlurmTenant, pool: list[str], types: Collection[str], file: str) -> Document:
    # The QOS of a partition would otherwise replace these limits with its own.
    flags = {"priority": tenant.priority, "deny_on_limit": False, "over_partition_qos": True}
    qos = {
        "-".join(filter(None, (name, profile))): fields | flags for profile, fields in gpu_limits(tenant, types).items()
    }
    limits = Partition.model_construct(
        max_time=tenant.max_time,
        default_time=tenant.default_time,
        allow_accounts=[name],
        nodes=tenant.nodes,
        settings=tenant.settings,
    )
    partition = partition_resource(name, limits, pool, file)
    document: Document = {
        **{("qos", key): Resource(fields, {DECLARED: True}) for key, fields in qos.items()},
        ("accounts", name): Resource({"qos": ",".join(sorted(qos)), "default_qos": name}),
        **{
            ("members", f"{name}/{user}"): Resource({"qos": INHERITED, "default_qos": INHERITED})
            for user in tenant.members
        },
        ("partitions", name): replace(partition, payload=partition.payload | {OF_A_TENANT: True}),
    }
    if tenant.reserved:
        document["reservations", name] = standing_resource(name)
    return document


def _report_errors(site: Site, name: str, pools: Mapping[str, list[str]], tracked: Collection[str] | None) -> None:
    config = site.configs[SCHEDULING]
    tenant, path, report = config.tenants[name], ("tenants", name), site.sources[SCHEDULING].report
    if name in _RESERVED_NAMES:
        report(path, f"in Slurm, the name {name!r} is reserved", "Choose another.")
    if name in config.partitions:
        report(("partitions", name), f"the tenant {name} has a partition of that name", "Choose another, or drop it.")
    if tenant.default_time and tenant.default_time > tenant.max_time:
        report((*path, "default_time"), "default_time is longer than max_time", "Shorten the one, or raise the other.")
    if "DenyAccounts" in tenant.settings:
        report((*path, "settings"), "a tenant's partition takes only its own account", "Remove DenyAccounts.")
    for user in tenant.members:
        if not re.fullmatch(USER_PATTERN, user):
            report((*path, "members"), f"{user!r} cannot be the name of a user in Slurm", USER_ADVICE)
    for profile in tenant.mig:
        if tracked is not None and gres_type_of(profile) not in tracked:
            advice = (
                f"Check the name, or add {gres_type_of(profile)} to `slurm.accounting.gpu_types` in bootstrap.yaml."
            )
            report((*path, "mig", profile), f"no `gpu_type` in bootstrap.yaml is known to have {profile}", advice)
    for other, pool in pools.items() if tenant.reserved else ():
        if other != name and (shared := set(pool).intersection(pools[name])):
            cause = f"{fold(shared)} is in the pool of {other} too, which could not use it"
            report((*path, "reserved"), cause, "Give them different nodes, or reserve none.")
