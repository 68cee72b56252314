"""A stand-in for NX-API: switches with files, a commit timer and a startup config, cabled into a fabric."""

import contextlib
import re
import threading

from tests.access.https import PASSWORD, USER, ApiServer
from tests.commands import SiteFolder
from tests.stages.fabric.nxos.cli import CliError, Config

SECRETS = ("s3cret-hash", "s3cret-community", "s3cret-tacacs", "s3cret-bgp")
CUTS_OFF = "ip route 127.0.0.0/8 Null0"
FACTORY = """\
version 10.4(3) Bios:version 05.47
feature nxapi
username admin password 5 s3cret-hash role network-admin
banner motd #
interface Ethernet1/1
  is watched
#
tacacs-server key 7 "s3cret-tacacs"
aaa authentication login default group TACACS
snmp-server community s3cret-community group network-operator
vrf context management
  ip route 0.0.0.0/0 192.0.2.1
interface mgmt0
  vrf member management
  ip address 192.0.2.10/24
""" + "".join(f"interface Ethernet1/{number}\n" for number in range(1, 7))


def table(name, rows):
    return {f"TABLE_{name}": {f"ROW_{name}": rows[0] if len(rows) == 1 else rows}} if rows else {}


def values(section, start):
    return [line.removeprefix(start) for line in section if line.startswith(start)]


