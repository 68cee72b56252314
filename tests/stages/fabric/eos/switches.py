"""A stand-in for eAPI: sessions, the commit timer, a startup config, and BGP over the cables between such switches."""

import re
import threading
import time
from copy import deepcopy
from ipaddress import IPv4Interface

from tests.stages.fabric.eos.cli import RejectedError, Terminal, boot, printed, settings

SECRETS = ("$6$hashed$adminhash", "radiuskey77", "publicwords", "bannerword", "oldbgpsecret")
BASE = """\
hostname {name}
username admin role network-admin secret sha512 $6$hashed$adminhash
radius-server host 192.0.2.9 key 7 radiuskey77
aaa authentication login default group radius local
snmp-server community publicwords ro
banner motd
interface Ethernet1
   description bannerword
EOF
vrf instance MGMT
{ports}
interface Management1
   vrf MGMT
   ip address 192.0.2.20/24
management api http-commands
   no shutdown
"""
LOCK_OUT = "ip route 198.51.100.1/32 Null0"
"""As if we came in through the fabric, which no plan can tell."""


def factory(name, more=""):
    return BASE.format(name=name, ports="\n".join(f"interface Ethernet{each}" for each in range(1, 9))) + more


class Switch:
    def __init__(self, name, text, fabric=None, *, version="4.30.1F", queue_word="tx-queue"):
        self.name, self.version, self.queue_word = name, version, queue_word
        self.fabric = fabric or Fabric()
        self.fabric.switches[name] = self
        self.running, self.startup = boot(text), boot(text)
        self.sessions, self.timer = {}, None
        self.log, self.saved, self.answers = [], [], {}
        self.saves_on_commit, self.serial = False, f"SN-{name}"
        self.before = lambda command: None
        """Called with each command, and may reject it."""

    @property
    def lines(self):
        with self.fabric.lock:
            self.tick()
            return settings(self.running)

    def by_hand(self, *commands):
        answer = self.answer("/command-api", {"id": 1, "params": {"cmds": commands, "format": "text"}})[1]
        assert "error" not in answer, answer

    def reboot(self):
        self.running, self.sessions, self.timer = deepcopy(self.startup), {}, None

    def tick(self):
        if self.timer and time.monotonic() >= self.timer["at"]:
            self.fire()

    def fire(self):
        """The whole config goes back to the checkpoint that was taken for the timer."""
        self.running, self.timer = self.timer["checkpoint"], None

    def answer(self, path, request):
        with self.fabric.lock:
            for each in self.fabric.switches.values():
                each.tick()
            if path != "/command-api":
                return 404, b"Not found"
            if LOCK_OUT in self.running.under:
                return None
            commands, results = request["params"]["cmds"], []
            self._terminal = None
            for number, command in enumerate(commands, 1):
                try:
                    self.log.append(command)
                    self.before(command)
                    results.append(self._encoded(self._run(command), request["params"]["format"]))
                except RejectedError as error:
                    message = f"CLI command {number} of {len(commands)} '{command}' failed: could not run command"
                    data = [*results, {"errors": [str(error)]}]
                    return 200, {"id": request["id"], "error": {"code": error.code, "message": message, "data": data}}
            return 200, {"id": request["id"], "result": results}

    @staticmethod
    def _encoded(result, encoding):
        if encoding == "text":
            return {"output": result if isinstance(result, str) else ""}
        if isinstance(result, str):
            raise RejectedError("This is an unconverted command", 1003)
        return result or {}

    def _run(self, command):
        if self._terminal:
            if command == "end" or not self._terminal.type(command):
                self._terminal = None
        elif command in self.answers:
            return self.answers[command]
        elif command == "configure terminal":
            self.fabric.note_change(self)
            self._terminal = Terminal(self.running, self.queue_word)
        elif session := re.fullmatch(r"configure session (\S+) ?(|abort|commit|commit timer \d\d:\d\d:\d\d)", command):
            self._session(*session.groups())
        elif command == "write memory":
            self.startup = deepcopy(self.running)
            self.saved.append(settings(self.startup))
        elif command not in ("enable", "copy startup-config flash:rollback-0"):
            return self._show(command)
        return None

    def _session(self, name, verb):
        is_timed = self.timer and self.timer["name"] == name
        if verb == "abort":
            self.fire() if is_timed else self.sessions.pop(name, None)
        elif not verb:
            if is_timed or (len(self.sessions) >= 5 and name not in self.sessions):
                raise RejectedError("Cannot enter the session", 1000)
            self._terminal = Terminal(self.sessions.setdefault(name, deepcopy(self.running)), self.queue_word)
        elif self.timer and not is_timed:
            raise RejectedError(f"Session {self.timer['name']} is pending commit timer", 1000)
        else:
            checkpoint = self.timer["checkpoint"] if is_timed else self.running
            if not is_timed:
                self.fabric.note_change(self)
                self.running = self.sessions.pop(name, None) or deepcopy(self.running)
            self.timer = None
            if verb != "commit":
                hours, minutes, seconds = map(int, verb.split()[-1].split(":"))
                at = time.monotonic() + 3600 * hours + 60 * minutes + seconds
                self.timer = {"name": name, "at": at, "checkpoint": checkpoint}

    def _show(self, command):
        if command in ("show running-config", "show startup-config"):
            return printed(self.running if "running" in command else self.startup)
        if command.startswith("show configuration sessions"):
            return self._session_list()
        if route := re.fullmatch(r"show ip route (\S+)/32", command):
            vias = [{"interface": port, "nexthopAddr": hop} for port, hop in self.fabric.ways(self, route[1])]
            return {"vrfs": {"default": {"routes": {f"{route[1]}/32": {"vias": vias}} if vias else {}}}}
        if ping := re.fullmatch(r"ping (\S+) timeout 1 repeat 1 source (\S+)", command):
            count = int(ping[2] == self.loopback and bool(self.fabric.ways(self, ping[1])))
            return f"--- {ping[1]} ping statistics ---\n1 packets transmitted, {count} received, time 0ms\n"
        shows = {
            "show version": lambda: {"version": self.version, "serialNumber": self.serial, "uptime": time.monotonic()},
            "show clock": lambda: {"utcTime": 1_000_600.0},
            "show ip bgp summary": self._bgp_summary,
            "show ip bgp summary vrf all": self._bgp_summary,
            "show ipv6 bgp summary vrf all": lambda: {"vrfs": {}},
            **({"show bgp summary vrf all": self._bgp_summary} if self.version >= "4.32" else {}),
            "show lldp neighbors detail": self._lldp,
            "show interfaces": self._interfaces,
            "show priority-flow-control counters": lambda: {
                "interfaceCounters": {port: {"rxFrames": 3, "txFrames": 4} for port in self.ports}
            },
        }
        if command not in shows:
            raise RejectedError
        return shows[command]()

    def _session_list(self):
        sessions = {name: {"state": "pending"} for name in self.sessions}
        listing = {"sessions": sessions, "saveToStartupConfigOnCommit": self.saves_on_commit}
        if self.timer and self.version < "4.32":
            sessions[self.timer["name"]] = {"state": "pendingCommitTimer", "commitBy": self.timer["at"]}
        elif self.timer:
            sessions[self.timer["name"]] = {"state": "committed"}
            listing |= {"commitTimerSessionName": self.timer["name"], "commitTimerExpireTime": self.timer["at"]}
        return listing

    def _bgp_summary(self):
        if not self.bgp.line:
            raise RejectedError("BGP inactive", 1000)
        up = {hop for _, hop, _ in self.fabric.sessions(self)}
        named = (re.match(r"neighbor ([\d.]+) ", key) for key in self.bgp.under)
        peers = {each[1]: {"peerState": "Established" if each[1] in up else "Active"} for each in named if each}
        return {"vrfs": {"default": {"peers": peers}}}

    def _lldp(self):
        def heard(port):
            device, far = self.fabric.cables[self.name, port]
            info = {"interfaceIdType": "interfaceName", "interfaceId": f'"{far}"'}
            return {"systemName": device, "neighborInterfaceInfo": info, "neighborDiscoveryTime": 1_000_000.0}

        tables = {port: [heard(port)] if self.fabric.is_up(self, port) else [] for port in self.ports}
        return {"lldpNeighbors": {port: {"lldpNeighborInfo": table} for port, table in tables.items()}}

    def _interfaces(self):
        def state(port):
            return {
                "lineProtocolStatus": "up" if self.fabric.is_up(self, port) else "down",
                "bandwidth": 400 * 10**9,
                "mtu": int(self.port(port).value("mtu") or 1500) if self.address(port) else 9214,
                "interfaceCounters": {"totalInErrors": 1, "totalOutErrors": 1},
            }

        return {"interfaces": {port: state(port) for port in self.ports}}

    @property
    def ports(self):
        return [key.split()[1] for key in self.running.under if key.startswith("interface Ethernet")]

    @property
    def bgp(self):
        return self.running.at("router bgp")

    @property
    def loopback(self):
        return self.port("Loopback0").value("ip address").removesuffix("/32")

    def port(self, name):
        return self.running.at(f"interface {name}")

    def address(self, port):
        is_routed = self.port(port).at("switchport").line == "no switchport"
        return IPv4Interface(given) if is_routed and (given := self.port(port).value("ip address")) else None

    def of_peer(self, peer, setting):
        group = self.bgp.value(f"neighbor {peer} peer group")
        return self.bgp.at(f"neighbor {peer} {setting}").line or self.bgp.at(f"neighbor {group} {setting}").line

    def warns_off(self, peer):
        units = self.running.at("maintenance").under.values()
        groups = [self.running.at(key) for unit in units if "quiesce" in unit.under for key in unit.under]
        return any(f"neighbor {peer}" in group.under for group in groups) and bool(self.of_peer(peer, "send-community"))


