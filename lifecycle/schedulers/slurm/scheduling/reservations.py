"""Reservations as resources. One without a `start` has begun, and one without an `end` never ends."""

from collections.abc import Mapping
from typing import Any

from lifecycle.names import expand_list, fold
from lifecycle.node.slurm.scheduling.reservations import is_over
from lifecycle.schedulers.slurm.scheduling.model import Reservation
from lifecycle.sdk.document import Fields, Resource


def reservation_resource(name: str, reservation: Reservation, nodes: list[str]) -> Resource:
    who = "accounts" if reservation.tenants else "users"
    fields = {
        "nodes": fold(nodes),
        who: ",".join(sorted({*reservation.tenants, *reservation.users})),
        "start": f"{reservation.start:%Y-%m-%dT%H:%M:%SZ}",
        "end": f"{reservation.end:%Y-%m-%dT%H:%M:%SZ}",
        "magnetic": True,
    }
    return Resource(fields, claims=(f"reservation:{name}",))


def standing_resource(tenant: str) -> Resource:
    """Returns the permanent reservation of a tenant's partition. It is magnetic, so jobs need not name it."""
    return Resource({"partition": tenant, "accounts": tenant, "magnetic": True}, claims=(f"reservation:{tenant}",))


def present(name: str, reading: Mapping[str, Any]) -> Fields | None:
    """Returns the fields of the reservation, or None if it does not exist or is over."""
    found: Fields | None = reading["reservations"].get(name)
    if not found or is_over(found, reading["now"]):
        return None
    return found | ({"nodes": fold(expand_list(found["nodes"]))} if "nodes" in found else {})


def observed(name: str, wanted: Resource, reading: Mapping[str, Any]) -> Fields | None:
    """Returns the fields to compare with `wanted`.

    Slurm starts no reservation in the past, and forgets one that is over. Neither counts as a difference.
    """
    found, now = present(name, reading), reading["now"]
    if not found:
        return wanted.fields if wanted.fields and is_over(wanted.fields, now) else None
    start = (wanted.fields or {}).get("start", "")
    if max(start, found["start"]) > now:
        return found
    return {field: value for field, value in (found | {"start": start}).items() if value != ""}
