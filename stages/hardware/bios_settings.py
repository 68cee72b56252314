"""BIOS settings as resources: each has its value, and the one that it will have after the next reboot."""

from collections.abc import Collection
from dataclasses import replace
from itertools import combinations
from typing import Any

from lifecycle.access.bmc import Redfish, SilentBmcError
from lifecycle.errors import TargetError
from lifecycle.sdk.document import Disruption, Document, Fields, Listing, Observation, Resource
from lifecycle.stages.hardware.addresses import BIOS
from lifecycle.stages.hardware.bios_aim import Attributes, settings_in
from lifecycle.stages.hardware.bmc.aliases import ALIASES, attributes_of
from lifecycle.stages.hardware.bmc.bios import Bios, read_bios, reading, same_value
from lifecycle.stages.hardware.bmc.values import as_text
from lifecycle.stages.hardware.bmc.volatile import is_reading, is_rewritten_at_boot

_FIRMWARE = "the firmware"


def _fields(name: str, bios: Bios) -> Fields:
    return {"value": reading(name, bios.current), "after_reboot": reading(name, bios.after_reboot)}


def _resource(fields: Fields, payload: dict[str, Any]) -> Resource:
    return Resource(fields, payload, disruption=Disruption.REBOOT, updatable_in_place=("after_reboot",))


def _attributes(name: str, bios: Bios) -> list[str]:
    return attributes_of(name, bios.current) if name in ALIASES else [name]


def observe(redfish: Redfish, wanted: Document, into: Observation, detour: Attributes) -> Observation:
    """Adds the settings. One that an unfinished change has left on its `detour` counts as damaged."""
    if not (settings := settings_in(wanted)):
        return into
    try:
        bios = read_bios(redfish)
    except SilentBmcError:
        raise
    except TargetError as error:
        into.unreadable.update({(BIOS, name): str(error) for name in settings})
        return into
    dropped = {name: each.payload["now"] for name, each in settings.items() if "now" in each.payload}
    in_use = {each for name in settings if dropped and name not in dropped for each in _attributes(name, bios)}
    for name, resource in settings.items():
        declared = resource.fields or {}
        try:
            # An alias that gives way to the vendor's name, or the reverse, has nothing to put back.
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
        if any(dropped[one][each] != dropped[other][each] for each in shared):
            why = f"{one} and {other} are both dropped, and go back to different values; drop the newer one first"
            into.unreadable[BIOS, one] = why
            into.state.pop((BIOS, one), None)
    passing = {name for name, value in detour.items() if value in (bios.current.get(name), bios.pending.get(name))}
    damaged = frozenset((BIOS, name) for name in settings if passing and passing.intersection(_attributes(name, bios)))
    return replace(into, damaged=damaged)


def saved(name: str, attributes: Collection[str], bios: Bios, *, is_reachable: bool) -> Resource:
    """Returns a setting as it is now, with the vendor's values of the attributes that it stands for."""
    payload = {
        "now": {each: bios.current[each] for each in attributes},
        "after_reboot": {each: bios.after_reboot[each] for each in attributes},
        "was_reachable": is_reachable,
        "forced": {},
    }
    return _resource(_fields(name, bios), payload)


def from_listing(fields: Fields) -> Resource:
    """Returns what puts an attribute back as `listing` showed it."""
    return _resource({"value": fields["value"], "after_reboot": fields["value"]}, {"is_unplanned": True})


def listing(bios: Bios) -> Listing:
    """Returns every attribute that is a setting."""
    return Listing(
        {(BIOS, name): {"value": as_text(value)} for name, value in bios.current.items() if not is_reading(name, bios)},
        {(BIOS, name): _FIRMWARE for name in sorted(filter(is_rewritten_at_boot, bios.current))},
        is_kept=True,
        aliases={(BIOS, each): (BIOS, alias) for alias in ALIASES for each in _attributes(alias, bios)},
        # A BIOS leaves out what is of no use at present, such as the ports of a controller that is off.
        varied_by=_FIRMWARE,
    )
