"""Stores resources in the vault, and loads them."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from lifecycle.sdk.document import Resource

if TYPE_CHECKING:
    from lifecycle.state.vault import Vault

# Thousands of nodes share a few resources, and what is stored under a name never changes.
_LOADED: WeakKeyDictionary["Vault", dict[str, Resource]] = WeakKeyDictionary()


def save_resource(vault: "Vault", resource: Resource) -> str:
    """Returns the resource's name in the vault."""
    return vault.put_once(resource, resource.to_json)


def load_resource(vault: "Vault", name: str) -> Resource:
    """Returns the resource with this name in the vault. Raises StateError or DamagedRecordError."""
    loaded = _LOADED.setdefault(vault, {})
    if name not in loaded:
        loaded[name] = Resource.from_json(vault.get(name))
    return loaded[name]
