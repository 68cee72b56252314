"""Compares the UUIDs that a server's BMC and its kernel report."""

from typing import Any
from uuid import UUID

# What AMI's firmware has until a vendor sets one, in both byte orders.
_PLACEHOLDERS = {"03000200040005000006000700080009", "00020003000400050006000700080009"}


def server_uuid(value: Any) -> UUID | None:
    """Returns the UUID, or None if it is not valid or is a placeholder, which many servers share."""
    try:
        uuid = UUID(str(value).strip())
    except ValueError:
        return None
    return None if len(set(uuid.hex)) == 1 or uuid.hex in _PLACEHOLDERS else uuid


def byte_orders(uuid: UUID | None) -> set[str]:
    """Returns a UUID in both byte orders, because BMCs and kernels disagree on that of its first half."""
    return {uuid.bytes.hex(), uuid.bytes_le.hex()} if uuid else set()
