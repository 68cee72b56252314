"""The parts of a config that we own: a whole `Section`, or only some `Lines`. Each part is one resource."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from lifecycle.sdk.document import Fields
from lifecycle.stages.fabric.vendor_config import vlans
from lifecycle.stages.fabric.vendor_config.dialect import Dialect, has_unmasked_secret
from lifecycle.stages.fabric.vendor_config.secrets import digest, first_secret_masked, masked
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree, copied, to_lines, walk


@dataclass(frozen=True)
class Section:
    """A top-level line with all that is under it. Any other line that is found there is removed."""

    header: str
    body: Tree | None
    """The lines under the header, or None if the section must not exist."""
    excluded: str | None = None
    """A pattern for the start of the lines directly in it that are not ours."""

    def owns(self, dialect: Dialect, line: str) -> bool:
        return not _starts_like(line, dialect.transient, self.excluded)

    def read(self, dialect: Dialect, config: Tree) -> "Section":
        """Returns the section as the config has it."""
        header = self._found_in(dialect, config)
        if header is None:
            return replace(self, body=None)
        body = {line: under for line, under in config[header].items() if self.owns(dialect, line)}
        return Section(header, vlans.spelled_like(self.body or {}, body), self.excluded)

    def write(self, dialect: Dialect, config: Tree) -> None:
        """Writes the section into the config."""
        header = self._found_in(dialect, config)
        others = (
            {line: under for line, under in config[header].items() if not self.owns(dialect, line)} if header else {}
        )
        if header and (header != self.header or self.body is None):
            del config[header]
        if self.body is not None:
            config[self.header] = copied(self.body) | others

    def obstacle(self, dialect: Dialect, config: Tree) -> str | None:
        """Returns why the section cannot be written into the config, or None."""
        return _missing_port(dialect, config, self.header) if self.body is not None else None

    def filled(self, dialect: Dialect) -> "Section":
        """Returns the section with the defaults that the switch does not print."""
        if self.body is None:
            return self
        alone = {self.header: copied(self.body)}
        dialect.fill(alone)
        return self.read(dialect, alone)

    def fields(self, dialect: Dialect, hidden: set[str]) -> Fields | None:
        """Returns the resource's fields, and adds the names of secret ones to `hidden`."""
        if self.body is None:
            return None
        fields: Fields = dict(dialect.meaning((), self.header).values)

        def add(path: Path, section: Tree) -> None:
            for line, under in section.items():
                if under:
                    add((*path, line), under)
                else:
                    fields.update(_line_fields(dialect, path, line, hidden))

        add((self.header,), self.body)
        return fields

    def payload(self) -> dict[str, Any]:
        return {
            "section": self.header,
            "lines": None if self.body is None else to_lines(self.body),
            "but": self.excluded,
        }

    def _found_in(self, dialect: Dialect, config: Tree) -> str | None:
        return _find(dialect, (), config, self.header)


class Line(NamedTuple):
    """One line that we own, under the sections in `path`."""

    path: Path
    name: str
    """The line's `Meaning.name`."""
    text: str | None
    """The line, or None if there must be no such line. For a setting with a default, give the default instead."""
    values: tuple[str, ...] | None = None
    """The groups of its setting that are ours, if not all. The others stay as the switch has them."""
    missing: int = 0
    """In a snapshot, how many of the sections above it did not exist. A restore removes them if they are empty."""


def line_of(dialect: Dialect, path: Path, text: str, values: tuple[str, ...] | None = None) -> Line:
    """Returns the `Line` for a text under `path`. With `values`, only those of its values are ours."""
    return Line(path, dialect.meaning(path, text).name, text, values)


