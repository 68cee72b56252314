"""Parses the output of FRR, lldpd and iproute2."""

import json
import re
from typing import Any

from lifecycle.stages.fabric.driver import Neighbour, PortState

_AGE = re.compile(r"(\d+) days?, (\d+):(\d+):(\d+)")


def bgp_states_in(text: str) -> dict[str, str]:
    """Returns each peer's state, from the JSON of a BGP summary or of `show bgp neighbors`.

    Without BGP, FRR prints a sentence instead of JSON.
    """
    return _states_under(json.loads(text)) if text.lstrip().startswith("{") else {}


def _states_under(tree: dict[str, Any]) -> dict[str, str]:
    states: dict[str, str] = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            state = value.get("bgpState") or value.get("state")
            states |= {name: state} if state else _states_under(value)
    return states


def neighbours_in(text: str) -> dict[str, list[Neighbour]]:
    """Returns the neighbours by port, from `lldpcli -f json0 show neighbors`."""
    found: dict[str, list[Neighbour]] = {}
    for table in json.loads(text)["lldp"]:
        for entry in table.get("interface", ()):
            chassis, port = entry["chassis"][0], entry["port"][0]
            name = (chassis.get("name") or chassis["id"])[0]["value"]
            # lldpd identifies ports by MAC address unless told otherwise, and then names them in the description.
            label = port.get("descr", port["id"]) if port["id"][0].get("type") == "mac" else port["id"]
            found.setdefault(entry["name"], []).append(
                Neighbour(name, label[0]["value"], _seconds(entry.get("age", "")))
            )
    return found


def _seconds(age: str) -> float | None:
    if not (match := _AGE.fullmatch(age)):
        return None
    days, hours, minutes, seconds = map(int, match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def port_state(link: dict[str, Any]) -> PortState:
    """Returns a port's state from its entry in `ip -json -stats link show`, plus the agent's `speed` in Mb/s."""
    counters = link.get("stats64")
    return PortState(
        is_up={"UP", "LOWER_UP"} <= set(link["flags"]) and "NO-CARRIER" not in link["flags"],
        speed_gbps=link["speed"] / 1000 if link["speed"] > 0 else None,
        mtu=link["mtu"],
        errors=counters["rx"]["errors"] + counters["tx"]["errors"] if counters else None,
    )
