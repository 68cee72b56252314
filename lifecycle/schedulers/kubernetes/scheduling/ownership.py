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
"""The way to one field of a FieldSet."""


def managers_of(found: Object, but: str | None = None) -> list[Object]:
    """Returns its entries, without that of the applies of `but`."""
    return [each for each in found["metadata"].get("managedFields", ()) if not (but and is_apply_of(but, each))]


def is_apply_of(manager: str, entry: Object) -> bool:
    return (entry.get("manager"), entry["operation"]) == (manager, "Apply") and "subresource" not in entry


def owned_by(manager: str, found: Object) -> FieldSet:
    return union(*(each.get("fieldsV1", {}) for each in managers_of(found) if is_apply_of(manager, each)))


def owned_by_anybody(found: Object) -> FieldSet:
    return union(*(each.get("fieldsV1", {}) for each in managers_of(found)))


def union(*sets: FieldSet) -> FieldSet:
    keys = dict.fromkeys(key for each in sets for key in each)
    return {key: union(*(each[key] for each in sets if key in each)) for key in keys}


def item_key(keys: Object) -> str:
    return f"k:{json.dumps(keys, sort_keys=True, separators=(',', ':'), ensure_ascii=False)}"


def members(fields: FieldSet) -> set[Member]:
    """Keys are spelt as by `item_key`, whatever the server has escaped."""
    return {
        () if key == "." else (item_key(json.loads(key[2:])) if key.startswith("k:") else key, *rest)
        for key, inner in fields.items()
        for rest in (members(inner) if inner else [()])
    }


def field_set(given: Iterable[Member]) -> FieldSet:
    below: dict[str, list[Member]] = {}
    for each in sorted(given):
        below.setdefault(each[0] if each else ".", []).append(each[1:])
    return {key: {} if rest == [()] else field_set(rest) for key, rest in below.items()}


def cut_to(found: Object, fields: FieldSet) -> Object:
    """A manifest that sets those of the fields that `found` has, to the values that it has."""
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
