"""Derives each switch's intent from the fabric's topology."""

from collections.abc import Sequence

from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.site import Site
from lifecycle.stages.fabric.driver import Platform
from lifecycle.stages.fabric.intent import Buffers, Ecn, Link, Lossless, Routing, SwitchIntent
from lifecycle.stages.fabric.model import FabricFile
from lifecycle.stages.fabric.platforms import platform_named
from lifecycle.stages.fabric.problems import Problems
from lifecycle.stages.fabric.roce_model import Roce
from lifecycle.stages.fabric.tenants import Tenancy, acls_by_leaf
from lifecycle.stages.fabric.topology import Topology, build_topology


def switch_intents(site: Site) -> dict[str, SwitchIntent]:
    """Returns the intent of each switch, spines first. Raises FabricError."""
    return site.once(_derive)


def _derive(site: Site) -> dict[str, SwitchIntent]:
    topology = build_topology(site)
    fabric = topology.intent
    asns = {switch: router.asn for switch, router in topology.routers.items()}
    has_ports, has_routing = "ports" in fabric.manage, "routing" in fabric.manage
    tenancy = topology.tenancy if "acls" in fabric.manage else Tenancy()
    acls = acls_by_leaf(tenancy, topology.links, fabric.rail_network, owns_links=has_ports)
    lines = _own_lines(site, fabric) if "lines" in fabric.manage else {}
    behind = {} if set(fabric.manage) == {"qos"} else _nodes_behind(topology)
    intents = {}
    for name, switch in sorted(site.switches.items(), key=lambda item: item[1].role != "spine"):
        links = topology.links_of(name)
        intents[name] = SwitchIntent(
            name,
            switch.role,
            links,
            fabric.mtu if has_ports else None,
            Routing(asns[name], str(topology.routers[name].loopback), asns) if has_routing else None,
            _lossless(fabric, platform_named(switch.platform), links),
            acls=acls.get(name, ()),
            lines=lines.get(name, ()),
            behind=tuple(behind.get(name, ())),
        )
    return intents


def _own_lines(site: Site, fabric: FabricFile) -> dict[str, list[str]]:
    problems, lines = Problems(site), dict[str, list[str]]()
    for key, entry_lines in fabric.lines.items():
        try:
            for switch in _selected_switches(site, key):
                lines.setdefault(switch, []).extend(entry_lines)
        except ProblemError as error:
            problems.add(["lines", key], error.cause, error.suggestion)
    problems.raise_any()
    return lines


def _selected_switches(site: Site, key: str) -> list[str]:
    """Returns the switches that a key under `lines` selects. Raises ProblemError."""
    advice = "Write `leaf`, `spine`, or a group or range of switches."
    if key in ("leaf", "spine"):
        switches = [name for name, switch in site.switches.items() if switch.role == key]
    else:
        try:
            switches = [name for name in site.select_devices(key) if name in site.switches]
        except ProblemError as error:
            raise ProblemError(error.cause, advice) from None
    if not switches:
        raise ProblemError(f"{key!r} matches no switch", advice)
    if len(platforms := sorted({site.switches[name].platform for name in switches})) > 1:
        cause = f"these lines would go to both {' and '.join(platforms)}, which differ in syntax"
        raise ProblemError(cause, "Give the switches of each platform a group, and each group its lines.")
    return switches


def _lossless(fabric: FabricFile, platform: Platform, links: Sequence[Link]) -> Lossless | None:
    roce = fabric.roce
    if roce is None or "qos" not in fabric.manage or not platform.has_pfc:
        return None
    has_ports = "ports" in fabric.manage
    return Lossless(
        dscp=roce.dscp,
        priority=roce.priority,
        cnp_dscp=roce.cnp_dscp,
        cnp_queue=_cnp_queue(roce),
        ecn=Ecn(roce.ecn.min, roce.ecn.max, roce.ecn.probability),
        bandwidth=roce.bandwidth,
        watchdog_ms=roce.watchdog,
        buffers=Buffers(roce.buffers.size, roce.buffers.pause, roce.buffers.resume) if roce.buffers else None,
        mtu=fabric.mtu,
        ports=[link.a.port for link in links] if has_ports else (),
        names={key: name for key, name in roce.names.items() if key in platform.policy_names},
        stated=None if has_ports else stated_qos(fabric, roce),
    )


def _cnp_queue(roce: Roce) -> int | None:
    return roce.cnp_queue or (roce.cnp_priority if "cnp_priority" in roce.model_fields_set else None)


def stated_qos(fabric: FabricFile, roce: Roce) -> frozenset[str]:
    """Returns the keys of `Lossless.stated` that fabric.yaml sets."""
    keys = roce.model_fields_set & {"dscp", "priority", "cnp_dscp", "bandwidth", "watchdog"}
    keys |= {f"ecn.{key}" for key in roce.ecn.model_fields_set} | (fabric.model_fields_set & {"mtu"})
    optional = {"cnp_queue": _cnp_queue(roce), "buffers": roce.buffers}
    return frozenset(keys | {key for key, value in optional.items() if value})


def _nodes_behind(topology: Topology) -> dict[str, dict[str, None]]:
    """Returns, for each switch, the nodes that lose a rail with it.

    A spine has those of the leaves that have no other spine.
    """
    behind: dict[str, dict[str, None]] = {}
    spines: dict[str, set[str]] = {}
    for leaf, far, rail in topology.links:
        if rail is None:
            spines.setdefault(leaf.device, set()).add(far.device)
        else:
            behind.setdefault(leaf.device, {})[far.device] = None
    for name, (spine, *others) in spines.items():
        if not others:
            behind.setdefault(spine, {}).update(behind.get(name, {}))
    return behind
