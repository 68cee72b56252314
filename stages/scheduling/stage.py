"""Compiles scheduling.yaml into a document for each scheduler's controller."""

from functools import partial

from lifecycle.names import fold
from lifecycle.schedulers.kubernetes.bootstrap.cluster import kubernetes_nodes
from lifecycle.schedulers.kubernetes.scheduling.document import kubernetes_documents
from lifecycle.schedulers.kubernetes.scheduling.notes import kubernetes_notes, why_not_checked
from lifecycle.schedulers.kubernetes.scheduling.objects import NODE_LABELS, NODE_TAINTS, OBJECTS
from lifecycle.schedulers.slurm.plugin import connect_slurm
from lifecycle.schedulers.slurm.scheduling.document import (
    bootstrapped_slurm,
    nodes_in_use,
    slurm_documents,
    slurm_nodes,
)
from lifecycle.sdk.document import Document
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.stage import Check, CheckScope, Finding, Inputs, StageCode
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap.clusters import leaves_by_node, plugin_nodes
from lifecycle.stages.scheduling import NAME
from lifecycle.stages.scheduling.model import SchedulingFile


def desired(inputs: Inputs) -> dict[str, Document]:
    site = inputs.site
    _check_pools(site)
    slurm = slurm_documents(inputs, _nodes_outside_slurm(site))
    kubernetes = kubernetes_documents(inputs, site.once(leaves_by_node))
    _check_partitions(site)
    return {node: slurm.get(node, {}) | kubernetes.get(node, {}) for node in slurm | kubernetes}


def _nodes_outside_slurm(site: Site) -> frozenset[str]:
    return kubernetes_nodes(site) | plugin_nodes(site)


def _check_pools(site: Site) -> None:
    if "bootstrap" in site.sources and "bootstrap" not in site.configs:
        return  # The errors in bootstrap.yaml hide which nodes it has.
    scheduled = kubernetes_nodes(site).union(slurm_nodes(site, _nodes_outside_slurm(site)))
    for name, tenant in site.configs[NAME].tenants.items():
        pool = site.select(tenant.nodes)
        if unscheduled := [node for node in pool if node not in scheduled]:
            cause = f"{fold(unscheduled)} is in neither Slurm nor Kubernetes"
            advice = "Narrow the selector, or name the scheduler and its nodes in bootstrap.yaml or site.yaml."
            site.sources[NAME].report(("tenants", name, "nodes"), cause, advice)
        elif not pool:
            site.sources[NAME].report(("tenants", name, "nodes"), "the pool has no node", "Widen the selector.")


def _check_partitions(site: Site) -> None:
    """Reports partitions with nodes that site.yaml gives to a scheduler from another package."""
    if not site.scheduler or not (taken := plugin_nodes(site)):
        return
    for name, partition in site.configs[NAME].partitions.items():
        if shared := taken.intersection(site.select(partition.nodes)):
            cause = f"partitions are only supported for Slurm, and {fold(shared)} is in {site.scheduler.type}"
            advice = "Narrow the selector, or `scheduler.nodes` in site.yaml."
            site.sources[NAME].report(("partitions", name, "nodes"), cause, advice)


def _controllers(site: Site) -> list[str]:
    controller = site.configs[NAME].controller
    return [controller] if controller else []


def _scheduler(env: Environment) -> Scheduler | None:
    """Returns the Slurm that `controller` points at, unless the bootstrap stage knows of it."""
    site = env.site
    if bootstrapped_slurm(site) or not (controller := site.configs[NAME].controller):
        return None
    expected = nodes_in_use(site, _nodes_outside_slurm(site))
    return connect_slurm(env, controller, site.nodes.keys() - plugin_nodes(site), expected)


# These import on first use, so that `validate` loads neither Pulumi nor a Kubernetes client.
def _owner(env: Environment) -> Owner:
    from lifecycle.stages.scheduling.owner import SchedulingOwner

    return SchedulingOwner(env)


def _check_workloads(env: Environment, scope: CheckScope) -> list[Finding]:
    from lifecycle.schedulers.kubernetes.scheduling.checks import workloads

    return workloads(env, scope)


def _check_network_isolation(env: Environment, scope: CheckScope) -> list[Finding]:
    from lifecycle.schedulers.kubernetes.scheduling.isolation import network_isolation

    return network_isolation(env, scope)


def _check_gpu_isolation(env: Environment, scope: CheckScope) -> list[Finding]:
    from lifecycle.schedulers.kubernetes.scheduling.isolation import gpu_isolation

    return gpu_isolation(env, scope)


BEHAVIOUR = StageCode(
    SchedulingFile,
    desired,
    owner=_owner,
    checks=(
        Check("workloads", _check_workloads),
        Check("network-isolation", _check_network_isolation, obstacle=partial(why_not_checked, "network-isolation")),
        Check("gpu-isolation", _check_gpu_isolation, obstacle=partial(why_not_checked, "gpu-isolation")),
    ),
    notes=kubernetes_notes,
    repairable=("partitions", "qos", "accounts", "members", "reservations", OBJECTS, NODE_LABELS, NODE_TAINTS),
    controllers=_controllers,
    scheduler=_scheduler,
)
