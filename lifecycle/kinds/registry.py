"""The installed kinds, built-in or not. All come through the entry point group `lifecycle.kinds`."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from pathlib import Path

from lifecycle.sdk.kind import Kind
from lifecycle.sdk.plugins import PluginError, Plugins

GROUP = "lifecycle.kinds"
# The play has a variable of its own with this name after `lifecycle_`.
_RESERVED_NAMES = ("last_batch",)


class InstalledKinds(Mapping[str, Kind]):
    """The kinds by name, in the order in which their last tasks run. They are loaded at first use."""

    def __init__(self, plugins: Mapping[str, Kind]) -> None:
        self._plugins = plugins

    def __iter__(self) -> Iterator[str]:
        return iter(self._kinds)

    def __len__(self) -> int:
        return len(self._kinds)

    def values(self) -> ValuesView[Kind]:
        return self._kinds.values()  # Mapping's own is slow, and this is called for each resource of each node.

    def __contains__(self, name: object) -> bool:
        return name in self._kinds

    def __getitem__(self, name: str) -> Kind:
        """Returns the kind. Raises PluginError if it is not installed, since the state may still name it."""
        try:
            return self._kinds[name]
        except KeyError:
            raise PluginError(
                f"the site has resources of the kind {name}, and no installed package provides that kind. "
                "Install its package again. Before you uninstall it, remove its entries from day2.yaml and apply."
            ) from None

    @functools.cached_property
    def _kinds(self) -> dict[str, Kind]:
        if "files" not in self._plugins:
            raise PluginError("the built-in kinds are not registered; reinstall lifecycle, which registers them")
        for name, kind in self._plugins.items():
            if problem := _problem_with(name, kind):
                raise PluginError(f"the plug-in {name} in {GROUP} cannot be used: {problem}")
        in_order = sorted(self._plugins.values(), key=lambda kind: (max(kind.tasks), kind.name))
        return {kind.name: kind for kind in in_order}


def _problem_with(name: str, kind: Kind) -> str | None:
    if getattr(kind, "name", None) != name:
        return "the `name` of its Kind must be the name of the entry point"
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        return "its name must start with a lower-case letter, and have only those, digits and underscores"
    if name in _RESERVED_NAMES:
        return "its name is reserved"
    for needed in ("probe", "tasks"):
        if not getattr(kind, needed, None):
            return f"it has no `{needed}`"
    for file in task_files_of(kind):
        if not file.is_file():
            return f"its file {file} is missing"
    return None


def task_files_of(kind: Kind) -> list[Path]:
    """Returns the kind's files of Ansible tasks."""
    return [kind.folder / task for task in kind.tasks.values() if isinstance(task, str)]


def ansible_folders_of(kinds: Iterable[Kind], subfolder: str) -> list[Path]:
    """Returns the kinds' `library` or `module_utils` folders.

    Raises PluginError if two have a file of the same name, since Ansible would silently use the first.
    """
    folders = {kind.folder / subfolder: kind.name for kind in kinds}
    providers: dict[str, str] = {}
    for folder, name in folders.items():
        for file in folder.glob("[!_]*.py"):
            if (first := providers.setdefault(file.name, name)) != name:
                raise PluginError(f"the kinds {first} and {name} both have {subfolder}/{file.name}; rename one file")
    return list(folders)


KINDS = InstalledKinds(Plugins(GROUP, Kind))  # type: ignore[type-abstract]