@dataclass(frozen=True)
class Lines:
    """Single lines, or values in them. Everything else in their sections is left alone."""

    lines: Sequence[Line]
    existing: bool = False
    """Whether their sections must be there already."""

    def read(self, dialect: Dialect, config: Tree) -> "Lines":
        """Returns the lines as the config has them."""
        found = []
        for line in self.lines:
            sections = _descend(dialect, config, line.path)
            missing = len(line.path) + 1 - len(sections)
            text = None if missing else dialect.find(line.path, sections[-1], line.name)
            if not missing and vlans.is_partial_list(line.path, line.name):
                text = line.name if vlans.holds(sections[-1], line.name) else text
            elif not missing and line.text and not text:
                text = vlans.implied(sections[-1], line.text)
            if len(line.path) == 1 and vlans.is_vlan(line.path[0]):  # That is a resource of its own.
                missing = 0
            found.append(Line(line.path, line.name, text, line.values, missing))
        return Lines(found, self.existing)

    def also_removed(self, dialect: Dialect, config: Tree) -> list[Line]:
        """Returns the lines that the change removes too: those under removed lines, and those that ours displace."""
        found: list[tuple[Path, str, Tree]] = []
        for line in (line for line in self.lines if line.text is None or line.text in dialect.drops):
            sections = _descend(dialect, config, line.path)
            if len(sections) <= len(line.path):
                continue
            section = sections[-1]
            old = dialect.find(line.path, section, line.name)
            if old and line.text is None and not _is_bare(dialect, (*line.path, old), section[old]):
                found += walk(section[old], (*line.path, old))
            dropped = dialect.dropped_by(line.path, section, old, line.text)
            found += walk({text: section[text] for text in dropped}, line.path)
        return [line_of(dialect, path, text) for path, text, _ in found]

    def write(self, dialect: Dialect, config: Tree) -> None:
        """Writes the lines into the config."""
        for line in self.lines:
            sections = _descend(dialect, config, line.path)
            if len(sections) <= len(line.path) and line.text is not None:
                for absent in line.path[len(sections) - 1 :]:
                    sections.append(sections[-1].setdefault(absent, {}))
            if len(sections) > len(line.path) and vlans.is_partial_list(line.path, line.name):
                vlans.write(sections[-1], line.name, is_wanted=line.text is not None)
            elif len(sections) > len(line.path):
                old = dialect.find(line.path, sections[-1], line.name)
                new = with_our_values(dialect, line, old)
                for dropped in dialect.dropped_by(line.path, sections[-1], old, new):
                    del sections[-1][dropped]
                if new != old:
                    under = sections[-1].pop(old) if old else {}
                    if new:
                        sections[-1][new] = under
            for depth in range(len(sections) - 1, len(line.path) - line.missing, -1):
                header = _find(dialect, line.path[: depth - 1], sections[depth - 1], line.path[depth - 1])
                if header and _is_bare(dialect, line.path[:depth], sections[depth]):
                    del sections[depth - 1][header]

    def obstacle(self, dialect: Dialect, config: Tree) -> str | None:
        """Returns why the lines cannot be written into the config, or None."""
        for line, now in zip(self.lines, self.read(dialect, config).lines, strict=True):
            if (line.text is None and not self._lacks_top(now)) or not line.path:
                continue
            if now.missing and self.existing:
                return f"the switch has no `{masked(' > '.join(line.path[: len(line.path) - now.missing + 1]))}`"
            if missing := _missing_port(dialect, config, line.path[0]):
                return missing
            present = dialect.meaning(line.path, now.text).values if now.text else {}
            if lacking := [value for value in line.values or () if value not in present]:
                return f"`{' > '.join(line.path)}` has no {_field_name(line.name, lacking[0])} to change"
        return None

    def contradiction(self, dialect: Dialect, config: Tree) -> str | None:
        """Returns how a section above the lines differs on the switch, or None.

        Sections are found by name, and the name of `router bgp` leaves out its AS number.
        """
        for line in (line for line in self.lines if line.text):
            section, whole = config, (*line.path, str(line.text))
            for depth, ours in enumerate(whole):
                if (found := _find(dialect, whole[:depth], section, ours)) is None:
                    break
                stated, present = (dialect.meaning(whole[:depth], text) for text in (ours, found))
                section = section[found]
                is_header = depth < len(line.path)
                differs = stated.values.items() - present.values.items() if is_header else section and ours != found
                if differs and not present.setting.replaces:
                    return f"the switch has `{masked(found)}`, and not `{masked(ours)}`"
        return None

    def filled(self, dialect: Dialect) -> "Lines":
        return self

    def fields(self, dialect: Dialect, hidden: set[str]) -> Fields:
        """Returns the resource's fields, and adds the names of secret ones to `hidden`."""
        fields: Fields = {}
        for line in self.lines:
            if line.text is not None and has_unmasked_secret(line.name):
                fields |= _fields_as_stored(dialect, line, hidden)
            elif line.text is not None:
                fields |= _line_fields(dialect, line.path, line.text, hidden, line.values)
            elif self._lacks_top(line):
                fields[line.path[0]] = "missing"
        return fields

    def _lacks_top(self, line: Line) -> bool:
        """Returns whether the line's top-level section must exist and does not.

        Otherwise a line that must be absent would count as absent from a misspelt section.
        """
        return self.existing and 0 < line.missing == len(line.path)

    def payload(self) -> dict[str, Any]:
        return {"only": self.lines, "existing": self.existing}


