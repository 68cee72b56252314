"""From scheduling.yaml to what there is to be on Slurm's controller."""

from collections.abc import Collection
from dataclasses import replace

from lifecycle.names import fold
from lifecycle.schedulers.slurm.bootstrap.files import CHECK_PARTITION, PARTITIONS_FILE, compute_nodes
from lifecycle.schedulers.slurm.bootstrap.model import Slurm
from lifecycle.schedulers.slurm.scheduling.partitions import partition_resource
from lifecycle.schedulers.slurm.scheduling.reservations import reservation_resource
from lifecycle.schedulers.slurm.scheduling.tenants import tenant_documents
from lifecycle.sdk.document import Document
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap.clusters import kubernetes_nodes
from lifecycle.stages.scheduling import NAME
from lifecycle.stages.scheduling.model import SchedulingFile


def _bootstrapped(site: Site) -> Slurm | None:
    return site.configs["bootstrap"].slurm if "bootstrap" in site.configs else None


def slurm_controller(site: Site) -> str | None:
    stated = (site.configs.get(NAME), _bootstrapped(site), site.scheduler)
    return next((each.controller for each in stated if each and each.controller), None)


def slurm_nodes(site: Site) -> Collection[str]:
    """Those that Slurm may have."""
    if _bootstrapped(site):
        return site.once(compute_nodes)
    if not slurm_controller(site):
        return ()
    if site.scheduler and site.scheduler.nodes:
        return frozenset(site.select(site.scheduler.nodes))
    return site.nodes.keys() - kubernetes_nodes(site)


def slurm_pools(site: Site) -> dict[str, list[str]]:
    """Of the tenants that have some of Slurm's nodes."""
    in_slurm, pools = slurm_nodes(site), {}
    for name, tenant in site.configs[NAME].tenants.items():
        try:
            pools[name] = [node for node in site.select(tenant.nodes) if node in in_slurm]
        except ProblemError as error:
            site.sources[NAME].report(("tenants", name, "nodes"), error.cause, error.suggestion)
    return {name: pool for name, pool in pools.items() if pool}


def slurm_documents(inputs: Inputs) -> dict[str, Document]:
    site, source = inputs.site, inputs.site.sources[NAME]
    config: SchedulingFile = site.configs[NAME]
    bootstrap = _bootstrapped(site)
    in_slurm = compute_nodes(site) if bootstrap else site.nodes
    document: Document = {}

    def nodes_of(selector: str, *path: str) -> list[str]:
        try:
            nodes = site.select(selector)
        except ProblemError as error:
            source.report((*path, "nodes"), error.cause, error.suggestion)
            return []
        if strangers := [node for node in nodes if node not in in_slurm]:
            cause = f"{fold(strangers)} is not among Slurm's nodes"
            source.report((*path, "nodes"), cause, "Add it in bootstrap.yaml, or narrow the selector.")
        return nodes

    default = None
    for name, partition in config.partitions.items():
        path = ("partitions", name)
        if name == CHECK_PARTITION or name.upper() == "DEFAULT":
            source.report(path, f"the name {name!r} is reserved", "Choose another.")
        if partition.default and (default := default or name) != name:
            source.report((*path, "default"), f"{default} is the default partition already", "Keep one default.")
        resource = partition_resource(name, partition, nodes_of(partition.nodes, *path), config.file)
        document["partitions", name] = replace(resource, place=source.place(*path))

    pools = slurm_pools(site)
    document |= tenant_documents(site, bootstrap, pools)
    for name, reservation in config.reservations.items():
        path = ("reservations", name)
        if strangers := [each for each in reservation.tenants if each not in pools]:
            source.report((*path, "tenants"), f"{strangers[0]} is no tenant in Slurm", "Name one with Slurm's nodes.")
        if ("reservations", name) in document:
            source.report(path, f"the tenant {name} has a reservation of that name", "Choose another.")
        resource = reservation_resource(name, reservation, nodes_of(reservation.nodes, *path))
        document["reservations", name] = replace(resource, place=source.place(*path))
    if first := next((address for address in document if address[0] == "partitions"), None):
        document[first] = replace(document[first], claims=(*document[first].claims, f"file:{config.file}"))

    controller = slurm_controller(site)
    if bootstrap and controller != bootstrap.controller:
        source.report(["controller"], f"bootstrap.yaml puts slurmctld on {bootstrap.controller}", "Remove this.")
    if bootstrap and config.file != PARTITIONS_FILE:
        source.report(["file"], f"the slurm.conf from bootstrap.yaml includes only {PARTITIONS_FILE}", "Remove this.")
    if not controller and document and ("bootstrap" in site.configs or "bootstrap" not in site.sources):
        source.report([], "no bootstrap.yaml says where slurmctld runs", "Add `controller: NODE`.")
    return {controller: document} if controller in site.nodes else {}
