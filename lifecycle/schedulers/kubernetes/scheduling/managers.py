"""Rewrites an object's `managedFields`, to give up fields and leave their values as they are."""

from collections.abc import Collection

from lifecycle.schedulers.kubernetes.api import MANAGER
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.ownership import (
    FieldSet,
    Member,
    field_set,
    is_apply_of,
    managers_of,
    members,
    owned_by,
)


def without_items(found: Object, items: Collection[Member]) -> list[Object]:
    """Returns the object's `managedFields`, in which these items of lists are not ours."""
    ours = members(owned_by(MANAGER, found))
    kept = {member for member in ours if not any(member[: len(item)] == item for item in items)}
    return [*managers_of(found, but=MANAGER), *_ours(found, kept)]


def handed_back(found: Object, ours_before: FieldSet, earlier: Collection[Object]) -> list[Object]:
    """Returns the object's `managedFields`, with each field of ours given back to its `earlier` managers."""
    ours = members(owned_by(MANAGER, found))
    entries = {_identity(entry): entry for entry in managers_of(found, but=MANAGER)}
    for entry in earlier:
        if returned := ours & members(entry.get("fieldsV1", {})):
            now = entries.get(_identity(entry), entry | {"fieldsV1": {}})
            entries[_identity(entry)] = now | {"fieldsV1": field_set(members(now.get("fieldsV1", {})) | returned)}
    return [*entries.values(), *_ours(found, ours & members(ours_before))]


def _ours(found: Object, fields: set[Member]) -> list[Object]:
    entries = (entry for entry in managers_of(found) if is_apply_of(MANAGER, entry))
    return [entry | {"fieldsV1": field_set(fields)} for entry in entries if fields]


def _identity(entry: Object) -> tuple[str | None, ...]:
    # The server keeps a manager's updates apart by version, and its applies together.
    version = entry.get("apiVersion") if entry["operation"] == "Update" else None
    return entry.get("manager"), entry["operation"], entry.get("subresource"), version
