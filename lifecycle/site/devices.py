"""Turns the ranges in site.yaml into one entry for each node and switch."""

import graphlib
import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from lifecycle.names import MAX_EXPANSION, count_of, expand, fold, size_of
from lifecycle.site.diagnostics import shown_key
from lifecycle.site.fields import NAME_PATTERN
from lifecycle.site.model import Api, Bmc, Device, Node, SiteFile, Switch
from lifecycle.site.yaml_source import Source

DeviceT = TypeVar("DeviceT", bound=Device)
_Path = tuple[str, ...]
_NAME = re.compile(NAME_PATTERN)
# Placeholders for a BMC or an API that has an error, so that no stage also reports it as missing.
_FAULTY_BMC = Bmc(url="https://invalid", user="invalid", password="env:INVALID")
_FAULTY_API = Api(user="invalid", password="env:INVALID")


class Devices(NamedTuple):
    """The devices of site.yaml by section and name."""

    nodes: dict[str, Node]
    switches: dict[str, Switch]
    others: dict[str, Device]
    children: dict[str, list[str]]
    """The child groups of each group under `groups`."""
    is_complete: bool
    """Whether every name and group is known despite any errors."""


def expand_devices(declared: SiteFile, source: Source) -> Devices:
    """Expands every range of names, addresses and BMC URLs, and reports errors to `source`."""
    expander = _Expander(declared, source)
    nodes, switches = expander.section("nodes", declared.nodes), expander.section("switches", declared.switches)
    others = expander.section("others", declared.others)
    lost = [
        path
        for path in source.left_out
        if path[:1] in (("nodes",), ("switches",), ("groups",)) and path[2:3] in ((), ("groups",), ("role",))
    ]
    has_entries = bool(nodes or switches or others or declared.groups or declared.ansible.inventory)
    if not has_entries and not any(path[0] == "nodes" for path in lost):
        source.report(["nodes"], "the site has no nodes", "Add at least one.")
    return Devices(nodes, switches, others, declared.groups, has_entries and not lost)


def with_parent_groups(devices: Devices, source: Source) -> Devices:
    """Returns the devices with the parents of their groups added to `groups`."""
    parents: dict[str, list[str]] = {}
    for group, children in devices.children.items():
        if "all" in (group, *children):
            source.report(["groups", group], "`all` always means every node", "Remove it.")
        for child in children:
            parents.setdefault(child, []).append(group)
    if not parents:
        return devices
    ancestors: dict[str, dict[str, None]] = {}
    try:
        for group in graphlib.TopologicalSorter(parents).static_order():
            ancestors[group] = {
                name: None for parent in parents.get(group, ()) for name in (parent, *ancestors[parent])
            }
    except graphlib.CycleError as error:
        cycle = error.args[1]
        source.report(["groups", cycle[0]], f"these groups contain each other: {' > '.join(cycle)}", "Break the cycle.")
        return devices

    def with_ancestors(section: dict[str, DeviceT]) -> dict[str, DeviceT]:
        def groups_of(device: Device) -> list[str]:
            inherited = (ancestor for group in device.groups for ancestor in ancestors.get(group, ()))
            return list(dict.fromkeys((*device.groups, *inherited)))

        return {name: device.model_copy(update={"groups": groups_of(device)}) for name, device in section.items()}

    return devices._replace(
        nodes=with_ancestors(devices.nodes),
        switches=with_ancestors(devices.switches),
        others=with_ancestors(devices.others),
    )


