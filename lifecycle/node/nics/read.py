"""Reads NICs."""

import json
import os
import re
from typing import Any, Dict, List, Optional, Set, Tuple

from lifecycle.node.commands import run_to_end
from lifecycle.node.digests import sha256
from lifecycle.node.reading import Readings, UnreadableError, has_program, one_by_one, output_of, text_of

NIC_HALF_WRITTEN = "half written"


class NoDcbError(UnreadableError):
    pass


def nic_boot_paths(name: str) -> Dict[str, str]:
    unit, folder = "lifecycle-nic-" + name + ".service", "/etc/systemd/system/"
    device = "sys-subsystem-net-devices-" + name.replace("-", "\\x2d") + ".device"
    return {
        "settings": "/etc/lifecycle-nics/" + name + ".json",
        "program": "/etc/lifecycle-nics/" + name + ".py",
        "unit": folder + unit,
        "at_boot": folder + "multi-user.target.wants/" + unit,
        "with_device": folder + device + ".wants/" + unit,
    }


def nic_boot_digest(name: str) -> str:
    paths = nic_boot_paths(name)
    parts = [text_of(paths[part]) for part in ("program", "unit", "at_boot", "with_device")]
    return sha256(json.dumps(parts).encode())


def nic_at_boot(name: str) -> Dict[str, Any]:
    """Returns what is saved for boot. Its `settings` is None if nothing is, and a text if the files are damaged."""
    text = text_of(nic_boot_paths(name)["settings"])
    # The settings are the first to go and the last to be written.
    if not text and any(map(os.path.lexists, nic_boot_paths(name).values())):
        return {"settings": NIC_HALF_WRITTEN}
    try:
        saved: Dict[str, Any] = {"settings": None} if text is None else json.loads(text)
        if text is None or saved["digest"] == nic_boot_digest(name):
            return saved
    except (ValueError, KeyError, TypeError):
        pass
    return {"settings": "edited or disabled"}


def nic_boot_files(name: str) -> Dict[str, List[str]]:
    """Returns the parts that are there, each as `link` and its target, or as `file` and a character for each byte."""
    files = {}
    for part, path in nic_boot_paths(name).items():
        if os.path.islink(path):
            files[part] = ["link", os.readlink(path)]
        elif os.path.exists(path):
            with open(path, "rb") as stream:
                files[part] = ["file", stream.read().decode("latin-1")]
    return files


def dscp_map_text(pairs: Set[Tuple[int, int]]) -> str:
    """Returns pairs of DSCP and priority as text, like `0-7:0 8-15:1`."""
    runs: List[List[int]] = []
    for dscp, priority in sorted(pairs):
        if runs and runs[-1][1:] == [dscp - 1, priority]:
            runs[-1][1] = dscp
        else:
            runs.append([dscp, dscp, priority])
    return " ".join(("{0}:{2}" if run[0] == run[1] else "{0}-{1}:{2}").format(*run) for run in runs)


def nic_qos(name: str) -> Dict[str, Any]:
    if has_program("mlnx_qos"):
        return _qos_from_mlnx_qos(_qos_tool_output("mlnx_qos", "-i", name))
    if not has_program("dcb"):
        raise NoDcbError("neither mlnx_qos nor iproute2's dcb is installed")
    try:
        pfc, app = (json.loads(_qos_tool_output("dcb", "-j", part, "show", "dev", name)) for part in ("pfc", "app"))
        pairs = {(dscp, priority) for dscp, priority in app.get("dscp_prio", ())}
        paused = [priority for priority, is_on in enumerate(pfc["prio_pfc"]) if is_on]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UnreadableError("the output of dcb is not understood") from None
    # A driver trusts DSCP as long as there is an entry for one.
    return {"trust": "dscp" if pairs else "pcp", "dscp_map": dscp_map_text(pairs), "pfc": paused}


def _qos_tool_output(*argv: str) -> str:
    done = run_to_end(argv, 10, UnreadableError)
    if done.status:
        output = " ".join((done.output + done.errors).split())[-200:]
        if "not supported" in output:
            raise NoDcbError(f"the NIC does not support DCB ({argv[0]}: {output})")
        raise UnreadableError(argv[0] + " failed: " + output)
    return done.output