class Fabric:
    def __init__(self):
        self.switches, self.cables, self.lock = {}, {}, threading.RLock()
        self.changes = []
        """For each commit or `configure terminal`: the switch, its config before, and whether traffic crossed it."""

    def connect(self, one, other):
        self.cables |= {one: other, other: one}

    def is_up(self, switch, port):
        ends = [(switch.name, port), self.cables.get((switch.name, port))]
        return bool(ends[1]) and not any(
            "shutdown" in self.switches[name].port(at).under for name, at in ends if name in self.switches
        )

    def sessions(self, switch):
        """The port, the peer's address and the peer, of each that is up."""

        def expects(one, address, other):
            is_routing = one.running.at("ip routing").line and not one.of_peer(address, "shutdown")
            return is_routing and one.of_peer(address, "remote-as").split()[-1:] == [other.running.value("router bgp")]

        for port in switch.ports:
            name, far_port = self.cables.get((switch.name, port), (None, None))
            if (peer := self.switches.get(name)) and self.is_up(switch, port):
                near, far = switch.address(port), peer.address(far_port)
                is_linked = near and far and near.network == far.network
                if is_linked and expects(switch, far.ip, peer) and expects(peer, near.ip, switch):
                    yield port, str(far.ip), peer

    def ways(self, switch, loopback):
        """The ports and next hops, over one switch in between at most."""

        def announces(each):
            return each.loopback == loopback and each.bgp.at("address-family ipv4", f"network {loopback}/32").line

        sessions = list(self.sessions(switch))
        if direct := [(port, hop) for port, hop, peer in sessions if announces(peer)]:
            return direct
        through = [each for each in sessions if any(announces(far) for *_, far in self.sessions(each[2]))]
        preferred = [each for each in through if not each[2].warns_off(switch.address(each[0]).ip)] or through
        width = int((switch.bgp.value("maximum-paths") or "1").split()[0])
        return [(port, hop) for port, hop, _ in preferred[:width]] if switch.loopback != loopback else []

    def carries_traffic(self, spine):
        leaves = [peer for *_, peer in self.sessions(spine)]
        ways = ((one, self.ways(one, other.loopback)) for one in leaves for other in leaves if one is not other)
        return any(self.cables[one.name, port][0] == spine.name for one, hops in ways for port, _ in hops)

    def note_change(self, switch):
        self.changes.append((switch.name, settings(switch.running), self.carries_traffic(switch)))
