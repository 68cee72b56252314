"""The schedulers whose resources Pulumi manages."""

from lifecycle.errors import LifecycleError
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_access
from lifecycle.schedulers.kubernetes.scheduling.backend import KubernetesBackend
from lifecycle.schedulers.kubernetes.scheduling.properties import KUBERNETES_TYPES
from lifecycle.schedulers.slurm.scheduling.backend import SlurmBackend
from lifecycle.schedulers.slurm.scheduling.document import slurm_controller
from lifecycle.schedulers.slurm.scheduling.properties import SLURM_TYPES
from lifecycle.sdk.backend import Backend
from lifecycle.sdk.properties import Properties
from lifecycle.site.site import Site

BACKENDS: tuple[type[Backend], ...] = (SlurmBackend, KubernetesBackend)
RESOURCE_TYPES: dict[str, type[Properties]] = {model.kind: model for model in (*SLURM_TYPES, *KUBERNETES_TYPES)}
"""By kind."""


def backend_for(site: Site, kind: str) -> tuple[type[Backend], str]:
    """Returns the backend that has this kind, and its controller. Raises LifecycleError if the site names none."""
    if kind in SlurmBackend.kinds:
        if controller := slurm_controller(site):
            return SlurmBackend, controller
        raise LifecycleError("the site has no Slurm; add `scheduler: {type: slurm, controller: NODE}` to site.yaml")
    if access := kubernetes_access(site):
        return KubernetesBackend, access.controller
    raise LifecycleError("the site has no Kubernetes; add `kubernetes: {controller: NODE}` to site.yaml")
