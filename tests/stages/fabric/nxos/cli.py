"""A Nexus's config mode, as far as we know it. It shares no code with what it tests, and is strict where in doubt."""

import copy
import re
from ipaddress import ip_interface

from tests.stages.fabric.vendor_config.vlans import ALLOWED, allowed_by, allowing, numbers, ranges


class CliError(Exception):
    pass


MODES = {
    "": r"interface |router (bgp|ospf) |class-map |policy-map |ip access-list |route-map |vrf context |system qos$"
    r"|vlan \d+$",
    "policy-map": r"class ",
    "router": r"address-family |neighbor |template peer |vrf ",
    "vrf": r"address-family |neighbor ",
    "neighbor": r"address-family ",
    "template": r"address-family ",
}
WORDS = {
    "": "feature hostname ip ntp logging priority-flow-control",
    "interface": "description switchport shutdown mtu ip ipv6 vrf medium channel-group priority-flow-control "
    "service-policy speed cdp logging spanning-tree mac-address load-interval",
    "vlan": "name",
    "class-map": "match",
    "class": "set bandwidth priority random-detect pause mtu",
    "system": "service-policy",
    "router": "router-id bestpath log-neighbor-changes graceful-shutdown isolate timers",
    "vrf": "log-neighbor-changes",
    "address-family": "network maximum-paths send-community redistribute maximum-prefix prefix-list",
    "neighbor": "remote-as description inherit update-source ebgp-multihop password shutdown",
    "template": "remote-as description update-source password timers",
}
# Of the lines that start alike, a mode keeps the last.
SINGLE = re.compile(
    r"description|mtu|hostname|speed|router-id|remote-as|password|update-source|set qos-group|random-detect"
    r"|maximum-paths(?= \d)|bandwidth remaining percent|bandwidth percent|pause buffer-size|vrf member|channel-group"
    r"|priority-flow-control (mode|watch-dog-interval|watch-dog interval)|ip address(?!.* secondary)"
    r"|ip access-group(?= \S+ in)|service-policy type \S+( input| output)?|priority level|pause pfc-cos|inherit peer"
    r"|ip prefix-list \S+ seq \d+|\d+(?= )"
)
UNDONE_FIRST = ("channel-group", "inherit peer", "priority level", "pause pfc-cos")
UNPRINTED = {
    "mtu 1500",
    "priority-flow-control mode auto",
    "priority-flow-control watch-dog-interval off",
    "priority-flow-control watch-dog interval 100",
}
ON_BY_DEFAULT = ("cdp enable", "ip redirects", "ipv6 redirects")
LAYER_2, LAYER_3 = (
    r"switchport |spanning-tree ",
    r"ip (address|unnumbered|ospf|router|redirects)|ipv6 |vrf member|medium",
)


def slot(line):
    return found[0] if (found := SINGLE.match(line)) else None


def spelled(line):
    return re.sub(r"^interface Ethernet ", "interface Ethernet", " ".join(line.split()))


def lines_under(section):
    for line, under in section.items():
        yield line
        yield from lines_under(under)


