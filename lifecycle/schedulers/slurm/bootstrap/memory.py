"""Computes the memory that a job gets if it asks for none. By Slurm's own default, it gets all of its node's."""

from collections.abc import Collection

from lifecycle.node.slurm.gres import LESS_WITH_MIG
from lifecycle.schedulers.slurm.bootstrap.model import ComputeNode, Slurm


def slurm_settings(slurm: Slurm, sizes: Collection[ComputeNode]) -> dict[str, str]:
    """Returns the smallest share of a GPU and of a CPU on any node, so that a job for a whole node always fits."""
    own = {name.lower(): value.lower() for name, value in (slurm.settings | slurm.cgroup).items()}
    has_own_policy = any(name.startswith(("defmemper", "maxmemper")) for name in own)
    shares_memory = "cons_tres" in own.get("selecttype", "cons_tres")
    shares_memory &= "memory" in own.get("selecttypeparameters", "memory")
    if has_own_policy or not shares_memory or not sizes:
        return {}
    # To Slurm, 0 means all of the node's memory.
    settings = {"DefMemPerCPU": str(max(1, min(size.memory_mib // size.cpus for size in sizes)))}
    if shares := [size.memory_mib // size.gpus for size in sizes if size.gpus]:
        # Where the default is also a limit, MIG on one node must not lower it for the jobs of all others.
        is_limit = own.get("constrainramspace") in ("yes", "true", "1", "up")
        is_limit |= "overmemorykill" in own.get("jobacctgatherparams", "")
        settings["DefMemPerGPU"] = f"{max(1, min(shares))}{'' if is_limit else LESS_WITH_MIG}"
    return settings
