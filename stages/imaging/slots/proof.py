"""Proves that the deploy image at a node's address runs on the server behind the node's BMC."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from lifecycle.access.uuids import byte_orders, server_uuid
from lifecycle.stages.hardware.bmc.values import serial


@dataclass(frozen=True)
class ServerIdentity:
    """A server's serials and UUID, without the placeholders that many servers share."""

    serials: frozenset[str]
    uuid: UUID | None

    @classmethod
    def of(cls, serials: Iterable[Any], uuid: Any) -> "ServerIdentity":
        usable = (serial({"SerialNumber": text}) for text in serials)
        return cls(frozenset(number.upper() for number in usable if number), server_uuid(uuid))

    @property
    def identifiers(self) -> frozenset[str]:
        return self.serials | byte_orders(self.uuid)

    def __bool__(self) -> bool:
        return bool(self.identifiers)

    def __str__(self) -> str:
        parts = [
            *(f"serial {number}" for number in sorted(self.serials)),
            *([f"UUID {self.uuid}"] if self.uuid else []),
        ]
        return ", ".join(parts) or "no serial and no UUID"


def mismatches(
    by_bmc: Mapping[str, ServerIdentity], from_inside: Mapping[str, ServerIdentity], to_wipe: Collection[str] = ()
) -> dict[str, str]:
    """Returns the reason for each node whose identity is not proved.

    A serial that several BMCs report, as those of one chassis may, proves nothing. A few BMCs have a UUID of their
    own, so a different UUID counts only for a node that is to be wiped.
    """
    holders = Counter(identifier for identity in by_bmc.values() for identifier in identity.identifiers)
    problems = {}
    for node, inside in from_inside.items():
        common = inside.identifiers & by_bmc[node].identifiers
        uuids_differ = inside.uuid and by_bmc[node].uuid and common <= inside.serials
        if not common or (uuids_differ and node in to_wipe):
            problems[node] = f"the server at its address has {inside}, and its BMC's has {by_bmc[node]}"
        elif all(holders[identifier] > 1 for identifier in common):
            problems[node] = f"another node's BMC gives the same identity ({inside})"
    return problems
