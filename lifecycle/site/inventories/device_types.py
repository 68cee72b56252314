"""Guesses the type of a device from the words in its role, operating system, name or group."""

import functools
import re
from typing import Literal

from lifecycle.site.tables import words_of

DeviceType = Literal["node", "leaf", "spine", "switch", "other"]
"""A `switch` may be a leaf, a spine or neither."""

_PLATFORMS = {"eos": "[cv]?eos|arista", "nxos": "nx-?os|nexus", "frr": "frr|cumulus|nvue", "infiniband": "infiniband"}
_SWITCH_SYSTEMS = (
    r"[cv]?eos|arista|nx ?os|nexus|frr|cumulus|nvue|nvos|onyx|mlnx ?os|junos|juniper|sonic|ios ?(x[er])?|"
    r"dellos|os (6|9|10)|aos ?cx|arubaos|procurve|comware|exos|voss|sr ?(os|linux)|vyos|routeros"
)
_OTHER_SYSTEMS = (
    r"windows|win (7|10|11|20\d\d)|powershell|esxi|pan ?os|fortios|fortigate|asa|pfsense|opnsense|big ?ip|tmos|"
    r"ontap|netapp|purity|onefs|truenas|opengear|openbmc|ixia"
)
_LINUX = r"linux|ubuntu|debian|rhel|red ?hat|centos|rocky|alma(linux)?|fedora|sles|(open)?suse|dgx ?os|flatcar"
_EQUIPMENT = (
    r"pdu|ups|psu|cdu|cooling|shelf|console|(terminal|serial) ?server|panel|patchpanel|firewall|router|"
    r"(load ?)?balancer|bmc|ipmi|i ?drac|i ?lo|redfish|appliance|chassis|enclosure|fanout|super ?spine|"
    r"printer|camera|sensor|access point|wireless|chiller|cooler|crac|crah|hvac|rdhx|heat exchanger|"
    r"air (conditioner|conditioning|handler)|(de)?humidifier|thermostat|genset|busway|busbar|rectifier|"
    r"transfer switch|power (strip|meter|supply|distribution)"
)
_FACILITY = (
    r"((diesel|backup|standby) )?generator|(.* )?(pump|cabinet|fan|battery|inverter|plc|ahu|modem)|"
    r"server rack|((energy|flow|water) )?meter|power"
)
"""These count only as a whole role: a `load generator` and a `rack server` are servers."""
_STORAGE = r"nas|san|filer|array|jbod|tape"
"""These count only in roles: Linux servers often have such names."""
_SERVERS = (
    r"server|srv|gpu|cpu|compute|worker|master|control|login|head(node)?|[dh]gx|hypervisor|bastion|workstation|"
    r"vm|bare ?metal|slurm|kube(rnetes)?|k 8 s|etcd"
)
_ANY_HOST = r"node|host|machine"
_SERVER_DETAILS = r"\d+|[a-z]{1,2}|nvl|sxm|pcie|plane|controller|tray|blade|sled|system|small|medium|large"
"""The words that may follow one of `_SERVERS` in a role, as in `DGX H100`."""
_TIERS = r"leaf|leaves|tor|top of rack|spine"
_OUTSIDE_THE_FABRIC = r"oob|mgmt|management|core|edge|access|aggregation|distribution|kvm"


@functools.lru_cache(maxsize=4096)
def _spaced(text: str) -> str:
    """Returns the words of `text` in lower case, with a space between them."""
    return " ".join(words_of(text.replace("ToR", "Tor")))


@functools.cache
def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(alternatives)})(e?s)?\b")


def _has(text: str, *alternatives: str) -> bool:
    return bool(_pattern(*alternatives).search(_spaced(text)))


def platform_in(text: str | None) -> str | None:
    """Returns our name of a switch platform, given the name that Ansible, NAPALM, Netmiko or NetBox uses."""
    return next(
        (platform for platform, pattern in _PLATFORMS.items() if re.search(rf"(?i)(?<![a-z])({pattern})", text or "")),
        None,
    )


@functools.lru_cache(maxsize=1024)
def type_of_system(system: str) -> DeviceType | None:
    if _has(system, _OTHER_SYSTEMS):
        return "other"
    if platform_in(system) or _has(system, _SWITCH_SYSTEMS):
        return "switch"
    return "node" if _has(system, _LINUX) else None


@functools.lru_cache(maxsize=1024)
def type_of_role(role: str) -> DeviceType | None:
    if _has(role, _STORAGE, _OTHER_SYSTEMS) or re.fullmatch(rf"({_FACILITY})s?", _spaced(role)):
        return "other"
    if _spaced(role) == "controller":
        return "node"
    device_type = _type_in(role)
    # The last word decides, so a `server lift` is not known to be a server.
    if device_type == "node" and not re.search(
        rf"\b({_SERVERS}|{_ANY_HOST})s?( ({_SERVER_DETAILS})s?)*$", _spaced(role)
    ):
        return None
    return device_type or ("switch" if _has(role, "network (device|equipment)", _SWITCH_SYSTEMS) else None)


def type_of_name(name: str) -> DeviceType | None:
    label = name.partition(".")[0]
    if device_type := _type_in(label):
        return device_type
    if _has(label, "fw|rtr"):
        return "other"
    return "switch" if _has(label, "sw") else None


@functools.lru_cache(maxsize=4096)
def type_of_group(group: str) -> DeviceType | None:
    """Returns the type of a group's members. `leaves` and `pdu_hosts` tell it, but `leaf1` may only be a location."""
    if (found := type_of_system(group)) in ("other", "switch") and not _has(group, "infiniband|frr|nexus"):
        return found
    if _type_in(group) == "node" and re.search(rf"\b({_SERVERS})s?( ({_ANY_HOST})s?)?$", _spaced(group)):
        return "node"
    stem = re.sub(rf" ({_ANY_HOST}|device|server)s?$", "", _spaced(group))
    if re.search(rf"\b({_EQUIPMENT}|{_TIERS}|switch)(e?s)?$", stem):
        return _type_in(stem)
    return "switch" if re.search(r"\bnetwork devices?$", _spaced(group)) else None


def is_switch_port(port: str) -> bool:
    return bool(re.match(r"(?i)swp\d|(fast|gigabit|ten\w*|hundred\w*)?ethernet ?\d|eth?\d+/\d|[gx]e-\d|et-\d", port))


def is_management_port(port: str) -> bool:
    return _has(port, "bmc|ipmi|i ?drac|i ?lo|oob|mgmt|management|console")


def _type_in(text: str) -> DeviceType | None:
    if _has(text, _EQUIPMENT):
        return "other"
    words = [match[1] for match in _pattern(_TIERS, _SERVERS, _ANY_HOST).finditer(_spaced(text))]
    tiers = [word for word in words if _has(word, _TIERS)]
    # The last word decides: a `gpu-leaf` is a leaf, and a `leaf1-server1` a server.
    if not _has(text, "switch") and not (tiers and tiers[-1] == words[-1]):
        return "node" if words else None
    if _has(text, _OUTSIDE_THE_FABRIC):
        return "other"
    if not tiers:
        return "switch"
    return "spine" if tiers[-1] == "spine" else "leaf"
