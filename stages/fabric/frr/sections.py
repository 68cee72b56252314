"""FRR's configuration as resources: a section that is ours, or one line in a section that is not.

Each line of a section is a field, so their order never counts as drift.
"""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from lifecycle.node.frr.config import BGP, Line, identity, masked, nested, section_key
from lifecycle.sdk.document import Fields, Resource


def section_fields(lines: Sequence[str]) -> Fields:
    """Returns a section's lines as the fields of a resource."""
    fields: Fields = {"asn": lines[0].split()[2]} if lines[0].startswith(f"{BGP} ") else {}
    fields.update(filter(None, (_field(line[1:]) for line in nested(lines)[1:])))
    return fields


@lru_cache(maxsize=4096)
def _field(line: Line) -> tuple[str, str | bool] | None:
    """Returns a line's field name and value. It is cached, since most lines are the same on many switches."""
    *above, text = line
    if text.startswith("description ") and not above:
        return "description", text.removeprefix("description ")
    if text.startswith("address-family "):
        return None
    shown = masked(text)
    name = ": ".join([*(header.removeprefix("address-family ") for header in above), shown])
    return name, shown == text or _value(text)


def _value(text: str) -> str | bool:
    """Returns True, or a digest for a line with a secret, so that a changed password shows as a difference."""
    return masked(text) == text or hashlib.sha256(text.encode()).hexdigest()


def secret_fields(fields: Fields | None) -> frozenset[str]:
    """Returns the names of the fields whose values must not be shown."""
    return frozenset(name for name in fields or () if name.endswith("(hidden)"))


def interface_section(port: str, description: str, address: str | None) -> tuple[Fields, list[str]]:
    """Returns a port's fields and lines. Nearly all sections are ports, so this avoids parsing them."""
    fields: Fields = {"description": description}
    lines = [f"interface {port}", f" description {description}"]
    if address:
        fields[f"ip address {address}"] = True
        lines.append(f" ip address {address}")
    return fields, lines


def section_resource(lines: Sequence[str] | None) -> Resource:
    fields = section_fields(lines) if lines else None
    return Resource(fields, {"lines": list(lines) if lines else None}, hidden=secret_fields(fields))


def line_key(line: Line) -> str:
    return " > ".join(identity(line))


def line_resource(name: Line, line: Line | None, under: Sequence[Line] = ()) -> Resource:
    """Returns the resource for a single line. `name` is the line's identity."""
    value = line and _value(line[-1])
    fields: Fields | None = None if line is None else {"present": True} if value is True else {"(hidden)": value}
    payload: dict[str, Any] = {"identity": list(name), "line": line and [section_key(line[0]), *line[1:]]}
    if fields and under:
        fields |= {" > ".join(identity(child)[len(name) :]): _value(child[-1]) for child in under}
        payload["under"] = [line_resource(identity(child), child).payload for child in under]
    return Resource(fields, payload, hidden=secret_fields(fields))
