"""Finds power supplies and their redundancy, in the resource Power or in its successor, PowerSubsystem."""

import re

from lifecycle.access.redfish.documents import Resource, at, objects
from lifecycle.stages.hardware.bmc.search import Search, installed, is_board_or_module, part
from lifecycle.stages.hardware.bmc.values import first_text, health, label, own_id, text, whole_number, worst
from lifecycle.stages.hardware.server import Part


def find_supplies(search: Search) -> list[Part] | None:
    chassis = _powered_chassis(search)
    if chassis is None:
        return None
    return installed(
        (supply, part(supply, _slot(supply), first_text(supply.get("Model"), supply.get("PartNumber"))))
        for supply in _supplies(search, chassis)
    )


def redundancy(search: Search, supplies: list[Part]) -> str | None:
    """Returns OK if the supplies are redundant, another state if they are not, and None if the BMC does not say."""
    chassis = _powered_chassis(search) or {}
    groups = objects(search.follow(chassis.get("Power")).get("Redundancy")) or objects(
        search.follow(chassis.get("PowerSubsystem")).get("PowerSupplyRedundancy")
    )
    working = sum(supply.health in (None, "OK", "Warning") for supply in supplies)
    return worst(_state(group if "Status" in group else search.detail(group), working) for group in groups)


def _powered_chassis(search: Search) -> Resource | None:
    """Returns the host's chassis or its enclosure, whichever has supplies. A tray on a busbar has none."""
    for place in (search.own_chassis, search.enclosures):
        for chassis in sorted(place(), key=is_board_or_module):
            if _supplies(search, chassis):
                return chassis
    return None


def _supplies(search: Search, chassis: Resource) -> list[Resource]:
    """Returns the supplies of a chassis. It tries Power first, because that takes only one request."""
    return (
        objects(search.follow(chassis.get("Power")).get("PowerSupplies"))
        or search.members(search.follow(chassis.get("PowerSubsystem")).get("PowerSupplies"))
        or []
    )


def _slot(supply: Resource) -> str:
    name, oem = text(supply.get("Name")) or "", supply.get("Oem")
    bay = first_text(*(at(vendor, "BayNumber") for vendor in (oem.values() if isinstance(oem, dict) else ())))
    if found := label(supply) or (name.removesuffix(" Status") if re.search(r"\d", name) else None):
        return found
    return f"Bay {bay}" if bay else f"PSU {own_id(supply)}" if own_id(supply).isdecimal() else own_id(supply)


def _state(group: Resource, working: int) -> str | None:
    if (reported := health(group)) != "OK":
        return reported
    if group.get("RedundancyEnabled") is False or "NotRedundant" in (group.get("Mode"), group.get("RedundancyType")):
        return "NotRedundant"
    # Some BMCs still report OK when too few supplies are left.
    needed = whole_number(group.get("MinNumNeeded")) or whole_number(group.get("MinNeededInGroup")) or 0
    return "OK" if working >= max(2, needed) else "NotRedundant"
