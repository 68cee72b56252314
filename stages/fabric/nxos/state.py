"""Parses NX-OS's version, BGP peers, routes, neighbours and ports, from JSON or from the CLI's text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.stages.fabric.driver import Neighbour, PortState
from lifecycle.stages.fabric.nxos.dialect import full_port_name

Answer = str | Mapping[str, Any]

_PORT = r"(?:Eth|mgmt|Po|Lo|Vlan|nve)[a-z-]*\d[\d/.]*"
# A long address or name has a line to itself.
_PEER_ROW = re.compile(r"^([\da-f:.]+|Eth\S+)\s+4 +[\d.]+\s+(?:\d+ +){5}\S+ +(\S.*?)\s*$", re.MULTILINE)
_NEIGHBOUR_ROW = re.compile(rf"^(\S+?)\s*({_PORT}) +\d+ +(?:[A-Z]+ +)?(\S.*?)\s*$", re.MULTILINE)
_NOT_SENT = (None, "", "null", "not advertised")
_MAC = re.compile(r"([\da-f]{4}\.){2}[\da-f]{4}")
_ERROR_COLUMNS = {"FCS-Err": "eth_fcs_err", "Rcv-Err": "eth_rcv_err", "Xmit-Err": "eth_xmit_err"}


def version(answer: Answer) -> str:
    """Returns the version in `show version`. Raises TargetError if it has none."""
    found = _fact(answer, r"(?:NXOS|system): +version (\S+)", "nxos_ver_str", "sys_ver_str", "kickstart_ver_str")
    if found is None:
        raise TargetError("`show version` names no version of NX-OS")
    return found


def serial(answer: Answer) -> str | None:
    """Returns the serial number in `show version`, or None."""
    return _fact(answer, r"Processor Board ID (\S+)", "proc_board_id")


def bgp_states(answer: Answer) -> dict[str, str]:
    """Returns each peer's state. A peer outside the default VRF is named like `10.0.0.1 vrf red`."""
    if isinstance(answer, str):
        first, *parts = re.split(r"BGP summary information for VRF ([^\s,]+)", answer)
        tables = zip(["default", *parts[::2]], [first, *parts[1::2]], strict=True)
        # In place of this state, the table has the number of prefixes.
        peers = [
            (vrf, peer, "Established" if state.isdigit() else state)
            for vrf, table in tables
            for peer, state in _PEER_ROW.findall(table)
        ]
    else:
        peers = [
            (vrf["vrf-name-out"], peer["neighborid"], peer["state"])
            for vrf in _rows(answer, "vrf")
            for peer in _rows(vrf, "neighbor")
        ]
    states: dict[str, str] = {}
    for vrf, peer, found in peers:
        name = full_port_name(peer) + ("" if vrf == "default" else f" vrf {vrf}")
        # A peer is listed for each address family, and counts as up only if it is in all.
        if states.get(name, "Established") == "Established":
            states[name] = found
    return states


def next_hops(address: str, table: Mapping[str, Any]) -> set[str]:
    """Returns the next hops that the host route uses. A wider route, such as the default, does not count."""
    routes = (route for route in _rows(table, "prefix") if route["ipprefix"] == f"{address}/32")
    used = (path for route in routes for path in _rows(route, "path") if str(path.get("ubest")).lower() == "true")
    return {path.get("ipnexthop") or full_port_name(path["ifname"]) for path in used}


def neighbours(answer: Answer) -> dict[str, list[Neighbour]]:
    """Returns the neighbours by port, from `show lldp neighbors` with or without `detail`."""
    rows = _neighbours_in_text(answer) if isinstance(answer, str) else _rows(answer, "nbor", "nbor_detail")
    found: dict[str, list[Neighbour]] = {}
    for row in rows:
        device = row["chassis_id"] if row.get("sys_name") in _NOT_SENT else row["sys_name"]
        port, described = str(row["port_id"]), row.get("port_desc")
        # lldpd identifies ports by MAC address unless told otherwise, and then names them in the description.
        if _MAC.fullmatch(port) and described not in _NOT_SENT and " " not in str(described):
            port = str(described)
        found.setdefault(full_port_name(row["l_port_id"]), []).append(Neighbour(str(device), port))
    return found


