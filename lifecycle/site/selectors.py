"""Selectors such as `gpu[01-04],login&os:rhel`, and the devices that they select from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from lifecycle.names import expand, fold, split_list
from lifecycle.site.diagnostics import UnknownNameError, shown_key, suggest
from lifecycle.site.model import Device, Node, Switch
from lifecycle.site.typos import correct_typo

FamilyOf = Callable[[str], str | None]
"""Returns a node's OS family, or None if it is not known."""

OS_FAMILIES = ("debian", "rhel")
_OS_PREFIX = "os:"


class Specificity(IntEnum):
    """How specific a selector is. Settings of a higher one override those of a lower one."""

    ALL = 0
    OS = 1
    GROUP = 2
    GROUP_AND_OS = 3
    RANGE = 4
    RANGE_AND_OS = 5
    HOST = 6
    HOST_AND_OS = 7


def selects_by_os(selector: str) -> bool:
    """Returns whether `selector` has an `os:` part."""
    return any(part.startswith(_OS_PREFIX) for term in split_list(selector) for part in _parts(term))


def _parts(term: str) -> list[str]:
    return [part.strip() for part in term.split("&")]


@dataclass(kw_only=True)
class DeviceSet:
    """A site's devices and groups. This is all that the models of its other files need in order to check names."""

    nodes: dict[str, Node]
    switches: dict[str, Switch]
    others: dict[str, Device] = field(default_factory=dict)
    """Devices that are only exported. No selector matches them."""
    child_groups: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def devices(self) -> dict[str, Device]:
        """All nodes and switches."""
        return {**self.nodes, **self.switches}

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The nodes and switches in each group. A group may have none."""
        groups: dict[str, list[str]] = {}
        for name, device in self.devices.items():
            for group in dict.fromkeys(device.groups):
                groups.setdefault(group, []).append(name)
        groups_of_others = (device.groups for device in self.others.values())
        for names in (self.child_groups, *self.child_groups.values(), *groups_of_others):
            groups |= {group: [] for group in names if group not in groups}
        return groups

    @cached_property
    def _position(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.devices)}

    def select_devices(self, selector: str, family_of: FamilyOf | None = None) -> list[str]:
        """Returns the nodes and switches that a comma-separated list of names, ranges, groups or `all` matches.

        Parts joined by `&` must all match. `os:` is allowed only with `family_of`, and a node whose family is not
        known matches any. Raises UnknownNameError.
        """
        chosen = {name for term in split_list(selector) for name in self._select_term(term, family_of)}
        return sorted(chosen, key=self._position.__getitem__)

    def select(self, selector: str, family_of: FamilyOf | None = None) -> list[str]:
        """Returns the nodes that `selector` matches, in the site's order.

        Raises UnknownNameError if it names a switch, or if it matches no node for another reason than an `os:` part.
        """
        nodes = [name for name in self.select_devices(selector, family_of) if name in self.nodes]
        terms = [term for term in split_list(selector) if term != "all" and term not in self.groups]
        named = [name for term in terms if "&" not in term for name in expand(term)] if self.switches else []
        if not nodes and not (family_of and self.nodes.keys() & self.select_devices(selector, lambda _: None)):
            raise UnknownNameError(f"{selector!r} matches no node", "Name a node, a range, a group of nodes or `all`.")
        if switches := [name for name in named if name in self.switches]:
            raise UnknownNameError(f"{fold(switches)} is a switch, and only nodes can be named here", "Remove it.")
        return nodes

    def depending_on_os(self, selector: str) -> set[str]:
        """Returns the nodes that `selector` may or may not match, depending on their OS family."""
        with_any_family = self.select_devices(selector, lambda _: None)
        with_no_family = self.select_devices(selector, lambda _: "other")
        return set(with_any_family) - set(with_no_family)

    def level(self, selector: str) -> Specificity:
        """Returns how specific `selector` is. A list of several terms counts at most as a range."""
        if selector in self.devices:
            return Specificity.HOST
        levels = [self._level_of_term(term) for term in split_list(selector)]
        return levels[0] if len(levels) == 1 else min(*levels, Specificity.RANGE)

    def _level_of_term(self, term: str) -> Specificity:
        level = max(map(self._level_of_part, _parts(term)))
        return Specificity(level + 1) if selects_by_os(term) else level

    def _level_of_part(self, part: str) -> Specificity:
        if part == "all" or part.startswith(_OS_PREFIX):
            return Specificity.ALL
        if part in self.groups:
            return Specificity.GROUP
        return Specificity.HOST if part in self.devices else Specificity.RANGE

    def _select_term(self, term: str, family_of: FamilyOf | None) -> set[str]:
        first, *others = (self._select_part(part, family_of) for part in _parts(term))
        return set(first).intersection(*others)

    def _select_part(self, part: str, family_of: FamilyOf | None) -> list[str]:
        if part == "all":
            return list(self.devices)
        if part.startswith(_OS_PREFIX):
            return self._select_family(part, family_of)
        if part in self.groups:
            return self.groups[part]
        try:
            names = expand(part)
        except ValueError as error:
            raise UnknownNameError(str(error), "Write it like gpu[01-04] or gpu[1,3,5-7].") from None
        if unknown := [name for name in names if name not in self.devices]:
            raise self._unknown_name_error(unknown, is_range=names != [part])
        return names

    def _select_family(self, part: str, family_of: FamilyOf | None) -> list[str]:
        if family_of is None:
            cause = "an OS family can be selected only in day2.yaml and on the command line"
            raise UnknownNameError(cause, "Give the nodes a group in site.yaml, and name that.")
        if (family := part.removeprefix(_OS_PREFIX)) not in OS_FAMILIES:
            raise UnknownNameError(
                f"{part!r} is not an OS family", "Write os:debian (also Ubuntu) or os:rhel (also Rocky and AlmaLinux)."
            )
        return [name for name in self.nodes if family_of(name) in (None, family)]

    def _unknown_name_error(self, names: list[str], *, is_range: bool) -> UnknownNameError:
        name, more = names[0], f" (nor are {len(names) - 1} more in the range)" if len(names) > 1 else ""
        groups = [] if is_range else ["all", *self.groups]
        # Groups are compared separately, or thousands of nodes would crowd them out.
        candidates = filter(None, [correct_typo(name, groups), correct_typo(name, self.devices)])
        if intended := correct_typo(name, candidates):
            advice = f"Did you mean {intended!r}?"
        else:
            advice = f"Name a node or range from site.yaml, or a group. {suggest(name, ['all', *self.groups])}"
        return UnknownNameError(f"{shown_key(name)!r} is not a node, switch or group of this site{more}", advice)
