"""Keeps an apply from shuffling the lists that the server merges by key, such as a container's `env`.

The server sorts the items that a request names as the request has them, wherever that leaves the others. So a request
names them in the order that they are to have, and where that is not enough, also the others' items, by key alone.
"""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from lifecycle.schedulers.kubernetes.api import MANAGER
from lifecycle.schedulers.kubernetes.scheduling.fields import Object
from lifecycle.schedulers.kubernetes.scheduling.ownership import (
    FieldSet,
    Member,
    field_set,
    item_key,
    managers_of,
    members,
    owned_by,
    union,
)

Items = dict[str, Object]
"""The items of a list, by their keys in a FieldSet."""
_KEY_DEFAULTS = {"protocol": "TCP"}
_REFERENCE = re.compile(r"\$\(([^()]+)\)")


class Request:
    """A manifest with its lists arranged for an apply. In a restore, `earlier` has the order to go back to."""

    def __init__(self, manifest: Object, live: Object | None, earlier: Object | None = None) -> None:
        self.manifest = manifest
        self.borrowed: list[Member] = []
        """Other managers' items, which the request names only to keep their position."""
        self._restores = earlier is not None
        self._ours: FieldSet = {}
        self._theirs: FieldSet = {}
        if live:
            theirs = union(*(entry.get("fieldsV1", {}) for entry in managers_of(live, but=MANAGER)))
            self._ours, self._theirs = field_set(members(owned_by(MANAGER, live))), field_set(members(theirs))
        self.body: Object = self._arranged(manifest, live, earlier, ())

    def _arranged(self, stated: Any, live: Any, earlier: Any, at: Member) -> Any:
        if isinstance(stated, dict) and isinstance(live, dict):
            was = earlier if isinstance(earlier, dict) else {}
            return {
                key: self._arranged(value, live.get(key), was.get(key), (*at, f"f:{key}"))
                for key, value in stated.items()
            }
        if isinstance(stated, list) and isinstance(live, list):
            return self._arranged_list(stated, live, earlier, at)
        return stated

    def _arranged_list(self, stated: list[Any], live: list[Any], earlier: Any, at: Member) -> list[Any]:
        ours, theirs = _below(self._ours, at), _below(self._theirs, at)
        keys: Object = next((json.loads(name[2:]) for name in (*ours, *theirs) if name.startswith("k:")), {})
        declared, found, was = _by_key(stated, keys), _by_key(live, keys), _by_key(earlier, keys)
        if not (declared and found):
            return stated
        # An item that only we have set is removed when it is no longer declared.
        staying = {key: item for key, item in found.items() if key in declared or key in theirs or key not in ours}
        order = (
            _restored_order(list(was), staying, declared)
            if self._restores
            else _required_order(at[-1], staying, declared)
        )
        if order == list(staying):
            order = [key for key in order if key in declared]
        self.borrowed += [(*at, key) for key in order if key not in declared]
        return [
            self._arranged(declared[key], found.get(key), was.get(key), (*at, key))
            if key in declared
            else json.loads(key[2:])
            for key in order
        ]


def _restored_order(was: list[str], staying: Items, declared: Items) -> list[str]:
    """Returns the earlier order. An item that was added since stays behind all that it follows now."""
    order, now = [key for key in was if key in staying or key in declared], list(staying)
    for key in (key for key in staying | declared if key not in was):
        ahead = now[: now.index(key)] if key in staying else order
        order.insert(max(map(order.index, ahead), default=-1) + 1, key)
    return order


def _required_order(field: str, staying: Items, declared: Items) -> list[str]:
    """Returns the present order, changed only as far as init containers and variables depend on one another."""
    if staying.keys() <= declared.keys():
        return list(declared)
    items = staying | declared

    def must_follow(key: str) -> list[str]:
        if field == "f:initContainers":
            return _ahead_of(key, declared)
        if field != "f:env":
            return []
        # A variable sees only those that come before it.
        used = _REFERENCE.findall(str((staying.get(key, {}) | items[key]).get("value")))
        ahead = (*_ahead_of(key, staying), *_ahead_of(key, declared))
        return [other for other in ahead if items[other].get("name") in used]

    return _sorted(items, must_follow, set())


def _sorted(keys: Collection[str], must_follow: Callable[[str], list[str]], seen: set[str]) -> list[str]:
    order: list[str] = []
    for key in keys:
        if key not in seen:
            seen.add(key)
            order += [*_sorted(must_follow(key), must_follow, seen), key]
    return order


def _ahead_of(key: str, items: Items) -> list[str]:
    return list(items)[: list(items).index(key)] if key in items else []


def _by_key(items: Any, keys: Mapping[str, Any]) -> Items:
    """Returns a list's items by their keys. It is empty unless the keys tell all items apart."""
    if not (keys and isinstance(items, list) and all(isinstance(item, dict) for item in items)):
        return {}
    values = [{key: item.get(key, _KEY_DEFAULTS.get(key)) for key in keys} for item in items]
    found = dict(zip(map(item_key, values), items, strict=True))
    return found if len(found) == len(items) and not any(None in value.values() for value in values) else {}


def _below(fields: FieldSet, at: Member) -> FieldSet:
    for step in at:
        fields = fields.get(step, {})
    return fields
