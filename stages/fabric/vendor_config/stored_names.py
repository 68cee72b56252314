"""Renames what the earlier release stored under a name that has a secret in it, such as TerminAttr's `exec` line."""

from dataclasses import replace

from lifecycle.sdk.document import Address, Fields, Resource
from lifecycle.stages.fabric.vendor_config.dialect import has_unmasked_secret
from lifecycle.stages.fabric.vendor_config.secrets import digest, first_secret_masked, masked

_BETWEEN_LINES = " > "


def masked_address(stored: Address) -> Address:
    """Returns the address that a stored line has today."""
    kind, key = stored
    return (kind, _masked_key(key)) if kind == "lines" else stored


def masked_resource(stored: Resource) -> Resource:
    """Returns a stored resource with its lines under the names that they have today. FRR's names have not changed."""
    lines = stored.payload.get("only", ())
    # A known setting is not named by its text, and is called as before.
    names = [
        name
        for _, name, text, *_ in lines
        if has_unmasked_secret(name) and (text is None or first_secret_masked(text).removeprefix("no ") == name)
    ]
    if not names and not any(has_unmasked_secret(header) for path, *_ in lines for header in path):
        return stored
    fields, hidden = _masked_fields(stored.fields, names)
    renamed = [[path, masked(name) if name in names else name, *rest] for path, name, *rest in lines]
    return replace(
        stored,
        fields=fields,
        hidden=stored.hidden.intersection(fields or ()) | hidden,
        payload=stored.payload | {"only": renamed},
        claims=tuple(f"line:{_masked_key(claim.removeprefix('line:'))}" for claim in stored.claims),
    )


def _masked_key(key: str) -> str:
    lines = key.split(_BETWEEN_LINES)
    return _BETWEEN_LINES.join(map(masked, lines)) if any(map(has_unmasked_secret, lines)) else key


def _masked_fields(fields: Fields | None, names: list[str]) -> tuple[Fields | None, set[str]]:
    """Returns the fields with those of the named lines renamed, and their new names."""
    if fields is None:
        return None, set()
    renamed, hidden = {}, set()
    for field, value in fields.items():
        if name := next((name for name in names if field.endswith(name)), None):
            hidden.add(new_field := field.removesuffix(name) + masked(name))
            renamed[new_field] = digest(name if value else f"no {name}") if isinstance(value, bool) else value
        else:
            renamed[field] = value
    return renamed, hidden
