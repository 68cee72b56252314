"""Assigns addresses and AS numbers. Those that the site does not state follow from each device's number."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from itertools import combinations
from socket import AF_INET, inet_ntoa, inet_pton

from lifecycle.names import fold
from lifecycle.site.diagnostics import Place
from lifecycle.site.site import Site
from lifecycle.stages.fabric.intent import End, Link
from lifecycle.stages.fabric.model import MAX_RAILS, FabricFile, is_usable_asn
from lifecycle.stages.fabric.numbering import Given, StatedValues
from lifecycle.stages.fabric.platforms import platform_named
from lifecycle.stages.fabric.problems import Problems

MAX_SPINES = 128
_LINKS_PER_LEAF = 128
# Parallel cables to one spine halve the leaf's share again and again (0, 64, 32, 96, ...), so that neither another
# spine nor another cable moves those that are there.
_PARALLEL_OFFSETS = [int(f"{cable:07b}"[::-1], 2) for cable in range(_LINKS_PER_LEAF)]
_LONGER = "Use a shorter prefix, or lower numbers."


@dataclass(frozen=True)
class Router:
    """A switch's identity in BGP."""

    asn: int
    loopback: IPv4Address


def rail_networks(fabric: FabricFile) -> list[IPv4Network]:
    """Returns the network of each rail, or none if we assign no addresses."""
    if not fabric.has_addresses:
        return []
    return list(fabric.rail_network.subnets(MAX_RAILS.bit_length() - 1))[: len(fabric.rail_names)]


def _text(address: int) -> str:
    # Plain numbers, since there are 131,072 of them at 4,096 nodes and `ipaddress` takes seconds over that.
    return inet_ntoa(address.to_bytes(4))


