"""Parses a whole NX-OS config, and works out the commands that change it."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Interface, IPv4Network
from typing import NamedTuple

from lifecycle.sdk.document import Address, Document
from lifecycle.stages.fabric.nxos.dialect import NXOS, WATCHDOG, WATCHDOG_TIME, is_chained
from lifecycle.stages.fabric.vendor_config.commands import applied, commands, without_addresses
from lifecycle.stages.fabric.vendor_config.parse import once_for_each_text, parse
from lifecycle.stages.fabric.vendor_config.parts import Lines, Part, Section
from lifecycle.stages.fabric.vendor_config.resources import part_of
from lifecycle.stages.fabric.vendor_config.tree import Tree, walk
from lifecycle.stages.fabric.vendor_config.vlans import allows_all


class PortDefaults(NamedTuple):
    """The default state of a port. It differs between models, and only `show running-config all` shows it."""

    is_switched: bool
    is_switched_shut: bool

    @classmethod
    def from_text(cls, text: str) -> "PortDefaults":
        lines = {line.strip() for line in text.splitlines()}
        return cls("system default switchport" in lines, "system default switchport shutdown" in lines)


@once_for_each_text
def read_config(text: str, defaults: PortDefaults) -> Tree:
    """Returns the config, with the defaults that NX-OS does not print."""
    config = parse(NXOS, text)
    # `system qos` is printed only with lines in it, and can be neither made nor removed.
    NXOS.set_default((), config, f"{WATCHDOG} off", f"{WATCHDOG_TIME} 100", "system qos")
    for header in filter(re.compile(NXOS.fixed).match, config):
        port = config[header]
        NXOS.set_default((header,), port, "switchport" if defaults.is_switched else "no switchport")
        is_up = "switchport" in port and not defaults.is_switched_shut
        NXOS.set_default((header,), port, "no shutdown" if is_up else "shutdown")
    return config


def change(running: Tree, document: Document) -> list[str]:
    """Returns the commands that apply a document.

    NX-OS refuses a network that another port still has, so such addresses are removed first.
    """
    target = applied(NXOS, running, document)
    had, will_have = _networks(running), _networks(target)
    moving = {header: network for header, network in will_have.items() if had.get(header) != network}
    freed, first = running, []
    for header, network in had.items():
        if will_have.get(header) != network and any(
            other != header and network.overlaps(new) for other, new in moving.items()
        ):
            freed = without_addresses(freed, [header])
            addresses = [line for line in running[header] if line not in freed[header]]
            first += [header, *(f"  no {line}" for line in reversed(addresses)), "  exit"]
    return first + commands(NXOS, freed, target)


def obstacles(running: Tree, document: Document) -> dict[Address, str]:
    """Returns the reason for each resource that must be refused.

    These are changes that the switch would reject halfway, that would have no effect, or that could not be rolled back.
    """
    parts = {address: part_of(resource) for address, resource in document.items()}
    possible = {address: part for address, part in parts.items() if not part.obstacle(NXOS, running)}
    target = applied(NXOS, running, {address: document[address] for address in possible})
    networks, found = _networks(target), {}
    for address, part in possible.items():
        if isinstance(part, Section) and (ours := networks.get(part.header)):
            for other, network in networks.items():
                if other != part.header and network.overlaps(ours):
                    found[address] = f"its network {ours.addresses} overlaps {network.addresses} on {other}"
        elif isinstance(part, Lines) and part.existing:
            policies = dict.fromkeys(line.path[0] for line in part.lines if line.path)
            if faults := [why for header in policies for why in _faults(header, target)]:
                found[address] = faults[0]
        if why := next(_of_the_other_layer(part, running, target), None):
            found[address] = why
        if chained := next((line for line in _lines_of(part.read(NXOS, running)) if is_chained(line)), None):
            found[address] = (
                f"`{NXOS.quoted(chained)}` could not be put back, because NX-API takes ` ; ` for the end of a command; "
                "change that line by hand first"
            )
    return found


def _of_the_other_layer(part: Part, running: Tree, target: Tree) -> Iterator[str]:
    """Yields a reason for each line that its port will not take once it changes between routed and switched."""
    if isinstance(part, Section):
        lines = [(part.header, line) for line in target.get(part.header, {})]
    else:
        lines = [(line.path[0], line.text) for line in part.lines if len(line.path) == 1 and line.text]
    for port, line in lines:
        for layer in (
            command
            for command in NXOS.drops
            if command in target.get(port, {}) and command not in running.get(port, {})
        ):
            if NXOS.dropped_by((port,), [line], None, layer) and not allows_all(line):
                yield f"{port} takes no `{NXOS.quoted(line)}` after `{layer}`"


def _lines_of(part: Part) -> Iterator[str]:
    if isinstance(part, Section):
        yield from (line for _, line, _ in walk(part.body or {}))
    else:
        yield from (line.text for line in part.lines if line.text)


def _faults(header: str, config: Tree) -> Iterator[str]:
    """Yields the reasons why a changed policy would be invalid or have no effect."""
    sort, name = header.split()[2], header.split()[-1]
    use = f"class {name}" if header.startswith("class-map ") else rf"service-policy type {sort} (\w+put )?{name}( .*)?"
    if not any(re.fullmatch(use, line) for _, line, _ in walk(config)):
        yield f"nothing on the switch uses {name}, so changing it would have no effect"
    meanings = [NXOS.meaning(path, line) for path, line, _ in walk(config.get(header, {}), (header,))]
    if (total := sum(int(meaning.values["value"]) for meaning in meanings if meaning.setting.is_share)) > 100:
        yield f"the queues of {name} would share {total}% of the bandwidth; lower another's under `lines`"
    for values in (meaning.values for meaning in meanings if meaning.name == "ecn"):
        (low, low_unit), (high, high_unit) = values["min"].split(), values["max"].split()
        if low_unit != high_unit or int(low) > int(high):
            yield f"{name} would have ECN from {values['min']} to {values['max']}; state both `min` and `max`"


class _Network(NamedTuple):
    vrf: str | None
    addresses: IPv4Network

    def overlaps(self, other: "_Network") -> bool:
        return self.vrf == other.vrf and self.addresses.overlaps(other.addresses)


def _networks(config: Tree) -> dict[str, _Network]:
    return {
        header: _Network(NXOS.find((header,), section, "vrf"), IPv4Interface(line.split()[2]).network)
        for header, section in config.items()
        if header.startswith("interface ") and (line := NXOS.find((header,), section, "ip address"))
    }
