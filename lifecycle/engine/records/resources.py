"""Stores resources in the vault, and loads them."""

import json
from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from lifecycle.sdk.document import Resource
from lifecycle.state.rows import LONG_TEXT

if TYPE_CHECKING:
    from lifecycle.state.vault import Vault

# Thousands of nodes share a few resources, and what is stored under a name never changes.
_LOADED: WeakKeyDictionary["Vault", dict[str, Resource]] = WeakKeyDictionary()


def save_resource(vault: "Vault", resource: Resource) -> str:
    """Returns the resource's name in the vault."""
    key = _key_if_large(vault, resource)
    return vault.put_large(key, resource.to_json) if key else vault.put_once(resource, resource.to_json)


def name_of_resource(vault: "Vault", resource: Resource) -> str:
    """Returns the name that `save_resource` would, and stores nothing."""
    key = None if resource.is_deferred else _key_if_large(vault, resource)
    return vault.name_of_large(key, resource.to_json) if key else vault.name_of(resource.to_json())


def _key_if_large(vault: "Vault", resource: Resource) -> Hashable | None:
    """Returns a key that equal resources share. It is quick to look up, since a string remembers its hash."""
    long = {
        name: vault.shared(text)
        for name, text in resource.payload.items()
        if isinstance(text, str) and len(text) >= LONG_TEXT
    }
    if not long:
        return None
    rest = replace(resource, payload=resource.payload | dict.fromkeys(long))
    return json.dumps(rest.to_json(), sort_keys=True), *long.items()


def load_resource(vault: "Vault", name: str) -> Resource:
    """Returns the resource with this name in the vault. Raises StateError or DamagedRecordError."""
    loaded = _LOADED.setdefault(vault, {})
    if name not in loaded:
        loaded[name] = Resource.from_json(vault.get(name))
    return loaded[name]