class Addressing:
    """Assigns one site's addresses. `numbers` must hold every device for which something is derived."""

    def __init__(
        self, site: Site, fabric: FabricFile, stated: StatedValues, numbers: Mapping[str, int], problems: Problems
    ) -> None:
        self._site, self._fabric, self._stated, self._numbers, self._problems = site, fabric, stated, numbers, problems
        self._holders: dict[int, tuple[str, str]] = {}
        """The device and port that have each address."""
        self._used: dict[str, IPv4Network] = {}

    def routers(self) -> dict[str, Router]:
        """Returns the AS number and loopback of each switch for which both are known."""
        fabric, stated, switches = self._fabric, self._stated, self._site.switches
        routers = {}
        for name, switch in sorted(switches.items(), key=lambda item: item[1].role != "spine"):
            if name in stated.asns:
                asn = stated.asns[name].value
            elif not fabric.has_addresses:
                continue
            else:
                # Spines share an AS number, so that no route goes down to a leaf and up again.
                asn = fabric.asn + (self._numbers[name] if switch.role == "leaf" else 0)
                if not is_usable_asn(asn):
                    advice = "Start lower, or use four bytes: `asn: 4200000000`."
                    self._problems.add(["asn"], f"{name} would have AS {asn}, which is reserved", advice)
            if (loopback := self._loopback(name)) is not None:
                routers[name] = Router(asn, IPv4Address(loopback))
        if "routing" in fabric.manage:
            self._check_asns(routers)
        return routers

    def _loopback(self, switch: str) -> int | None:
        if given := self._stated.loopbacks.get(switch):
            address = given.value
        elif not self._fabric.has_addresses:
            return None
        else:
            number, network = self._numbers[switch], self._fabric.loopbacks
            is_leaf = self._site.switches[switch].role == "leaf"
            if not is_leaf and number > MAX_SPINES:
                self._stop(["devices"], f"{switch} is spine number {number}", f"Number them 1 to {MAX_SPINES}.")
            if (offset := number + (MAX_SPINES if is_leaf else 0)) >= network.num_addresses:
                self._stop(["loopbacks"], f"loopbacks {network} is too small for {switch}", _LONGER)
            address, self._used["loopbacks"] = int(network.network_address) + offset, network
        self._assign(address, (switch, "loopback"))
        return address

    def _check_asns(self, routers: Mapping[str, Router]) -> None:
        holders: dict[int, str] = {}
        for name, router in routers.items():
            first = holders.setdefault(router.asn, name)
            if first != name and self._site.switches[name].role == "leaf":
                given = self._stated.asns.get(name) or self._stated.asns[first]
                cause = f"{first} and {name} both have AS {router.asn}, so each would drop the other's routes"
                self._problems.add(given.place, cause, "Give each leaf its own. Only spines can share one.")

    def links(self, links: Sequence[Link]) -> list[Link]:
        """Returns the links with their addresses. Parallel cables are numbered in the order of `links`."""
        fabric, stated, site = self._fabric, self._stated.addresses, self._site
        if fabric.has_addresses:
            self._used["rail_network"] = fabric.rail_network
            if fabric.rail_network.prefixlen > 27:
                self._stop(["rail_network"], self._too_small_for_nodes(links), _LONGER)
        rails = [(int(network.network_address), network.num_addresses) for network in rail_networks(fabric)]
        unnumbered = {name for name, switch in site.switches.items() if platform_named(switch.platform).is_unnumbered}
        parallel, derives, numbers, addressed = Counter[tuple[str, str]](), fabric.has_addresses, self._numbers, []
        for link in links:
            (leaf, leaf_port, _), (far, far_port, _), rail = link
            if rail is None:
                parallel[leaf, far] += 1
            if stated and (given := self._given(link)):
                address = given.value
                if rail is not None and derives and not 0 <= address - rails[rail][0] < rails[rail][1]:
                    cause = f"{far} {far_port} has {_text(address)}, outside its rail's {rail_networks(fabric)[rail]}"
                    self._problems.add(
                        given.place, cause, "Each rail has a sixteenth of `rail_network`. Change either."
                    )
            elif not derives or (rail is None and leaf in unnumbered and far in unnumbered):
                addressed.append(link)
                continue
            elif rail is None:
                address = self._between_switches(leaf, far, parallel[leaf, far] - 1)
            else:
                if 2 * numbers[far] > rails[rail][1]:
                    self._stop(["rail_network"], self._too_small_for_nodes(links), _LONGER)
                address = rails[rail][0] + 2 * numbers[far] - 1
            if self._places:
                self._assign(address, (far, far_port))
                self._assign(address ^ 1, (leaf, leaf_port), quietly=True)
            addressed.append(Link(End(leaf, leaf_port, _text(address ^ 1)), End(far, far_port, _text(address)), rail))
        return addressed

    def _too_small_for_nodes(self, links: Sequence[Link]) -> str:
        last = max((self._numbers.get(link.b.device, 0) for link in links if link.rail is not None), default=0)
        return f"rail_network {self._fabric.rail_network} is too small for {last} nodes"

    def _given(self, link: Link) -> Given[int] | None:
        """Returns the address of the link's far end, if the site states that of either end."""
        near, far = (self._stated.addresses.get((end.device, end.port)) for end in (link.a, link.b))
        if near and far and near.value ^ 1 != far.value:
            cause = f"{_text(near.value)} and {_text(far.value)} are not the two addresses of a /31"
            self._problems.add(near.place, cause, "Correct one, or leave it out.")
        return far or (near and Given(near.value ^ 1, near.place))

    def _between_switches(self, leaf: str, spine: str, cable: int) -> int:
        """Returns the spine's address on a cable to a leaf."""
        network, share = self._fabric.link_network, _LINKS_PER_LEAF >> cable.bit_length()
        if self._numbers[spine] > share:
            self._stop(
                ["uplinks"],
                f"there is no address for cable {cable + 1} from {leaf} to {spine}",
                f"A leaf has {_LINKS_PER_LEAF}: the highest spine's number times the cables to each, rounded up to a "
                "power of two, must fit. State the addresses in a cabling file.",
            )
        slot = (self._numbers[leaf] - 1) * _LINKS_PER_LEAF + _PARALLEL_OFFSETS[cable] + self._numbers[spine] - 1
        if 2 * slot + 2 > network.num_addresses:
            self._stop(["link_network"], f"link_network {network} is too small for {leaf}", _LONGER)
        self._used["link_network"] = network
        return int(network.network_address) + 2 * slot

    def _assign(self, address: int, end: tuple[str, str], *, quietly: bool = False) -> None:
        """Records that a port has the address, and reports it if another port has it too."""
        first = self._holders.setdefault(address, end)
        # Derived addresses meet only if their networks overlap, which is reported as that.
        if first is not end and (place := self._places.get(address)) and not (quietly and first[1] != "loopback"):
            cause = f"{' '.join(first)} and {' '.join(end)} both have {_text(address)}"
            self._problems.add(place, cause, "Give each its own. A link takes both addresses of its /31.")

    @cached_property
    def _places(self) -> dict[int, Place]:
        """The place where each address was last stated, by itself or as the other half of a link."""
        halves = (Given(given.value ^ bit, given.place) for given in self._stated.addresses.values() for bit in (0, 1))
        return dict(sorted([*halves, *self._stated.loopbacks.values()]))

    def check_apart(self) -> None:
        """Reports fabric networks that overlap one another, or the management network."""
        for (name, network), (other_name, other) in combinations(self._used.items(), 2):
            if network.overlaps(other):
                key = name if name in self._fabric.model_fields_set else other_name
                cause = f"{name} {network} and {other_name} {other} overlap"
                self._problems.add([key], cause, "Give each its own range.")
        managed = dict(_management_addresses(self._site))
        advice = "Keep them apart, so that no change to the fabric cuts off the access that a rollback needs."
        for name, network in self._used.items():
            first, last = int(network.network_address), int(network.broadcast_address)
            if overlapping := [management for management in self._fabric.management if management.overlaps(network)]:
                cause = f"{name} {network} overlaps the management network {overlapping[0]}"
                self._problems.add([name if name in self._fabric.model_fields_set else "management"], cause, advice)
            elif inside := {device for address, device in managed.items() if first <= address <= last}:
                cause = f"{name} {network} holds the management address of {fold(inside)}"
                self._problems.add([name], cause, f"Set `{name}` to another range. {advice}")
        for address, place in self._stated_addresses() if self._fabric.has_addresses else ():
            if address in managed:
                self._problems.add(place, f"{_text(address)} is the management address of {managed[address]}", advice)
            elif within := [management for management in self._fabric.management if IPv4Address(address) in management]:
                self._problems.add(place, f"{_text(address)} is in the management network {within[0]}", advice)

    def _stated_addresses(self) -> Iterator[Given[int]]:
        yield from self._stated.loopbacks.values()
        for address, place in self._stated.addresses.values():
            yield Given(address, place)
            if not any(IPv4Address(address) in management for management in self._fabric.management):
                yield Given(address ^ 1, place)

    def _stop(self, path: Sequence[str], cause: str, suggestion: str) -> None:
        self._problems.add(path, cause, suggestion)
        self._problems.raise_any()


def _management_addresses(site: Site) -> Iterator[tuple[int, str]]:
    hosts = [(device.address, name) for name, device in site.devices.items()]
    hosts += [(node.bmc.endpoint[0], name) for name, node in site.nodes.items() if node.bmc]
    for host, name in hosts:
        try:
            yield int.from_bytes(inet_pton(AF_INET, host or "")), name
        except OSError:
            continue  # A host name is not looked up, since this works offline.
