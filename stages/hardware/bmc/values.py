"""Normalises the texts, serials and health states that BMCs report."""

import math
import re
from collections.abc import Iterable
from typing import Any

from lifecycle.access.redfish.documents import Resource, at, objects

_SEVERITY = ("OK", "Warning", "Critical")
_NOT_WORKING = ("UnavailableOffline", "Disabled", "Degraded")
_PLACEHOLDER = re.compile(
    r"n/?a|none|null|unknown|undefined|empty|default string|to be filled.*|[-. ]*"
    r"|(version )?not ?(available|applicable|specified|present|provided|installed)",
    re.IGNORECASE,
)
_NO_SERIAL = re.compile(r"(0x)?[0 -]+|(0x)?f{4,}|x{4,}|0?1234567890?|.*serial ?(num|no).*|no dimm", re.IGNORECASE)


def text(value: Any) -> str | None:
    """Returns a value as trimmed text, or None if it is missing or a placeholder such as "N/A"."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    stripped = str(value).replace("\0", " ").strip()
    return None if _PLACEHOLDER.fullmatch(stripped) else stripped


def as_text(value: Any) -> str:
    """Returns an attribute's value as hardware.yaml spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def first_text(*values: Any) -> str | None:
    return next(filter(None, map(text, values)), None)


def serial(resource: Resource) -> str | None:
    """Returns the resource's serial number, or None if it has only a placeholder."""
    found = text(resource.get("SerialNumber"))
    return None if found is None or _NO_SERIAL.fullmatch(found) else found


def whole_number(value: Any, unit: int = 1) -> int | None:
    """Returns a number divided by `unit` and rounded, or None if the value is not a number."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    return round(value / unit) if is_number else None


def is_absent(resource: Resource) -> bool:
    return bool(at(resource, "Status", "State") == "Absent")


def health(resource: Resource, *, may_be_disabled: bool = False) -> str | None:
    """Returns OK, Warning, Critical, or a state in which the part does not work. None if the BMC reports nothing."""
    found = worst(text(at(resource, "Status", name)) for name in ("Health", "HealthRollup"))
    if found not in (None, "OK"):
        return found
    state = at(resource, "Status", "State")
    if state in _NOT_WORKING and not (may_be_disabled and state == "Disabled"):
        return str(state)
    return "Warning" if resource.get("FailurePredicted") is True else found


def worst(states: Iterable[str | None]) -> str | None:
    # A state that the standard does not define counts as the worst.
    return max(
        filter(None, states), key=lambda state: _SEVERITY.index(state) if state in _SEVERITY else 9, default=None
    )


def label(resource: Resource) -> str | None:
    """Returns the vendor's label for the place of a part."""
    places = [*objects(resource.get("PhysicalLocation")), *objects(resource.get("Location"))]
    for place in places:
        if found := text(at(place, "PartLocation", "ServiceLabel")):
            # Each module of a tray may have a GPU_0.
            module = (text(place.get("PartLocationContext")) or "").rpartition("/")[2]
            return f"{module}/{found}" if module else found
    return first_text(resource.get("Location"), *(place.get("Info") for place in places))


def own_id(resource: Resource) -> str:
    last = str(resource.get("@odata.id") or "").rstrip("/").rpartition("/")[2]
    return first_text(resource.get("Id"), resource.get("MemberId"), last, resource.get("Name")) or "?"


def oem_links(resource: Resource, name: str) -> list[Any]:
    """Returns the links of this name in all vendor extensions."""
    oem = resource.get("Oem")
    return [link for vendor in (oem.values() if isinstance(oem, dict) else ()) if (link := at(vendor, "Links", name))]
