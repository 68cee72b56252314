"""Compiles bootstrap.yaml into a document for each node of the clusters."""

from lifecycle.kinds.services.kind import service_resource
from lifecycle.schedulers.bootstrapping import BOOTSTRAP, HEADER, config_file, daemon, placed
from lifecycle.schedulers.kubernetes.bootstrap import checks as kubernetes_checks
from lifecycle.schedulers.kubernetes.bootstrap.documents import kubernetes_documents
from lifecycle.schedulers.kubernetes.bootstrap.installed import installed_kubernetes
from lifecycle.schedulers.slurm.bootstrap.documents import slurm_documents
from lifecycle.schedulers.slurm.bootstrap.installed import installed_slurm
from lifecycle.sdk.document import DRAINS, Document
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.several_schedulers import combine_schedulers
from lifecycle.sdk.stage import Check, CheckScope, Finding, Inputs, StageCode
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap.checks import time_sync
from lifecycle.stages.bootstrap.clusters import cabling, leaves_by_node, report_shared_nodes
from lifecycle.stages.bootstrap.health import health_inputs
from lifecycle.stages.bootstrap.model import BootstrapFile
from lifecycle.stages.bootstrap.rails import network_file
from lifecycle.stages.fabric.topology import Topology

_NETWORKD = service_resource("systemd-networkd")


def desired(inputs: Inputs) -> dict[str, Document]:
    site = inputs.site
    config: BootstrapFile = site.configs[BOOTSTRAP]
    report_shared_nodes(site)
    topology = site.once(cabling)
    common = placed(_time_sync(config), site.sources[BOOTSTRAP].place("time_servers"))
    documents: dict[str, Document] = {}
    if slurm := config.slurm:
        health = health_inputs(site) if slurm.health_check else None
        documents = slurm_documents(inputs, slurm, site.once(leaves_by_node), health)
    if config.kubernetes:
        members = kubernetes_documents(inputs, config.kubernetes)
        documents = documents | {node: documents.get(node, {}) | document for node, document in members.items()}
    # Nodes that share a document keep sharing it, which saves time and memory in a large cluster.
    distinct = {id(document): document for document in documents.values()}
    merged = {key: common | document for key, document in distinct.items()}
    by_node = {node: merged[id(documents[node])] for node in site.nodes if node in documents}
    return {node: document | _rails(topology, node) for node, document in by_node.items()} if topology else by_node


def _controllers(site: Site) -> list[str]:
    config: BootstrapFile = site.configs[BOOTSTRAP]
    return [cluster.controller for cluster in (config.slurm, config.kubernetes) if cluster]


def _without_slurm(site: Site) -> str | None:
    return None if site.configs[BOOTSTRAP].slurm else "bootstrap.yaml has no `slurm`"


def _without_accounting(site: Site) -> str | None:
    slurm = site.configs[BOOTSTRAP].slurm
    return None if slurm and slurm.accounting else "bootstrap.yaml has no `slurm.accounting`"


def _without_kubernetes(site: Site) -> str | None:
    return None if site.configs[BOOTSTRAP].kubernetes else "bootstrap.yaml has no `kubernetes`"


def _time_sync(config: BootstrapFile) -> Document:
    if not config.time_servers:
        return daemon("chrony")
    servers = "".join(f"server {server} iburst\n" for server in config.time_servers)
    text = f"{HEADER}{servers}driftfile /var/lib/chrony/chrony.drift\nmakestep 1 3\nrtcsync\n"
    return daemon("chrony") | config_file("/etc/chrony/chrony.conf", text, restart=["chrony"])


def _rails(topology: Topology, node: str) -> Document:
    """Returns the network files of the node's rails."""
    document: Document = {}
    # If the fabric stage does not manage the ports, their addresses come from elsewhere.
    for link in topology.links_of(node) if "ports" in topology.intent.manage else ():
        path = f"/etc/systemd/network/10-lifecycle-{link.a.port}.network"
        document |= config_file(path, network_file(topology, link), reload=["systemd-networkd"], also=(DRAINS,))
        document["services", "systemd-networkd"] = _NETWORKD
    return document


def _scheduler(env: Environment) -> Scheduler | None:
    return combine_schedulers((installed_slurm(env), installed_kubernetes(env)))


# These import on first use, so that `validate` loads neither Ansible nor an SSH library.
def _owner(env: Environment) -> Owner:
    from lifecycle.stages.bootstrap.owner import BootstrapOwner

    return BootstrapOwner(env)


def _check_accounting(env: Environment, scope: CheckScope) -> list[Finding]:
    from lifecycle.schedulers.slurm.bootstrap.checks import accounting

    return accounting(env, scope)


def _check_job(env: Environment, scope: CheckScope) -> list[Finding]:
    from lifecycle.schedulers.slurm.bootstrap.checks import job

    return job(env, scope)


BEHAVIOUR = StageCode(
    BootstrapFile,
    desired,
    owner=_owner,
    checks=(
        Check("time", time_sync),
        Check("accounting", _check_accounting, obstacle=_without_accounting),
        Check("job", _check_job, affected_by=("imaging",), needs_service=True, obstacle=_without_slurm),
        Check("ready", kubernetes_checks.ready, affected_by=("imaging",), obstacle=_without_kubernetes),
    ),
    shares_nodes=True,
    repairable=("files", "packages", "services"),
    controllers=_controllers,
    scheduler=_scheduler,
)
