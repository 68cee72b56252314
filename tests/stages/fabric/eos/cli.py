"""EOS's config modes, for the stand-in. It shares no code with the product, and refuses what it does not know."""

import re
from dataclasses import dataclass, field
from ipaddress import IPv4Interface, IPv4Network

from tests.stages.fabric.vendor_config.vlans import ALLOWED, allowed_by, allowing, numbers, ranges

IP = r"\d+\.\d+\.\d+\.\d+"
HOSTS = rf"(any|host {IP}|{IP}/\d+)"
PFC = "priority-flow-control"
AMOUNT = r"\d+ (segments|bytes|kbytes|mbytes)"


class RejectedError(Exception):
    def __init__(self, why="Invalid input", code=1002):
        super().__init__(why)
        self.code = code


@dataclass
class Node:
    line: str = ""
    under: dict = field(default_factory=dict)
    """By the words that say what a line sets."""

    def at(self, *keys):
        node = self
        for key in keys:
            node = node.under.get(key, Node())
        return node

    def value(self, key):
        return self.at(key).line.removeprefix(key).strip()


@dataclass
class Command:
    key: str
    value: str = ""
    default: str | None = None
    """The value that is not printed."""
    has_no: bool = False
    """Whether `no KEY` is a state that is printed."""
    enters: str | None = None


QOS = [
    Command("qos trust", "dscp|cos", has_no=True),
    Command("qos (cos|dscp)", r"\d+"),
    Command("shape rate", r"\d+( percent)?"),
    Command("service-policy type qos input", r"\S+"),
    Command(PFC, "on"),
    Command(f"{PFC} priority [0-7]", "drop|no-drop", "drop"),
    Command(f"{PFC} pause watchdog", default=""),
    Command(f"{PFC} pause watchdog port (action|timer)", ".+"),
    Command("(uc-|mc-)?tx-queue [0-7]", enters="queue"),
]
PEER = rf"neighbor ({IP}|[A-Za-z][\w-]*)"
ROUTER = [
    Command(r"neighbor [A-Za-z][\w-]* peer group"),
    Command(rf"neighbor {IP} peer group", r"\S+"),
    Command(f"{PEER} (remote-as|maximum-routes|ebgp-multihop)", r"\d+"),
    Command(f"{PEER} (description|update-source)", ".+"),
    Command(f"{PEER} password", r"[07] \S+"),
    Command(f"{PEER} (send-community|bfd|next-hop-self|next-hop-unchanged|shutdown)"),
    Command("redistribute connected", r"(route-map \S+)?"),
]
MODES = {
    "top": [
        Command(r"interface (Ethernet[\d/]+|Loopback\d+)", enters="interface"),
        Command("router bgp", r"\d+", enters="bgp"),
        Command(r"vlan \d+", enters="vlan"),
        Command(r"qos profile \S+", enters="profile"),
        Command(r"ip access-list \S+", enters="acl"),
        Command(r"group bgp \S+", enters="group"),
        Command("maintenance", enters="maintenance"),
        Command(r"daemon \S+", enters="daemon"),
        Command("ip routing", has_no=True),
        Command(rf"ip route (vrf \S+ )?{IP}/\d+ \S+"),
        Command(r"(ntp server|logging host) \S+"),
        Command(r"ntp authentication-key \d+", r"md5 7 \S+"),
        Command(r"qos map dscp \d+", r"to traffic-class [0-7]( drop-precedence \d)?"),
        Command("qos map traffic-class [0-6] to tx-queue", "[0-6]"),
        Command(f"{PFC} all off"),
        Command(f"{PFC} pause watchdog default timeout", r"\d+(\.\d\d?)?"),
        Command(f"{PFC} pause watchdog action", "drop|no-drop|errdisable", "errdisable"),
    ],
    "interface": [
        Command("description", ".+"),
        Command("shutdown"),
        Command("mtu", r"\d+", "1500"),
        Command("(speed|load-interval|vrf|service-profile)", ".+"),
        Command("switchport", default="", has_no=True),
        Command("switchport (mode|access vlan)", r"\S+"),
        Command(rf"{ALLOWED} add \S+"),
        Command(ALLOWED, r"\S+"),
        Command(rf"ip address {IP}/\d+ secondary|ipv6 address \S+"),
        Command("channel-group", r"\d+ mode active"),
        Command("ip address", rf"{IP}/\d+"),
        Command("ip access-group", r"\S+ in"),
        *QOS,
    ],
    "vlan": [Command("name", r"\S+")],
    "daemon": [Command("exec", ".+")],
    "profile": QOS,
    "queue": [
        Command("priority", "strict", "strict", has_no=True),
        Command("bandwidth percent", r"\d+"),
        Command("bandwidth guaranteed", r"(percent )?\d+"),
        Command("shape rate", r"\d+( percent)?"),
        Command("random-detect ecn count"),
        Command(
            "random-detect ecn",
            rf"minimum-threshold {AMOUNT} maximum-threshold {AMOUNT}( max-mark-probability \d+)?( weight \d+)?",
        ),
    ],
    "bgp": [
        Command("router-id", IP),
        Command("bgp default ipv4-unicast", default="", has_no=True),
        Command("(distance bgp|timers bgp|graceful-restart restart-time)", r"[\d ]+"),
        Command("graceful-restart"),
        Command("maximum-paths", r"\d+( ecmp \d+)?"),
        Command("address-family (ipv4|evpn)", enters="family"),
        Command(r"(vrf|vlan-aware-bundle) \S+", enters="instance"),
        *ROUTER,
    ],
    "family": [Command(f"{PEER} activate", has_no=True), Command(rf"network {IP}/\d+")],
    "instance": [Command("(rd|vlan)", r"\S+"), Command("route-target .+|redistribute learned"), *ROUTER],
    "acl": [Command(r"\d+", f"(permit|deny) ip {HOSTS} {HOSTS}")],
    "group": [Command(f"neighbor {IP}")],
    "maintenance": [Command(r"unit \S+", enters="unit")],
    "unit": [Command(r"group bgp \S+"), Command("quiesce")],
}
CLASS_OF_DSCP = [each for each in (1, 0, 2, 3, 4, 5, 6, 7) for _ in range(8)]


