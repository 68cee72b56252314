"""Checks that the fabric has the bandwidth for the workload's collective, and that it is lossless."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lifecycle.names import count_of, fold
from lifecycle.review.cluster import GBIT, NO_GPUS, Cluster, NodeType
from lifecycle.review.formatting import number, percent, rate, seconds, size
from lifecycle.review.judgement import Judgement, Missing, exceeds, judge, not_reviewed
from lifecycle.review.rules.node import NO_SPEED, load_on
from lifecycle.review.step import replica_gpus
from lifecycle.stages.fabric.platforms import platform_named
from lifecycle.stages.fabric.topology import Topology

PER_GPU, BISECTION, LOSSLESS = "fabric.per-gpu", "fabric.bisection", "fabric.lossless"
# RoCE's largest path MTU, with its headers.
_ROCE_MTU = 4200


class _Demand(NamedTuple):
    rate: float
    arithmetic: list[str]


class _LeafShape(NamedTuple):
    """Leaves with the same shape get one result."""

    ports: int
    neighbours: int
    uplinks: int
    node_type: NodeType


def rules(cluster: Cluster) -> Iterator[Judgement]:
    if not cluster.types:
        yield not_reviewed(PER_GPU, NO_GPUS)
    for node_type, nodes in cluster.by_type.items():
        yield _per_gpu(cluster, node_type, nodes)
    yield from _bisection(cluster)
    yield _lossless(cluster)


def _demand(cluster: Cluster, node_type: NodeType) -> _Demand | Missing:
    """Returns the rate at which a GPU must send, or else the input that is missing."""
    if isinstance(load := load_on(cluster, node_type), Missing):
        return load
    share, sent = cluster.design.workload.communication, load.step.network
    busy = max(load.compute_seconds, load.memory_seconds)
    needed = sent.value / (busy * share)
    arithmetic = [
        f"a GPU sends in each step: {sent.how}",
        f"it needs {size(sent.value)} / ({seconds(busy)} of work x {percent(share)}) = {rate(needed)}",
    ]
    return _Demand(needed, arithmetic)


def _per_gpu(cluster: Cluster, node_type: NodeType, nodes: list[str]) -> Judgement:
    need = _demand(cluster, node_type)
    if isinstance(need, Missing):
        return not_reviewed(PER_GPU, need.what, nodes)
    if not node_type.network:
        return not_reviewed(PER_GPU, NO_SPEED, nodes)
    (needed, how), has = need, node_type.network / node_type.gpus
    gpus = count_of(node_type.gpus, "GPU")
    supply = f"it has {number(node_type.network / GBIT)} Gb/s a node / 8 / {gpus} = {rate(has)}"
    remedy = f"Give each node {number(needed * node_type.gpus / GBIT)} Gb/s, or send less in each step."
    return judge(
        PER_GPU,
        nodes,
        f"a GPU has {rate(has)}, and {cluster.design.workload.collective} needs {rate(needed)}",
        [
            supply,
            *how,
        ],
        remedy if exceeds(needed, has) else None,
        has=has,
        needed=needed,
    )


def _bisection(cluster: Cluster) -> Iterator[Judgement]:
    topology = cluster.topology
    if not topology or not topology.intent.speed.nodes or (topology.spines and not topology.intent.speed.spines):
        yield not_reviewed(BISECTION, "`speed` and the cabling in fabric.yaml")
        return
    if not (on_fabric := [node for node in cluster.types if topology.links_of(node)]):
        yield not_reviewed(BISECTION, NO_GPUS)
        return
    alike: dict[_LeafShape, list[str]] = {}
    for leaf in (name for name, switch in cluster.site.switches.items() if switch.role == "leaf"):
        links = topology.links_of(leaf)
        down = [link.b.device for link in links if link.b.device in cluster.types]
        for node_type in dict.fromkeys(map(cluster.types.__getitem__, down)):
            shape = _LeafShape(len(down), len(set(down)), sum(link.rail is None for link in links), node_type)
            alike.setdefault(shape, []).append(leaf)
    for shape, leaves in alike.items():
        yield _through_leaves(cluster, topology, leaves, shape, len(on_fabric))


def _through_leaves(
    cluster: Cluster, topology: Topology, leaves: list[str], shape: _LeafShape, nodes: int
) -> Judgement:
    """Compares what the uplinks of these leaves carry with what their GPUs can use."""
    ports, neighbours, uplinks, node_type = shape
    all_uplinks = sum(link.rail is None for link in topology.links)
    speed, collective = topology.intent.speed, cluster.design.workload.collective
    down, up = ports * (speed.nodes or 0) * GBIT, uplinks * (speed.spines or 0) * GBIT
    rail_rate = len(topology.intent.rail_names) * (speed.nodes or 0) * GBIT / node_type.gpus
    crossing, why = _crossing(cluster, node_type, neighbours, nodes)
    gets = rail_rate * min(1, up / (down * crossing)) if crossing else rail_rate
    need = _demand(cluster, node_type)
    # The uplinks need to carry at most the rails' rate. Rails that are too slow are a finding of `_per_gpu`.
    wanted = rail_rate if isinstance(need, Missing) else min(need.rate, rail_rate)
    bisection = all_uplinks * (speed.spines or 0) * GBIT / 2
    reduction = f" x min(1, {rate(up)} / ({rate(down)} x {percent(crossing)})) = {rate(gets)}"
    arithmetic = [
        f"a leaf has {ports} x {speed.nodes:g}G = {rate(down)} down, "
        f"and {uplinks} x {speed.spines or 0:g}G = {rate(up)} up",
        f"the bisection is {all_uplinks} x {speed.spines or 0:g}G / 2 = {rate(bisection)}",
        f"{why}: {percent(crossing)} of the traffic leaves the leaf",
        f"a GPU gets {rate(rail_rate)}{reduction if crossing else ''}",
        *(() if isinstance(need, Missing) else need.arithmetic),
    ]
    enough = down * crossing * wanted / rail_rate / ((speed.spines or speed.nodes or 1) * GBIT)
    remedy = f"Give each leaf {math.ceil(enough)} uplinks"
    remedy += (
        ", or have the scheduler pack jobs by leaf." if collective != "all-to-all" and not cluster.is_packed else "."
    )
    return judge(
        BISECTION,
        leaves,
        f"{collective} gets {rate(gets)} for each GPU through the uplinks, of the {rate(wanted)} that it can use",
        arithmetic,
        remedy if exceeds(wanted, gets) else None,
        per_gpu=gets,
        wanted=wanted,
        bisection=bisection,
        crossing=crossing,
    )


def _crossing(cluster: Cluster, node_type: NodeType, neighbours: int, nodes: int) -> tuple[float, str]:
    """Returns the share of the traffic that leaves a leaf, and why."""
    workload = cluster.design.workload
    if neighbours >= nodes:
        return 0, "all nodes share it"
    spread = (nodes - neighbours) / (nodes - 1), f"{nodes - neighbours} of the {nodes - 1} other nodes are elsewhere"
    if workload.collective == "inference":
        span = math.ceil(replica_gpus(workload, cluster.gpus) / node_type.gpus)
        if span <= (neighbours if cluster.is_packed else 1):
            return 0, f"a copy of the model takes {count_of(span, 'node')}, of {neighbours} on a leaf"
    if workload.collective == "all-to-all":
        return spread
    if not cluster.is_packed:
        return spread[0], f"ranks are scattered, and {spread[1]}"
    return 1 / neighbours, f"a packed ring leaves by 1 of its {neighbours} nodes"


def _lossless(cluster: Cluster) -> Judgement:
    site = cluster.site
    if not (fabric := site.configs.get("fabric")):
        return not_reviewed(LOSSLESS, "fabric.yaml")
    if any(switch.is_infiniband for switch in site.switches.values()):
        return judge(LOSSLESS, (), "InfiniBand is lossless by its own flow control", ["credits on each link"], None)
    if not (roce := fabric.roce):
        why = "fabric.yaml has no `roce`, so 0 of PFC, ECN, the watchdog and the NICs' marking are set"
        return judge(
            LOSSLESS, (), "nothing makes the fabric lossless", [why], "Add `roce: true`, and `nics` in day2.yaml."
        )
    without_pfc = [name for name, switch in site.switches.items() if not platform_named(switch.platform).has_pfc]
    day2, rails = cluster.desired.get("day2", {}), fabric.rail_names
    cabled = [node for node in site.nodes if cluster.topology and cluster.topology.links_of(node)] or cluster.types
    unmarked = [node for node in cabled if any(("nics", rail) not in day2.get(node, {}) for rail in rails)]
    pause = roce.buffers and roce.buffers.pause
    parts = [
        ("PFC", f"not on {fold(without_pfc)}" if without_pfc else None, "use switches that have PFC"),
        ("the switches' QoS", "not managed" if "qos" not in fabric.manage else None, "add qos to `manage`"),
        ("the PFC watchdog", None if roce.watchdog else "off", "give `watchdog` a time"),
        (
            "ECN before PFC",
            f"marking peaks at {size(roce.ecn.max)}, past the pause at {size(pause)}"
            if pause and roce.ecn.max > pause
            else None,
            "lower `ecn.max`",
        ),
        ("the MTU", f"{fabric.mtu} < {_ROCE_MTU}" if fabric.mtu < _ROCE_MTU else None, "raise `mtu`"),
        (
            "the NICs' marking",
            f"not on {fold(unmarked)}" if unmarked else None,
            "add `nics: {rails: from_fabric}` to day2.yaml",
        ),
    ]
    missing = {name: remedy for name, problem, remedy in parts if problem}
    remedy = "; ".join(missing.values())
    return judge(
        LOSSLESS,
        (),
        f"{len(parts) - len(missing)} of the {len(parts)} parts of a lossless fabric are there",
        [f"{name}: {problem or 'yes'}" for name, problem, _ in parts],
        remedy and f"{remedy[0].upper()}{remedy[1:]}.",
        missing=list(missing),
    )
