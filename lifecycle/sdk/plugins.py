"""Finds plug-ins through entry points. The built-in ones register in the same way as an outside package's."""

import functools
import traceback
from collections.abc import Iterator, Mapping
from importlib.metadata import Distribution, EntryPoint, EntryPoints, entry_points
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
            cause = f"{error!r}, at {found[1]}" if (found := _last_plugin_frame(error)) else repr(error)
            raise PluginError(f"{plugin_name}, from the package {packages}, cannot be loaded: {cause}") from error
        if not isinstance(plugin, self._expected_type):
            expected = self._expected_type.__name__
            raise PluginError(f"{plugin_name}, from the package {packages}, is not an instance of {expected}")
        return plugin


def outside_packages() -> list[str]:
    """Returns the name and version of each other package that provides a plug-in."""
    return sorted({f"{package.name} {package.version}" for _, package in _outside_modules()})


def plugin_origin(error: BaseException) -> str:
    """Returns ", in the plug-in package NAME, at FILE:LINE" if the error passed through one's code, or else ""."""
    found = _last_plugin_frame(error)
    return f", in the plug-in package {found[0]}, at {found[1]}" if found else ""


def describe_bug(error: BaseException) -> str:
    """Returns the message for an exception that nothing expected."""
    return f"internal error: {error!r}{plugin_origin(error)}"


def _last_plugin_frame(error: BaseException) -> tuple[str, str] | None:
    """Returns the package and the FILE:LINE of the innermost frame that belongs to an outside plug-in."""
    packages = {parent: package for module, package in _outside_modules() for parent in _with_parents(module)}
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        # Packages can share a namespace, so the longest name decides.
        for name in _with_parents(str(frame.f_globals.get("__name__"))):
            if name in packages and name.partition(".")[0] != "lifecycle":
                return packages[name].name, f"{frame.f_code.co_filename}:{line}"
    return None


def _with_parents(module: str) -> Iterator[str]:
    """Yields "a.b.c", "a.b" and "a"."""
    while module:
        yield module
        module = module.rpartition(".")[0]


def _outside_modules() -> Iterator[tuple[str, Distribution]]:
    """Yields each module in which another package publishes a plug-in, with that package."""
    installed = _installed()
    for group in sorted(group for group in installed.groups if group.startswith("lifecycle.")):
        for entry in installed.select(group=group):
            if entry.dist and entry.dist.name != "lifecycle":
                yield entry.module, entry.dist


@functools.cache
def _installed() -> EntryPoints:
    # This reads the metadata of every installed package, so all groups share one reading.
    return cast(EntryPoints, entry_points())
