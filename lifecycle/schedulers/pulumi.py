"""Slurm's and Kubernetes' resources, for a site's own Pulumi program. docs/how-to/own-stages.md has the rules.

    from lifecycle.schedulers.pulumi import Partition

    Partition("debug", nodes="gpu[01-02]", max_time="30m")

They work when lifecycle runs the program, since the command itself is their provider. Nothing is downloaded.
Each argument is also an output, so `Member(..., account=account.name)` makes the member depend on its account.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
from pulumi import Input, Output, ResourceOptions

__all__ = ["Account", "Member", "NodeTaint", "Object", "Partition", "Qos", "Reservation"]

ACCESS_VARIABLE, ACCESS_PROPERTY = "LIFECYCLE_PROVIDER_ACCESS", "provider_access"
"""How the program proves to the provider that lifecycle has started it. The provider removes the property."""

Names = Input[Sequence[Input[str]]]


class _Resource(pulumi.CustomResource):
    def __init__(self, token: str, resource_name: str, opts: ResourceOptions | None, **properties: Any) -> None:
        if not (access := os.environ.get(ACCESS_VARIABLE)):
            raise pulumi.RunError(f"{token} only works in a stage that lifecycle runs; use `lifecycle plan` or `apply`")
        super().__init__(token, resource_name, properties | {ACCESS_PROPERTY: access}, opts)


class _Named(_Resource):
    name: Output[str]
    """Its name in Slurm, which is the resource's name unless `name` is given."""

    def __init__(
        self, token: str, resource_name: str, opts: ResourceOptions | None, name: Input[str] | None, **properties: Any
    ) -> None:
        super().__init__(token, resource_name, opts, name=resource_name if name is None else name, **properties)


class Partition(_Named):
    """A Slurm partition. The arguments are the keys of a partition in scheduling.yaml, with the same defaults."""

    nodes: Output[str]

    def __init__(
        self,
        resource_name: str,
        *,
        nodes: Input[str],
        name: Input[str] | None = None,
        default: Input[bool] | None = None,
        state: Input[str] | None = None,
        max_time: Input[str] | None = None,
        default_time: Input[str] | None = None,
        max_nodes: Input[int] | None = None,
        priority_tier: Input[int] | None = None,
        allow_groups: Names | None = None,
        allow_accounts: Names | None = None,
        settings: Input[Mapping[str, Input[str]]] | None = None,
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__(
            "lifecycle:slurm:Partition",
            resource_name,
            opts,
            name,
            nodes=nodes,
            default=default,
            state=state,
            max_time=max_time,
            default_time=default_time,
            max_nodes=max_nodes,
            priority_tier=priority_tier,
            allow_groups=allow_groups,
            allow_accounts=allow_accounts,
            settings=settings,
        )


class Qos(_Named):
    """A Slurm QOS. `gpus` and `gpus_by_type` limit what all of its jobs use at once."""

    def __init__(
        self,
        resource_name: str,
        *,
        name: Input[str] | None = None,
        priority: Input[int] | None = None,
        gpus: Input[int] | None = None,
        gpus_by_type: Input[Mapping[str, Input[int]]] | None = None,
        only_for: Names | None = None,
        most_per_job: Input[int] | None = None,
        deny_on_limit: Input[bool] | None = None,
        over_partition_qos: Input[bool] | None = None,
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__(
            "lifecycle:slurm:Qos",
            resource_name,
            opts,
            name,
            priority=priority,
            gpus=gpus,
            gpus_by_type=gpus_by_type,
            only_for=only_for,
            most_per_job=most_per_job,
            deny_on_limit=deny_on_limit,
            over_partition_qos=over_partition_qos,
        )


class Account(_Named):
    """A Slurm account. Without `qos` and `default_qos`, it inherits them."""

    def __init__(
        self,
        resource_name: str,
        *,
        name: Input[str] | None = None,
        qos: Names | None = None,
        default_qos: Input[str] | None = None,
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__("lifecycle:slurm:Account", resource_name, opts, name, qos=qos, default_qos=default_qos)


class Member(_Resource):
    """A user's association with a Slurm account."""

    account: Output[str]
    user: Output[str]

    def __init__(
        self,
        resource_name: str,
        *,
        account: Input[str],
        user: Input[str],
        qos: Names | None = None,
        default_qos: Input[str] | None = None,
        opts: ResourceOptions | None = None,
    ) -> None:
        super().__init__(
            "lifecycle:slurm:Member", resource_name, opts, account=account, user=user, qos=qos, default_qos=default_qos
        )


class Reservation(_Named):
    """A Slurm reservation, for either accounts or users. Times need their zone, as in 2030-01-31T18:00+01:00."""

    def __init__(
        self,
        resource_name: str,
        *,
        nodes: Input[str],
        start: Input[str],
        end: Input[str],
        name: Input[str] | None = None,
        accounts: Names | None = None,
        users: Names | None = None,
        opts: ResourceOptions | None = None,
    ) -> None:
        properties = {"nodes": nodes, "start": start, "end": end, "accounts": accounts, "users": users}
        super().__init__("lifecycle:slurm:Reservation", resource_name, opts, name, **properties)


class Object(_Resource):
    """A Kubernetes object, from a manifest as for kubectl. The data of a Secret is stored as Pulumi secrets."""

    manifest: Output[Mapping[str, Any]]

    def __init__(
        self, resource_name: str, *, manifest: Input[Mapping[str, Any]], opts: ResourceOptions | None = None
    ) -> None:
        super().__init__("lifecycle:kubernetes:Object", resource_name, opts, manifest=manifest)


class NodeTaint(_Resource):
    """A NoSchedule taint with the key `taint`, on one of the site's nodes in Kubernetes."""

    def __init__(
        self, resource_name: str, *, node: Input[str], taint: Input[str], opts: ResourceOptions | None = None
    ) -> None:
        super().__init__("lifecycle:kubernetes:NodeTaint", resource_name, opts, node=node, taint=taint)
