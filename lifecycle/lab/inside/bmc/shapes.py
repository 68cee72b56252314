"""The building blocks of all Redfish documents."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

Document = dict[str, Any]

ROOT = "/redfish/v1"
_SEVERITY = {"OK": 0, "Warning": 1}


def resource(path: str, schema: str, name: str) -> Document:
    kind = schema.partition(".")[0]
    return {"@odata.id": path, "@odata.type": f"#{schema}.{kind}", "Id": path.rpartition("/")[2], "Name": name}


def collection(path: str, kind: str, members: list[Document]) -> list[Document]:
    """Returns the collection's document, followed by its members."""
    listing = {
        "@odata.id": path,
        "@odata.type": f"#{kind}Collection.{kind}Collection",
        "Name": f"{kind} Collection",
        "Members": links(members),
        "Members@odata.count": len(members),
    }
    return [listing, *members]


def link(path: str) -> Document:
    return {"@odata.id": path}


def links(documents: Iterable[Document]) -> list[Document]:
    return [link(document["@odata.id"]) for document in documents]


def by_path(documents: Iterable[Document]) -> dict[str, Document]:
    return {document["@odata.id"]: document for document in documents}


def status(health: str, of_dependents: Iterable[str] | None = None) -> Document:
    own = {"State": "Enabled", "Health": health}
    if of_dependents is None:
        return own
    return own | {"HealthRollup": max((health, *of_dependents), key=lambda state: _SEVERITY.get(state, 2))}


def etag(document: Document) -> str:
    return f'"{hashlib.sha256(json.dumps(document).encode()).hexdigest()[:16]}"'
