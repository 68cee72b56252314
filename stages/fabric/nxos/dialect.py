"""NX-OS's config syntax: which lines replace each other, how they are undone, and what is left out as a default."""

import re
from types import MappingProxyType

from lifecycle.stages.fabric.vendor_config.dialect import Dialect, Setting
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree

PFC = "priority-flow-control"
WATCHDOG = f"{PFC} watch-dog-interval"
WATCHDOG_TIME = f"{PFC} watch-dog interval"
_PORT = re.compile(r"([a-z-]{1,12}) ?(\d[\d/.]*)", re.IGNORECASE)
_PORT_TYPES = ("Ethernet", "mgmt", "loopback", "port-channel", "Vlan", "nve")
# Without the last word, the queue drops packets where it would mark them.
_ECN = (
    r"random-detect minimum-threshold (?P<min>\d+ \w+) maximum-threshold (?P<max>\d+ \w+)"
    r" drop-probability (?P<probability>\d+) weight (?P<weight>\d+) ecn(?: cap-average)?"
)
_BUFFERS = r"pause buffer-size (?P<size>\d+) pause-threshold (?P<pause>\d+) resume-threshold (?P<resume>\d+)"
_PORT_DEFAULTS = {f"{PFC} mode auto", f"{WATCHDOG} off", "switchport mode access", "switchport access vlan 1"}

_IP_OF_LAYER_2 = r"ip(v6)? (port|dhcp snooping|arp inspection|verify source|nd raguard)\b"
_LAYER_2 = rf"(no )?(switchport |spanning-tree |mac port |vpc orphan-port |{_IP_OF_LAYER_2})"
_LAYER_3 = rf"(no )?(?!{_IP_OF_LAYER_2})(ip|ipv6|vrf member|medium|hsrp|vrrp|vrrpv3|isis|ospfv3|bfd|mpls)\b"


def _valued(within: str, *keywords: str) -> list[Setting]:
    return [Setting(keyword, within, f"{keyword} (?P<value>.+)", f"no {keyword}") for keyword in keywords]


def _attachments(within: str) -> list[Setting]:
    pattern = r"service-policy type (?P<sort>\S+(?: input| output)?) (?P<value>\S+)(?: no-stats)?"
    # The system takes a new policy in place of the old one, and a port does not.
    return [Setting("{sort} policy", within, pattern, replaces=within == "system")]