Part = Section | Lines


@lru_cache(maxsize=8192)
def _starts_like(line: str, *patterns: str | None) -> bool:
    return any(re.match(pattern, line) for pattern in patterns if pattern)


def _line_fields(
    dialect: Dialect, path: Path, line: str, hidden: set[str], only: Sequence[str] | None = None
) -> Fields:
    meaning = dialect.meaning(path, line)
    prefix = _field_prefix(dialect, path)
    if meaning.has_secret:
        hidden.add(prefix + masked(meaning.name))
        return {prefix + masked(meaning.name): digest(line)}
    if not meaning.match:
        return {prefix + meaning.name: not line.startswith("no ")}
    if not meaning.values:
        return {prefix + meaning.name: line}
    ours = ((key, value) for key, value in meaning.values.items() if only is None or key in only)
    return {prefix + _field_name(meaning.name, key): value for key, value in ours}


def _fields_as_stored(dialect: Dialect, line: Line, hidden: set[str]) -> Fields:
    """Returns a line's field as the earlier release stored it, so that its snapshots and baselines still compare."""
    name, text = _field_prefix(dialect, line.path) + line.name, str(line.text)
    if first_secret_masked(text) == text:
        return {name: not text.startswith("no ")}
    hidden.add(name)
    return {name: digest(text)}


@lru_cache(maxsize=256)
def _field_prefix(dialect: Dialect, path: Path) -> str:
    return "".join(f"{masked(dialect.label(header))} " for header in path[1:]) if len(path) > 1 else ""


def _field_name(setting: str, group: str) -> str:
    return setting if group == "value" else f"{setting} {group.replace('_', ' ')}"


def _find(dialect: Dialect, path: Path, section: Tree, line: str) -> str | None:
    return line if line in section else dialect.find(path, section, dialect.meaning(path, line).name)


def _descend(dialect: Dialect, config: Tree, path: Path) -> list[Tree]:
    """Returns the config, followed by the sections of the path as far as they exist."""
    sections = [config]
    for depth, header in enumerate(path):
        found = _find(dialect, path[:depth], sections[-1], header)
        if found is None:
            break
        sections.append(sections[-1][found])
    return sections


def _is_bare(dialect: Dialect, path: Path, section: Tree) -> bool:
    """Returns whether the section has only default lines."""
    defaults: Tree = {}
    alone = defaults
    for header in reversed(path):
        alone = {header: alone}
    dialect.fill(alone)
    return section.keys() <= defaults.keys()


def _missing_port(dialect: Dialect, config: Tree, header: str) -> str | None:
    return f"the switch has no {header}" if header not in config and re.match(dialect.fixed, header) else None


def with_our_values(dialect: Dialect, line: Line, old: str | None) -> str | None:
    """Returns the line to write: `old` with our values in it, or our whole line if we own all of it."""
    if line.text is None or line.values is None or old is None:
        return line.text
    ours = dialect.meaning(line.path, line.text).values
    return substituted(dialect, line.path, old, {key: ours[key] for key in line.values if key in ours})


def substituted(dialect: Dialect, path: Path, text: str, values: Mapping[str, str]) -> str:
    """Returns the text with the named groups of its setting replaced by `values`."""
    match = dialect.meaning(path, text).match
    spans = [(match.span(key), value) for key, value in values.items() if match[key]] if match else []
    for (start, end), value in sorted(spans, reverse=True):
        text = text[:start] + value + text[end:]
    return text
