"""Server-side apply's record of who has set which fields, in its FieldsV1 form.

It is a tree. `f:NAME` is a key of a mapping, `k:KEYS` and `v:VALUE` are items of a list, and `.` is the branch itself.
A leaf stands for a whole value, so the record also says which lists and mappings are replaced as one.
"""

import json
from collections.abc import Iterable
from typing import Any

from lifecycle.schedulers.kubernetes.scheduling.fields import Object, identity_of

FieldSet = dict[str, Any]
Member = tuple[str, ...]
"""The path to one field of a FieldSet."""


def managers_of(found: Object, but: str | None = None) -> list[Object]:
    """Returns the entries of the object's `managedFields`, except that for the applies of the manager `but`."""
    return [entry for entry in found["metadata"].get("managedFields", ()) if not (but and is_apply_of(but, entry))]


def is_apply_of(manager: str, entry: Object) -> bool:
    return (entry.get("manager"), entry["operation"]) == (manager, "Apply") and "subresource" not in entry


def owned_by(manager: str, found: Object) -> FieldSet:
    """Returns the fields that the manager has applied."""
    return union(*(entry.get("fieldsV1", {}) for entry in managers_of(found) if is_apply_of(manager, entry)))


def owned_by_anybody(found: Object) -> FieldSet:
    return union(*(entry.get("fieldsV1", {}) for entry in managers_of(found)))


def union(*sets: FieldSet) -> FieldSet:
    keys = dict.fromkeys(key for fields in sets for key in fields)
    return {key: union(*(fields[key] for fields in sets if key in fields)) for key in keys}


def item_key(keys: Object) -> str:
    return f"k:{json.dumps(keys, sort_keys=True, separators=(',', ':'), ensure_ascii=False)}"


def members(fields: FieldSet) -> set[Member]:
    """Returns the path of each field. List keys are written as `item_key` does, whatever the server has escaped."""
    return {
        () if key == "." else (item_key(json.loads(key[2:])) if key.startswith("k:") else key, *rest)
        for key, inner in fields.items()
        for rest in (members(inner) if inner else [()])
    }


def field_set(given: Iterable[Member]) -> FieldSet:
    """Returns the tree with these paths. It is the reverse of `members`."""
    below: dict[str, list[Member]] = {}
    for member in sorted(given):
        below.setdefault(member[0] if member else ".", []).append(member[1:])
    return {key: {} if rest == [()] else field_set(rest) for key, rest in below.items()}


def cut_to(found: Object, fields: FieldSet) -> Object:
    """Returns a manifest with only these fields of the object."""
    part, identity = _cut(found, fields) if fields else {}, identity_of(found)
    manifest: Object = identity | part
    return manifest | {"metadata": identity["metadata"] | part.get("metadata", {})}


def _cut(value: Any, fields: FieldSet) -> Any:
    if not fields:
        return value
    if isinstance(value, dict):
        parts = {key: _cut(inner, fields[f"f:{key}"]) for key, inner in value.items() if f"f:{key}" in fields}
        return {key: part for key, part in parts.items() if part == value[key] or part}
    if isinstance(value, list):
        return [part for item in value if (part := _cut_item(item, fields)) is not None]
    return value


def _cut_item(item: Any, fields: FieldSet) -> Any:
    for selector, inner in fields.items():
        form, _, text = selector.partition(":")
        if form == "v" and json.loads(text) == item:
            return item
        if form == "k" and isinstance(item, dict) and (keys := json.loads(text)).items() <= item.items():
            return keys | _cut(item, inner)
    return None
