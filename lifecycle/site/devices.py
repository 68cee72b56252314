"""Turns the ranges in site.yaml into one entry for each node and switch."""

import ipaddress
import re
from collections.abc import Mapping
from typing import TypeVar

from lifecycle.names import MAX_EXPANSION, expand
from lifecycle.site.fields import NAME_PATTERN
from lifecycle.site.model import Device, Node, SiteFile, Switch
from lifecycle.site.yaml_source import Source

DeviceT = TypeVar("DeviceT", bound=Device)


def expand_devices(declared: SiteFile, source: Source) -> tuple[dict[str, Node], dict[str, Switch]]:
    expander = _Expander(declared, source)
    if not declared.nodes:
        source.report(["nodes"], "the site has no nodes", "Add at least one.")
    return expander.section("nodes", declared.nodes), expander.section("switches", declared.switches)


class _Expander:
    def __init__(self, declared: SiteFile, source: Source) -> None:
        self._source = source
        self._port = declared.ssh.port
        entries = [*declared.nodes.values(), *declared.switches.values()]
        self._groups = {group for device in entries for group in device.groups}
        self._declared_on: dict[str, int] = {}
        self._endpoints: dict[object, str] = {}

    def section(self, section: str, entries: Mapping[str, DeviceT]) -> dict[str, DeviceT]:
        devices: dict[str, DeviceT] = {}
        for pattern, entry in entries.items():
            path = (section, pattern)
            try:
                names = self._names(pattern)
            except ValueError as error:
                self._source.report(path, str(error), "Use letters, digits, '.', '_', '-' and ranges like gpu[01-04].")
                continue
            if "all" in entry.groups:
                self._source.report((*path, "groups"), "`all` always means every node", "Remove it from `groups`.")
            for name, device in zip(names, self._spread(entry, len(names), path), strict=True):
                self._check_unique(name, device, path)
                devices[name] = device
        return devices

    def _names(self, pattern: str) -> list[str]:
        names = expand(pattern)
        if len(self._declared_on) + len(names) > MAX_EXPANSION:
            raise ValueError(f"a site can have at most {MAX_EXPANSION:,} nodes and switches")
        if not re.fullmatch(NAME_PATTERN, names[0]):
            raise ValueError(f"{pattern!r} is not a valid name")
        return names

    def _spread(self, entry: DeviceT, count: int, path: tuple[str, ...]) -> list[DeviceT]:
        devices = [entry] * count
        if entry.address is not None:
            addresses = self._paired(entry.address, count, (*path, "address"))
            if bad := next((address for address in addresses if not _is_address(address)), None):
                self._source.report(
                    (*path, "address"), f"{bad!r} is not an address", "Give an IP address or host name."
                )
            devices = [entry.model_copy(update={"address": address}) for address in addresses] or devices
        if isinstance(entry, Node) and entry.bmc:
            urls = self._paired(entry.bmc.url, count, (*path, "bmc", "url"))
            bmcs = [entry.bmc.model_copy(update={"url": url}) for url in urls]
            try:
                valid = all(_is_address(bmc.endpoint[0]) for bmc in bmcs)
            except ValueError:
                valid = False
            if not valid:
                self._source.report((*path, "bmc", "url"), "the URL has no valid host and port", "Correct the URL.")
            elif bmcs:
                devices = [device.model_copy(update={"bmc": bmc}) for device, bmc in zip(devices, bmcs, strict=True)]
        return devices

    def _paired(self, pattern: str, count: int, path: tuple[str, ...]) -> list[str]:
        try:
            values = expand(pattern)
        except ValueError as error:
            self._source.report(path, str(error), "Correct the range.")
            return []
        if len(values) != count or not pattern:
            cause = f"{path[1]} stands for {count} devices, but {path[-1]} for {len(values) if pattern else 0}"
            self._source.report(path, cause, "Give ranges of the same length.")
            return []
        return values

    def _check_unique(self, name: str, device: Device, path: tuple[str, ...]) -> None:
        if name in self._declared_on:
            self._source.report(path, f"{name} is already declared on line {self._declared_on[name]}", "Keep one.")
            return
        self._declared_on[name] = self._source.place(*path).line
        if name == "all" or name in self._groups:
            self._source.report(path, f"{name!r} is also the name of a group", "Rename the device or the group.")
        if device.address and _is_address(device.address):
            endpoint = (device.address, device.ssh.port or self._port, device.ssh.jump)
            if (first := self._endpoints.setdefault(endpoint, name)) != name:
                self._source.report((*path, "address"), f"{name} has the address of {first}", "Give each its own.")


def _is_address(text: str) -> bool:
    if ":" not in text and not re.fullmatch(r"[\d.]+", text):
        return re.fullmatch(NAME_PATTERN, text) is not None
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
