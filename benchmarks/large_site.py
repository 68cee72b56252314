"""Writes the lab's site, with all six stages, for any number of nodes on eight rails."""

import math
import shutil
from pathlib import Path

STAGES = ("hardware", "fabric", "imaging", "bootstrap", "scheduling", "day2")
_LAB_INVENTORY = Path(__file__).parents[1] / "inventory"
_RAILS = 8
_NODES_PER_LEAF = 32
_SPINES = 32


def write_large_site(root: Path, gpu_nodes: int) -> None:
    inventory, units = root / "inventory", math.ceil(gpu_nodes / _NODES_PER_LEAF)
    shutil.copytree(_LAB_INVENTORY / "templates", inventory / "templates")
    for stage in STAGES:
        shutil.copy(_LAB_INVENTORY / f"{stage}.yaml", inventory)
    (inventory / "fabric.yaml").write_text(
        f"nodes: gpu\nrails: {_RAILS}\nnodes_per_leaf: {_NODES_PER_LEAF}\nmtu: 9000\nloopbacks: 10.255.0.0/21\n"
        f"asn: 4200000000\ndevices:\n  leaf[1-{units}]r[1-{_RAILS}]: {{number: 1}}\n"
    )
    nodes = [_node("head", "0.1", "r0", "control")]
    switches = [f'spine[01-{_SPINES}]: {{address: "127.4.0.[1-{_SPINES}]", role: spine}}']
    for unit in range(1, units + 1):
        first, last = (unit - 1) * _NODES_PER_LEAF + 1, min(unit * _NODES_PER_LEAF, gpu_nodes)
        nodes.append(_node(f"gpu[{first:02}-{last:02}]", f"{unit}.[1-{last - first + 1}]", f"r{unit}", "gpu"))
        switches.append(f'leaf{unit}r[1-{_RAILS}]: {{address: "127.4.{unit}.[1-{_RAILS}]", role: leaf, rack: r{unit}}}')
    sections = ["name: large", "\n  ".join(["nodes:", *nodes]), "\n  ".join(["switches:", *switches])]
    (inventory / "site.yaml").write_text("\n".join(sections) + "\n")


def _node(name: str, address_end: str, rack: str, group: str) -> str:
    bmc = f'{{url: "https://127.3.{address_end}", user: admin, password: "env:BMC_PASSWORD"}}'
    return f'{name}: {{address: "127.2.{address_end}", rack: {rack}, groups: [{group}], bmc: {bmc}}}'
