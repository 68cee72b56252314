"""What the rest of the site says about the clusters' nodes: their cabling, and which scheduler has them."""

from lifecycle.names import fold
from lifecycle.schedulers.bootstrapping import BOOTSTRAP, Leaves
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_nodes
from lifecycle.schedulers.slurm.bootstrap.files import compute_nodes
from lifecycle.schedulers.slurm.plugin import SLURM
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site
from lifecycle.stages.fabric.topology import Topology, build_topology

_SEPARATE_THEM = "Give each scheduler `nodes` of its own, here or in site.yaml."


def cabling(site: Site) -> Topology | None:
    """Returns the fabric's topology, or None if the site describes no links."""
    try:
        topology = build_topology(site) if "fabric" in site.configs else None
    except ProblemError:
        return None  # The fabric stage reports it.
    return topology if topology and topology.links else None


def leaves_by_node(site: Site) -> Leaves:
    """Returns the leaf switches of every node. It is empty if the site describes no links."""
    if not (topology := site.once(cabling)):
        return {}
    return {node: {link.rail: link.b.device for link in topology.links_of(node)} for node in site.nodes}


def plugin_nodes(site: Site) -> frozenset[str]:
    """Returns the nodes that site.yaml gives to a scheduler other than Slurm and Kubernetes."""
    stated = site.scheduler
    return frozenset(site.select(stated.nodes or "all") if stated and stated.type != SLURM else ())


def report_shared_nodes(site: Site) -> None:
    """Reports nodes that two schedulers would have. If site.yaml names both, its own check does that."""
    config, source, stated = site.configs[BOOTSTRAP], site.sources[BOOTSTRAP], site.schedulers.get(SLURM)
    in_slurm, in_kubernetes = set(site.once(compute_nodes)), kubernetes_nodes(site)
    if stated and not config.slurm and config.kubernetes:
        in_slurm = set(site.select(stated.nodes or "all")) - {None if stated.nodes else stated.controller}
    if shared := in_slurm & in_kubernetes:
        cause = f"both Slurm and Kubernetes would hand out the GPUs of {fold(shared)}"
        source.report(("kubernetes" if config.kubernetes else "slurm", "nodes"), cause, _SEPARATE_THEM)
    for key, nodes in (("slurm", in_slurm), ("kubernetes", set(in_kubernetes))):
        if site.scheduler and getattr(config, key) and (shared := nodes & plugin_nodes(site)):
            cause = f"both {key.title()} and {site.scheduler.type} would hand out the GPUs of {fold(shared)}"
            source.report((key, "nodes"), cause, _SEPARATE_THEM)