def _understood(mode, line):
    """The command, its key, its value, and `no` or `default` if the line starts so."""
    first, _, rest = line.partition(" ")
    prefix, words = (first, rest) if first in ("no", "default") else ("", line)
    for command in MODES.get(mode, ()):
        value = f"(?: (?P<value>{command.value}))?" if command.value else ""
        if found := re.fullmatch(f"(?P<key>{command.key}){value}", words):
            given = found.groupdict().get("value") or ""
            if prefix or re.fullmatch(command.value, given):
                return command, found["key"], given, prefix
    return None


def _single(line):
    if found := re.fullmatch(r"(qos map dscp) ([\d ]+) (to .*)", line):
        return [f"{found[1]} {each} {found[3]}" for each in found[2].split()]
    if found := re.fullmatch(r"vlan ([\d,-]+)", line):
        return [f"vlan {each}" for each in sorted(numbers(found[1]))]
    return [line]


def boot(text):
    """A startup config is taken as it is, with lines that no mode here knows."""
    config = Node()
    stack, lines = [(-1, "top", config)], iter(text.splitlines())
    for raw in lines:
        line, depth = raw.strip(), len(raw) - len(raw.lstrip())
        if line in ("", "end") or line.startswith("!"):
            continue
        if line.startswith("banner "):
            line = "\n".join([line, *iter(lines.__next__, "EOF"), "EOF"])
        while stack[-1][0] >= depth:
            stack.pop()
        _, mode, parent = stack[-1]
        for each in _single(line) if mode == "top" else [line]:
            command, key, value, prefix = _understood(mode, each) or (Command(""), each, "", "")
            node = Node(each)
            if prefix or value != command.default:
                parent.under[key] = node
        stack.append((depth, command.enters, node))
    return config


def printed(config):
    lines, classes, vlans = [], {}, []

    def add(node, margin):
        for key, child in node.under.items():
            if re.fullmatch(r"qos map dscp \d+", key):
                classes.setdefault(node.value(key), []).append(int(key.split()[-1]))
            elif node is config and re.fullmatch(r"vlan \d+", key) and not child.under:
                vlans.append(int(key.split()[1]))
            elif child.under or not re.fullmatch(r"\S*tx-queue \d|address-family .*", key):
                lines.append(margin + child.line)
                add(child, margin + "   ")
                if child.under:
                    lines.append(f"{margin}!")

    add(config, "")
    lines += [f"vlan {','.join(ranges(vlans))}"] if vlans else []
    lines += [f"qos map dscp {' '.join(map(str, sorted(values)))} {to}" for to, values in sorted(classes.items())]
    return "\n".join(["! Command: show running-config", "!", *lines, "end", ""])


def settings(config, above=()):
    """Every line with those above it, in no order."""
    found = set()
    for child in config.under.values():
        if child.under or not re.fullmatch(r"\S*tx-queue \d|address-family .*|maintenance", child.line):
            found |= {(*above, child.line)} | settings(child, (*above, child.line))
    return found


def _drop(node, start):
    node.under = {key: child for key, child in node.under.items() if not re.match(start, key)}


