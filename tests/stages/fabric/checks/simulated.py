"""Switches that answer as a healthy fabric's would, until a test breaks something. Only `Driver` is stood in for."""

from collections import Counter
from dataclasses import replace

from lifecycle.engine.scan.checks import checks_of, run_check
from lifecycle.errors import TargetError
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.sdk.stage import CheckScope
from lifecycle.stages.fabric.checks.nics import Nic
from lifecycle.stages.fabric.driver import Neighbour, PortState
from lifecycle.stages.fabric.topology import build_topology


def plug(text):
    return tuple(text.split())


class Fabric:
    def __init__(self, workspace):
        self.workspace, self.topology = workspace, build_topology(workspace.site)
        self.ends = {end[:2]: end for link in self.topology.links for end in (link.a, link.b)}
        self.cables = {a[:2]: b[:2] for link in self.topology.links for a, b in (link[:2], link[1::-1])}
        self.ports = {end: PortState(True, 400, 9000, 0, 0) for end in self.ends}
        self.macs = {
            end: ":".join(f"{byte:02x}" for byte in (2**41 + n).to_bytes(6)) for n, end in enumerate(self.ends)
        }
        self.heard, self.counts, self.sessions, self.altnames = {}, {}, {}, {}
        self.says = lambda device, port: [Neighbour(device, port, 500)]
        self.silent, self.unused, self.deaf, self.spare = set(), set(), set(), set()
        self.asked, self.pings, self.calls = Counter(), {}, []
        self.running, self.saved = {}, {}
        self.on_load = self.on_revert = lambda switch: None

    def unplug(self, text):
        del self.cables[self.cables.pop(plug(text))]

    def join(self, one, other):
        for end in (plug(one), plug(other)):
            self.cables.pop(self.cables.pop(end, None), None)
            if end not in self.ports:
                self.ports[end] = PortState(True, 400, 9000, 0, 0)
                self.spare.add(end)
        self.cables |= {plug(one): plug(other), plug(other): plug(one)}

    def swap(self, one, other):
        first, second = self.cables[plug(one)], self.cables[plug(other)]
        self.join(one, " ".join(second))
        self.join(other, " ".join(first))

    def set(self, text, **fields):
        self.ports[plug(text)] = replace(self.ports[plug(text)], **fields)

    def read_nics(self, _, nodes):
        def nic(end):
            names = self.altnames.get(end, (end[1],))
            return Nic(names, self.macs[end], self.ports[end].mtu, self.ports[end].is_up, end in self.cables)

        self.asked.update((node, "nics") for node in nodes)
        return {
            node: TargetError("no answer")
            if node in self.silent
            else [nic(link.a[:2]) for link in self.topology.links_of(node)]
            for node in nodes
        }

    def working_trunks(self, switch):
        links = (link for link in self.topology.links_of(switch) if link.rail is None)
        return [link for link in links if self.cables.get(link.a[:2]) == link.b[:2]]

    def results(self, *names, targets=None, **options):
        scope = CheckScope(
            targets or list(self.workspace.site.switches), **{"patient": False, "is_asked_for": True} | options
        )
        checks = (check for _, check in checks_of(self.workspace, ["fabric"], also_affected=False))
        chosen = [check for check in checks if check.name in names or not names]
        assert len(chosen) >= len(names)
        return [result for check in chosen for result in run_check(self.workspace, "fabric", check, scope)]

    def faults(self, name, **options):
        """By target. One that is unknown starts with a question mark."""
        results = (each for each in self.results(name, **options) if not each.passed)
        return {each.target: "? " * (each.verdict == "unknown") + each.detail for each in results}


class Switch:
    can_prolong, longest_timer = False, 3600

    def __init__(self, fabric, name):
        self.fabric, self.name = fabric, name

    def _ask(self, what):
        if self.name in self.fabric.silent or (self.name, what) in self.fabric.silent:
            raise TargetError("no answer")
        self.fabric.asked[self.name, what] += 1
        return self.fabric.asked[self.name, what] - 1

    def _own(self):
        planned = [link.a[:2] for link in self.fabric.topology.links_of(self.name)]
        return planned + [end for end in sorted(self.fabric.spare) if end[0] == self.name]

    def saved_config_matches(self, snapshot):
        return None

    def version(self):
        self._ask("version")
        return "1.0"

    def ports(self):
        fabric, time = self.fabric, self._ask("ports")

        def state(end):
            counts = {name: each[min(time, len(each) - 1)] for name, each in fabric.counts.get(end, {}).items()}
            return replace(fabric.ports[end], is_up=end in fabric.cables, **counts)

        return {end[1]: state(end) for end in self._own() if end in fabric.ports}

    def neighbours(self):
        self._ask("neighbours")
        fabric = self.fabric
        live = {end[1]: fabric.says(*fabric.cables[end]) for end in self._own() if end in fabric.cables}
        return live | {port: heard for (name, port), heard in fabric.heard.items() if name == self.name}

    def bgp_states(self):
        self._ask("bgp")
        up = self.fabric.working_trunks(self.name)
        links = (link for link in self.fabric.topology.links_of(self.name) if link.rail is None)
        states = {link.b.ip or link.a.port: "Established" if link in up else "Active" for link in links}
        return states | self.fabric.sessions.get(self.name, {})

    def paths(self, addresses):
        self._ask("paths")
        fabric = self.fabric
        names = {str(router.loopback): name for name, router in fabric.topology.routers.items()}
        trunks = [each for each in fabric.working_trunks(self.name) if (self.name, each.b.device) not in fabric.unused]
        is_leaf = self.name not in fabric.topology.spines
        ways = {
            each.b.ip or each.a.port: {each.b.device}
            | {far.b.device for far in fabric.working_trunks(each.b.device) if is_leaf} - {self.name}
            for each in trunks
        }
        return {address: {hop for hop, ends in ways.items() if names[address] in ends} for address in addresses}

    def reaches(self, addresses, source):
        routers = self.fabric.topology.routers
        assert source == str(routers[self.name].loopback)
        self.fabric.pings[self.name] = set(addresses)
        deaf = {str(routers[name].loopback) for name in self.fabric.deaf}
        return {address for address, hops in self.paths(addresses).items() if hops} - deaf

    def test_timer(self):
        self._ask("timer")

    def machine(self):
        return None

    def list_config(self, ours):
        return None

    def observe(self, wanted, saved_too):
        running = self.fabric.running.get(self.name, {})
        return Observation({address: running[address].fields if address in running else None for address in wanted})

    def snapshot(self, wanted):
        state = self.observe(wanted, False).state
        return Snapshot({address: replace(each, fields=state[address]) for address, each in wanted.items()})

    def differing(self, document):
        state = self.observe(document, False).state
        return [key for (kind, key), each in document.items() if state[kind, key] != each.fields]

    def load(self, document, revert_within):
        if changed := self.differing(document):
            self.fabric.running[self.name] = self.fabric.running.get(self.name, {}) | document
            self.fabric.on_load(self.name)
        return changed

    def confirm(self, document):
        self.fabric.calls.append(f"confirm {self.name}")
        self.fabric.saved[self.name] = self.fabric.running[self.name]

    def has_unconfirmed(self):
        return self.fabric.running.get(self.name) != self.fabric.saved.get(self.name)

    def revert(self):
        if self.has_unconfirmed():
            self.fabric.calls.append(f"revert {self.name}")
            self.fabric.running[self.name] = self.fabric.saved[self.name]
            self.fabric.on_revert(self.name)
