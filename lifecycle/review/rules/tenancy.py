"""Checks how tenants are isolated at each layer: by a hard boundary, by policy only, or not at all."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, get_args

from lifecycle.names import brief, count_of, fold
from lifecycle.review.cluster import Cluster
from lifecycle.review.design.model import Isolation
from lifecycle.review.judgement import Judgement, Missing, judge, not_reviewed

RULES = tuple(f"tenancy.{layer}" for layer in ("gpu", "node", "network", "storage", "identity"))
_WORDS = {"hard": "kept apart by hard means", "policy": "kept apart by policy only", "none": "not kept apart"}
_Level = tuple[Isolation, str, str] | Missing
"""A level of isolation, why it applies, and how to raise it. It is Missing if it cannot be decided."""


class _Tenants:
    """The tenants and their pools of nodes. There is a method for each layer, which returns its isolation."""

    def __init__(self, cluster: Cluster) -> None:
        site = cluster.site
        self.cluster, self.scheduling = cluster, site.configs.get("scheduling")
        self.declared: dict[str, Any] = self.scheduling.tenants if self.scheduling else {}
        self.fabric = site.configs.get("fabric")
        self.segments = {
            name: set(site.select(selector)) for name, selector in (self.fabric.tenants if self.fabric else {}).items()
        }
        self.pools = {name: set(site.select(tenant.nodes)) for name, tenant in self.declared.items()} or self.segments
        counts = Counter(node for pool in self.pools.values() for node in pool)
        self.nodes, self.shared = set(counts), {node for node, count in counts.items() if count > 1}
        self.in_slurm = self.nodes - cluster.in_kubernetes if self.declared else set()
        self.privileged = [
            name
            for name, tenant in self.declared.items()
            if tenant.pod_security == "privileged" and self.pools[name] & cluster.in_kubernetes
        ]

    @property
    def open_to_all(self) -> set[str]:
        """The nodes of pools that a Slurm partition also offers to other accounts."""
        partitions = self.scheduling.partitions.values() if self.scheduling else ()
        offered = {
            node
            for partition in partitions
            if len(partition.allow_accounts) != 1
            for node in self.cluster.site.select(partition.nodes)
        }
        reserved = {node for name, tenant in self.declared.items() if tenant.reserved for node in self.pools[name]}
        return (offered & self.in_slurm) - reserved

    def node(self) -> _Level:
        if shared := self.shared | self.open_to_all:
            why = f"{len(shared)} of {len(self.nodes)} nodes take several tenants' work, on one kernel: {fold(shared)}"
            return "policy", why, "Give each tenant nodes of its own, and reserve them against open partitions."
        if (
            self.nodes - self.in_slurm
            and self.scheduling
            and self.declared
            and not self.scheduling.kubernetes.admission_policy
        ):
            return (
                "policy",
                "the pools are separate, but no admission policy holds pods to them",
                "Switch `admission_policy` on.",
            )
        return "hard", f"0 of {len(self.nodes)} nodes are in two pools", ""

    def gpu(self) -> _Level:
        cluster, shared = self.cluster, self.shared | self.open_to_all
        if not shared:
            return "hard", f"0 of {len(self.nodes)} nodes are shared, and so no GPU is", ""
        if shared & cluster.in_kubernetes and self.privileged:
            why = f"the pods of {brief(self.privileged)} may be privileged, and open any GPU of {fold(shared)}"
            return "none", why, "Lower `pod_security`."
        if shared & self.in_slurm and not cluster.slurm:
            return Missing("to know whether Slurm confines devices, which bootstrap.yaml would say")
        confines = cluster.slurm_setting("ConstrainDevices", "yes", in_cgroup=True) == "yes"
        if shared & self.in_slurm and not (confines and "cgroup" in cluster.slurm_setting("TaskPlugin", "cgroup")):
            why = f"on {count_of(len(shared), 'shared node')}, only CUDA_VISIBLE_DEVICES keeps a job to its GPUs"
            return "policy", why, "Keep `ConstrainDevices=yes` and `task/cgroup`."
        return (
            "hard",
            f"on {count_of(len(shared), 'shared node')}, a job can open only its own GPUs or MIG instances",
            "",
        )

    def network(self) -> _Level:
        segment_of = {node: name for name, nodes in self.segments.items() for node in nodes}
        open_to_all = set(self.cluster.site.select(self.fabric.shared)) if self.fabric and self.fabric.shared else set()
        users = Counter(segment for pool in self.pools.values() for segment in {segment_of.get(node) for node in pool})
        mixed = [
            name
            for name, pool in self.pools.items()
            if pool & open_to_all or any(users[segment_of.get(node)] > 1 for node in pool)
        ]
        why = f"{len(mixed)} of {len(self.pools)} tenants share a segment of the fabric with another"
        remedy = "Give each pool its own entry under `tenants` in fabric.yaml."
        if not mixed:
            return "hard", why, ""
        if self.declared and not self.in_slurm:
            return "policy", f"{why}; a network policy covers the pods' network, and not RDMA", remedy
        return "none", why, remedy

    def storage(self) -> _Level:
        if not (stated := self.cluster.design.tenancy.storage):
            return Missing("`storage` under `tenancy`")
        return (
            stated,
            f"design.yaml says {stated}",
            "Give each tenant its own export or file system, with its own credentials.",
        )

    def identity(self) -> _Level:
        logins = Counter(login for tenant in self.declared.values() for login in {*tenant.members, *tenant.groups})
        if self.privileged:
            why = f"the pods of {brief(self.privileged)} may be privileged, and take their node's credentials"
            return "none", why, "Lower `pod_security`."
        if both := [name for name, count in logins.items() if count > 1]:
            why = f"{len(both)} of {len(logins)} members are in several tenants: {brief(both)}"
            return "policy", why, "Give such people a login for each tenant."
        remedy = "Give each tenant its own control plane or identity provider, and state that as `identity`."
        if stated := self.cluster.design.tenancy.identity:
            return stated, f"design.yaml says {stated}", remedy
        if not self.declared:
            return Missing("`identity` under `tenancy`")
        return "policy", f"{len(self.pools)} tenants are accounts or roles of one control plane", remedy


def rules(cluster: Cluster) -> Iterator[Judgement]:
    tenants, order = _Tenants(cluster), get_args(Isolation)
    layers = (tenants.gpu, tenants.node, tenants.network, tenants.storage, tenants.identity)
    for rule, level_of in zip(RULES, layers, strict=True):
        if len(tenants.pools) < 2:
            yield not_reviewed(rule, "two tenants, in scheduling.yaml or fabric.yaml")
        elif isinstance(found := level_of(), Missing):
            yield not_reviewed(rule, found.what)
        else:
            (level, why, remedy), required = found, cluster.design.tenancy.require
            is_low = order.index(level) < order.index(required)
            arithmetic = [why, f"{level} {'<' if is_low else '>='} {required}, which is required"]
            yield judge(rule, (), f"tenants are {_WORDS[level]}", arithmetic, remedy if is_low else None, level=level)
