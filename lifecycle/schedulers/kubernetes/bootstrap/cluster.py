"""What the site's files say about its Kubernetes cluster, whether bootstrap.yaml builds it or site.yaml names it."""

from lifecycle.schedulers.bootstrapping import BOOTSTRAP
from lifecycle.schedulers.kubernetes.bootstrap.model import Kubernetes
from lifecycle.site.model import KubernetesAccess
from lifecycle.site.site import Site


def built_kubernetes(site: Site) -> Kubernetes | None:
    """Returns `kubernetes` of bootstrap.yaml, if there is one."""
    return site.configs[BOOTSTRAP].kubernetes if BOOTSTRAP in site.configs else None


def kubernetes_access(site: Site) -> KubernetesAccess | None:
    """Returns how to reach the cluster, or None if the site has none."""
    built = built_kubernetes(site)
    return site.kubernetes or (KubernetesAccess(controller=built.controller) if built else None)


def kubernetes_nodes(site: Site) -> frozenset[str]:
    """Returns the nodes that may run pods."""
    if built := built_kubernetes(site):
        return frozenset(site.select(built.nodes))
    return site.declared_kubernetes_nodes