class Switch:
    def __init__(self, name, text=FACTORY, *, switched=False):
        self.name, self.running = name, Config(text, switched=switched)
        self.startup, self.files, self.cables = self.running.copy(), {}, {}
        self.clock, self.timer, self.pauses = 0, None, 30
        self.log, self.timeouts = [], []
        self.version, self.serial = "10.4(3)", f"SN-{name}"
        self.undoes_only_the_replace = False
        """Cisco does not say whether the timer also takes back lines that were typed while it ran."""
        self._patch, self._reads = set(), 0
        self.before_command = lambda command: None
        """A test's hook. It may raise CliError."""
        self.lock = threading.RLock()

    def advance(self, seconds):
        self.clock += seconds
        if self.timer and self.clock >= self.timer[0]:
            if self.undoes_only_the_replace:
                self.running.top = {line: under for line, under in self.running.top.items() if line not in self._patch}
            else:
                self.running = self.timer[1]
            self.timer = None
            self.log.append("(timer fired)")

    def reboot(self):
        self.running, self.timer = self.startup.copy(), None

    def answer(self, path, request):
        with self.lock:
            if CUTS_OFF in self.running.top:
                self.advance(100)  # The caller has waited in vain.
                return None
            if path != "/ins":
                return 404, b"Not found"
            answers, mode, self._asks = [], (), True
            for call in request:
                command, reply = call["params"]["cmd"], {"jsonrpc": "2.0", "id": call["id"]}
                try:
                    self.before_command(command)
                    output = self._execute(command, is_text=call["method"] == "cli_ascii")
                    if output is None:
                        self.log.append(command if self.timer else f"(no timer) {command}")
                        is_gone = mode and mode[0] not in self.running.top and not mode[0].startswith("interface Eth")
                        mode = self.running.type(() if is_gone else mode, command)
                except CliError as error:
                    answers.append(reply | {"error": {"code": -32602, "data": {"msg": f"{error}\n"}}})
                    break
                key = "msg" if isinstance(output, str) else "body"
                answers.append(reply | {"result": {key: output} if output else None})
            if CUTS_OFF in self.running.top:
                return None
            return 500 if "error" in answers[-1] else 200, answers[0] if len(answers) == 1 else answers

    def _execute(self, command, *, is_text):
        """None for a line of config."""
        if not re.match("show|ping|terminal|checkpoint|copy|configure|rollback|delete", command):
            return None
        if not command.startswith(("show", "ping", "terminal")):
            self.log.append(command)
        output = self._show(command) if command.startswith("show") else self._act(*command.split())
        if isinstance(output, str) != is_text:
            raise CliError("Structured output unsupported" if not is_text else "the stand-in has no text for this")
        return output

    def _file(self, name):
        if name not in self.files:
            raise CliError("No such file or directory")
        return self.files[name]

    def _act(self, *words):
        match words:
            case ("terminal", "dont-ask"):
                self._asks = False
            case ("checkpoint", "file", name) | ("copy", "running-config", name):
                if name in self.files and self._asks:
                    raise CliError("File exists, overwrite? (y/n)")
                self.files[name] = (words[0], self.running.copy())
            case ("copy", "run", "startup-config"):
                self.startup = self.running.copy()
            case ("delete", name):
                self._file(name)
                del self.files[name]
            case ("rollback", "running-config", "file", name):
                if self._file(name)[0] != "checkpoint":
                    raise CliError("ERROR: Rollback failed: not a checkpoint file")
                self.running = self.files[name][1].copy()
            case ("configure", "replace", "commit"):
                if not self.timer:
                    raise CliError("ERROR: commit timer is not running")
                self.timer = None
            case ("configure", "replace", name, "commit-timeout", seconds) if 30 <= int(seconds) <= 3600:
                if self.timer:
                    raise CliError("ERROR: commit timer is running")
                if self._file(name)[1].top == self.running.top:
                    return "Rollback Patch is Empty\n"
                self._patch = self.files[name][1].top.keys() - self.running.top.keys()
                self.timer, self.running = (self.clock + int(seconds), self.running), self.files[name][1].copy()
                self.timeouts.append(int(seconds))
                return "Configure replace completed successfully.\n"
            case ("ping", address, *_, "source", source):
                got = 2 * bool(self.next_hops(address) and source in self.announced())
                return f"PING {address}\n2 packets transmitted, {got} packets received, {100 - 50 * got}% packet loss\n"
            case _:
                raise CliError("% Invalid command")
        return ""

    def _show(self, command):
        ports = self.running.ports()
        match command.split()[1:]:
            case ["running-config"]:
                if any("LIFECYCLE-TEST" in line for line in self.running.top):
                    self.advance(15)  # The caller is waiting for the timer.
                self._reads += 1
                stamp = f"Sat Jan  2 05:{self._reads // 60 % 60:02}:{self._reads % 60:02} 2027"
                head = f"!Command: {command}\n!Running configuration last done at: {stamp}\n!Time: {stamp}\n"
                return head + self.running.text()
            case ["running-config", "all", "|", "include", *_]:
                switched, shut = ("", "no ") if self.running.switched else ("no ", "")
                return f"{switched}system default switchport\n{shut}system default switchport shutdown\n"
            case ["startup-config"]:
                if self.startup is None:
                    raise CliError("No startup configuration")
                return self.startup.text()
            case ["file", name]:
                return self._file(name)[1].text()
            case ["version"]:
                return {"nxos_ver_str": self.version, "proc_board_id": self.serial}
            case ["bgp", "all", "summary", "vrf", "all"] if "feature bgp" in self.running.top:
                rows = [{"neighborid": ip, "state": state} for ip, (_, state) in self.sessions().items()]
                return table(
                    "vrf", [{"vrf-name-out": "default"} | table("af", [table("saf", [table("neighbor", rows)])])]
                )
            case ["ip", "route", prefix]:
                hops = [{"ipnexthop": ip, "ubest": "true"} for ip in self.next_hops(prefix.removesuffix("/32"))]
                routes = [{"ipprefix": prefix} | table("path", hops)] if hops else []
                return table("vrf", [table("addrf", [table("prefix", routes)])])
            case ["lldp", "neighbors", "detail"] if "feature lldp" in self.running.top:
                rows = [
                    {"chassis_id": "0000.5e00.5301", "l_port_id": port.replace("ernet", ""), "port_id": far_port}
                    | {"sys_name": getattr(far, "name", far)}
                    for port, (far, far_port) in self.cables.items()
                    if self._is_up(port)
                ]
                if not rows:
                    raise CliError("ERROR: No neighbour information")
                return table("nbor_detail", rows)
            case ["interface"]:
                rows = [{"interface": name, "eth_mtu": [*values(it, "mtu "), "1500"][0]} for name, it in ports.items()]
                return table("interface", rows)
            case ["interface", "status"]:
                rows = [("Port", "Name", "Status", "Vlan", "Duplex", "Speed")]
                for port in ports:
                    state = (
                        ("connected", "routed", "full", "400G")
                        if self._is_up(port)
                        else ("notconnec", "1", "auto", "auto")
                    )
                    rows.append((port.replace("ernet", ""), "--", *state))
                return "".join("{:14}{:19}{:10}{:10}{:8}{}\n".format(*row) for row in rows)
            case ["interface", "counters", "errors"]:
                return table(
                    "interface", [{"interface": port, "eth_rcv_err": "2", "eth_xmit_err": "1"} for port in ports]
                )
            case ["interface", "priority-flow-control"]:
                rows = [{"if_name_str": port, "rx-stats": self.pauses, "tx-stats": 4} for port in ports]
                return table("module", [table("pfc_interface", rows)])
        raise CliError("% Invalid command")

    def _is_up(self, port):
        far, far_port = self.cables.get(port, (None, None))
        ends = [(self, port), *([(far, far_port)] if isinstance(far, Switch) else [])]
        return far is not None and all("no shutdown" in each.running.ports()[at] for each, at in ends)

    @property
    def bgp(self):
        return self.running.section("router bgp ")

    def announced(self):
        return [
            each.removesuffix("/32") for each in values(self.bgp.get("address-family ipv4 unicast", {}), "network ")
        ]

    def _accepts(self, other, port):
        """The address of `other` on that port of its own, if this switch has it as a peer."""
        address = "".join(values(other.running.ports()[port], "ip address ")).partition("/")[0]
        asn = "".join(values(other.running.top, "router bgp "))
        peer = self.bgp.get(f"neighbor {address}", {})
        return address if f"remote-as {asn}" in peer and "shutdown" not in peer else None

    def sessions(self):
        sessions = dict.fromkeys(values(self.bgp, "neighbor "), (None, "Idle"))
        for port, (far, far_port) in self.cables.items():
            if isinstance(far, Switch) and self._is_up(port) and far._accepts(self, port):
                sessions |= {address: (far, "Established") for address in [self._accepts(far, far_port)] if address}
        return sessions

    def is_shunned(self):
        sends = any("send-community" in it.get("address-family ipv4 unicast", {}) for it in self.bgp.values())
        return sends and "graceful-shutdown activate" in self.bgp

    def next_hops(self, address):
        through = {
            ip: peer
            for ip, (peer, _) in self.sessions().items()
            if peer
            and any(far and far is not self and address in far.announced() for far, _ in peer.sessions().values())
        }
        direct = [ip for ip, (peer, _) in self.sessions().items() if peer and address in peer.announced()]
        best = direct or [ip for ip, peer in through.items() if not peer.is_shunned()] or list(through)
        return best if values(self.bgp.get("address-family ipv4 unicast", {}), "maximum-paths ") else best[:1]


