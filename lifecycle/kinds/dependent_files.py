"""Finds the managed files that depend on an account or a mount, and that changing it would break."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from lifecycle.kinds.files.kind import KIND as FILES
from lifecycle.names import brief
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.kind import Reading

_DEPENDS: dict[str, Callable[[str, str, Fields], bool]] = {
    "users": lambda name, _, fields: fields.get("owner") == name,
    "groups": lambda name, _, fields: fields.get("group") == name,
    "mounts": lambda folder, path, _: PurePosixPath(path).is_relative_to(folder),
}


def with_dependent_files(work: Document, declared: Collection[Document]) -> Document:
    """Returns a node's work with `dependent_files` in the payload of its accounts and mounts."""
    addresses = [address for address in work if address[0] in _DEPENDS]
    files: dict[str, Fields] = {
        path: resource.fields
        for document in declared
        if addresses
        for path, resource in FILES.resources_in(document).items()
        if resource.fields
    }
    changed = dict(work)
    for kind, key in addresses:
        if paths := [path for path, fields in files.items() if _DEPENDS[kind](key, path, fields)]:
            changed[kind, key] = replace(work[kind, key], payload=work[kind, key].payload | {"dependent_files": paths})
    return changed


def files_changing(work: Document, readings: Mapping[Address, Reading]) -> list[str]:
    """Returns the files that the work really writes. It also has newly declared files that are already right."""
    return [
        path
        for path, resource in FILES.resources_in(work).items()
        if FILES.observed(resource, readings[FILES.name, path]) != resource.fields
    ]


def unchanged_dependent_files(resource: Resource, work: Document, readings: Mapping[Address, Reading]) -> list[str]:
    """Returns the resource's dependent files that the same apply does not write."""
    return sorted(set(resource.payload.get("dependent_files", ())).difference(files_changing(work, readings)))


def why_files_lose_owner(paths: list[str], field: str, number: int | None) -> str:
    """Returns why an account cannot get this number, or be removed if the number is None."""
    if number is None:
        return f"it is the {field} of {brief(paths)} under `files`; drop those too, or give them another {field}"
    return (
        f"{brief(paths)} under `files` would keep the old number; "
        f"write `{field}: {number}` there, apply with --overwrite-drift, and then write the name again"
    )
