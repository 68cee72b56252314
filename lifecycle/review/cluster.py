"""Collects the facts that the rules use from the site's files."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lifecycle.review.design.model import DesignFile, Equipment
from lifecycle.review.gpus import Gpu, gpu_named
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_access, kubernetes_nodes
from lifecycle.schedulers.slurm.bootstrap.files import compute_nodes
from lifecycle.schedulers.slurm.bootstrap.model import Slurm
from lifecycle.sdk.document import Desired
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap.clusters import cabling
from lifecycle.stages.fabric.topology import Topology
from lifecycle.stages.hardware.model import profile_names

NO_GPUS = "the nodes' `gpus`, in hardware.yaml or under `equipment`"
GBIT = 1e9 / 8
"""One Gb/s in bytes per second."""


@dataclass(frozen=True)
class NodeType:
    """What a group of identical GPU nodes has."""

    gpus: int
    gpu: Gpu | None
    network: float | None
    """The bytes per second of all the node's rails together."""


class Cluster:
    """A site and its design.yaml, as the rules see them."""

    def __init__(self, site: Site, design: DesignFile, desired: Desired) -> None:
        self.site, self.design, self.desired = site, design, desired
        self.topology: Topology | None = site.once(cabling)
        self.slurm: Slurm | None = site.configs["bootstrap"].slurm if "bootstrap" in site.configs else None

    @cached_property
    def equipment(self) -> dict[str, Equipment]:
        """The equipment of each device. For each key the most specific selector wins, and among equals the last."""
        site, stated = self.site, dict[str, dict[str, Any]]()
        for selector in sorted(self.design.equipment, key=site.level):
            entry = self.design.equipment[selector]
            for name in devices_of(site, selector):
                stated.setdefault(name, {}).update({key: getattr(entry, key) for key in entry.model_fields_set})
        return {name: Equipment.model_construct(**stated.get(name, {})) for name in site.devices}

    @cached_property
    def types(self) -> dict[str, NodeType]:
        """The type of each node that has GPUs."""
        site, types = self.site, {}
        profiles, sizes = site.once(profile_names), site.once(compute_nodes) if self.slurm else {}
        for node in site.nodes:
            stated, size = self.equipment[node], sizes.get(node)
            profile = site.configs["hardware"].profiles[profiles[node]] if node in profiles else None
            counts = (stated.gpus, profile and profile.gpus, size and size.gpus)
            in_band_model = profile and profile.in_band and next(iter(profile.in_band.gpu_model), None)
            model = stated.gpu or (profile and profile.gpu_model) or in_band_model or (size and size.gpu_type)
            if gpus := next((count for count in counts if count is not None), 0):
                types[node] = NodeType(gpus, _gpu(model or "", stated), stated.network or self._network(node))
        return types

    def _network(self, node: str) -> float | None:
        if not (self.topology and self.topology.intent.speed.nodes):
            return None
        return len(self.topology.links_of(node)) * self.topology.intent.speed.nodes * GBIT or None

    @cached_property
    def racks(self) -> dict[str, list[str]]:
        """The devices in each rack."""
        racks: dict[str, list[str]] = {}
        for name, device in self.site.devices.items():
            if device.rack:
                racks.setdefault(device.rack, []).append(name)
        return racks

    @cached_property
    def unracked(self) -> list[str]:
        """The devices that have no `rack`."""
        return [name for name, device in self.site.devices.items() if not device.rack]

    @cached_property
    def by_type(self) -> dict[NodeType, list[str]]:
        """The nodes of each type."""
        groups: dict[NodeType, list[str]] = {}
        for node, node_type in self.types.items():
            groups.setdefault(node_type, []).append(node)
        return groups

    def gpus_of(self, node: str) -> int:
        return self.types[node].gpus if node in self.types else 0

    @cached_property
    def gpus(self) -> int:
        """The number of GPUs in the cluster."""
        return sum(node_type.gpus for node_type in self.types.values())

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        """The Kubernetes objects that the scheduling stage declares."""
        documents = self.desired.get("scheduling", {}).values()
        return [
            resource.payload["manifest"]
            for document in documents
            for (kind, _), resource in document.items()
            if kind == "objects"
        ]

    @property
    def has_kubernetes(self) -> bool:
        return kubernetes_access(self.site) is not None

    @property
    def has_slurm(self) -> bool:
        scheduling = self.site.configs.get("scheduling")
        return bool(self.slurm or "slurm" in self.site.schedulers or (scheduling and scheduling.controller))

    @cached_property
    def in_kubernetes(self) -> frozenset[str]:
        return kubernetes_nodes(self.site)

    def slurm_setting(self, name: str, default: str = "", *, in_cgroup: bool = False) -> str:
        """Returns a setting of slurm.conf or cgroup.conf in lower case."""
        stated = (self.slurm.cgroup if in_cgroup else self.slurm.settings) if self.slurm else {}
        return next((value.lower() for key, value in stated.items() if key.lower() == name.lower()), default)

    @property
    def slurm_knows_topology(self) -> bool:
        plugin = self.slurm_setting("TopologyPlugin", "topology/tree")
        return bool(self.slurm and self.topology) and plugin in ("topology/tree", "topology/block")

    @property
    def kubernetes_knows_topology(self) -> bool:
        return any(manifest["kind"] in ("Topology", "HyperNode") for manifest in self.objects)

    @property
    def is_packed(self) -> bool:
        """Whether the scheduler places a job's neighbouring ranks on one leaf."""
        if stated := self.design.workload.placement:
            return stated == "packed"
        ignores_topology = (
            self.slurm and not self.slurm_knows_topology,
            self.has_kubernetes and not self.kubernetes_knows_topology,
        )
        return bool(self.slurm or self.has_kubernetes) and not any(ignores_topology)


def devices_of(site: Site, selector: str) -> list[str]:
    """Returns the devices of a selector, which here may also be `leaf` or `spine`. Raises ProblemError."""
    return [name for name, switch in site.switches.items() if switch.role == selector] or site.select_devices(selector)


def _gpu(model: str, stated: Equipment) -> Gpu | None:
    figures = {
        "flops": stated.tflops and stated.tflops * 1e12,
        "memory": stated.gpu_memory,
        "bandwidth": stated.memory_bandwidth,
        "link": stated.nvlink,
    }
    given: dict[str, Any] = {name: value for name, value in figures.items() if value}
    if known := gpu_named(model):
        return replace(known, **given)
    return Gpu(model or "GPU", **given) if len(given) == len(figures) else None