def cabled_fabric():
    """Two spines and two leaves, as the stage plans them for one rail with two nodes on each leaf."""
    switches = {name: Switch(name, switched=name == "leaf2") for name in ("spine1", "spine2", "leaf1", "leaf2")}
    for leaf in (1, 2):
        near = switches[f"leaf{leaf}"]
        for number in (1, 2):
            far = switches[f"spine{number}"]
            near.cables[f"Ethernet1/{number}"] = (f"gpu{2 * leaf - 2 + number}", "rail0")
            near.cables[f"Ethernet1/{2 + number}"] = (far, f"Ethernet1/{leaf}")
            far.cables[f"Ethernet1/{leaf}"] = (near, f"Ethernet1/{2 + number}")
    return switches


@contextlib.contextmanager
def serving(root, switches, *, signed=True):
    """A site of these switches, whose nodes refuse every connection."""
    site, lock = SiteFolder(root, SWITCH_PASSWORD=PASSWORD), threading.RLock()
    with contextlib.ExitStack() as stack:
        text = "name: pod1\nnodes:\n  gpu[1-4]: {address: '127.0.0.[1-4]', ssh: {port: 1}}\nswitches:\n"
        for switch in switches:
            switch.lock, server = lock, stack.enter_context(ApiServer(root, switch.answer))
            (root / f"{switch.name}.pem").write_bytes(server.certificate)
            api = f'user: {USER}, password: "env:SWITCH_PASSWORD", port: {server.server_port}'
            api += f", ca: {switch.name}.pem" if signed else ""
            role = switch.name.rstrip("0123456789")
            text += f"  {switch.name}: {{address: 127.0.0.1, role: {role}, platform: nxos, api: {{{api}}}}}\n"
        yield site.write(site=text)
