"""Compares the peak power of each rack and row with its limit, with its cooling, and with the loss of a feed."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lifecycle.names import count_of, expand_list
from lifecycle.review.cluster import Cluster
from lifecycle.review.formatting import watts
from lifecycle.review.judgement import Judgement, exceeds, judge, not_reviewed

RACK, ROW, FEED, SUPPLIES, COOLING = (f"power.{name}" for name in ("rack", "row", "feed", "supplies", "cooling"))
_ASSUMED_WATTS = {"node": 800, "leaf": 900, "spine": 900}
_OPTIC_WATTS_BY_GBIT = {25: 1.5, 100: 4.5, 200: 6.5, 400: 12, 800: 17}
_COOLING_WATTS = {"air": 30_000, "rear-door": 60_000, "liquid": 150_000}


class _Draw(NamedTuple):
    total: float
    how: str


def rules(cluster: Cluster) -> Iterator[Judgement]:
    facility = cluster.design.facility
    if cluster.unracked:
        yield not_reviewed(RACK, "their `rack` in site.yaml; until then no rack counts them", cluster.unracked)
    if unrated := [node for node in cluster.types if _rating(cluster, node) is None]:
        yield not_reviewed(RACK, "their `power` under `equipment`", unrated)
    draws = {
        rack: _draw(cluster, devices) for rack, devices in cluster.racks.items() if set(unrated).isdisjoint(devices)
    }
    alike: dict[_Draw, list[str]] = {}
    for rack, draw in draws.items():
        alike.setdefault(draw, []).append(rack)

    cooling = facility.cooling_per_rack or _COOLING_WATTS.get(facility.cooling or "")
    with_a_feed_lost = facility.feed and (facility.feeds - 1) * facility.feed
    limits = {
        RACK: (facility.rack, "`rack`", "its limit is", "Move nodes to other racks, or cap their GPUs' power."),
        FEED: (
            with_a_feed_lost,
            "`feed`",
            f"with a feed lost it has {facility.feeds - 1} x {watts(facility.feed or 0)} =",
            "Add a feed, or move nodes to other racks.",
        ),
        COOLING: (
            cooling,
            "`cooling`",
            f"{facility.cooling or 'its'} cooling takes",
            "Spread the nodes, or use stronger cooling.",
        ),
    }
    for rule, (limit, key, words, remedy) in limits.items():
        if limit is None or not alike:
            yield not_reviewed(rule, f"{key} under `facility`" if limit is None else "racks with a known draw")
        if limit is None:
            continue
        for draw, names in alike.items():
            summary = f"a rack draws {watts(draw.total)}, and {words} {watts(limit)}"
            is_over = exceeds(draw.total, limit)
            yield judge(rule, names, summary, [draw.how], remedy if is_over else None, draw=draw.total, limit=limit)
    yield from _rows(cluster, draws)
    yield from _supplies(cluster)


def _rating(cluster: Cluster, name: str) -> tuple[float, str] | None:
    """Returns a device's watts and its label in the calculation, or None if they are not known."""
    site, node_type = cluster.site, cluster.types.get(name)
    role = site.switches[name].role if name in site.switches else "node"
    if stated := cluster.equipment[name].power:
        return stated, role
    if not node_type:
        return _ASSUMED_WATTS[role], f"{role}, assumed"
    if node_type.gpu and node_type.gpu.server_watts and node_type.gpus == 8:
        return node_type.gpu.server_watts, f"node, as a DGX {node_type.gpu.name}"
    return None


def _draw(cluster: Cluster, devices: list[str]) -> _Draw:
    parts = Counter(filter(None, (_rating(cluster, name) for name in devices)))
    stated, topology = cluster.design.facility.optic, cluster.topology
    for link in (link for name in devices for link in topology.links_of(name)) if topology else ():
        speed = (topology and topology.speed_of(link)) or 400
        typical = next(
            (power for gbit, power in _OPTIC_WATTS_BY_GBIT.items() if speed <= gbit), 2 * _OPTIC_WATTS_BY_GBIT[800]
        )
        parts[(stated, "optic") if stated else (typical, f"optic at {speed:g}G, assumed")] += 1
    total = sum(power * count for (power, _), count in parts.items())
    how = " + ".join(
        f"{count} x {watts(power)} ({what})" for (power, what), count in sorted(parts.items(), reverse=True)
    )
    return _Draw(total, f"{how} = {watts(total)}")


def _rows(cluster: Cluster, draws: dict[str, _Draw]) -> Iterator[Judgement]:
    facility = cluster.design.facility
    if not (facility.row and facility.rows):
        yield not_reviewed(ROW, "`row` and `rows` under `facility`")
        return
    for row, patterns in facility.rows.items():
        racks = dict.fromkeys(rack for pattern in patterns for rack in expand_list(pattern))
        if racks.keys() - draws.keys():
            yield not_reviewed(ROW, "the draw of all its racks", [row])
            continue
        counts = Counter(draws[rack].total for rack in racks)
        total = sum(draw * count for draw, count in counts.items())
        how = " + ".join(f"{count_of(count, 'rack')} x {watts(draw)}" for draw, count in counts.items())
        remedy = "Move racks to another row." if exceeds(total, facility.row) else None
        summary = f"the row draws {watts(total)}, and its limit is {watts(facility.row)}"
        yield judge(ROW, [row], summary, [f"{how} = {watts(total)}"], remedy, draw=total, limit=facility.row)


def _supplies(cluster: Cluster) -> Iterator[Judgement]:
    facility, alike = cluster.design.facility, dict[tuple[int, int], list[str]]()
    for name in cluster.site.devices:
        node_type, stated = cluster.types.get(name), cluster.equipment[name].supplies
        default = node_type.gpu.server_supplies if node_type and node_type.gpu and node_type.gpus == 8 else None
        if supplies := (stated.count, stated.needed) if stated else default:
            alike.setdefault(supplies, []).append(name)
    if not alike or not facility.model_fields_set & {"feed", "feeds"}:
        yield not_reviewed(SUPPLIES, "`feeds` under `facility`" if alike else "`supplies` under `equipment`")
        return
    for (count, needed), names in alike.items():
        left = count - math.ceil(count / facility.feeds)
        feeds = next((number for number in range(2, count + 1) if count - math.ceil(count / number) >= needed), None)
        remedy = f"Spread its supplies over {feeds} feeds" if feeds else "Fit more supplies"
        yield judge(
            SUPPLIES,
            names,
            f"with a feed lost it has {left} power supplies, and full performance needs {needed}",
            [f"{count} - ceil({count} / {count_of(facility.feeds, 'feed')}) = {left}"],
            f"{remedy}, or accept that it slows down." if left < needed else None,
            left=left,
            needed=needed,
        )