def _qos_from_mlnx_qos(text: str) -> Dict[str, Any]:
    trust = re.search(r"Priority trust state: *(\w+)", text)
    enabled = re.search(r"(?m)^\s*enabled((?:[ \t]+[01]){8})\s*$", text)
    if not trust or not enabled:
        raise UnreadableError("mlnx_qos shows no trust state or no PFC configuration")
    if trust.group(1) not in ("pcp", "dscp"):
        raise NoDcbError("the NIC does not support DCB's trust state")
    rows = re.findall(r"prio:(\d) dscp:([\d,]+)", text)
    pairs = {(int(dscp), int(priority)) for priority, listed in rows for dscp in listed.split(",") if dscp}
    return {
        "trust": trust.group(1),
        "dscp_map": dscp_map_text(pairs) if pairs or trust.group(1) == "pcp" else None,
        "pfc": [priority for priority, flag in enumerate(enabled.group(1).split()) if flag == "1"],
        "by_firmware": "DCBX mode: Firmware controlled" in text,
    }


def nic_marking_files(name: str) -> Dict[str, str]:
    """Returns the driver's files for the markings of RoCE packets. A NIC without an RDMA device has none."""
    net = "/sys/class/net/" + name
    devices = os.listdir(net + "/device/infiniband") if os.path.isdir(net + "/device/infiniband") else []
    if not devices:
        return {}
    port = int(text_of(net + "/dev_port") or 0) + 1
    return {
        "traffic_class": f"/sys/class/infiniband/{min(devices)}/tc/{port}/traffic_class",
        "cnp_dscp": net + "/ecn/roce_np/cnp_dscp",
        "cnp_priority": net + "/ecn/roce_np/cnp_802p_prio",
    }


def _marking_in(field: str, text: Optional[str]) -> Any:
    found = re.search(r"Global tclass=(\d+)" if field == "traffic_class" else r"(\d+)", text or "")
    return int(found.group(1)) if found else "not set" if field == "traffic_class" and text is not None else None


def nic_links() -> Dict[str, Any]:
    return {link["ifname"]: link for link in _ip_answer("-details", "link", "show")}


def _ip_answer(*arguments: str) -> Any:
    try:
        return json.loads(output_of(["ip", "-j", *arguments]))
    except ValueError:
        raise UnreadableError("the output of ip is not understood") from None


def nic_live(name: str, links: Dict[str, Any]) -> Optional[Dict[str, Any]]:
    if name not in links:
        return None
    live = {field: _marking_in(field, text_of(path)) for field, path in nic_marking_files(name).items()}
    try:
        live.update(nic_qos(name))
    except NoDcbError as error:
        live["no_dcb"] = str(error)
    return dict(live, mtu=links[name]["mtu"])


def read_nics(keys: Dict[str, Any], snapshot: bool) -> Readings:
    links = nic_links()
    ours = _links_of_session(links) if snapshot else set()

    def read(name: str) -> Dict[str, Any]:
        reading: Dict[str, Any] = {"live": nic_live(name, links), "boot": nic_at_boot(name), "carries_us": name in ours}
        if isinstance(reading["boot"]["settings"], str):
            reading["boot_files"] = nic_boot_files(name)
        return dict(
            reading,
            known_maps=keys[name] or [],
            largest_mtu=links.get(name, {}).get("max_mtu"),
            mtus_above=nic_mtus_above(name, links),
        )

    return one_by_one(keys, read)


def nic_mtus_above(name: str, links: Dict[str, Any]) -> Dict[str, int]:
    """Returns the MTUs of the VLANs on the NIC. The kernel lowers them with the NIC's, and never raises them."""
    stacked = (link for link in links.values() if link.get("linkinfo", {}).get("info_kind") in ("vlan", "macvlan"))
    return {link["ifname"]: link["mtu"] for link in stacked if link.get("link") == name}


def _links_of_session(links: Dict[str, Any]) -> Set[str]:
    """Returns the links that carry our SSH session, with those below them in a VLAN, bond or bridge."""
    client, _, server, _ = (field.partition("%")[0] for field in _ssh_connection())
    found = {route["dev"] for route in _ip_answer("route", "get", client, "from", server)}
    for link in _ip_answer("address", "show"):
        if any(address.get("local") == server for address in link["addr_info"]):
            found.add(link["ifname"])
    while True:
        below = {name for name, link in links.items() if link.get("master") in found}
        below.update(links[name]["link"] for name in found if links.get(name, {}).get("link"))
        if below <= found:
            return found
        found |= below


def _ssh_connection() -> List[str]:
    """Returns the words of $SSH_CONNECTION from the nearest parent process that has it, since sudo clears it."""
    pid = str(os.getpid())
    while pid != "0":
        found = re.search(r"(?:^|\0)SSH_CONNECTION=(\S+ \d+ \S+ \d+)", text_of("/proc/" + pid + "/environ") or "")
        if found:
            return found.group(1).split()
        parent = re.search(r"PPid:\s*(\d+)", text_of("/proc/" + pid + "/status") or "")
        pid = parent.group(1) if parent else "0"
    raise UnreadableError("SSH_CONNECTION is not set, so the NIC that carries this session is not known")
