"""A Kubernetes object as flat fields, such as `spec.template.spec.containers[plugin].image`."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

Object = dict[str, Any]
Path = tuple[str | tuple[str], ...]
"""Keys, and in a tuple of its own the name of a list's item."""

_THE_SERVERS = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
_IDENTITY = (("apiVersion",), ("metadata", "name"), ("metadata", "namespace"))
_NOT_TAKEN_APART = "openAPIV3Schema"
_LONGEST_SHOWN = 400


def cleaned(found: Object) -> Object:
    """Without what only the server writes."""
    metadata = {key: value for key, value in found["metadata"].items() if key not in _THE_SERVERS}
    return {key: value for key, value in found.items() if key != "status"} | {"metadata": metadata}


def identity_of(manifest: Object) -> Object:
    metadata = {key: manifest["metadata"][key] for key in ("name", "namespace") if key in manifest["metadata"]}
    return {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata}


def paths_of(manifest: Object) -> dict[str, Path]:
    """By the field's name."""
    paths: dict[str, Path] = {}
    for path in (each for each in _leaves(manifest, ()) if each not in _IDENTITY):
        # A key may have dots in it.
        paths[json.dumps(path) if (name := _name_of(path)) in paths else name] = path
    return paths


def fields_of(manifest: Object) -> dict[str, Any]:
    return {name: shown(manifest, path) for name, path in paths_of(manifest).items()}


def orders_in(found: Object) -> dict[str, list[str]]:
    """By the name of each list whose items have names, those in their order."""
    orders: dict[str, dict[str, None]] = {}
    for path in _leaves(found, ()):
        for depth, step in enumerate(path):
            if isinstance(step, tuple):
                orders.setdefault(_name_of(path[:depth]), {})[step[0]] = None
    return {name: list(items) for name, items in orders.items()}


def hidden_in(manifest: Object) -> frozenset[str]:
    return frozenset(name for name, path in paths_of(manifest).items() if _is_secret(manifest, path))


def value_at(found: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, tuple):
            items = found if isinstance(found, list) else ()
            found = next((item for item in items if isinstance(item, dict) and item.get("name") == step[0]), None)
        else:
            found = found.get(step) if isinstance(found, dict) else None
    return found


def shown(found: Object, path: Path) -> Any:
    """The value, or its digest if it is long or a secret."""
    value = value_at(found, path)
    text = json.dumps(value, sort_keys=True)
    if value is None or (len(text) <= _LONGEST_SHOWN and not _is_secret(found, path)):
        return value
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def contains(found: Any, declared: Any) -> bool:
    """Allowing for the defaults that the server adds, and for the empty values that it drops."""
    if found is None:
        return not declared
    if isinstance(declared, dict) and isinstance(found, dict):
        return all(contains(found.get(key), value) for key, value in declared.items())
    if isinstance(declared, list) and isinstance(found, list):
        return len(found) == len(declared) and all(map(contains, found, declared))
    return bool(found == declared)


def _is_secret(manifest: Object, path: Path) -> bool:
    # kubectl keeps a copy of the data in an annotation.
    return manifest["kind"] == "Secret" and (path[0] == "data" or path[:2] == ("metadata", "annotations"))


def _leaves(value: Any, path: Path) -> Iterator[Path]:
    if isinstance(value, dict) and value and path[-1:] != (_NOT_TAKEN_APART,):
        for key, inner in value.items():
            yield from _leaves(inner, (*path, key))
    elif _has_named_items(value):
        for item in value:
            rest = {key: inner for key, inner in item.items() if key != "name"} or item
            yield from _leaves(rest, (*path, (item["name"],)))
    else:
        yield path


def _has_named_items(value: Any) -> bool:
    names = [item.get("name") if isinstance(item, dict) else None for item in value] if isinstance(value, list) else []
    return bool(names) and all(isinstance(name, str) for name in names) and len(set(names)) == len(names)


def _name_of(path: Path) -> str:
    return "".join(f"[{step[0]}]" if isinstance(step, tuple) else f".{step}" for step in path).removeprefix(".")
