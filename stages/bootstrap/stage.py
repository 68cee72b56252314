"""From bootstrap.yaml to a document for each node of the cluster."""

from pathlib import Path

from lifecycle.kinds.services.kind import service_resource
from lifecycle.schedulers.kubernetes.bootstrap.documents import kubernetes_documents
from lifecycle.schedulers.slurm.bootstrap.documents import slurm_documents
from lifecycle.sdk.document import DRAINS, Document
from lifecycle.sdk.stage import Behaviour, Check, Inputs, Stage, later
from lifecycle.site.site import Site
from lifecycle.stages.bootstrap.clusters import cabling, report_shared_nodes
from lifecycle.stages.bootstrap.documents import HEADER, NAME, config_file, daemon, placed
from lifecycle.stages.bootstrap.model import BootstrapFile
from lifecycle.stages.bootstrap.rails import network_file
from lifecycle.stages.fabric.topology import Topology

_NETWORKD = service_resource("systemd-networkd")


def desired(inputs: Inputs) -> dict[str, Document]:
    site = inputs.site
    config: BootstrapFile = site.configs[NAME]
    report_shared_nodes(site)
    topology = site.once(cabling)
    common = placed(_time_sync(config), site.sources[NAME].place("time_servers"))
    own = slurm_documents(inputs, config.slurm, topology) if config.slurm else {}
    if config.kubernetes:
        members = kubernetes_documents(inputs, config.kubernetes)
        own = own | {node: own.get(node, {}) | document for node, document in members.items()}
    distinct = {id(document): document for document in own.values()}
    shared = {key: common | document for key, document in distinct.items()}
    return {
        node: shared[id(own[node])] | _rails(topology, node) if topology else shared[id(own[node])]
        for node in site.nodes
        if node in own
    }


def _controllers(site: Site) -> list[str]:
    config: BootstrapFile = site.configs[NAME]
    return [each.controller for each in (config.slurm, config.kubernetes) if each]


def _without_slurm(site: Site) -> str | None:
    return None if site.configs[NAME].slurm else "bootstrap.yaml has no `slurm`"


def _without_accounting(site: Site) -> str | None:
    slurm = site.configs[NAME].slurm
    return None if slurm and slurm.accounting else "bootstrap.yaml has no `slurm.accounting`"


def _without_kubernetes(site: Site) -> str | None:
    return None if site.configs[NAME].kubernetes else "bootstrap.yaml has no `kubernetes`"


def _time_sync(config: BootstrapFile) -> Document:
    if not config.time_servers:
        return daemon("chrony")
    servers = "".join(f"server {server} iburst\n" for server in config.time_servers)
    text = f"{HEADER}{servers}driftfile /var/lib/chrony/chrony.drift\nmakestep 1 3\nrtcsync\n"
    return daemon("chrony") | config_file("/etc/chrony/chrony.conf", text, restart=["chrony"])


def _rails(topology: Topology, node: str) -> Document:
    document: Document = {}
    # Unless the fabric's ports are ours, it has addresses of its own.
    for link in topology.links_of(node) if "ports" in topology.intent.manage else ():
        path = f"/etc/systemd/network/10-lifecycle-{link.a.port}.network"
        document |= config_file(path, network_file(topology, link), reload=["systemd-networkd"], also=(DRAINS,))
        document["services", "systemd-networkd"] = _NETWORKD
    return document


BEHAVIOUR = Behaviour(
    BootstrapFile,
    desired,
    owner=later("lifecycle.schedulers.kubernetes.bootstrap.owner:KubernetesOwner", NAME),
    checks=(
        Check("time", later("lifecycle.stages.bootstrap.checks:time_sync")),
        Check(
            "accounting", later("lifecycle.schedulers.slurm.bootstrap.checks:accounting"), obstacle=_without_accounting
        ),
        Check(
            "job",
            later("lifecycle.schedulers.slurm.bootstrap.checks:job"),
            affected_by=("imaging",),
            needs_service=True,
            obstacle=_without_slurm,
        ),
        Check(
            "ready",
            later("lifecycle.schedulers.kubernetes.bootstrap.checks:ready"),
            affected_by=("imaging",),
            obstacle=_without_kubernetes,
        ),
    ),
    shares_nodes=True,
    repairable=("files", "packages", "services"),
    controllers=_controllers,
    scheduler=later("lifecycle.stages.bootstrap.schedulers:installed"),
)
STAGE = Stage.from_folder(Path(__file__).parent, BEHAVIOUR)
