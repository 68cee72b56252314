"""EOS's config syntax: which lines replace each other, how they are undone, and what is left out as a default."""

import re

from lifecycle.stages.fabric.vendor_config.dialect import Dialect, Setting
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree

PFC = "priority-flow-control"
WATCHDOG = f"{PFC} pause watchdog"
MOST_PATHS = 64
_MAP = re.compile(r"(qos map (?:dscp|traffic-class|cos|exp)) ((?:\d{1,2}(?:-\d{1,2})?[ ,])+)(to .*)")
_PORT = re.compile(r"([a-z-]+) ?(\d[\d/.]*)", re.IGNORECASE)
_PORT_TYPES = ("Ethernet", "Management", "Loopback", "Port-Channel", "Vlan")
_ECN = (
    r"random-detect ecn minimum-threshold (?P<min>\d+ \w+) maximum-threshold (?P<max>\d+ \w+)"
    r" max-mark-probability (?P<probability>\d+)(?: weight (?P<weight>\d+))?"
)
# Some releases print these, and others do not.
_QOS_DEFAULTS = re.compile(rf"priority strict|{PFC} priority \d drop|no {PFC}|{WATCHDOG}")
_DOTTED_ASN = re.compile(r"(^router bgp| remote-as) (\d+)\.(\d+)$")
_OUR_PATHS = re.compile(rf"^(maximum-paths {MOST_PATHS}) ecmp (?:{MOST_PATHS}|128)$")
_BGP_DEFAULTS = ("bgp bestpath as-path multipath-relax", "bgp default ipv4-unicast", "bgp log-neighbor-changes")


def _valued(within: str, *keywords: str) -> list[Setting]:
    return [Setting(keyword, within, f"{keyword} (?P<value>.+)", f"no {keyword}") for keyword in keywords]


def _of_neighbour(*keywords: str) -> list[Setting]:
    return [
        Setting(
            f"neighbor {{peer}} {keyword}",
            "router",
            rf"neighbor (?P<peer>\S+) {keyword} (?P<value>.+)",
            f"no neighbor {{peer}} {keyword}",
        )
        for keyword in keywords
    ]


def _of_queues(within: str) -> list[Setting]:
    return [
        Setting("ecn", within, _ECN, "no random-detect ecn"),
        Setting("priority", within, "no priority", "priority strict"),
        Setting("bandwidth", within, r"bandwidth percent (?P<value>\d+)", "no bandwidth percent", is_share=True),
        Setting("pfc", within, f"{PFC} (?P<value>on)", f"no {PFC}"),
        Setting(
            "pfc priority {n}", within, rf"{PFC} priority (?P<n>\d) (?P<value>no-drop)", f"{PFC} priority {{n}} drop"
        ),
        # `no qos trust` is a mode of its own.
        Setting("qos trust", within, r"qos trust (?P<value>\w+)|no qos trust", "default qos trust"),
        *_valued(within, "qos cos", "qos dscp", "shape rate", "bandwidth guaranteed", f"{WATCHDOG} port timer"),
    ]


