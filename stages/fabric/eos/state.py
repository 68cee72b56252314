"""Parses EOS's BGP peers, routes, neighbours and ports. Each function takes JSON or the CLI's text."""

import re
from collections.abc import Iterator
from typing import Any

from lifecycle.stages.fabric.driver import Neighbour, PortState
from lifecycle.stages.fabric.eos.dialect import full_port_name

_PEER_ROW = re.compile(r"(\S+)\s+4 +[\d.]+(?: +\d+){4} +\S+ +(\S+)")
_NEIGHBOUR_ROW = re.compile(r"^([A-Z][a-z]\d[\d/]*) +(\S+) +(\S.*?) +\d+ *$", re.MULTILINE)


def bgp_states(*summaries: Any) -> dict[str, str]:
    """Returns each peer's state.

    A session is up if any address family says so. Outside the default VRF, a peer is named like `10.0.0.1 vrf red`.
    """
    states: dict[str, str] = {}
    for vrf, address, state in (row for summary in summaries for row in _peers(summary)):
        peer = address if vrf == "default" else f"{address} vrf {vrf}"
        if states.get(peer) != "Established":
            states[peer] = state
    return states


def _peers(summary: Any) -> Iterator[tuple[str, str, str]]:
    if isinstance(summary, str):
        _, *parts = re.split(r"BGP summary information for VRF (\S+)", summary)
        for vrf, table in zip(parts[::2], parts[1::2], strict=True):
            for address, state in _PEER_ROW.findall(table):
                yield vrf, address, "Established" if state.startswith("Estab") else state
    elif summary is not None:
        for vrf, table in summary["vrfs"].items():
            yield from ((vrf, address, peer["peerState"]) for address, peer in table.get("peers", {}).items())


def ports_towards(address: str, table: Any) -> set[str]:
    """Returns the ports of the host route to the address. A wider route, such as the default, does not count."""
    route = table["vrfs"].get("default", {}).get("routes", {}).get(f"{address}/32", {})
    return {via["interface"] for via in route.get("vias", ()) if "interface" in via}


def neighbours(detail: Any, now: float) -> dict[str, list[Neighbour]]:
    """Returns the LLDP neighbours by port. `now` is the time on the switch's clock."""
    found: dict[str, list[Neighbour]] = {}
    if isinstance(detail, str):
        for port, device, far_port in _NEIGHBOUR_ROW.findall(detail):
            found.setdefault(full_port_name(port), []).append(Neighbour(device, far_port))
        return found
    for port, table in detail["lldpNeighbors"].items():
        for neighbour in table["lldpNeighborInfo"]:
            far = neighbour["neighborInterfaceInfo"]
            label = far.get("interfaceId_v2") or far["interfaceId"].strip('"')
            # lldpd identifies ports by MAC address unless told otherwise, and then names them in the description.
            if far.get("interfaceIdType") == "macAddress":
                label = far.get("interfaceDescription") or label
            heard = neighbour.get("neighborDiscoveryTime")
            age = max(0.0, now - heard) if heard else None
            found.setdefault(port, []).append(
                Neighbour(neighbour.get("systemName") or neighbour["chassisId"], label, age)
            )
    return found


def ports(interfaces: Any, pfc_counters: Any) -> dict[str, PortState]:
    """Returns each port's state. `pfc_counters` is None on a switch that has none."""
    if isinstance(interfaces, str):
        return _ports_in_status_table(interfaces)
    pauses = pfc_counters.get("interfaceCounters", {}) if pfc_counters else {}
    return {
        name: PortState(
            port["lineProtocolStatus"] == "up",
            port.get("bandwidth", 0) / 1e9 or None,
            port.get("mtu"),
            _total(port.get("interfaceCounters", {}), "totalInErrors", "totalOutErrors"),
            _total(pauses.get(name, {}), "rxFrames", "txFrames"),
        )
        for name, port in interfaces["interfaces"].items()
    }


def _total(counters: dict[str, int], *names: str) -> int | None:
    return sum(counters[name] for name in names) if all(name in counters for name in names) else None


def _ports_in_status_table(text: str) -> dict[str, PortState]:
    header, *rows = text.strip().splitlines()
    found = {}
    for row in rows:
        # By column, because a description can hold any word.
        status, *rest = row[header.index("Status") :].split() or [""]
        if status and not row.startswith(("-", " ")):
            speeds = (re.fullmatch(r"(?:a-)?([\d.]+)([GM])", word) for word in rest)
            gbps = next((float(speed[1]) / (1 if speed[2] == "G" else 1000) for speed in speeds if speed), None)
            found[full_port_name(row.split()[0])] = PortState(status == "connected", gbps)
    return found
