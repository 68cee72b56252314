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
"""By their keys in a FieldSet."""
_KEY_DEFAULTS = {"protocol": "TCP"}
_REFERENCE = re.compile(r"\$\(([^()]+)\)")


class Request:
    """A manifest as it is sent. `earlier` is the object whose order is to come back, if any."""

    def __init__(self, manifest: Object, live: Object | None, earlier: Object | None = None) -> None:
        self.borrowed: list[Member] = []
        """The items that it names only for their place."""
        self._restores = earlier is not None
        self._ours: FieldSet = {}
        self._theirs: FieldSet = {}
        if live:
            theirs = union(*(each.get("fieldsV1", {}) for each in managers_of(live, but=MANAGER)))
            self._ours, self._theirs = field_set(members(owned_by(MANAGER, live))), field_set(members(theirs))
        self.body: Object = self._arranged(manifest, live, earlier, ())

    def _arranged(self, stated: Any, live: Any, earlier: Any, at: Member) -> Any:
        if isinstance(stated, dict) and isinstance(live, dict):
            was = earlier if isinstance(earlier, dict) else {}
            return {
                key: self._arranged(each, live.get(key), was.get(key), (*at, f"f:{key}"))
                for key, each in stated.items()
            }
        if isinstance(stated, list) and isinstance(live, list):
            return self._arranged_list(stated, live, earlier, at)
        return stated

    def _arranged_list(self, stated: list[Any], live: list[Any], earlier: Any, at: Member) -> list[Any]:
        ours, theirs = _below(self._ours, at), _below(self._theirs, at)
        keys: Object = next((json.loads(each[2:]) for each in (*ours, *theirs) if each.startswith("k:")), {})
        declared, found, was = _by_key(stated, keys), _by_key(live, keys), _by_key(earlier, keys)
        if not (declared and found):
            return stated
        # An item that only we have set goes when it is no longer declared.
        staying = {key: each for key, each in found.items() if key in declared or key in theirs or key not in ours}
        order = _as_it_was(list(was), staying, declared) if self._restores else _as_needed(at[-1], staying, declared)
        if order == list(staying):
            order = [key for key in order if key in declared]
        self.borrowed += [(*at, key) for key in order if key not in declared]
        return [
            self._arranged(declared[key], found.get(key), was.get(key), (*at, key))
            if key in declared
            else json.loads(key[2:])
            for key in order
        ]


def _as_it_was(was: list[str], staying: Items, declared: Items) -> list[str]:
    """What has been added since stays behind all that it follows now."""
    order, now = [key for key in was if key in staying or key in declared], list(staying)
    for key in (each for each in staying | declared if each not in was):
        ahead = now[: now.index(key)] if key in staying else order
        order.insert(max(map(order.index, ahead), default=-1) + 1, key)
    return order


def _as_needed(field: str, staying: Items, declared: Items) -> list[str]:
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
        return [each for each in ahead if items[each].get("name") in used]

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
    """Empty unless the keys tell all the items apart."""
    if not (keys and isinstance(items, list) and all(isinstance(each, dict) for each in items)):
        return {}
    values = [{key: each.get(key, _KEY_DEFAULTS.get(key)) for key in keys} for each in items]
    found = dict(zip(map(item_key, values), items, strict=True))
    return found if len(found) == len(items) and not any(None in each.values() for each in values) else {}


def _below(fields: FieldSet, at: Member) -> FieldSet:
    for step in at:
        fields = fields.get(step, {})
    return fields
