"""Reads the user's manifests as kubectl would."""

import base64
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml

from lifecycle.schedulers.kubernetes.scheduling.fields import Object, cleaned
from lifecycle.schedulers.kubernetes.scheduling.hooks import events_of
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.files import decode_text
from lifecycle.site.references import References
from lifecycle.site.yaml_syntax import YamlError, compose_all

_SUFFIXES = (".yaml", ".yml", ".json")
_API_VERSION = re.compile(r"([a-z0-9.-]+/)?v\w+", re.ASCII)
_NAME = re.compile(r"(?!\.\.?$)[^/%\s]+")


class _Constructor(yaml.constructor.SafeConstructor):
    """JSON has no dates and no `=`, and Kubernetes does not read 1:30 as a number."""

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value:
            return node.value
        number = self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)
        return int(number) if float(number).is_integer() else number


for _tag in ("timestamp", "value", "binary"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.construct_yaml_str)  # type: ignore[type-var]
for _tag in ("int", "float"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.construct_number)  # type: ignore[type-var]


def files_in(references: References, name: str) -> list[str]:
    """Returns the file, or the manifest files in the folder and its subfolders. Raises ProblemError if it has none."""
    folder = references.path(name)
    if not folder.is_dir():
        return [name]
    found = references.files_under(name)
    if not (found := [path for path in found if path.lower().endswith(_SUFFIXES) and "/." not in path[len(name) :]]):
        raise ProblemError(f"{name} has no YAML or JSON file", "Put manifests there, or remove it from the list.")
    return found


def objects_in(raw: bytes, origin: str, *, is_chart: bool = False) -> list[Object]:
    """Returns the objects in a YAML or JSON file. Raises ProblemError.

    A chart's output may repeat a key, of which helm takes the last, and its hooks may have only a prefix for a name.
    """
    try:
        nodes = compose_all(decode_text(raw))
        for node in () if is_chart else nodes:
            _refuse_repeated_keys(node)
        documents = [(node.start_mark.line + 1, _Constructor().construct_document(node)) for node in nodes]
    except YamlError as error:
        raise ProblemError(f"{origin}:{error.line}: {error.cause}", error.suggestion) from None
    except UnicodeDecodeError:
        raise ProblemError(f"{origin} is not UTF-8 or UTF-16 text", "Save the file as UTF-8.") from None
    except (yaml.YAMLError, ValueError):
        raise ProblemError(f"{origin} has a YAML tag or a key that JSON cannot hold", "Remove it.") from None
    plain = [(line, _as_json(document)) for line, document in documents]
    for metadata in (document.get("metadata") for _, document in plain if is_chart and isinstance(document, dict)):
        if isinstance(metadata, dict) and "generateName" in metadata and events_of({"metadata": metadata}):
            metadata.setdefault("name", metadata["generateName"])
    return [manifest for line, document in plain for manifest in _objects(document, f"{origin}:{line}")]


def in_their_namespaces(objects: Iterable[Object], default: str, scopes: dict[tuple[str, str], bool]) -> list[Object]:
    """Gives each namespaced object a namespace, and the others none. `scopes` is from `scopes_in`."""

    def placed(manifest: Object) -> Object:
        metadata = dict(manifest["metadata"])
        stated = metadata.pop("namespace", None)
        custom = scopes.get((manifest["apiVersion"].rpartition("/")[0], manifest["kind"]))
        known = _is_namespaced(manifest["apiVersion"], manifest["kind"]) if custom is None else custom
        # If the server says that this kind has no namespace, it is dropped before the apply.
        return manifest | {"metadata": metadata | ({} if known is False else {"namespace": stated or default})}

    return [placed(manifest) for manifest in objects]


def scopes_in(objects: Iterable[Object]) -> dict[tuple[str, str], bool]:
    """Returns, by group and kind, whether the objects of each CRD among `objects` have a namespace."""
    specs = (manifest.get("spec", {}) for manifest in objects if manifest["kind"] == "CustomResourceDefinition")
    return {(spec.get("group"), spec.get("names", {}).get("kind")): spec.get("scope") != "Cluster" for spec in specs}


@functools.cache
def _is_namespaced(api_version: str, kind: str) -> bool | None:
    from lightkube import LoadResourceError
    from lightkube.core.resource import NamespacedResource
    from lightkube.core.resource_registry import resource_registry

    try:
        return issubclass(resource_registry.load(api_version, kind), NamespacedResource)
    except LoadResourceError:
        return None


def _refuse_repeated_keys(node: yaml.Node) -> None:
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode) and key.value in seen:
            raise YamlError(key.start_mark.line + 1, f"the key {key.value!r} is repeated", "Merge the two.")
        seen.add(str(key.value))
        _refuse_repeated_keys(value)
    for item in node.value if isinstance(node, yaml.SequenceNode) else ():
        _refuse_repeated_keys(item)


def _objects(document: Any, origin: str) -> Iterator[Object]:
    if document is None:
        return
    if _is_list(document):
        for item in document.get("items", ()):
            yield from _objects(item, origin)
        return
    metadata = document.get("metadata") if isinstance(document, dict) else None
    if not isinstance(metadata, dict):
        raise ProblemError(f"{origin}: this is not a Kubernetes object", "Give it apiVersion, kind and metadata.")
    for key, value, pattern in (
        ("apiVersion", document.get("apiVersion"), _API_VERSION),
        ("kind", document.get("kind"), re.compile(r"[A-Za-z]\w*", re.ASCII)),
        ("metadata.name", metadata.get("name"), _NAME),
        ("metadata.namespace", metadata.get("namespace") or "default", _NAME),
    ):
        if not isinstance(value, str) or not pattern.fullmatch(value):
            raise ProblemError(f"{origin}: {key} is missing or malformed", "Quote it if it looks like a number.")
    yield _without_string_data(cleaned(document), origin)


def _is_list(document: Any) -> bool:
    return isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document


def _without_string_data(manifest: Object, origin: str) -> Object:
    """Moves a Secret's `stringData` to `data`. The server never returns the first, so it could not be compared."""
    if manifest["kind"] != "Secret" or "stringData" not in manifest:
        return manifest
    plain, data = manifest.pop("stringData"), manifest.get("data", {})
    if not (isinstance(data, dict) and isinstance(plain, dict) and all(isinstance(v, str) for v in plain.values())):
        raise ProblemError(f"{origin}: a Secret's values must be text", "Quote them.")
    return manifest | {"data": data | {key: base64.b64encode(text.encode()).decode() for key, text in plain.items()}}


def _as_json(value: Any) -> Any:
    """Returns the value with keys as text, and without nulls. To an apply, null is the same as a missing key."""
    if isinstance(value, dict):
        keys = (str(key).lower() if isinstance(key, bool) else str(key) for key in value)
        return {key: _as_json(inner) for key, inner in zip(keys, value.values(), strict=True) if inner is not None}
    return [_as_json(item) for item in value] if isinstance(value, list) else value
