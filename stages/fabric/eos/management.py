"""Protects the VRF, routes and ACLs that management access depends on. Only the switch's config tells their names."""

import re
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_network

from lifecycle.stages.fabric.eos.dialect import EOS, full_port_name
from lifecycle.stages.fabric.vendor_config.parts import Part, Section
from lifecycle.stages.fabric.vendor_config.secrets import masked
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree, walk

_PORT = "interface Management"
# EOS takes any case in keywords, and words cut short.
_VRF = re.compile(r"(?<!\S)vrf (?=(\S+)(?: (\S+))?)", re.IGNORECASE)
_ROUTE = re.compile(r"(?:no )?ip(?:v6?)? ro(?:u|ut|ute)? (?!vrf )(.+)", re.IGNORECASE)
_ACL = re.compile(r"(?:no )?ip(?:v6?)? acc\S* (?:st\S* )?(\S+)", re.IGNORECASE)
_ONLY_USES_A_VRF = re.compile(
    r"(no )?(ntp|logging|sflow|dns|ip (name-server|domain)|ip \S+ client|description|(\d+ )?remark)\b"
)

_Network = IPv4Network | IPv6Network


class Management:
    """The parts of one switch's config that management access depends on."""

    def __init__(self, running: Tree) -> None:
        self._running = running
        ports = [section for header, section in running.items() if header.startswith(_PORT)]
        self._vrfs = {line.split()[-1] for port in ports for line in port if line.startswith("vrf ")}
        self._acls = {
            attached[1]
            for header, section in running.items()
            if EOS.is_protected(header)
            for _, line, _ in walk(section)
            if (attached := re.match(r"ip(?:v6)? access-group (\S+)", line))
        }
        # A port in the default VRF shares its routes with the fabric.
        self._networks = [
            network
            for port in ports
            if not any(line.startswith("vrf ") for line in port)
            for line in port
            for network in _networks_in(line)
        ]
        routes = (route[1] for route in map(_ROUTE.fullmatch, running) if route and self._leads_out(route[1]))
        self._destinations = {network for route in routes for network in _networks_in(route)[:1]}

    def faults(self, part: Part) -> Iterator[str]:
        """Yields a reason for each changed line of the part that would affect management access."""
        for whole in sorted(_lines_of(part) ^ _lines_of(part.read(EOS, self._running))):
            for line in whole:
                if what := self._touched_by(line):
                    yield f"`{masked(line)}` changes {what}, and management stays as it is"

    def _touched_by(self, line: str) -> str | None:
        named = () if _ONLY_USES_A_VRF.match(line) else (word for words in _VRF.findall(line) for word in words)
        if vrfs := self._vrfs.intersection(named):
            return f"{min(vrfs)}, the VRF of the Management interface"
        if (acl := _ACL.fullmatch(line)) and acl[1] in self._acls:
            return "an ACL that guards the switch itself"
        if (route := _ROUTE.fullmatch(line)) and (
            self._leads_out(route[1]) or self._destinations.intersection(_networks_in(route[1])[:1])
        ):
            return "a route of the Management interface"
        return None

    def _leads_out(self, route: str) -> bool:
        """Returns whether a route goes through the Management interface."""
        return any(full_port_name(word).startswith("Management") for word in route.split()) or any(
            network.prefixlen >= ours.prefixlen and network.network_address in ours
            for network in _networks_in(route)
            for ours in self._networks
        )


def _lines_of(part: Part) -> set[Path]:
    if not isinstance(part, Section):
        return {(*line.path, line.text) for line in part.lines if line.text}
    return set() if part.body is None else {(*path, line) for path, line, _ in walk({part.header: part.body})}


def _networks_in(line: str) -> list[_Network]:
    found = []
    for word in re.sub(r"(?<=\d) (?=(255(\.\d+){3}|0\.0\.0\.0)\b)", "/", line).split():
        with suppress(ValueError):
            found.append(ip_network(word, strict=False))
    return found
