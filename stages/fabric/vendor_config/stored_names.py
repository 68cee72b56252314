"""Renames what the earlier release stored under a name that has a secret in it, such as TerminAttr's `exec` line."""

from collections.abc import Collection
from dataclasses import replace

from lifecycle.sdk.baseline import Baseline, BaselineEntry
from lifecycle.sdk.document import Address, Fields, Resource
from lifecycle.stages.fabric.vendor_config.dialect import has_unmasked_secret
from lifecycle.stages.fabric.vendor_config.secrets import digest, masked

_BETWEEN_LINES = " > "


def with_masked_names(baseline: Baseline, in_use: Collection[Address]) -> Baseline:
    """Returns the baseline with each entry under the address that its line has today, unless the old one is in use."""
    entries = dict(baseline.entries)
    for (kind, key), entry in baseline.entries.items():
        lines = key.split(_BETWEEN_LINES)
        if kind == "lines" and (kind, key) not in in_use and any(map(has_unmasked_secret, lines)):
            del entries[kind, key]
            new_key = _BETWEEN_LINES.join(map(masked, lines))
            entries.setdefault((kind, new_key), _masked_entry(entry, lines, new_key))
    return replace(baseline, entries=entries)


def masked_resource(stored: Resource) -> Resource:
    """Returns a stored resource with its lines under the names that they have today."""
    lines = stored.payload.get("only", ())
    if not (names := [name for _, name, *_ in lines if has_unmasked_secret(name)]):
        return stored
    fields, hidden = _masked_fields(stored.fields, names)
    renamed = [[path, masked(name) if name in names else name, *rest] for path, name, *rest in lines]
    return replace(stored, fields=fields, hidden=stored.hidden | hidden, payload=stored.payload | {"only": renamed})


def _masked_entry(entry: BaselineEntry, lines: list[str], key: str) -> BaselineEntry:
    # A line may have the separator in it too, as a shell's redirection.
    endings = [_BETWEEN_LINES.join(lines[start:]) for start in range(len(lines))]
    fields, hidden = _masked_fields(entry.fields, endings)
    return replace(entry, fields=fields, hidden=entry.hidden | hidden, claims=(f"line:{key}",))


def _masked_fields(fields: Fields | None, names: list[str]) -> tuple[Fields | None, set[str]]:
    """Returns the fields with those of the named lines renamed, and their new names."""
    if fields is None:
        return None, set()
    renamed, hidden = {}, set()
    for field, value in fields.items():
        if name := next((name for name in names if field.endswith(name) and has_unmasked_secret(name)), None):
            hidden.add(new_field := field.removesuffix(name) + masked(name))
            renamed[new_field] = digest(name if value else f"no {name}") if isinstance(value, bool) else value
        else:
            renamed[field] = value
    return renamed, hidden
