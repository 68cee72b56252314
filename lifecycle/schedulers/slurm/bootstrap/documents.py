"""Builds the document of each node of the Slurm cluster."""

from dataclasses import replace

from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.packages.kind import package_resource
from lifecycle.schedulers.bootstrapping import BOOTSTRAP, Leaves, config_file, daemon, guarded, placed
from lifecycle.schedulers.slurm.bootstrap import accounting, files, health, memory
from lifecycle.schedulers.slurm.bootstrap.model import ComputeNode, Slurm
from lifecycle.sdk.document import DRAINS, Document
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import ProblemError

_MUNGE_KEY_BYTES = range(32, 1025)


def slurm_documents(
    inputs: Inputs, slurm: Slurm, leaves: Leaves, health_inputs: health.HealthInputs | None
) -> dict[str, Document]:
    """Returns the document of the controller and of each compute node. Nodes with the same role share one."""
    site, source = inputs.site, inputs.site.sources[BOOTSTRAP]
    compute = site.once(files.compute_nodes)
    if not slurm.nodes:
        source.report(("slurm", "nodes"), "Slurm has no nodes", "Add a selector, with `cpus` and `memory_mib`.")
    features = {"TopologyPlugin": "topology/tree"} if leaves else {}
    features |= accounting.slurm_settings(site, slurm, compute) | health.slurm_settings(slurm.health_check)
    features |= memory.slurm_settings(slurm, compute.values())
    cluster_files = {"slurm.conf": files.slurm_conf(site, slurm, compute, features)}
    cluster_files["cgroup.conf"] = files.cgroup_conf(slurm)
    if leaves:
        cluster_files["topology.conf"] = files.topology_conf(leaves, compute)
    munge = _munge(inputs, slurm)
    database = accounting.controller_document(inputs, slurm.accounting) if slurm.accounting else {}

    def document(is_controller: bool, size: ComputeNode | None, profile: str | None) -> Document:
        resources = munge | (database if is_controller else {})
        if slurm.health_check and health_inputs and size:
            resources |= health.node_document(slurm.health_check, health_inputs, size, profile)
        return placed(resources | _slurm(cluster_files, is_controller, size), source.place("slurm"))

    profiles = health_inputs.profiles if health_inputs else {}
    roles = {
        node: (node == slurm.controller, compute.get(node), profiles.get(node))
        for node in site.nodes
        if node == slurm.controller or node in compute
    }
    by_role = {role: document(*role) for role in set(roles.values())}
    return {node: by_role[role] for node, role in roles.items()}


def _munge(inputs: Inputs, slurm: Slurm) -> Document:
    reference, path = slurm.munge_key, "/etc/munge/munge.key"
    try:
        key = inputs.references.data(reference) if reference else inputs.derive_secret("munge key")
        if len(key) not in _MUNGE_KEY_BYTES and not inputs.references.offline:
            raise ProblemError("a munge key must have 32 to 1,024 bytes", "Make one with `mungekey`.")
    except ProblemError as error:
        inputs.site.sources[BOOTSTRAP].report(("slurm", "munge_key"), error.cause, error.suggestion)
        key = b""
    resource = file_resource(path, key, mode="0600", owner="munge", group="munge", secret=True, restart=["munge"])
    return daemon("munge") | guarded({("files", path): resource})


def _slurm(cluster_files: dict[str, str], is_controller: bool, size: ComputeNode | None) -> Document:
    daemons = [name for name, runs_here in (("slurmctld", is_controller), ("slurmd", size)) if runs_here]
    document: Document = {("packages", "slurm-client"): package_resource("slurm-client")}
    for name, text in cluster_files.items():
        document |= guarded(config_file(f"/etc/slurm/{name}", text, restart=daemons))
    if size:
        # Jobs abort if their node's GPUs change under them.
        document |= guarded(
            config_file("/etc/slurm/gres.conf", files.gres_conf(size), restart=["slurmd"], also=(DRAINS,))
        )
    # Slurm needs the file to exist. The scheduling stage owns the content of the controller's copy.
    placeholder = file_resource(files.PARTITIONS_FILE)
    document["files", files.PARTITIONS_FILE] = replace(placeholder, claims=()) if is_controller else placeholder
    for name in daemons:
        document |= daemon(name)
    return document
