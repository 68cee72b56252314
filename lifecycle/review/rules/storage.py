"""Checks that storage can ingest the data, feed the GPUs, and write and read a checkpoint in time."""

import math
from collections.abc import Iterator

from lifecycle.names import count_of
from lifecycle.review.cluster import NO_GPUS, Cluster
from lifecycle.review.formatting import many, number, percent, rate, seconds, size
from lifecycle.review.judgement import Judgement, exceeds, judge, not_reviewed
from lifecycle.review.step import checkpoint_bytes, replica_gpus

RULES = tuple(f"storage.{name}" for name in ("ingest", "reads", "metadata", "checkpoint", "restart"))
INGEST, READS, METADATA, CHECKPOINT, RESTART = RULES
_OPERATIONS_PER_FILE = 3
_REQUIRED_KEYS = {
    INGEST: ("ingest", "write"),
    READS: ("read", "sample", "samples_per_gpu"),
    METADATA: ("metadata", "samples_per_gpu"),
    CHECKPOINT: ("write",),
    RESTART: ("read",),
}


def rules(cluster: Cluster) -> Iterator[Judgement]:
    stated = cluster.design.storage
    for rule, check in zip(RULES, (_ingest, _reads, _metadata, _checkpoint, _restart), strict=True):
        if missing := [f"`{key}`" for key in _REQUIRED_KEYS[rule] if getattr(stated, key) is None]:
            yield not_reviewed(rule, f"{' and '.join(missing)} under `storage`")
        elif rule != INGEST and not cluster.gpus:
            yield not_reviewed(rule, NO_GPUS)
        elif rule in (CHECKPOINT, RESTART) and not _checkpoint_size(cluster)[0]:
            yield not_reviewed(rule, "`checkpoint` under `storage`, or the workload's `parameters`")
        elif rule != CHECKPOINT or cluster.design.workload.collective != "inference":
            yield check(cluster)


def _checkpoint_size(cluster: Cluster) -> tuple[float, str]:
    """Returns the size of a checkpoint, or 0 if it is not known, and the calculation."""
    workload = cluster.design.workload
    if stated := cluster.design.storage.checkpoint:
        return stated, f"a checkpoint is {size(stated)}"
    if not (parameters := workload.parameters):
        return 0, ""
    total = (
        parameters * workload.bytes_per_parameter
        if workload.collective == "inference"
        else checkpoint_bytes(workload) or 0
    )
    return total, f"a checkpoint is {many(parameters)} parameters x {number(total / parameters)} B = {size(total)}"


def _usable_rate(cluster: Cluster, offered: float) -> tuple[float, str]:
    """Returns the rate that storage offers, limited by the nodes' own links, and the calculation."""
    per_node, nodes = cluster.design.storage.per_node, len(cluster.types)
    if not per_node:
        return offered, rate(offered)
    usable = min(offered, per_node * nodes)
    return usable, f"min({rate(offered)}, {count_of(nodes, 'node')} x {rate(per_node)}) = {rate(usable)}"


def _ingest(cluster: Cluster) -> Judgement:
    stated = cluster.design.storage
    ingest, write = stated.ingest or 0, stated.write or 0
    is_training = cluster.design.workload.collective != "inference"
    saved = _checkpoint_size(cluster)[0] if is_training else 0
    needed = ingest + saved / stated.checkpoint_every
    how = f"ingest {rate(ingest)} + checkpoints {size(saved)} / {seconds(stated.checkpoint_every)} = {rate(needed)}"
    remedy = f"Provide {rate(needed)} of writes, or take data in more slowly." if exceeds(needed, write) else None
    summary = f"writes average {rate(needed)}, and storage takes {rate(write)}"
    return judge(INGEST, (), summary, [how], remedy, needed=needed, has=write)


