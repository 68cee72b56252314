"""MIG instances in Slurm's files. Also runs on the node.

The files are written for whole GPUs. Each change for MIG is marked by a comment that holds what it replaces, so it can
be taken out again, and carried over to another version of the file.
"""

import re
from typing import Any, Dict, List

from lifecycle.node.digests import sha256
from lifecycle.node.reading import UnreadableError, text_of

SLURM_CONF, GRES_CONF = "/etc/slurm/slurm.conf", "/etc/slurm/gres.conf"
MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"

MIG_TYPE = r"\d+g\.\d+gb"
"""How the Gres type of a MIG instance starts."""
GRES_OF = "gres "
"""This and a node's name make the key of the node's line in the controller's slurm.conf."""
MIG_MARKS = "marks"
"""The key of a read-only resource: what MIG has changed in Slurm's files."""

GresChanges = Dict[str, Dict[str, str]]
"""By node, its `gres` and the `layout` that this follows from."""

LESS_WITH_MIG = " # less with MIG"
"""Follows the value of DefMemPerGPU if MIG may lower it. Slurm counts each MIG instance as a GPU."""

_WHOLE_SHARE = r"(?m)^DefMemPerGPU=(\d+)" + LESS_WITH_MIG + "$"
_MIG_SHARE = r"(?m)^DefMemPerGPU=\d+ # MIG in place of (DefMemPerGPU=\d+)$"
_WHOLE_NODE = r"(?m)^(NodeName=(\S+) [^#\n]*)Gres=(\S+)$"
_MIG_NODE = r"(?m)^(NodeName=(\S+) [^#\n]*)Gres=(\S+) # MIG \[(.*)\] in place of Gres=(\S+)$"
_REPLACED_DEVICES, _MIG_DEVICE = "# MIG in place of: ", " # MIG"


def gres_type_of(profile: str) -> str:
    return profile.replace("+", "_")


def gres_changes_in(slurm_conf: str) -> GresChanges:
    """Returns the changes for MIG that are marked in the text."""
    return {node: {"gres": gres, "layout": layout} for _, node, gres, layout, _ in re.findall(_MIG_NODE, slurm_conf)}


def slurm_conf_with(slurm_conf: str, changes: GresChanges) -> str:
    """Returns the text with exactly these changes for MIG."""

    def changed(line: Any) -> str:
        start, node, whole = line.groups()
        if node not in changes:
            return str(line.group(0))
        return f"{start}Gres={changes[node]['gres']} # MIG [{changes[node]['layout']}] in place of Gres={whole}"

    return _with_fitting_memory(re.sub(_WHOLE_NODE, changed, re.sub(_MIG_NODE, r"\1Gres=\5", slurm_conf)))


def _with_fitting_memory(slurm_conf: str) -> str:
    """Returns the text with DefMemPerGPU low enough for all MIG instances of a node to run a job at once."""
    shares = [
        max(1, int(memory) // max(1, sum(gres_counts(gres).values())))
        for start, _, gres, _, _ in re.findall(_MIG_NODE, slurm_conf)
        for memory in re.findall(r" RealMemory=(\d+)", start)
    ]

    def lowered(line: Any) -> str:
        whole = int(line.group(1))
        share = min([whole, *shares])
        return f"DefMemPerGPU={share} # MIG in place of DefMemPerGPU={whole}" if share < whole else str(line.group(0))

    return re.sub(_WHOLE_SHARE, lowered, re.sub(_MIG_SHARE, r"\1" + LESS_WITH_MIG, slurm_conf))


def gres_devices_in(gres_conf: str) -> List[str]:
    return [line[: -len(_MIG_DEVICE)] for line in gres_conf.splitlines() if line.endswith(_MIG_DEVICE)]


def gres_conf_with(gres_conf: str, devices: List[str]) -> str:
    """Returns the text with these lines for its GPUs, or with its original lines if `devices` is empty."""
    whole = re.sub(f"(?m)^{_REPLACED_DEVICES}|^.*{_MIG_DEVICE}\n", "", gres_conf)
    if not devices:
        return whole
    added = "".join(f"{line}{_MIG_DEVICE}\n" for line in devices)
    return re.sub(r"(?m)^(?=Name=gpu )", _REPLACED_DEVICES, whole) + added


def gres_devices_of(gpus: List[Dict[str, Any]], typed_as: str) -> List[str]:
    """Returns the lines for gres.conf. The driver picks the instances' IDs, so this can only run on the node.

    Whole GPUs get the type that they have in `typed_as`, which is a Gres or earlier lines.
    """
    whole_types = re.findall(rf"(?:gpu:|Type=)(?!{MIG_TYPE})([\w.-]+)[: ]", typed_as)
    whole = f"Name=gpu Type={whole_types[0]}" if whole_types else "Name=gpu"
    table = dict(re.findall(r"(\S+)/access (\d+)", text_of(MIG_MINORS) or ""))
    if not all(isinstance(gpu["minor"], float) for gpu in gpus):
        raise UnreadableError("nvidia-smi does not give every GPU's minor number")
    lines = []
    for gpu in sorted(gpus, key=lambda gpu: gpu["minor"]):
        minor = int(gpu["minor"])
        if not gpu["mig"]:
            lines.append(f"{whole} File=/dev/nvidia{minor}")
        for instance in sorted(gpu["instances"], key=lambda instance: instance["id"]):
            # The driver's own numbering: 15 GPU instances a GPU, each followed by 8 compute instances.
            name, usual = f"gpu{minor}/gi{instance['id']}", 3 + 9 * (15 * minor + instance["id"])
            typed = "Name=gpu Type=" + gres_type_of(instance["profile"])
            for number in instance["compute_ids"] if instance["parts"] is None else ():
                capabilities = (table.get(name, usual), table.get(f"{name}/ci{number}", usual + 1 + number))
                files = "".join(f",/dev/nvidia-caps/nvidia-cap{capability}" for capability in capabilities)
                lines.append(f"{typed} MultipleFiles=/dev/nvidia{minor}{files}")
    return lines


def gres_counts(gres: str) -> Dict[str, int]:
    """Returns the number of GPUs by type, from a Gres value in slurm.conf or in the output of Slurm's commands."""
    return {name: int(count) for name, count in re.findall(r"\bgpu:(?:([^:,]+):)?(\d+)", gres) if int(count)}


def read_mig_marks() -> Dict[str, Any]:
    """Returns the changes for MIG, and the digests that the changed files would have without them."""
    slurm_conf, gres_conf = text_of(SLURM_CONF) or "", text_of(GRES_CONF) or ""
    nodes, devices = gres_changes_in(slurm_conf), gres_devices_in(gres_conf)
    unmarked = {SLURM_CONF: slurm_conf_with(slurm_conf, {})} if nodes else {}
    if nodes and _with_fitting_memory(slurm_conf) != slurm_conf:  # Somebody has edited the share.
        unmarked[SLURM_CONF] = slurm_conf
    if devices:
        unmarked[GRES_CONF] = gres_conf_with(gres_conf, [])
    digests = {path: "sha256:" + sha256(text.encode()) for path, text in unmarked.items()}
    return {"nodes": nodes, "devices": devices, "unmarked": digests}
