"""Sets a running NIC, for an apply and at every boot."""

import json
import re
import sys
import time
from typing import Any, Dict, Set, Tuple

from lifecycle.node.changes import NotWrittenError, run_tool
from lifecycle.node.nics.read import nic_boot_paths, nic_links, nic_live, nic_marking_files, nic_qos
from lifecycle.node.reading import UnreadableError, has_program

SECONDS_FOR_DRIVER = 60


def dscp_pairs(text: str) -> Set[Tuple[int, int]]:
    runs = re.findall(r"(\d+)(?:-(\d+))?:(\d)", text)
    return {(dscp, int(priority)) for low, high, priority in runs for dscp in range(int(low), int(high or low) + 1)}


def nic_differences(settings: Dict[str, Any], live: Dict[str, Any]) -> Dict[str, Any]:
    """Returns the settings that differ. A NIC without an RDMA device has no markings to set."""
    if "no_dcb" in live:
        raise NotWrittenError(live["no_dcb"])
    return {field: value for field, value in settings.items() if live.get(field, value) != value}


def set_nic(name: str, differing: Dict[str, Any]) -> None:
    by_mlnx_qos = has_program("mlnx_qos")
    if "mtu" in differing:
        run_tool("ip", "link", "set", "dev", name, "mtu", str(differing["mtu"]))
    if "trust" in differing and by_mlnx_qos:
        run_tool("mlnx_qos", "-i", name, "--trust", differing["trust"])
    if "dscp_map" in differing:
        set_dscp_map(name, dscp_pairs(differing["dscp_map"]), by_mlnx_qos)
    if "pfc" in differing:
        flags = [priority in differing["pfc"] for priority in range(8)]
        if by_mlnx_qos:
            run_tool("mlnx_qos", "-i", name, "--pfc", ",".join(str(int(flag)) for flag in flags))
        else:
            words = ("{}:{}".format(priority, "on" if flag else "off") for priority, flag in enumerate(flags))
            run_tool("dcb", "pfc", "set", "dev", name, "prio-pfc", *words)
    for field, path in nic_marking_files(name).items():
        if field in differing:
            with open(path, "w") as stream:
                stream.write("{}\n".format(-1 if differing[field] == "not set" else differing[field]))


def set_dscp_map(name: str, wanted: Set[Tuple[int, int]], by_mlnx_qos: bool) -> None:
    """Sets the map. It adds entries before it deletes any, since trust falls back to PCP when none is left.

    Some drivers replace an entry and some add a second one, so the map is read again in between.
    """
    for action in ("add", "del"):
        present = dscp_pairs(nic_qos(name)["dscp_map"] or "")
        pairs = sorted(wanted - present if action == "add" else present - wanted)
        if by_mlnx_qos:
            for pair in pairs:
                run_tool("mlnx_qos", "-i", name, "--dscp2prio", "{},{},{}".format(action.replace("add", "set"), *pair))
        elif pairs:
            run_tool("dcb", "app", action, "dev", name, "dscp-prio", *("{}:{}".format(*pair) for pair in pairs))


def restore_nic(name: str) -> None:
    """Applies the saved settings at boot. It retries, since the NIC and its RDMA device may appear late."""
    with open(nic_boot_paths(name)["settings"]) as stream:
        saved = json.load(stream)
    deadline = time.monotonic() + SECONDS_FOR_DRIVER
    while True:
        try:
            live = nic_live(name, nic_links())
            if live is None:
                raise NotWrittenError("there is no such NIC")
            set_nic(name, nic_differences(saved["settings"], live))
            if saved["marks_rdma"] and "traffic_class" not in live:
                raise NotWrittenError("it has no RDMA device")
            return
        except (OSError, NotWrittenError, UnreadableError) as error:
            if time.monotonic() > deadline:
                sys.exit(f"{name}: {error}")
            time.sleep(1)