def _reads(cluster: Cluster) -> Judgement:
    stated = cluster.design.storage
    samples, sample_size = stated.samples_per_gpu or 0, stated.sample or 0
    needed, (has, how) = cluster.gpus * samples * sample_size, _usable_rate(cluster, stated.read or 0)
    arithmetic = [
        f"{cluster.gpus:,} GPUs x {many(samples)} samples/s x {size(sample_size)} = {rate(needed)}",
        f"storage gives {how}",
    ]
    remedy = f"Provide {rate(needed)} of reads, or cache the data on the nodes." if exceeds(needed, has) else None
    return judge(
        READS, (), f"training reads {rate(needed)}, of {rate(has)}", arithmetic, remedy, needed=needed, has=has
    )


def _metadata(cluster: Cluster) -> Judgement:
    stated = cluster.design.storage
    samples, has = stated.samples_per_gpu or 0, stated.metadata or 0
    needed = cluster.gpus * samples / stated.samples_per_file * _OPERATIONS_PER_FILE
    how = f"{cluster.gpus:,} GPUs x {many(samples)} samples/s / {many(stated.samples_per_file)} a file"
    how += f" x {_OPERATIONS_PER_FILE} (look up, open, close) = {many(needed)}/s"
    enough = math.ceil(needed * stated.samples_per_file / has)
    remedy = f"Pack at least {enough:,} samples into each file." if exceeds(needed, has) else None
    summary = f"training makes {many(needed)} metadata operations a second, of {many(has)}"
    return judge(METADATA, (), summary, [how], remedy, needed=needed, has=has)


def _checkpoint(cluster: Cluster) -> Judgement:
    stated, (total, total_text) = cluster.design.storage, _checkpoint_size(cluster)
    write, ingest = stated.write or 0, stated.ingest or 0
    allowed = stated.checkpoint_every * stated.checkpoint_share
    remedy = f"Provide {rate(total / allowed + ingest)} of writes, save less often, or save in the background."
    left = f"{rate(write)} - {rate(ingest)} of ingest"
    if write <= ingest:
        return judge(CHECKPOINT, (), "ingest leaves nothing for a checkpoint", [f"{left} <= 0"], remedy, size=total)
    has, how = _usable_rate(cluster, write - ingest)
    takes = total / has
    arithmetic = [
        total_text,
        f"storage takes {how}, from {left}" if ingest else f"storage takes {how}",
        f"{size(total)} / {rate(has)} = {seconds(takes)}, "
        f"against {percent(stated.checkpoint_share)} of {seconds(stated.checkpoint_every)}",
    ]
    summary = f"a checkpoint stalls the GPUs for {seconds(takes)}, and {seconds(allowed)} are allowed"
    return judge(
        CHECKPOINT, (), summary, arithmetic, remedy if exceeds(takes, allowed) else None, size=total, seconds=takes
    )


def _restart(cluster: Cluster) -> Judgement:
    stated, workload = cluster.design.storage, cluster.design.workload
    (saved, saved_text), (has, how) = _checkpoint_size(cluster), _usable_rate(cluster, stated.read or 0)
    copies = max(1, cluster.gpus // replica_gpus(workload, cluster.gpus))
    weights = (workload.parameters or 0) * workload.bytes_per_parameter
    is_unsharded = workload.collective == "inference" or workload.sharding == "none"
    # Sharded data is read once. Data that every copy of the model holds is read by every copy.
    per_copy = saved if is_unsharded else {"optimizer": min(weights, saved), "full": 0}[workload.sharding]
    total = saved + (copies - 1) * per_copy
    takes = total / has
    arithmetic = [
        saved_text,
        f"{size(saved)} + {copies - 1} further copies x {size(per_copy)} = {size(total)}",
        f"storage gives {how}, so that takes {seconds(takes)}",
    ]
    remedy = f"Provide {rate(total / stated.restart_within)} of reads, or read once and broadcast."
    summary = f"a restart reads for {seconds(takes)}, and {seconds(stated.restart_within)} are allowed"
    is_slow = exceeds(takes, stated.restart_within)
    return judge(RESTART, (), summary, arithmetic, remedy if is_slow else None, size=total, seconds=takes)