class Nxos(Dialect):
    """The config syntax of NX-OS."""

    order = (
        *("feature ", "ip access-list ", "class-map ", "policy-map ", "system qos", "vrf context ", "vlan ", ""),
        *("interface loopback", "interface ", "router "),
    )
    opens = (
        r"(interface|router|address-family|class|class-map|policy-map|route-map|ip access-list|neighbor|template) "
        r"|vrf (?!member )|system qos$|vlan \d+$"
    )
    transient = r"graceful-shutdown activate$|isolate\b"
    # `show class-map` and `show policy-map` print these, and they are no config.
    opaque = (r"^ *(Type [\w-]+ (class|policy)-maps|=+|Description: [^\n]*) *$",)
    protected = (
        *Dialect.protected,
        *("nxapi", "feature nxapi", "feature ssh", "feature tacacs+", "feature telnet", "feature scp-server"),
        *("vrf context management", "role", "vdc", "userpassphrase", "password strength-check"),
    )
    not_config = (*Dialect.not_config, "checkpoint", "terminal", "guestshell", "tclsh", "ping", "debug", "attach")
    drops = MappingProxyType({"switchport": _LAYER_3, "no switchport": _LAYER_2})
    settings = (
        Setting("router bgp", "", r"router bgp (?P<asn>[\d.]+)", replaces=False),
        Setting("class-map {name}", "", r"class-map type qos (?P<mode>match-a\w+) (?P<name>\S+)"),
        Setting("watchdog", "", rf"{WATCHDOG} (?P<value>on|off)"),
        Setting("watchdog ms", "", rf"{WATCHDOG_TIME} (?P<value>\d+)"),
        *_valued("", "hostname"),
        # A port loses its other lines when its layer changes, and its addresses when its VRF does.
        Setting("switchport", "interface", "(?:no )?switchport", order=-2, resets=True),
        Setting("vrf", "interface", r"vrf member (?P<value>\S+)", order=-1, resets=True),
        Setting("shutdown", "interface", "(?:no )?shutdown", order=2),
        # A member of a port channel takes few commands of its own.
        Setting("channel-group", "interface", r"channel-group (?P<value>.+)", "no channel-group", False, order=1),
        Setting("ip address", "interface", r"ip address (?P<value>[\d.]+/\d+)(?: tag (?P<tag>\d+))?"),
        Setting("mtu", "interface", r"mtu (?P<value>\d+)"),
        Setting("acl {way}", "interface", r"ip access-group (?P<value>\S+) (?P<way>in|out)"),
        Setting("pfc", "interface", rf"{PFC} mode (?P<value>\w+)(?: (?P<tlv>send-tlv))?", f"no {PFC} mode {{value}}"),
        Setting("watchdog", "interface", rf"{WATCHDOG} (?P<value>on.*)", f"no {WATCHDOG} on"),
        *_valued("interface", "description", "speed", "fec", "switchport access vlan", "switchport trunk native vlan"),
        Setting("switchport mode", "interface", r"switchport mode (?P<value>.+)"),
        Setting(
            "vlans", "interface", r"switchport trunk allowed vlan (?P<value>\S+)", "no switchport trunk allowed vlan"
        ),
        *_valued("interface", "spanning-tree port type"),
        # With `no`, this is a third state that the switch prints too.
        Setting(
            "log {what}", "interface", r"(?:no )?logging event port (?P<what>\S+)", "logging event port {what} default"
        ),
        *_attachments("interface"),
        *_attachments("system"),
        Setting("dscp", "class-map", r"match dscp (?P<value>\S+)", replaces=False),
        Setting("qos-group", "policy-map", r"set qos-group (?P<value>\d)"),
        Setting("ecn", "policy-map", _ECN),
        Setting("priority", "policy-map", r"priority level (?P<value>\d)", replaces=False),
        Setting("bandwidth", "policy-map", r"bandwidth remaining percent (?P<value>\d+)", is_share=True),
        Setting("fixed bandwidth", "policy-map", r"bandwidth percent (?P<value>\d+)"),
        Setting("pfc-cos", "policy-map", r"pause pfc-cos (?P<value>\S+)", replaces=False),
        Setting("buffers", "policy-map", _BUFFERS),
        Setting("mtu", "policy-map", r"mtu (?P<value>\d+)"),
        # New rules come before old ones go, so that nothing is let through or dropped in between.
        Setting("rule {number}", "ip", r"(?P<number>\d+) (?P<value>.+)", "no {number}", replaces=False, undo_last=True),
        Setting("diversion", "router", "graceful-shutdown activate", order=-2),
        Setting("template {name}", "router", r"template (?P<name>\S+ \S+)", order=-1, undo_last=True),
        Setting(
            "neighbor {peer}",
            "router",
            r"neighbor (?P<peer>\S+)(?: remote-as (?P<asn>.+))?",
            "no neighbor {peer}",
            replaces=False,
        ),
        Setting("inherit peer", "router", r"inherit peer (?P<value>\S+)", replaces=False),
        Setting("maximum-paths", "router", r"maximum-paths (?P<value>\d+)"),
        *_valued("router", "router-id", "remote-as", "description", "password", "update-source", "ebgp-multihop"),
        Setting("timers", "router", r"timers (?P<value>\d+ \d+)"),
        Setting("timers bgp", "router", r"timers bgp (?P<value>\d+ \d+)"),
    )

    def canonical(self, path: Path, line: str) -> str:
        if not path:
            if line.startswith("interface "):
                return f"interface {full_port_name(line.removeprefix('interface '))}"
            if short := re.fullmatch(r"class-map (?:type qos )?(match-a\w+ )?(\S+)", line):
                return f"class-map type qos {short[1] or 'match-all '}{short[2]}"
            return re.sub(r"^policy-map (?=\S+$)", "policy-map type qos ", line)
        if path[0].startswith("interface "):
            if line in _PORT_DEFAULTS:
                return ""
            return re.sub(r"^service-policy (?=(in|out)put )", "service-policy type qos ", line)
        if path[0].startswith("policy-map type network-qos ") and line.startswith("match qos-group "):
            return ""
        if path[0].startswith("policy-map type qos "):
            return re.sub(r"^class type qos ", "class ", line)
        return line

    def fill(self, config: Tree) -> None:
        """Adds the defaults that all models share. `read_config` adds those that depend on the switch."""
        for header, section in config.items():
            if header.startswith("interface Ethernet") and "." not in header:
                self.set_default((header,), section, "mtu 1500")
            elif header.startswith("interface loopback"):
                self.set_default((header,), section, "no shutdown")
            elif header.startswith("policy-map type network-qos "):
                for line, under in section.items():
                    if line.startswith("class "):
                        self.set_default((header, line), under, "mtu 1500")

    def label(self, line: str) -> str:
        return re.sub(r"^(class( type \S+)?|address-family) ", "", line)


NXOS = Nxos()


def is_chained(line: str) -> bool:
    """Returns whether NX-API would read the line as two commands."""
    return ";" in line.split()


def full_port_name(name: str) -> str:
    """Returns a port's name in full, such as `Ethernet1/1` for `eth1/1`."""
    if parts := _PORT.fullmatch(name):
        for full in _PORT_TYPES:
            if full.lower().startswith(parts[1].lower()):
                return full + parts[2]
    return name
