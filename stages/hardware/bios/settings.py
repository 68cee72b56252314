"""BIOS settings as resources. Each has its current value, and the value after the next reboot."""

from collections.abc import Collection
from dataclasses import replace
from itertools import combinations
from typing import Any

from lifecycle.access.bmc import Redfish, UnresponsiveError
from lifecycle.errors import TargetError
from lifecycle.sdk.document import Disruption, Document, Fields, Resource
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.stages.hardware.addresses import BIOS
from lifecycle.stages.hardware.bios.target_values import Attributes, settings_in
from lifecycle.stages.hardware.bmc.aliases import ALIASES, attributes_of, same_value
from lifecycle.stages.hardware.bmc.bios import read_bios
from lifecycle.stages.hardware.bmc.translation import Bios, read_setting
from lifecycle.stages.hardware.bmc.values import as_text
from lifecycle.stages.hardware.bmc.volatile import is_rewritten_at_boot, is_status_value

_FIRMWARE = "the firmware"


def _fields(name: str, bios: Bios) -> Fields:
    return {"value": read_setting(name, bios.current), "after_reboot": read_setting(name, bios.after_reboot)}


def _resource(fields: Fields, payload: dict[str, Any]) -> Resource:
    return Resource(fields, payload, disruption=Disruption.REBOOT, updatable_in_place=("after_reboot",))


def _attributes(name: str, bios: Bios) -> list[str]:
    return attributes_of(name, bios.current) if name in ALIASES else [name]


def observe(redfish: Redfish, wanted: Document, into: Observation, intermediate: Attributes) -> Observation:
    """Adds the BIOS settings to an observation. One that still has an intermediate value is marked as damaged."""
    if not (settings := settings_in(wanted)):
        return into
    try:
        bios = read_bios(redfish)
    except UnresponsiveError:
        raise
    except TargetError as error:
        into.unreadable.update({(BIOS, name): str(error) for name in settings})
        return into
    dropped = {name: setting.payload["now"] for name, setting in settings.items() if "now" in setting.payload}
    in_use = {
        attribute for name in settings if dropped and name not in dropped for attribute in _attributes(name, bios)
    }
    for name, resource in settings.items():
        declared = resource.fields or {}
        try:
            # If an alias is replaced by the vendor's name, or the reverse, there is nothing to restore.
            found = _fields(name, bios) if in_use.isdisjoint(dropped.get(name, ())) else declared
        except TargetError as error:
            into.unreadable[BIOS, name] = str(error)
        else:
            into.state[BIOS, name] = {
                field: declared[field] if same_value(declared[field], value) else value
                for field, value in found.items()
            }
    for one, other in combinations(dropped, 2):
        shared = dropped[one].keys() & dropped[other].keys() - in_use
        if any(dropped[one][attribute] != dropped[other][attribute] for attribute in shared):
            why = f"{one} and {other} are both dropped, and go back to different values; drop the newer one first"
            into.unreadable[BIOS, one] = why
            into.state.pop((BIOS, one), None)
    unfinished = {
        name for name, value in intermediate.items() if value in (bios.current.get(name), bios.pending.get(name))
    }
    damaged = frozenset(
        (BIOS, name) for name in settings if unfinished and unfinished.intersection(_attributes(name, bios))
    )
    return replace(into, damaged=damaged)


def snapshot_setting(name: str, attributes: Collection[str], bios: Bios, *, is_reachable: bool) -> Resource:
    """Returns the snapshot of a setting, with the vendor's values of the attributes that it stands for."""
    payload = {
        "now": {attribute: bios.current[attribute] for attribute in attributes},
        "after_reboot": {attribute: bios.after_reboot[attribute] for attribute in attributes},
        "was_reachable": is_reachable,
        "forced": {},
    }
    return _resource(_fields(name, bios), payload)


def from_listing(fields: Fields) -> Resource:
    """Returns the resource that restores an attribute to its value in `listing`."""
    return _resource({"value": fields["value"], "after_reboot": fields["value"]}, {"is_unplanned": True})


def listing(bios: Bios) -> Listing:
    """Returns all attributes, except for clocks, counters and other read-only values."""
    return Listing(
        {
            (BIOS, name): {"value": as_text(value)}
            for name, value in bios.current.items()
            if not is_status_value(name, bios)
        },
        {(BIOS, name): _FIRMWARE for name in sorted(filter(is_rewritten_at_boot, bios.current))},
        is_changed_only_by_us=True,
        aliases={(BIOS, attribute): (BIOS, alias) for alias in ALIASES for attribute in _attributes(alias, bios)},
        # A BIOS hides attributes that do not apply at present, such as the ports of a disabled controller.
        added_and_removed_by=_FIRMWARE,
    )
