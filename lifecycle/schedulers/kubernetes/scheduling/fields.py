"""Flattens a Kubernetes object into fields, such as `spec.template.spec.containers[plugin].image`."""

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

Object = dict[str, Any]
Path = tuple[str | tuple[str], ...]
"""The steps to a field. A step is a key, or a tuple with the name of a list's item."""

_SERVER_METADATA = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
_IDENTITY = (("apiVersion",), ("metadata", "name"), ("metadata", "namespace"))
_KEPT_WHOLE = "openAPIV3Schema"
_LONGEST_SHOWN = 400


def cleaned(found: Object) -> Object:
    """Returns the object without the fields that only the server writes."""
    metadata = {key: value for key, value in found["metadata"].items() if key not in _SERVER_METADATA}
    return {key: value for key, value in found.items() if key != "status"} | {"metadata": metadata}


def identity_of(manifest: Object) -> Object:
    """Returns a manifest with only the object's API version, kind, name and namespace."""
    metadata = {key: manifest["metadata"][key] for key in ("name", "namespace") if key in manifest["metadata"]}
    return {"apiVersion": manifest["apiVersion"], "kind": manifest["kind"], "metadata": metadata}


def paths_of(manifest: Object) -> dict[str, Path]:
    """Returns the path of each field, by the field's name."""
    paths: dict[str, Path] = {}
    for path in (path for path in _leaves(manifest, ()) if path not in _IDENTITY):
        # A key may have dots in it.
        paths[json.dumps(path) if (name := _name_of(path)) in paths else name] = path
    return paths


def fields_of(manifest: Object) -> dict[str, Any]:
    """Returns the value of each field, as `shown` gives it."""
    return {name: shown(manifest, path) for name, path in paths_of(manifest).items()}


def orders_in(found: Object) -> dict[str, list[str]]:
    """Returns the names of the items, in order, for each list whose items have names."""
    orders: dict[str, dict[str, None]] = {}
    for path in _leaves(found, ()):
        for depth, step in enumerate(path):
            if isinstance(step, tuple):
                orders.setdefault(_name_of(path[:depth]), {})[step[0]] = None
    return {name: list(items) for name, items in orders.items()}


def hidden_in(manifest: Object, holds_secret: Callable[[Any], bool] | None = None) -> frozenset[str]:
    """Returns the names of the fields that are secret: those of a Secret, and those whose value `holds_secret`."""
    return frozenset(
        name
        for name, path in paths_of(manifest).items()
        if _is_secret(manifest, path) or (holds_secret and holds_secret(value_at(manifest, path)))
    )


def value_at(found: Any, path: Path) -> Any:
    """Returns the value at the path, or None if there is none."""
    for step in path:
        if isinstance(step, tuple):
            items = found if isinstance(found, list) else ()
            found = next((item for item in items if isinstance(item, dict) and item.get("name") == step[0]), None)
        else:
            found = found.get(step) if isinstance(found, dict) else None
    return found


def shown(found: Object, path: Path) -> Any:
    """Returns the value at the path, or its digest if it is long or a secret."""
    value = value_at(found, path)
    text = json.dumps(value, sort_keys=True)
    if value is None or (len(text) <= _LONGEST_SHOWN and not _is_secret(found, path)):
        return value
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def contains(found: Any, declared: Any) -> bool:
    """Returns whether `found` has all that is declared. The server may add defaults, and drop empty values."""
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
    if isinstance(value, dict) and value and path[-1:] != (_KEPT_WHOLE,):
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