class Terminal:
    def __init__(self, config, queue_word):
        self.config, self._queue_word = config, queue_word
        self._modes = [("top", config)]
        self._range = []

    def type(self, line):
        """False once `exit` has left the last mode. A line that its mode does not know is tried in those above."""
        if span := re.fullmatch(r"interface Ethernet(\d+-\d+)", line):
            self._range = [Terminal(self.config, self._queue_word) for _ in numbers(span[1])]
            return all(
                each.type(f"interface Ethernet{n}") for each, n in zip(self._range, numbers(span[1]), strict=True)
            )
        if self._range:
            ports, self._range = self._range, [] if line == "exit" else self._range
            return all(each.type(line) for each in ports)
        if line == "exit":
            self._modes.pop()
            return bool(self._modes)
        for each in [line] if self._modes[-1][0] == "instance" else _single(line):
            while not (understood := _understood(self._modes[-1][0], each)):
                self._modes.pop()
                if not self._modes:
                    raise RejectedError(f"Invalid input (at token {len(line.split()) - 1}: '{line.split()[-1]}')")
            self._carry_out(self._modes[-1][1], *understood)
        return True

    def _carry_out(self, node, command, key, value, prefix):
        if command.enters == "queue" and key.split()[0] not in (self._queue_word, "mc-tx-queue"):
            raise RejectedError("Unavailable command (not supported on this hardware platform)", 1004)
        if key.startswith("interface Ethernet") and (prefix or key not in node.under):
            raise RejectedError
        if key.startswith(ALLOWED):
            typed = key if prefix else f"{key} {value}"
            vlans = allowed_by([*(each.line for each in node.under.values()), typed])
            _drop(node, ALLOWED)
            node.under |= {each if " add " in each else ALLOWED: Node(each) for each in allowing(vlans)}
        elif prefix == "no" and command.has_no:
            node.under[key] = Node(f"no {key}")
            if key == "ip routing":
                del node.under[key]
        elif prefix or value == command.default or self._is_default_map(key, value):
            self._remove(node, key)
        else:
            line = f"{key} {self._checked(node, key, value)}".strip()
            child = node.under.setdefault(key, Node())
            child.line = line
            if command.enters:
                self._modes.append((command.enters, child))

    @staticmethod
    def _is_default_map(key, value):
        if key.startswith("qos map dscp "):
            return value == f"to traffic-class {CLASS_OF_DSCP[int(key.split()[-1])]}"
        return key.startswith("qos map traffic-class ") and key.split()[3] == value

    def _remove(self, node, key):
        removed = node.under.pop(key, None)
        if removed and key in ("vrf", "ip address"):
            _drop(node, "ip(v6)? address" if key == "vrf" else key)
        if removed and key.startswith("unit ") and "quiesce" in removed.under:
            raise RejectedError("Unit is under maintenance", 1000)
        if group := re.fullmatch(r"neighbor ([A-Za-z]\S*) peer group", key):
            for section in (node, *node.under.values()):
                for each, child in list(section.under.items()):
                    if group[1] in child.line.split():
                        del section.under[each]

    def _checked(self, node, key, value):
        """The value as it is printed back."""
        old = node.value(key)
        if key in ("router bgp", "channel-group") and old not in ("", value):
            raise RejectedError(f"{key} {old} is configured already", 1000)
        if key.isdigit() and old:
            raise RejectedError("Error: Duplicate sequence number", 1000)
        if key == "mtu" and not 68 <= int(value) <= 9214:
            raise RejectedError
        if key == "vrf" and old != value:
            _drop(node, "ip(v6)? address")
        if key.endswith(" secondary") and "ip address" not in node.under:
            raise RejectedError("Primary address must be assigned before secondary", 1000)
        if key.startswith("network "):
            try:
                IPv4Network(key.split()[1])
            except ValueError:
                raise RejectedError("Host bits are set") from None
        if (
            key.endswith(" peer group")
            and value
            and not self.config.at("router bgp", f"neighbor {value} peer group").line
        ):
            raise RejectedError(f"There is no peer group {value}", 1000)
        if key == "ip address":
            for other in self.config.under.values():
                taken = other is not node and other.value("vrf") == node.value("vrf") and other.value("ip address")
                if taken and IPv4Interface(taken).network.overlaps(IPv4Interface(value).network):
                    raise RejectedError(f"Subnet overlaps with that of {other.line}", 1000)
        if key.endswith("default timeout"):
            return f"{float(value):.2f}"
        if key == "random-detect ecn":
            _, low, unit, _, high, other_unit, *_ = value.split()
            if unit != other_unit or int(low) > int(high):
                raise RejectedError("The minimum threshold must be in the unit of the maximum, and not above it", 1000)
        return value
