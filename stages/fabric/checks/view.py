"""What the checks work from: the plan, the devices that are expected to work, and their readings."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import poll_findings
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.fabric import waiting
from lifecycle.stages.fabric.checks.nics import Nic, read_nics
from lifecycle.stages.fabric.driver import Driver, Neighbour, PortState
from lifecycle.stages.fabric.intent import Link
from lifecycle.stages.fabric.owner import FabricOwner
from lifecycle.stages.fabric.platforms import platform_named, with_drivers
from lifecycle.stages.fabric.topology import build_topology

ReadingT = TypeVar("ReadingT")
ESTABLISHED = "Established"
_READINGS, _BEGAN = "fabric readings", "fabric began"


class Ports(NamedTuple):
    """The state of a switch's ports, and the monotonic time at which it was read."""

    states: dict[str, PortState]
    read_at: float


def readable(readings: Mapping[str, ReadingT | TargetError]) -> dict[str, ReadingT]:
    """Returns the readings that are not errors."""
    return {name: reading for name, reading in readings.items() if not isinstance(reading, TargetError)}


def peer_of(link: Link) -> str:
    """Returns the name of the link's BGP peer, as `Driver.bgp_states` has it."""
    return link.b.ip or link.a.port


class FabricView:
    """One check's view of the fabric.

    The checks of one round share their readings, so a device is asked for each thing once.
    """

    def __init__(self, env: Environment, scope: CheckScope) -> None:
        self.env, self.scope, self.site = env, scope, env.site
        self.targets = list(scope.targets)
        self.topology = build_topology(env.site)
        self.fabric = self.topology.intent
        self.settings = self.fabric.checks
        self._readings: dict[str, dict[str, Any]] = scope.shared.setdefault(_READINGS, {})

    def until_converged(self, judge: Callable[[], list[Finding]]) -> list[Finding]:
        """Repeats `judge` with fresh readings until it passes or the time is up.

        One fault often fails several checks, so later ones get the time that is left, but at least a quarter.
        """
        waited = time.monotonic() - self.scope.shared.setdefault(_BEGAN, time.monotonic())
        attempts = 0

        def attempt() -> list[Finding]:
            nonlocal attempts
            if attempts:
                self._readings.clear()
            attempts += 1
            return judge()

        whole = waiting.CONVERGENCE_SECONDS
        return poll_findings(self.scope, max(whole - waited, whole / 4), attempt)

    @cached_property
    def sessions_before(self) -> Mapping[str, Collection[str]]:
        """For each switch with an unconfirmed change, the peers whose BGP sessions were up before it."""
        owner = self.env.owner("fabric")
        assert isinstance(owner, FabricOwner)
        return owner.unconfirmed.sessions_before

    @cached_property
    def routers(self) -> set[str]:
        """The switches that are configured, and so should route."""
        applied = self.env.applied_to("fabric")
        is_as_found = "fabric" in self.site.observe_only or (
            self.scope.is_asked_for and not applied and not self.sessions_before
        )
        return (set(self.site.switches) if is_as_found else applied) - self.scope.unsettled | set(self.targets)

    @cached_property
    def bootstrapped(self) -> set[str]:
        """The nodes that have their rails' addresses."""
        observed = self.env.desired.get("bootstrap", ()) if "bootstrap" in self.site.observe_only else ()
        return self.env.applied_to("bootstrap").union(observed) - self.scope.unsettled

    @cached_property
    def linked(self) -> set[str]:
        """The devices whose ports should be up."""
        switches = self.routers if "ports" in self.fabric.manage else set(self.site.switches)
        ours = self.env.desired.get("bootstrap", {}).keys()
        # A run cannot know whether another tool has set a node up yet.
        others = self.site.nodes.keys() - ours if self.scope.is_asked_for else set()
        nodes = self.bootstrapped | others - self.env.not_installed(others)
        return (switches | nodes) - self.scope.unsettled | set(self.targets)

    def mark_partial(self, findings: list[Finding]) -> list[Finding]:
        """Marks findings as partial on switches that are cabled to a device which the run has yet to set up.

        A bad cable that shows later is then not blamed on the run.
        """
        awaited = {link.b.device for name in self.scope.unsettled for link in self.topology.links_of(name)}
        return [replace(finding, is_partial=finding.target in awaited) for finding in findings]

    def should_have_a_link(self, switch: str) -> bool:
        links = self.topology.links_of(switch)
        return not links or any(link.b.device in self.linked for link in links)

    def not_held(self, devices: Iterable[str]) -> list[str]:
        held = self.env.held_targets()
        return [name for name in devices if name not in held]

    def trunks(self, switch: str) -> list[Link]:
        """Returns the switch's links to other switches."""
        return [link for link in self.topology.links_of(switch) if link.rail is None]

    @cached_property
    def links(self) -> list[Link]:
        """The targets' links, each once."""
        targets = set(self.targets)
        return [link for link in self.topology.links if link.a.device in targets or link.b.device in targets]

    @cached_property
    def nodes(self) -> list[str]:
        """The nodes on the targets whose ports should be up."""
        cabled = dict.fromkeys(link.b.device for link in self.links if link.rail is not None)
        return [node for node in cabled if node in self.linked]

    def ports(self, switches: Iterable[str]) -> dict[str, Ports | TargetError]:
        return self._of_switches("ports", switches, self.read_ports)

    def read_ports(self, driver: Driver) -> Ports:
        return Ports(self._by_canonical_port(driver, driver.ports()), time.monotonic())

    def neighbours(self, switches: Iterable[str]) -> dict[str, dict[str, list[Neighbour]] | TargetError]:
        return self._of_switches("lldp", switches, lambda driver: self._by_canonical_port(driver, driver.neighbours()))

    def sessions(self, switches: Iterable[str]) -> dict[str, dict[str, str] | TargetError]:
        return self._of_switches("bgp", switches, lambda driver: driver.bgp_states())

    def paths(self, switches: Iterable[str]) -> dict[str, dict[str, set[str]] | TargetError]:
        """Returns each switch's paths to the leaves' loopbacks."""
        leaves = [self.loopback(name) for name, switch in self.site.switches.items() if switch.role == "leaf"]
        return self._of_switches("paths", switches, lambda driver: driver.paths(leaves))

    def loopback(self, switch: str) -> str:
        return str(self.topology.routers[switch].loopback)

    def nics(self, nodes: Iterable[str]) -> dict[str, list[Nic] | TargetError]:
        return self.once("nics", nodes, lambda new: read_nics(self.env, new))

    def once(
        self, topic: str, keys: Iterable[str], read: Callable[[list[str]], Mapping[str, ReadingT]]
    ) -> dict[str, ReadingT]:
        """Returns a reading for each key. `read` is called only for those that this round has not read yet."""
        known, wanted = self._readings.setdefault(topic, {}), list(dict.fromkeys(keys))
        if new := [key for key in wanted if key not in known]:
            known.update(read(new))
        return {key: known[key] for key in wanted}

    def _of_switches(
        self, topic: str, switches: Iterable[str], read: Callable[[Driver], ReadingT]
    ) -> dict[str, ReadingT | TargetError]:
        return self.once(topic, switches, lambda new: with_drivers(self.env, new, read))

    def _by_canonical_port(self, driver: Driver, readings: Mapping[str, ReadingT]) -> dict[str, ReadingT]:
        platform = platform_named(self.site.switches[driver.name].platform)
        return {platform.canonical_port(port): reading for port, reading in readings.items()}