def links(status: str) -> dict[str, PortState]:
    """Returns each port's state and negotiated speed, from the text of `show interface status`."""
    found, column = {}, None
    for row in status.splitlines():
        if re.match(r"Port +Name +Status ", row):
            column = row.index("Status")
        elif column and (port := re.match(rf"({_PORT}) ", row)):
            # By column, because a description can hold any word.
            word, _, _, speed, *_ = [*row[column:].split(), "", "", ""]
            rate = re.fullmatch(r"(?:a-)?([\d.]+)(G?)", speed)
            gbps = float(rate[1]) / (1 if rate[2] else 1000) if rate else None
            found[full_port_name(port[1])] = PortState(word == "connected", gbps)
    if not found:
        raise TargetError("`show interface status` lists no port")
    return found


def errors(answer: Answer) -> dict[str, int]:
    """Returns each port's error count, from `show interface counters errors`, which has several tables."""
    counters: dict[str, dict[str, int]] = {}
    for row in _error_rows(answer) if isinstance(answer, str) else _rows(answer, "interface"):
        known = {key: int(row[key]) for key in _ERROR_COLUMNS.values() if str(row.get(key)).isdigit()}
        counters.setdefault(full_port_name(row["interface"]), {}).update(known)
    # A bad checksum can count as a receive error as well.
    return {
        port: max(counts.get("eth_rcv_err", 0), counts.get("eth_fcs_err", 0)) + counts.get("eth_xmit_err", 0)
        for port, counts in counters.items()
        if counts
    }


def pauses(answer: Answer) -> dict[str, int]:
    """Returns each port's PFC frames in both directions, from `show interface priority-flow-control`."""
    if isinstance(answer, str):
        rows = re.findall(rf"^({_PORT}) .* (\d+) +(\d+)\s*$", answer, re.MULTILINE)
    else:
        rows = [(row["if_name_str"], row["rx-stats"], row["tx-stats"]) for row in _rows(answer, "pfc_interface")]
    return {full_port_name(port): int(received) + int(sent) for port, received, sent in rows}


def _rows(answer: Any, *tables: str) -> Iterator[Any]:
    """Yields the rows of these tables at any depth, because releases nest them differently.

    A table with one row is not a list.
    """
    for table in answer if isinstance(answer, list) else [answer]:
        for key, value in table.items() if isinstance(table, Mapping) else ():
            if key.startswith("ROW_") and key.removeprefix("ROW_") in tables:
                yield from value if isinstance(value, list) else [value]
            elif key.startswith(("TABLE_", "ROW_")):
                yield from _rows(value, *tables)


def _fact(answer: Answer, pattern: str, *keys: str) -> str | None:
    if isinstance(answer, str):
        return found[1] if (found := re.search(pattern, answer)) else None
    return next((str(answer[key]).split()[0] for key in keys if answer.get(key)), None)


def _neighbours_in_text(text: str) -> Iterator[dict[str, str]]:
    labels = {
        "Port id": "port_id",
        "Local Port id": "l_port_id",
        "Port Description": "port_desc",
        "System Name": "sys_name",
    }
    table, *entries = re.split(r"^Chassis id: ", text, flags=re.MULTILINE)
    for device, port, far_port in _NEIGHBOUR_ROW.findall(table):
        yield {"chassis_id": device, "l_port_id": port, "port_id": far_port}
    for entry in entries:
        chassis, *lines = entry.splitlines()
        fields = (line.partition(": ") for line in reversed(lines))
        yield {"chassis_id": chassis.strip()} | {
            labels[key]: value.strip() for key, _, value in fields if key in labels
        }


def _error_rows(text: str) -> Iterator[dict[str, str]]:
    columns: list[str] = []
    for first, *rest in filter(None, map(str.split, text.splitlines())):
        if first == "Port":
            columns = [_ERROR_COLUMNS.get(name, name) for name in rest]
        elif re.fullmatch(_PORT, first):
            yield {"interface": first, **dict(zip(columns, rest, strict=False))}
