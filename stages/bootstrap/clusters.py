"""The site's clusters, whether this stage builds them or site.yaml names them."""

from lifecycle.names import fold
from lifecycle.schedulers.kubernetes.bootstrap.model import Kubernetes
from lifecycle.schedulers.slurm.bootstrap.files import compute_nodes
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.model import KubernetesAccess
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap.documents import NAME
from lifecycle.stages.fabric.topology import Topology, build_topology


def cabling(site: Site) -> Topology | None:
    """None unless the site describes it."""
    try:
        topology = build_topology(site) if "fabric" in site.configs else None
    except ProblemError:
        return None  # The fabric stage reports it.
    return topology if topology and topology.links else None


def built_kubernetes(site: Site) -> Kubernetes | None:
    return site.configs[NAME].kubernetes if NAME in site.configs else None


def kubernetes_access(site: Site) -> KubernetesAccess | None:
    built = built_kubernetes(site)
    return site.kubernetes or (KubernetesAccess(controller=built.controller) if built else None)


def kubernetes_nodes(site: Site) -> frozenset[str]:
    """Those that may run its work."""
    if built := built_kubernetes(site):
        return frozenset(site.select(built.nodes))
    return site.stated_kubernetes_nodes


def report_shared_nodes(site: Site) -> None:
    """Where site.yaml names both schedulers, its own check does this."""
    config, stated = site.configs[NAME], site.scheduler
    in_slurm = set(site.once(compute_nodes))
    if stated and not config.slurm and config.kubernetes:
        in_slurm = set(site.select(stated.nodes or "all")) - {None if stated.nodes else stated.controller}
    if shared := in_slurm & kubernetes_nodes(site):
        site.sources[NAME].report(
            ("kubernetes" if config.kubernetes else "slurm", "nodes"),
            f"both Slurm and Kubernetes would hand out the GPUs of {fold(shared)}",
            "Give each scheduler `nodes` of its own, here or in site.yaml.",
        )
