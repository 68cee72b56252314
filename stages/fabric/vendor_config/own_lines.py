"""Checks the site's own config lines, and adds them to the parts that we own."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_interface

from lifecycle.sdk.document import Address
from lifecycle.stages.fabric.vendor_config import vlans
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.parse import canonical
from lifecycle.stages.fabric.vendor_config.parts import Lines, Section, line_of
from lifecycle.stages.fabric.vendor_config.ranges import names_ports, one_port_each
from lifecycle.stages.fabric.vendor_config.resources import Owned
from lifecycle.stages.fabric.vendor_config.secrets import masked
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree, copied, from_lines, walk

KIND = "lines"
_ADDRESS = re.compile(
    r"(?<=^ip address )\d\S*|(?<=^ipv6 address )\S*:\S*"
    r"|(?<!\S)(?:\d+(?:\.\d+){3}(?:/\d+)?|\d+(?:\.\d+){2,}/\d+|[\da-fA-F:]*::[\w:.]*(?:/\d+)?)(?!\S)"
)
_FREE_TEXT = re.compile(r"\b(description|remark|name) .*")


def with_own_lines(
    dialect: Dialect, owned: Mapping[Address, Owned], lines: Sequence[str], like: Owned
) -> tuple[dict[Address, Owned], list[str]]:
    """Returns all owned parts, and the reasons why some of the lines are refused.

    A line in a section that is ours joins it. Any other is a resource by itself, as disruptive as `like`.
    """
    result = dict(owned)
    if not lines:
        return result, []
    single = (part for line in lines for part in line.splitlines())
    written = from_lines(line for line in single if not re.fullmatch(r"\s*(!.*|exit\s*)", line))
    expanded, refusals = one_port_each(dialect, written)
    tree = canonical(dialect, expanded)
    sections = {
        dialect.meaning((), entry.part.header).name: address
        for address, entry in owned.items()
        if isinstance(entry.part, Section)
    }
    taken = {
        _names(dialect, line.path, line.name)
        for entry in owned.values()
        if isinstance(entry.part, Lines)
        for line in entry.part.lines
    }
    seen: set[tuple[str, ...]] = set()
    for path, line, under in walk(tree):
        if any(_forbidden(dialect, header) for header in path):
            continue
        whole = (*path, line)
        names = _names(dialect, path, dialect.meaning(path, line).name)
        key = " > ".join((*map(masked, path), names[-1]))
        why = _forbidden(dialect, line) or ("another line sets the same thing" if names in seen else None)
        seen.add(names)
        why = why or _bad_address(line) or vlans.refusal(path, line) or _undoing(dialect, owned, path, line)
        # A VLAN is there also with no line under it.
        if not why and (not under or (not path and vlans.is_vlan(line))):
            address = sections.get(names[0])
            part = result[address].part if address else None
            if names in taken:
                why = "fabric.yaml sets that already"
            elif isinstance(part, Section) and whole[0] != part.header:
                why = f"fabric.yaml sets that already, as `{part.header}`"
            elif address and isinstance(part, Section) and (not path or part.owns(dialect, whole[1])):
                joined = _joined(dialect, part, whole)
                why = None if joined else "fabric.yaml sets that already"
                result[address] = result[address]._replace(
                    part=joined or part, claims=(*result[address].claims, f"line:{key}")
                )
            else:
                stated = line_of(dialect, path, line)
                # A switch prints nothing for a VLAN that it does not have.
                stated = stated._replace(text=None) if vlans.is_removal(path, line) else stated
                result[KIND, key] = like._replace(part=Lines([stated]), claims=(f"line:{key}",))
        if why:
            refusals.append(f"the line `{dialect.quoted(*whole)}` is refused: {why}")
    return result, refusals


def _forbidden(dialect: Dialect, line: str) -> str | None:
    """Returns why a line is never accepted, or None."""
    # At any depth, because a switch runs a line that its mode does not know in the mode above.
    if dialect.is_protected(line):
        return "AAA, management, SNMP and banners stay as they are"
    if dialect.is_command(line) or ";" in line or not line.isprintable():
        return "it is not one line of config"
    return None


def _bad_address(line: str) -> str | None:
    for word in _ADDRESS.findall(_FREE_TEXT.sub("", masked(line))):
        try:
            ip_interface(word)
        except ValueError:
            return f"{word} is not an {'IPv6' if ':' in word else 'IPv4'} address"
    return None


def _undoing(dialect: Dialect, owned: Mapping[Address, Owned], path: Path, line: str) -> str | None:
    """Returns why a `no` line is refused, or None.

    A switch accepts `no` with another value than the line has, or with none, so it could undo one of our lines.
    """
    if not line.startswith("no "):
        return None
    undone = line.removeprefix("no ")
    name = dialect.meaning(path, undone).name
    for ours in _ours_at(dialect, owned, path):
        if ours != line and (f"{ours} ".startswith(f"{undone} ") or dialect.meaning(path, ours).name == name):
            return f"fabric.yaml sets that already, as `{masked(ours)}`"
    if not path and (re.match(dialect.opens, f"{undone} ") or names_ports(undone)):
        return "it would remove a whole section, which no rollback could put back"
    return None


def _ours_at(dialect: Dialect, owned: Mapping[Address, Owned], path: Path) -> Iterator[str]:
    """Yields the lines that we own directly under `path`."""
    for part in (entry.part for entry in owned.values()):
        if isinstance(part, Section):
            section: Tree = {part.header: part.body or {}}
            for depth, header in enumerate(path):
                found = dialect.find(path[:depth], section, dialect.meaning(path[:depth], header).name)
                section = section[found] if found else {}
            yield from section
        else:
            wholes = ((*line.path, line.text) for line in part.lines if line.text and len(line.path) >= len(path))
            yield from (whole[len(path)] for whole in wholes if whole[: len(path)] == path)


def _names(dialect: Dialect, path: Path, name: str) -> tuple[str, ...]:
    return (*(dialect.meaning(path[:depth], header).name for depth, header in enumerate(path)), name)


def _joined(dialect: Dialect, part: Section, whole: Path) -> Section | None:
    """Returns the section with the line added, or None if the line contradicts one of ours."""
    top = {part.header: copied(part.body or {})}
    section = top
    for depth, line in enumerate(whole):
        if dialect.find(whole[:depth], section, dialect.meaning(whole[:depth], line).name) not in (None, line):
            return None
        section = section.setdefault(line, {})
    return replace(part, body=top[part.header])
