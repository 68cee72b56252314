"""Searches the places where vendors list one kind of part, and records what could not be read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from lifecycle.access.bmc import Redfish
from lifecycle.access.redfish.documents import Resource, at, identity, path_of
from lifecycle.access.redfish.errors import MissingError, UnreadableError
from lifecycle.stages.hardware.bmc.values import health, is_absent, own_id, serial, worst
from lifecycle.stages.hardware.server import Part

_INNER_CHASSIS = ("Component", "Module", "Card", "Zone")


class Search:
    """One search for one kind of part."""

    def __init__(self, redfish: Redfish) -> None:
        self.redfish = redfish
        self.systems = redfish.systems()
        self.host = self.systems[0]
        self.gaps: list[str] = []
        """Why the result may be incomplete."""
        self.broken_links: list[str] = []
        """Errors for collections that are linked but missing. They matter only if no other place lists the parts."""

    def members(self, *links: Any) -> list[Resource] | None:
        """Returns the distinct members of these collections or arrays of links, or None if the BMC has none."""
        found: dict[str, Resource] | None = None
        for link in links:
            if not isinstance(link, list) and not path_of(link):
                continue
            try:
                listing = self.redfish.listing(link)
            except UnreadableError as error:
                self._note(error)
                continue
            self.gaps += listing.gaps
            found = (found or {}) | {identity(member["@odata.id"]): member for member in listing.members}
        return None if found is None else list(found.values())

    def follow(self, link: Any) -> Resource:
        """Returns the linked resource. If that cannot be read, records why and returns an empty one."""
        try:
            return self.redfish.get(path) if (path := path_of(link)) else {}
        except UnreadableError as error:
            self._note(error)
            return {}

    def detail(self, link: Any) -> Resource:
        """Returns a resource that only adds details to a known part. An error is ignored."""
        try:
            return self.redfish.get(path) if (path := path_of(link)) else {}
        except UnreadableError:
            return {}

    def own_chassis(self) -> list[Resource]:
        """Returns the chassis that the host links to, or else all enclosures."""
        links = at(self.host, "Links", "Chassis")
        return (self.members(links) or []) if links else self.enclosures()

    def all_chassis(self) -> list[Resource]:
        return self.members(self.redfish.service.get("Chassis")) or []

    def enclosures(self) -> list[Resource]:
        return [chassis for chassis in self.all_chassis() if not is_board_or_module(chassis)]

    def _note(self, error: UnreadableError) -> None:
        (self.broken_links if isinstance(error, MissingError) else self.gaps).append(str(error))


def is_board_or_module(chassis: Resource) -> bool:
    """Returns whether this is a board or a module, which Redfish also calls a chassis."""
    return chassis.get("ChassisType") in _INNER_CHASSIS


def part(resource: Resource, slot: str | None, model: str | None, gib: int | None = None) -> Part:
    return Part(slot or own_id(resource), model, serial(resource), health(resource), gib)


def installed(found: Iterable[tuple[Resource, Part]]) -> list[Part]:
    """Returns the parts without empty slots. Slots with the same label get their id added, and then a number."""
    pairs = list(found)
    labels, used = Counter(item.slot for _, item in pairs), Counter[str]()
    parts = []
    for resource, item in pairs:
        is_clear = labels[item.slot] == 1 or item.slot == own_id(resource)
        slot = item.slot if is_clear else f"{item.slot} ({own_id(resource)})"
        used[slot] += 1
        if not is_absent(resource):
            parts.append(replace(item, slot=slot if used[slot] == 1 else f"{slot} #{used[slot]}"))
    return parts


def merged(first: list[Part], second: list[Part]) -> list[Part]:
    """Merges two overlapping lists. A part whose serial is in both gets the worse of the two health states."""
    if not first:
        return second
    twins = {item.serial: item for item in second if item.serial}
    parts = [
        replace(item, health=worst([item.health, twin.health])) if (twin := twins.get(item.serial or "")) else item
        for item in first
    ]
    serials, slots = {item.serial for item in first}, {item.slot for item in first}
    others = [item for item in second if item.serial and item.serial not in serials]
    return parts + [replace(item, slot=f"{item.slot} #2") if item.slot in slots else item for item in others]
