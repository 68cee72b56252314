"""MIG instances in Slurm's files. Also runs on the node. Standard library, Python 3.6 and up.

The files are written for whole GPUs. Each change for MIG is marked by a comment that holds what it replaces, so it can
be taken out again, and carried over to another version of the file.
"""

import hashlib
import re
from typing import Any, Dict, List

from lifecycle.sdk.probe import UnreadableError, text_of

SLURM_CONF, GRES_CONF = "/etc/slurm/slurm.conf", "/etc/slurm/gres.conf"
MIG_MINORS = "/proc/driver/nvidia-caps/mig-minors"

MIG_TYPE = r"\d+g\.\d+gb"
"""How the Gres type of a MIG instance starts."""
GRES_OF = "gres "
"""Before a node's name, the key of its line in the controller's slurm.conf."""
MIG_MARKS = "marks"
"""Only read: what MIG has changed in Slurm's files."""

GresChanges = Dict[str, Dict[str, str]]
"""By node, its `gres` and the `layout` that this follows from."""

LESS_WITH_MIG = " # less with MIG"
"""After the value of DefMemPerGPU, if that is to fit MIG instances too. To Slurm, each is a GPU."""

_WHOLE_SHARE = r"(?m)^DefMemPerGPU=(\d+)" + LESS_WITH_MIG + "$"
_MIG_SHARE = r"(?m)^DefMemPerGPU=\d+ # MIG in place of (DefMemPerGPU=\d+)$"
_WHOLE_NODE = r"(?m)^(NodeName=(\S+) [^#\n]*)Gres=(\S+)$"
_MIG_NODE = r"(?m)^(NodeName=(\S+) [^#\n]*)Gres=(\S+) # MIG \[(.*)\] in place of Gres=(\S+)$"
_REPLACED_DEVICES, _MIG_DEVICE = "# MIG in place of: ", " # MIG"


def gres_type_of(profile: str) -> str:
    return profile.replace("+", "_")


def gres_changes_in(slurm_conf: str) -> GresChanges:
    return {node: {"gres": gres, "layout": layout} for _, node, gres, layout, _ in re.findall(_MIG_NODE, slurm_conf)}


def slurm_conf_with(slurm_conf: str, changes: GresChanges) -> str:
    """With these changes and no others."""

    def changed(line: Any) -> str:
        start, node, whole = line.groups()
        if node not in changes:
            return str(line.group(0))
        return f"{start}Gres={changes[node]['gres']} # MIG [{changes[node]['layout']}] in place of Gres={whole}"

    return _with_fitting_share(re.sub(_WHOLE_NODE, changed, re.sub(_MIG_NODE, r"\1Gres=\5", slurm_conf)))


def _with_fitting_share(slurm_conf: str) -> str:
    """Sets DefMemPerGPU so that all instances of each divided node can have a job at once."""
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
    """With these lines for its GPUs, or with its own if there are none."""
    whole = re.sub(f"(?m)^{_REPLACED_DEVICES}|^.*{_MIG_DEVICE}\n", "", gres_conf)
    if not devices:
        return whole
    added = "".join(f"{line}{_MIG_DEVICE}\n" for line in devices)
    return re.sub(r"(?m)^(?=Name=gpu )", _REPLACED_DEVICES, whole) + added


def gres_devices_of(gpus: List[Dict[str, Any]], typed_as: str) -> List[str]:
    """Lines for gres.conf. The driver picks the instances' ids, so their device files are known only on the node.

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
    """By type, from a Gres as slurm.conf or Slurm's commands have it."""
    return {name: int(count) for name, count in re.findall(r"\bgpu:(?:([^:,]+):)?(\d+)", gres) if int(count)}


def read_mig_marks() -> Dict[str, Any]:
    """The changes, and the digests that the changed files would have without them."""
    slurm_conf, gres_conf = text_of(SLURM_CONF) or "", text_of(GRES_CONF) or ""
    nodes, devices = gres_changes_in(slurm_conf), gres_devices_in(gres_conf)
    unmarked = {SLURM_CONF: slurm_conf_with(slurm_conf, {})} if nodes else {}
    if nodes and _with_fitting_share(slurm_conf) != slurm_conf:  # Somebody has edited the share.
        unmarked[SLURM_CONF] = slurm_conf
    if devices:
        unmarked[GRES_CONF] = gres_conf_with(gres_conf, [])
    digests = {path: "sha256:" + hashlib.sha256(text.encode()).hexdigest() for path, text in unmarked.items()}
    return {"nodes": nodes, "devices": devices, "unmarked": digests}
