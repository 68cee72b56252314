"""Finds plug-ins through entry points. The built-in ones register in the same way as an outside package's."""

import functools
from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Generic, TypeVar, cast

from lifecycle.errors import LifecycleError

PluginT = TypeVar("PluginT")


class PluginError(LifecycleError):
    """An installed plug-in cannot be used."""


class Plugins(Mapping[str, PluginT], Generic[PluginT]):
    """The plug-ins of one entry point group, by name. Each is imported when it is first asked for."""

    def __init__(self, group: str, expected_type: type[PluginT]) -> None:
        self._group, self._expected_type = group, expected_type
        self._loaded: dict[str, PluginT] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> PluginT:
        """Returns the plug-in. Raises KeyError if none has this name, and PluginError if it is broken."""
        if name not in self._loaded:
            self._loaded[name] = self._load(self._entries[name])
        return self._loaded[name]

    @functools.cached_property
    def _entries(self) -> dict[str, list[EntryPoint]]:
        by_name: dict[str, list[EntryPoint]] = {}
        for entry in sorted(_installed().select(group=self._group), key=lambda entry: entry.name):
            by_name.setdefault(entry.name, []).append(entry)
        return by_name

    def _load(self, entries: list[EntryPoint]) -> PluginT:
        entry = entries[0]
        packages = " and ".join(sorted(entry.dist.name for entry in entries if entry.dist))
        plugin_name = f"the plug-in {entry.name} in {self._group}"
        if len(entries) > 1:
            raise PluginError(f"{plugin_name} is provided by both {packages}; uninstall one of them")
        try:
            plugin = entry.load()
        except Exception as error:
            raise PluginError(f"{plugin_name}, from the package {packages}, cannot be loaded: {error!r}") from error
        if not isinstance(plugin, self._expected_type):
            expected = self._expected_type.__name__
            raise PluginError(f"{plugin_name}, from the package {packages}, is not an instance of {expected}")
        return plugin


def outside_packages() -> list[str]:
    """Returns the name and version of each other package that provides a plug-in."""
    installed = _installed()
    groups = (group for group in installed.groups if group.startswith("lifecycle."))
    packages = {entry.dist for group in groups for entry in installed.select(group=group) if entry.dist}
    return sorted({f"{package.name} {package.version}" for package in packages if package.name != "lifecycle"})


@functools.cache
def _installed() -> EntryPoints:
    # This reads the metadata of every installed package, so all groups share one reading.
    return cast(EntryPoints, entry_points())
