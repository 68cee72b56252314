"""Formats an imported site.yaml as a person would write it, with ranges and a shared login."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml

from lifecycle.names import expand
from lifecycle.site.inventories.site_entries import Entries

_OBSERVE_ONLY = """
# Stages are scanned, and never applied. To let lifecycle apply one, list the others here instead.
observe_only: all
"""
_ABOUT = {
    "others": "# Not servers or fabric switches. They are only exported, and nothing logs in to them.\n",
    "groups": "# Each group with the groups that are part of it.\n",
}
_LAST_NUMBER = re.compile(r"(.*?)(\d{1,9})(\D*)")
_Row = tuple[str, dict[str, Any]]


def one_line(value: Any) -> str:
    """Returns `value` as YAML on one line."""
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=2**30)[1:-2]


def linked_site(name: str, inventory: str) -> str:
    """Returns a site.yaml that is linked to an Ansible inventory."""
    about = "# Hosts, groups and logins are read from here at every command. Entries under `nodes` add to them.\n"
    return f"name: {one_line(name)}\n\n{about}ansible: {one_line({'inventory': inventory})}\n{_OBSERVE_ONLY}"


def imported_site(name: str, entries: Entries, children: Mapping[str, list[str]]) -> str:
    """Returns a site.yaml with these entries and child groups."""
    shared = _shared_login([*entries["nodes"].values(), *entries["switches"].values()])
    text = f"name: {one_line(name)}\n{_OBSERVE_ONLY}"
    if shared:
        text += f"\nssh: {one_line(shared)}\n"
    for section, devices in entries.items():
        inherited = {} if section == "others" else shared
        rows = [(device, _without_shared(entry, inherited)) for device, entry in devices.items()]
        lines = [
            f"  {key if '[' in key[1:] else one_line(key)}: {one_line(entry)}\n" for key, entry in _as_ranges(rows)
        ]
        if lines:
            text += f"\n{_ABOUT.get(section, '')}{section}:\n{''.join(lines)}"
        elif section == "nodes":
            text += "\nnodes: {}\n"
    if children:
        lines = [f"  {one_line(group)}: {one_line(members)}\n" for group, members in children.items()]
        text += f"\n{_ABOUT['groups']}groups:\n{''.join(lines)}"
    return text


def _shared_login(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the SSH settings that all entries have in common."""

    def is_shared(key: str, value: Any) -> bool:
        # A switch with an API uses only the jump host of a login.
        concerned = (entry for entry in entries if "api" not in entry or key.startswith("jump"))
        return all(entry.get("ssh", {}).get(key) == value for entry in concerned)

    first: dict[str, Any] = next((entry.get("ssh", {}) for entry in entries if "api" not in entry), {})
    return {key: value for key, value in first.items() if is_shared(key, value)}


def _without_shared(entry: dict[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the entry without the shared SSH settings and without empty values."""
    own = {key: value for key, value in entry.get("ssh", {}).items() if shared.get(key) != value}
    return {key: value for key, value in (entry | {"ssh": own}).items() if value}


def _as_ranges(rows: Sequence[_Row]) -> Iterator[_Row]:
    """Yields the rows, with each consecutive series folded into one."""
    series: list[_Row] = []
    for row in rows:
        if series and not _follows(series[-1], row):
            yield from _folded(series)
            series = []
        series.append(row)
    yield from _folded(series)


def _numbered_texts(row: _Row) -> list[str]:
    """Returns the texts that count up within a range: the name, the address and the BMC's URL."""
    return list(filter(None, (row[0], row[1].get("address"), row[1].get("bmc", {}).get("url"))))


def _with_texts(row: _Row, texts: Sequence[str]) -> _Row:
    """Returns the row with `texts` in place of its numbered texts."""
    name, *rest = texts
    entry: dict[str, Any] = row[1] | ({"address": rest.pop(0)} if "address" in row[1] else {})
    return name, entry | ({"bmc": entry["bmc"] | {"url": rest[0]}} if rest else {})


def _follows(before: _Row, row: _Row) -> bool:
    """Returns whether `row` equals `before` with each number raised by one."""
    parts = [_LAST_NUMBER.fullmatch(text) for text in _numbered_texts(before)]
    following = [f"{part[1]}{int(part[2]) + 1:0{len(part[2])}}{part[3]}" for part in parts if part]
    return all(parts) and _with_texts(before, following) == row


def _folded(series: Sequence[_Row]) -> Sequence[_Row]:
    """Returns a series as one row with ranges, or unchanged if the ranges would not expand to the same."""
    if len(series) < 2:
        return series
    ends = zip(*(map(_LAST_NUMBER.fullmatch, _numbered_texts(row)) for row in (series[0], series[-1])), strict=True)
    patterns = [f"{first[1]}[{first[2]}-{last[2]}]{first[3]}" for first, last in ends if first and last]
    is_same = [list(texts) for texts in zip(*map(expand, patterns), strict=True)] == list(map(_numbered_texts, series))
    return [_with_texts(series[0], patterns)] if is_same else series
