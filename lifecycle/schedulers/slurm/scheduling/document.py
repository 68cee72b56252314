"""Compiles Slurm's part of scheduling.yaml into the document of its controller."""

from collections.abc import Collection
from dataclasses import replace

from lifecycle.names import fold
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.schedulers.slurm.bootstrap.files import CHECK_PARTITION, PARTITIONS_FILE, compute_nodes
from lifecycle.schedulers.slurm.bootstrap.model import Slurm
from lifecycle.schedulers.slurm.plugin import SLURM
from lifecycle.schedulers.slurm.scheduling.model import SlurmScheduling
from lifecycle.schedulers.slurm.scheduling.partitions import partition_resource
from lifecycle.schedulers.slurm.scheduling.reservations import reservation_resource
from lifecycle.schedulers.slurm.scheduling.tenants import tenant_documents
from lifecycle.sdk.document import Document
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site


def bootstrapped_slurm(site: Site) -> Slurm | None:
    """Returns `slurm` of bootstrap.yaml, if there is one."""
    return site.configs["bootstrap"].slurm if "bootstrap" in site.configs else None


def slurm_controller(site: Site) -> str | None:
    """Returns the controller that scheduling.yaml, bootstrap.yaml or site.yaml names, in that order."""
    sections = (site.configs.get(SCHEDULING), bootstrapped_slurm(site), site.schedulers.get(SLURM))
    return next((section.controller for section in sections if section and section.controller), None)


def slurm_nodes(site: Site, elsewhere: Collection[str]) -> Collection[str]:
    """Returns the nodes that Slurm may have. `elsewhere` has the nodes of the site's other schedulers."""
    if bootstrapped_slurm(site):
        return site.once(compute_nodes)
    if not slurm_controller(site):
        return ()
    if (stated := site.schedulers.get(SLURM)) and stated.nodes:
        return frozenset(site.select(stated.nodes))
    return site.nodes.keys() - elsewhere


def nodes_in_use(site: Site, elsewhere: Collection[str]) -> set[str]:
    """Returns the nodes of the declared partitions, and of the tenants' pools in Slurm."""
    partitions = site.configs[SCHEDULING].partitions.values()
    nodes = {node for partition in partitions for node in site.select(partition.nodes)}
    return nodes.union(*_tenant_pools(site, elsewhere).values())


def _tenant_pools(site: Site, elsewhere: Collection[str]) -> dict[str, list[str]]:
    """Returns each tenant's nodes in Slurm, for the tenants that have any."""
    in_slurm, pools = slurm_nodes(site, elsewhere), {}
    for name, tenant in site.configs[SCHEDULING].tenants.items():
        try:
            pools[name] = [node for node in site.select(tenant.nodes) if node in in_slurm]
        except ProblemError as error:
            site.sources[SCHEDULING].report(("tenants", name, "nodes"), error.cause, error.suggestion)
    return {name: pool for name, pool in pools.items() if pool}


def slurm_documents(inputs: Inputs, elsewhere: Collection[str]) -> dict[str, Document]:
    """Returns the controller's document, or nothing if the site has no Slurm. `elsewhere` is as for `slurm_nodes`."""
    site, source = inputs.site, inputs.site.sources[SCHEDULING]
    config: SlurmScheduling = site.configs[SCHEDULING]
    bootstrap = bootstrapped_slurm(site)
    in_slurm = compute_nodes(site) if bootstrap else site.nodes
    document: Document = {}

    def nodes_of(selector: str, *path: str) -> list[str]:
        try:
            nodes = site.select(selector)
        except ProblemError as error:
            source.report((*path, "nodes"), error.cause, error.suggestion)
            return []
        if unknown := [node for node in nodes if node not in in_slurm]:
            cause = f"{fold(unknown)} is not among Slurm's nodes"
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

    pools = _tenant_pools(site, elsewhere)
    document |= tenant_documents(site, bootstrap, pools)
    for name, reservation in config.reservations.items():
        path = ("reservations", name)
        if unknown := [tenant for tenant in reservation.tenants if tenant not in pools]:
            source.report(
                (*path, "tenants"), f"{unknown[0]} is not a tenant in Slurm", "Name one that has Slurm nodes."
            )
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
