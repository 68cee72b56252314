"""Renders Slurm's config files."""

from collections.abc import Mapping

from lifecycle.names import fold
from lifecycle.schedulers.bootstrapping import BOOTSTRAP, HEADER, Leaves
from lifecycle.schedulers.slurm.bootstrap.model import ComputeNode, Slurm
from lifecycle.site.layering import Setting, most_specific, selectors_by_node
from lifecycle.site.site import Site

PARTITIONS_FILE = "/etc/slurm/partitions.conf"
CHECK_PARTITION = "lifecycle-check"

# The paths are those of Debian's packages.
_DEFAULTS = {
    "SlurmUser": "slurm",
    "AuthType": "auth/munge",
    "StateSaveLocation": "/var/lib/slurm/slurmctld",
    "SlurmdSpoolDir": "/var/lib/slurm/slurmd",
    "SlurmctldPidFile": "/run/slurmctld.pid",
    "SlurmdPidFile": "/run/slurmd.pid",
    "SlurmctldLogFile": "/var/log/slurm/slurmctld.log",
    "SlurmdLogFile": "/var/log/slurm/slurmd.log",
    "SelectType": "select/cons_tres",
    "GresTypes": "gpu",
    "ProctrackType": "proctrack/cgroup",
    "TaskPlugin": "task/cgroup,task/affinity",
    "MpiDefault": "none",
    "ReturnToService": "2",
    # Only the controller's copy of the partitions file has content, which Slurm would warn of on every node.
    "DebugFlags": "NO_CONF_HASH",
}


def compute_nodes(site: Site) -> dict[str, ComputeNode]:
    """Returns the size of each compute node in bootstrap.yaml. The most specific selector wins."""
    slurm: Slurm | None = site.configs[BOOTSTRAP].slurm
    if not slurm:
        return {}
    source = site.sources[BOOTSTRAP]
    settings = {
        selector: Setting(size, selector, ("slurm", "nodes", selector)) for selector, size in slurm.nodes.items()
    }
    matches = selectors_by_node(site, source, {selector: setting.path for selector, setting in settings.items()})
    return {
        node: most_specific(site, source, map(settings.__getitem__, selectors)).value
        for node, selectors in matches.items()
    }


def slurm_conf(site: Site, slurm: Slurm, nodes: Mapping[str, ComputeNode], features: Mapping[str, str]) -> str:
    """Returns slurm.conf. `features` has the settings for topology, accounting, the health check and jobs' memory."""
    address = site.nodes[slurm.controller].address
    derived = {
        "ClusterName": site.name.lower(),
        "SlurmctldHost": slurm.controller + (f"({address})" if address else ""),
        **features,
    }
    lines = []
    for name, size in nodes.items():
        where = f" NodeAddr={site.nodes[name].address}" if site.nodes[name].address else ""
        gres = f" Gres={':'.join(filter(None, ('gpu', size.gpu_type, str(size.gpus))))}" if size.gpus else ""
        lines.append(f"NodeName={name}{where} CPUs={size.cpus} RealMemory={size.memory_mib}{gres}\n")
    check = f"PartitionName={CHECK_PARTITION} Nodes=ALL Hidden=YES RootOnly=YES MaxTime=10\n"
    settings = settings_text(derived | _DEFAULTS, slurm.settings)
    return f"{settings}\n{''.join(lines)}\n{check}Include {PARTITIONS_FILE}\n"


def cgroup_conf(slurm: Slurm) -> str:
    # Without this, a job can use every GPU of its node.
    return settings_text({"ConstrainDevices": "yes", "ConstrainCores": "yes"}, slurm.cgroup)


def gres_conf(size: ComputeNode) -> str:
    kind = f" Type={size.gpu_type}" if size.gpu_type else ""
    numbers = "0" if size.gpus == 1 else f"[0-{size.gpus - 1}]"
    return HEADER + (f"Name=gpu{kind} File=/dev/nvidia{numbers}\n" if size.gpus else "")


def topology_conf(leaves: Leaves, nodes: Mapping[str, ComputeNode]) -> str:
    """Returns topology.conf, with each node under the leaf of its first rail. Listing spines only slows Slurm."""
    members: dict[str, list[str]] = {}
    for node in nodes:
        members.setdefault(next(iter(leaves[node].values()), "no-fabric"), []).append(node)
    switches = "".join(f"SwitchName={leaf} Nodes={fold(names)}\n" for leaf, names in members.items())
    return f"{HEADER}{switches}SwitchName=all-spines Switches={','.join(members)}\n"


def settings_text(defaults: Mapping[str, str], overrides: Mapping[str, str]) -> str:
    """Returns a config file with the defaults and the site's overrides. Slurm ignores the case of names."""
    overridden = {name.lower() for name in overrides}
    merged = {name: value for name, value in defaults.items() if name.lower() not in overridden} | dict(overrides)
    return HEADER + "".join(f"{name}={value}\n" for name, value in merged.items())