class _Expander:
    def __init__(self, declared: SiteFile, source: Source) -> None:
        self._source = source
        self._ssh = declared.ssh
        entries = [*declared.nodes.values(), *declared.switches.values(), *declared.others.values()]
        self._groups = {group for device in entries for group in device.groups}
        self._groups.update(declared.groups, *declared.groups.values())
        self._declared_on: dict[str, int] = {}
        self._endpoints: dict[object, str] = {}
        self._size = 0

    def section(self, section: str, entries: Mapping[str, DeviceT]) -> dict[str, DeviceT]:
        devices: dict[str, DeviceT] = {}
        for pattern, entry in entries.items():
            path = (section, pattern)
            if not (names := self._names(pattern, path)):
                self._source.left_out.add(path)
                continue
            if "all" in entry.groups:
                self._source.report((*path, "groups"), "`all` always means every node", "Remove it from `groups`.")
            if (*path, "bmc") in self._source.left_out:
                entry = entry.model_copy(update={"bmc": _FAULTY_BMC})
            if (*path, "api") in self._source.left_out:
                entry = entry.model_copy(update={"api": _FAULTY_API})
            new = self._new_names(names, path)
            for name, device in zip(names, self._one_for_each_name(entry, names, new, path), strict=True):
                if first := devices.get(name):
                    # Keep the groups of both declarations, so that selectors for them cause no further errors.
                    device = first.model_copy(update={"groups": [*first.groups, *device.groups]})
                devices[name] = device
        return devices

    def _names(self, pattern: str, path: _Path) -> list[str]:
        advice = "Use letters, digits, '.', '_', '-' and ranges like gpu[01-04] or gpu[1,3,5-7]."
        try:
            size = size_of(pattern)
            if self._size + size > MAX_EXPANSION:
                advice = "Narrow the range, or split the site."
                raise ValueError(f"a site can have at most {MAX_EXPANSION:,} nodes and switches")
            names = expand(pattern)
            if not _NAME.fullmatch(max(names, key=len)):
                shown = pattern if re.fullmatch(r"[\w.-]+\[[\w:]+\][\w.-]*", pattern) else shown_key(pattern)
                raise ValueError(f"{shown!r} is not a valid name")
        except ValueError as error:
            self._source.report(path, str(error), advice)
            return []
        self._size += size
        return names

    def _new_names(self, names: list[str], path: _Path) -> set[str]:
        """Reports names that are taken, and returns those that this entry is the first to declare."""
        line, new = self._source.place(*path).line, set()
        repeated: dict[int, list[str]] = {}
        for name in names:
            if name in self._declared_on:
                repeated.setdefault(self._declared_on[name], []).append(name)
            else:
                self._declared_on[name] = line
                new.add(name)
        for first, again in repeated.items():
            self._source.report(path, f"{fold(again)} is already declared on line {first}", "Keep one.")
        for name in new & self._groups | new & {"all"}:
            self._source.report(path, f"{name!r} is also the name of a group", "Rename the device or the group.")
        return new

    def _one_for_each_name(self, entry: DeviceT, names: list[str], new: set[str], path: _Path) -> list[DeviceT]:
        """Returns a copy of `entry` for each name, with its own address and BMC URL."""
        changes: list[dict[str, object]] = [{} for _ in names]
        jump = entry.ssh.jump or self._ssh.jump
        if entry.address is not None and (addresses := self._addresses(entry.address, len(names), path)):
            api = entry.api if isinstance(entry, Switch) else None
            port = api.port if api else entry.ssh.port or self._ssh.port or 22
            if api is not _FAULTY_API and not entry.shares_address and path[0] != "others":
                self._check_distinct(names, new, [(host, port, jump) for host in addresses.hosts], (*path, "address"))
            for change, address in zip(changes, addresses.texts, strict=True):
                change["address"] = address
        bmc = entry.bmc if isinstance(entry, Node) and entry.bmc is not _FAULTY_BMC else None
        if bmc and (urls := self._urls(bmc.url, len(names), path)):
            self._check_distinct(names, new, [(host, jump) for host in urls.hosts], (*path, "bmc", "url"))
            for change, url in zip(changes, urls.texts, strict=True):
                change["bmc"] = bmc.model_copy(update={"url": url})
        return [entry.model_copy(update=change) if change else entry for change in changes]

    def _addresses(self, pattern: str, count: int, entry: _Path) -> "_Endpoints | None":
        texts = self._expand_to_match(pattern, count, (*entry, "address"))
        hosts = [host_of(text) for text in texts]
        if None in hosts:
            bad = texts[hosts.index(None)]
            # Anything but digits and dots may be a login with its password.
            shown = repr(bad) if re.fullmatch(r"\d+(\.\d+)+", bad) else "this"
            advice = "Give an IP address without padding or prefix, or a host name. The port and user go under `ssh`."
            self._source.report((*entry, "address"), f"{shown} is not an address", advice)
            return None
        return _Endpoints(texts, hosts) if texts else None

    def _urls(self, pattern: str, count: int, entry: _Path) -> "_Endpoints | None":
        texts = self._expand_to_match(pattern, count, (*entry, "bmc", "url"))
        hosts = [_bmc_endpoint(text) for text in texts]
        if None in hosts:
            advice = "Write it like https://10.0.1.15, https://bmc01:8443 or https://[2001:db8::15]."
            self._source.report((*entry, "bmc", "url"), "the URL has no valid host and port", advice)
            return None
        return _Endpoints(texts, hosts) if texts else None

    def _expand_to_match(self, pattern: str, count: int, path: _Path) -> list[str]:
        try:
            if (size := size_of(pattern)) == count:
                return expand(pattern)
        except ValueError as error:
            self._source.report(path, str(error), "Write it like [01-04] or [1,3,5-7].")
            return []
        cause = f"{path[1]} stands for {count_of(count, 'device')}, but {path[-1]} for {size}"
        self._source.report(path, cause, "Give ranges of the same length.")
        return []

    def _check_distinct(self, names: list[str], new: set[str], endpoints: Sequence[object], path: _Path) -> None:
        clashes = {
            name: first
            for name, endpoint in zip(names, endpoints, strict=True)
            if name in new and (first := self._endpoints.setdefault(endpoint, name)) != name
        }
        if clashes:
            what = "BMC" if path[-1] == "url" else "address"
            cause = f"{fold(clashes)} has the {what} of {fold(clashes.values())}"
            advice = "Give each its own."
            if what == "address":
                advice += " If this is intended, add `shares_address: true`."
            self._source.report(path, cause, advice)


class _Endpoints(NamedTuple):
    texts: list[str]
    hosts: Sequence[object]
    """For each text, a normalized value that is equal for all its spellings."""


def host_of(text: str) -> object:
    """Returns a value that is equal for all spellings of an address, or None if `text` is not an address."""
    if ":" not in text and not re.fullmatch(r"[\d.]+", text):
        return text.lower() if _NAME.fullmatch(text) else None
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _bmc_endpoint(url: str) -> object:
    try:
        parts = urlsplit(url)
        host, port = host_of(parts.hostname or ""), parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None
    return None if host is None or re.search(r"\s", url) else (host, port, parts.path.rstrip("/"))
