"""From scheduling.yaml to a document for each scheduler's controller."""

from functools import partial
from pathlib import Path

from lifecycle.names import fold
from lifecycle.schedulers.kubernetes.scheduling.document import kubernetes_documents
from lifecycle.schedulers.kubernetes.scheduling.notes import kubernetes_notes, why_not_checked
from lifecycle.schedulers.kubernetes.scheduling.objects import NODE_LABELS, NODE_TAINTS, OBJECTS
from lifecycle.schedulers.slurm.scheduling.document import slurm_documents, slurm_nodes
from lifecycle.sdk.document import Document
from lifecycle.sdk.stage import Behaviour, Check, Inputs, Stage, later
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap.clusters import kubernetes_nodes
from lifecycle.stages.scheduling import NAME
from lifecycle.stages.scheduling.model import SchedulingFile


def desired(inputs: Inputs) -> dict[str, Document]:
    _check_pools(inputs.site)
    slurm, kubernetes = slurm_documents(inputs), kubernetes_documents(inputs)
    return {node: slurm.get(node, {}) | kubernetes.get(node, {}) for node in slurm | kubernetes}


def _check_pools(site: Site) -> None:
    if "bootstrap" in site.sources and "bootstrap" not in site.configs:
        return  # Its errors hide which nodes it has.
    scheduled = kubernetes_nodes(site).union(slurm_nodes(site))
    for name, tenant in site.configs[NAME].tenants.items():
        pool = site.select(tenant.nodes)
        if strangers := [node for node in pool if node not in scheduled]:
            cause = f"{fold(strangers)} is in neither Slurm nor Kubernetes"
            advice = "Narrow the selector, or name the scheduler and its nodes in bootstrap.yaml or site.yaml."
            site.sources[NAME].report(("tenants", name, "nodes"), cause, advice)
        elif not pool:
            site.sources[NAME].report(("tenants", name, "nodes"), "the pool has no node", "Widen the selector.")


def _isolation_check(name: str) -> Check:
    run = later(f"lifecycle.schedulers.kubernetes.scheduling.isolation:{name.replace('-', '_')}")
    return Check(name, run, obstacle=partial(why_not_checked, name))


BEHAVIOUR = Behaviour(
    SchedulingFile,
    desired,
    owner=later("lifecycle.stages.scheduling.owner:SchedulingOwner"),
    checks=(
        Check("workloads", later("lifecycle.schedulers.kubernetes.scheduling.checks:workloads")),
        _isolation_check("network-isolation"),
        _isolation_check("gpu-isolation"),
    ),
    notes=kubernetes_notes,
    repairable=("partitions", "qos", "accounts", "members", "reservations", OBJECTS, NODE_LABELS, NODE_TAINTS),
    controllers=lambda site: list(filter(None, [site.configs[NAME].controller])),
    scheduler=later("lifecycle.schedulers.slurm.scheduling.backend:stated_slurm"),
)
STAGE = Stage.from_folder(Path(__file__).parent, BEHAVIOUR)