class Config:
    """`top` holds each line with the lines under it. A front port always has its layer and its shutdown state."""

    def __init__(self, text, *, switched=False):
        self.switched, self.top, self.banner = switched, {}, ""
        if banner := re.search(r"^banner motd (.).*?\1\n", text, re.MULTILINE | re.DOTALL):
            self.banner, text = banner[0], text.replace(banner[0], "")
        open_sections = [(-1, self.top)]
        for line in text.splitlines():
            if line.strip() and not line.lstrip().startswith("!") and not re.match(r"\S+# ", line):
                depth = len(line) - len(line.lstrip())
                open_sections = [each for each in open_sections if each[0] < depth]
                open_sections.append((depth, open_sections[-1][1].setdefault(spelled(line), {})))
        for line in [line for line in self.top if re.fullmatch(r"vlan [\d,-]+", line) and not self.top[line]]:
            del self.top[line]
            self.top = {f"vlan {number}": {} for number in numbers(line.split()[1])} | self.top
        for port in self.ports().values():
            if not port.keys() & {"switchport", "no switchport"}:
                port["switchport" if switched else "no switchport"] = {}
            if not port.keys() & {"shutdown", "no shutdown"}:
                port[self._default_state(port)] = {}

    def ports(self):
        return {line.split()[1]: under for line, under in self.top.items() if line.startswith("interface Ethernet")}

    def section(self, start):
        return next((under for line, under in self.top.items() if line.startswith(start)), {})

    def copy(self):
        return copy.deepcopy(self)

    def text(self):
        def printed(section, margin, hidden):
            for line, under in section.items():
                if line not in hidden and (under or not re.fullmatch(r"system qos|vlan \d+", line)):
                    yield margin + line
                    usual = set(UNPRINTED)
                    if line.startswith("interface Ethernet"):
                        usual |= {"switchport" if self.switched else "no switchport", self._default_state(under)}
                    yield from printed(under, margin + "  ", usual | ({"no shutdown"} if "loopback" in line else set()))

        vlans = ranges(int(line.split()[1]) for line in self.top if re.fullmatch(r"vlan \d+", line))
        listed = [f"vlan {','.join(vlans)}"] if vlans else []
        return "\n" + self.banner + "\n".join([*listed, *printed(self.top, "", UNPRINTED)]) + "\n"

    def type(self, path, command):
        """Runs a command in the mode at `path`, and returns the mode after it. A refusal changes nothing."""
        if command == "exit":
            if not path:
                raise CliError("% Invalid command: left the config mode")
            return path[:-1]
        if not path and re.fullmatch(r"interface Ethernet1/\d+-\d+", command):
            return (command,)
        if path and (span := re.fullmatch(r"(interface Ethernet1/)(\d+-\d+)", path[0])):
            for number in sorted(numbers(span[2])):
                self.type((f"{span[1]}{number}",), command)
            return path
        section, mode = self.top, path[-1].split()[0] if path else ""
        for header in path:
            section = section[header]
        line, is_undoing = command.removeprefix("no "), command.startswith("no ")
        if re.match(MODES.get(mode, "(?!)"), line):
            return self._remove(path, section, line) if is_undoing else self._enter(path, section, line)
        if not (line.split()[0] in WORDS.get(mode, "").split() or (mode == "ip" and line[0].isdigit())):
            raise CliError(f"% Invalid command at '^' marker.\n{command}")
        before = dict(section)
        try:
            if mode == "interface" and self._on_port(path[0], section, command):
                return path
            if is_undoing:
                self._unset(section, line)
            else:
                self._set(mode, section, line)
            self._check(path, section, line if not is_undoing else "")
        except CliError:
            section.clear()
            section.update(before)
            raise
        return path

    def _default_state(self, port):
        return "no shutdown" if self.switched and "switchport" in port else "shutdown"

    def _enter(self, path, section, line):
        if line.startswith("interface Ethernet") and line not in section:
            raise CliError("Invalid range")
        if line.startswith("router bgp ") and line not in section:
            if "feature bgp" not in section:
                raise CliError("% Invalid command")
            if any(each.startswith("router bgp ") for each in section):
                raise CliError("BGP instance is already running")
        if path and path[0].startswith("policy-map type qos ") and line != "class class-default":
            self._need(rf"class-map type qos \S+ {line.split()[-1]}")
        if line.startswith("class type") and not re.search(r" c-(out-8q-q|in-q|8q-nq)([1-7]|-default)$", line):
            raise CliError("ERROR: no such class")
        if line.startswith("class-map "):
            for other in [
                each for each in section if re.fullmatch(rf"class-map type qos \S+ {line.split()[-1]}", each)
            ]:
                section[line] = section.pop(other)
        section.setdefault(line, {})
        return (*path, line)

    def _remove(self, path, section, line):
        found = next((each for each in section if each == line or each.startswith(f"{line} remote-as ")), None)
        if not found or line.startswith(("interface Ethernet", "system qos")):
            raise CliError("% Invalid command")
        name = re.escape(line.split()[-1])
        users = {
            "class-map": f"class {name}",
            "policy-map": f"service-policy .* {name}",
            "template": f"inherit peer {name}",
        }
        if any(re.fullmatch(users.get(line.split()[0], "(?!)"), each) for each in lines_under(self.top)):
            raise CliError("ERROR: it is in use")
        del section[found]
        return path

    def _on_port(self, header, port, command):
        """Whether that was all."""
        line = command.removeprefix("no ")
        is_member = any(each.startswith("channel-group") for each in port)
        if is_member and re.match(r"switchport|mtu|ip |service-policy", line):
            raise CliError("ERROR: port already in a port-channel, no config allowed")
        if line == "switchport":
            if command not in port:
                kept = {each: {} for each in port if re.match("description|speed", each)}
                port.clear()
                port.update(kept | {command: {}})
                port[self._default_state(port)] = {}
            return True
        if re.match(LAYER_3 if "switchport" in port else LAYER_2, line):
            raise CliError("% Invalid command")
        if line.startswith(ALLOWED):
            vlans = allowed_by([*port, command])
            for each in [each for each in port if each.startswith(ALLOWED)]:
                del port[each]
            port.update({each: {} for each in allowing(vlans)})
            return True
        if logged := re.match(r"logging event port \S+", line):
            port.pop(logged[0], None)
            port.pop(f"no {logged[0]}", None)
            port.update({} if line.endswith(" default") else {command: {}})
            return True
        if line == "shutdown" or line in ON_BY_DEFAULT:
            port.pop(line, None)
            port.pop(f"no {line}", None)
            if line == "shutdown" or command != line:
                port[command] = {}
            return True
        if line.startswith("vrf member"):
            for each in [each for each in port if re.match(r"ip(v6)? address", each)]:
                del port[each]
        if command.startswith("ip address "):
            for other, lines in self.top.items():
                is_apart = {it for it in lines if "vrf member" in it} != {it for it in port if "vrf member" in it}
                for each in lines if other.startswith("interface ") and other != header and not is_apart else ():
                    address = re.match(r"ip address ([\d.]+/\d+)", each)
                    if address and ip_interface(address[1]).network.overlaps(ip_interface(line.split()[2]).network):
                        raise CliError(f"% IP address is configured/resolved as the next hop of {other}")
        return False

    def _set(self, mode, section, line):
        if old := next((each for each in section if slot(line) and slot(each) == slot(line) and each != line), None):
            is_attachment = mode == "interface" and line.startswith("service-policy")
            if slot(line) in UNDONE_FIRST or line[0].isdigit() or is_attachment:
                raise CliError(f"ERROR: `{old}` is in the way")
            del section[old]
        section[line] = {}

    def _unset(self, section, line):
        found = [each for each in section if each == line or each.startswith(f"{line} ")]
        if not found and line not in UNPRINTED:
            raise CliError(f"ERROR: {line} is not configured")
        for each in [line] if line in section else found:
            del section[each]
        if line == "feature bgp":
            for each in [each for each in section if each.startswith("router bgp")]:
                del section[each]

    def _check(self, path, section, line):
        if attached := re.fullmatch(r"service-policy type (\S+) (?:\w+ )?(\S+)", line):
            self._need(f"policy-map type {attached[1]} {attached[2]}")
        if line.startswith("ip access-group "):
            self._need(f"ip access-list {line.split()[2]}")
        if line.startswith("inherit peer ") and f"template peer {line.split()[2]}" not in self.top[path[0]]:
            raise CliError("ERROR: no such template")
        if line.startswith("random-detect") and int(line.split()[2]) > int(line.split()[5]):
            raise CliError("ERROR: minimum threshold is above the maximum")
        if line.startswith(("bandwidth", "priority level")):
            if len({each.split()[0] for each in section} & {"bandwidth", "priority"}) > 1:
                raise CliError("ERROR: a class cannot have priority and bandwidth")
            shares = (each for each in lines_under(self.top[path[0]]) if each.startswith("bandwidth remaining"))
            if sum(int(each.split()[-1]) for each in shares) > 100:
                raise CliError("ERROR: total bandwidth exceeds 100 percent")

    def _need(self, pattern):
        if not any(re.fullmatch(pattern, each) for each in self.top):
            raise CliError(f"ERROR: there is no {pattern}")