class Eos(Dialect):
    """The config syntax of EOS."""

    hier_config_platform = "ARISTA_EOS"
    indent = "   "
    order = (
        *("(no )?ip routing", "vrf ", "vlan ", "qos map", "ip access-list", "qos profile", ""),
        *("interface ", "router "),
    )
    opens = (
        r"(interface|router|address-family|class|class-map|policy-map|route-map|ip access-list|qos profile"
        r"|(uc-|mc-)?tx-queue) "
    )
    protected = (
        *Dialect.protected,
        *("role", "system control-plane", "control-plane", "policy-map type copp", "class-map type copp"),
        *("policy-map type control-plane", "class-map type control-plane"),
    )
    not_config = (
        *Dialect.not_config,
        *("comment", "cli", "ping", "traceroute", "telnet", "tcpdump", "watch", "zerotouch", "disable", "logout"),
        *("quit", "erase", "rename", "mkdir", "rmdir", "more", "dir"),
    )
    settings = (
        Setting("router bgp", "", r"router bgp (?P<asn>[\d.]+)", replaces=False),
        Setting("ip routing", "", "(?:no )?ip routing"),
        Setting(
            "dscp {dscp} class",
            "",
            r"qos map dscp (?P<dscp>\d+) to traffic-class (?P<value>\d)(?: drop-precedence (?P<drop_precedence>\d))?",
        ),
        Setting("class {tc} queue", "", r"qos map traffic-class (?P<tc>\d) to tx-queue (?P<value>\d)"),
        Setting("watchdog", "", rf"{WATCHDOG} default timeout (?P<seconds>\S+)", f"no {WATCHDOG} default timeout"),
        Setting("watchdog action", "", rf"{WATCHDOG} action (?P<value>\S+)", f"no {WATCHDOG} action"),
        *_valued("", "hostname"),
        Setting("switchport", "interface", "(?:no )?switchport", order=-1),
        Setting("shutdown", "interface", "(?:no )?shutdown", order=2),
        # A port loses its address when its VRF changes.
        Setting("vrf", "interface", r"vrf (?P<value>\S+)", "no vrf", resets=True),
        Setting("ip address", "interface", r"ip address (?P<value>[\d.]+/\d+)", "no ip address", order=1),
        Setting("acl {way}", "interface", r"ip access-group (?P<value>\S+) (?P<way>in|out)"),
        Setting("service-profile", "interface", r"service-profile (?P<value>\S+)"),
        Setting("channel-group", "interface", r"channel-group (?P<value>.+)", "no channel-group", replaces=False),
        *_valued("interface", "description", "mtu", "speed", "load-interval", "switchport mode"),
        *_valued("interface", "switchport access vlan", "switchport trunk allowed vlan"),
        *_of_queues("interface"),
        *_of_queues("qos"),
        Setting("rule {number}", "ip", r"(?P<number>\d+) (?P<value>.+)", "no {number}", replaces=False),
        # Removing a peer group takes its settings with it.
        Setting("peer group {group}", "router", r"neighbor (?P<group>\S+) peer group", order=-1, undo_last=True),
        Setting("neighbor {peer} activate", "router", r"(?:no )?neighbor (?P<peer>\S+) activate",
                "default neighbor {peer} activate"),
        *_of_neighbour("peer group", "remote-as", "description", "maximum-routes", "password", "timers"),
        *_of_neighbour("update-source", "ebgp-multihop"),
        *_valued("router", "router-id", "maximum-paths", "distance bgp", "timers bgp"),
    )  # fmt: skip

    def canonical(self, path: Path, line: str) -> str:
        if "." in line and (path[0] if path else line).startswith("router bgp "):
            line = _DOTTED_ASN.sub(lambda asn: f"{asn[1]} {(int(asn[2]) << 16) + int(asn[3])}", line)
        if not path:
            if line.startswith("interface "):
                return f"interface {full_port_name(line.removeprefix('interface '))}"
            if timeout := re.fullmatch(rf"({WATCHDOG} default timeout) (\d+(?:\.\d+)?)", line):
                return f"{timeout[1]} {float(timeout[2]):g}"
        elif line.startswith("random-detect ecn minimum-threshold "):
            line = line.removesuffix(" weight 0")
            if "max-mark-probability" not in line:
                return re.sub(r"(maximum-threshold \d+ \w+)", r"\1 max-mark-probability 100", line)
        elif path[0].startswith("qos profile "):
            # One queue, by the name that the chip gives it. The driver spells it back.
            return re.sub(r"^uc-(?=tx-queue )", "", line)
        elif path[0].startswith("router bgp "):
            return "" if line in _BGP_DEFAULTS else _OUR_PATHS.sub(r"\1", line)
        return line

    def fill(self, config: Tree) -> None:
        for header, section in config.items():
            if header.startswith("interface Ethernet") and "." not in header:
                self.set_default((header,), section, "switchport", "no shutdown", "mtu 1500")
            elif header.startswith("interface Loopback"):
                self.set_default((header,), section, "no shutdown")
            elif header.startswith("qos profile "):
                _drop_qos_defaults(section)

    def undo(self, path: Path, line: str) -> str:
        # Without its `no`, a line can be a third state that the switch prints too.
        if line.startswith("no ") and not self.meaning(path, line).setting.undo:
            return f"default {line.removeprefix('no ')}"
        return super().undo(path, line)


EOS = Eos()


def full_port_name(name: str) -> str:
    """Returns a port's name in full, such as `Ethernet1` for `et1`."""
    if parts := _PORT.fullmatch(name):
        for full in _PORT_TYPES:
            if full.lower().startswith(parts[1].lower()):
                return full + parts[2]
    return name


def one_value_each(line: str) -> list[str]:
    """Splits a QoS map's line with several values into one line for each. Any other line stays as it is."""
    if not (parts := _MAP.fullmatch(line)):
        return [line]
    spans = (span.split("-") for span in parts[2].replace(",", " ").split())
    return [f"{parts[1]} {value} {parts[3]}" for span in spans for value in range(int(span[0]), int(span[-1]) + 1)]


def _drop_qos_defaults(section: Tree) -> None:
    for line, under in list(section.items()):
        _drop_qos_defaults(under)
        if _QOS_DEFAULTS.fullmatch(line) or ("tx-queue " in line and not under):
            del section[line]
