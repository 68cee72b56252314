"""Describes a vendor's config syntax, as far as comparing and changing a config needs it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

from lifecycle.stages.fabric.vendor_config.secrets import first_secret_masked, masked
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree


@dataclass(frozen=True)
class Setting:
    """A kind of line that occurs at most once in a section."""

    name: str
    """The setting's name. It may use groups of the pattern, as `neighbor {peer} description` does."""
    within: str
    """The first word of the top-level section that it is in, at any depth. Empty for a top-level line."""
    pattern: str
    """A pattern for the whole line.

    Each group that `name` does not use is a field called `NAME GROUP`, or `NAME` for the group `value`.
    """
    undo: str | None = None
    """The command that undoes it, if that is not the line with `no` added or removed. It may use groups."""
    replaces: bool = True
    """Whether a new line takes the place of the old one. If not, that is undone first."""
    order: int = 0
    """Its place in a section. Lower ones are set earlier, and undone later."""
    resets: bool = False
    """Whether changing it wipes the rest of its section, which is then sent again."""
    undo_last: bool = False
    """Whether it is removed only after the section's new lines are added."""
    is_share: bool = False
    """Whether its `value` and those of sibling sections must stay within a total.

    Then values that fall are sent first.
    """


_PLAIN = Setting("", "", "", replaces=False)
# A switch takes a secondary address only while the port has its primary one.
_SECONDARY = Setting("", "", r"ip address \S+ secondary\b", replaces=False, order=2)
_ADDRESS = Setting("", "", r"ipv6 address |ip (virtual-router address|address virtual) ", replaces=False, order=1)
_IS_SECONDARY, _IS_ADDRESS = (re.compile(setting.pattern).match for setting in (_SECONDARY, _ADDRESS))


class Meaning(NamedTuple):
    """What a dialect knows of one line."""

    name: str
    """Lines with the same name exclude each other. An unknown line is its own name, without `no` and secrets."""
    setting: Setting
    values: Mapping[str, str]
    match: re.Match[str] | None
    """The match of the setting's pattern, or None for an unknown line."""
    has_secret: bool


class Dialect:
    """A vendor's config syntax. A platform subclasses it."""

    indent: ClassVar[str] = "  "
    settings: ClassVar[Sequence[Setting]] = ()
    order: ClassVar[Sequence[str]] = ("",)
    """Patterns for the start of top-level lines, in the order in which they are sent.

    The empty pattern stands for all other lines.
    """
    opens: ClassVar[str] = r"(interface|router|address-family|class|class-map|policy-map|route-map) "
    """A pattern for the start of the lines that enter a mode, even with nothing under them."""
    fixed: ClassVar[str] = r"interface Ethernet[\d/]+$"
    """A pattern for the sections that can be neither created nor removed."""
    transient: ClassVar[str] = r"(?!)"
    """A pattern for lines directly in a section that nobody owns, such as that of a diversion."""
    opaque: ClassVar[Sequence[str]] = ()
    """Patterns of blocks of free text in a config, besides banners."""
    protected: ClassVar[Sequence[str]] = (
        *("aaa", "username", "tacacs-server", "radius-server", "ldap-server", "ip tacacs", "ip radius", "enable"),
        *("snmp-server", "banner", "ssh", "management", "line vty", "line console", "boot"),
        *("interface mgmt", "interface management"),
    )
    """The first words of what is never changed: AAA, management, SNMP and banners."""
    not_config: ClassVar[Sequence[str]] = (
        *("end", "exit", "do", "configure", "copy", "write", "reload", "delete", "show", "clear", "run", "bash"),
        *("python", "default", "rollback", "commit", "abort", "install", "format", "move"),
    )
    """The first words of commands that a switch accepts among config lines, although they are not config."""

    drops: ClassVar[Mapping[str, str]] = {}
    """For a command in a section, a pattern for the start of the lines that it removes and that cannot come back."""

    def __init__(self) -> None:
        self._patterns: dict[str, list[tuple[re.Pattern[str], Setting]]] = {}
        for setting in self.settings:
            self._patterns.setdefault(setting.within, []).append((re.compile(setting.pattern), setting))
        self._meaning = lru_cache(maxsize=8192)(self._find_meaning)
        self.rank = lru_cache(maxsize=8192)(self._find_rank)

    def canonical(self, path: Path, line: str) -> str:
        """Returns the line as the switch prints it, or an empty string if the switch would not print it."""
        return line

    def fill(self, config: Tree) -> None:
        """Adds the default lines that the switch does not print, with `set_default`.

        It is also called for single sections.
        """

    def label(self, line: str) -> str:
        """Returns how a nested section is called in the names of its fields."""
        return line

    def meaning(self, path: Path, line: str) -> Meaning:
        """Returns what is known of a line under `path`."""
        return self._meaning(path[0].partition(" ")[0] if path else "", line)

    def find(self, path: Path, section: Tree, name: str) -> str | None:
        """Returns the section's line that has this `Meaning.name`, or None."""
        within = path[0].partition(" ")[0] if path else ""
        if name in section and self._meaning(within, name).name == name:
            return name
        found = next((line for line in section if self._meaning(within, line).name == name), None)
        if found is None and has_unmasked_secret(name):
            return next((line for line in section if first_secret_masked(line).removeprefix("no ") == name), None)
        return found

    def set_default(self, path: Path, section: Tree, *lines: str) -> None:
        """Adds each line to the section, unless it has a line of the same name."""
        present = {self.meaning(path, line).name for line in section}
        section.update({line: {} for line in lines if self.meaning(path, line).name not in present})

    def undo(self, path: Path, line: str) -> str:
        """Returns the command that undoes a line."""
        meaning = self.meaning(path, line)
        if meaning.match and meaning.setting.undo:
            return meaning.setting.undo.format_map(meaning.match.groupdict())
        return line.removeprefix("no ") if line.startswith("no ") else f"no {line}"

    def dropped_by(self, path: Path, lines: Iterable[str], old: str | None, new: str | None) -> list[str]:
        """Returns those of a section's lines that go when `new` takes the place of `old`. Either can be absent."""
        command = "" if old == new or not path else new or self.undo(path, str(old))
        return [line for line in lines if re.match(self.drops[command], line)] if command in self.drops else []

    def _find_rank(self, line: str) -> int:
        """Returns a top-level line's position in `order`."""
        ranks = (rank for rank, start in enumerate(self.order) if start and re.match(start, line))
        return next(ranks, self.order.index(""))

    def is_protected(self, line: str) -> bool:
        """Returns whether the line is one that is never changed."""
        return _starts_with_any(line, tuple(self.protected))

    def quoted(self, *whole: str) -> str:
        """Returns a line with those above it for a message, without secrets.

        Of a protected line only the first words are shown, since any later one can be a secret.
        """
        shown: list[str] = []
        for line in whole:
            first, chained, _ = line.partition(";")
            if self.is_protected(first):
                words, kept = first.split(), 3 if first.startswith("no ") else 2
                return " > ".join((*shown, " ".join(words[:kept]) + (" ..." if words[kept:] or chained else "")))
            shown.append(masked(first.rstrip()) + (" ; ..." if chained else ""))
        return " > ".join(shown)

    def is_command(self, line: str) -> bool:
        """Returns whether the line is a command, and not config."""
        return _starts_with_any(line, tuple(self.not_config))

    def _find_meaning(self, within: str, line: str) -> Meaning:
        shown = masked(line)
        for pattern, setting in self._patterns.get(within, ()):
            if match := pattern.fullmatch(line):
                groups = match.groupdict()
                values = {key: value for key, value in groups.items() if value and f"{{{key}}}" not in setting.name}
                return Meaning(setting.name.format_map(groups), setting, values, match, shown != line)
        plain = _SECONDARY if _IS_SECONDARY(line) else _ADDRESS if _IS_ADDRESS(line) else _PLAIN
        return Meaning(shown.removeprefix("no "), plain, {}, None, shown != line)


@lru_cache(maxsize=8192)
def has_unmasked_secret(name: str) -> bool:
    """Returns whether a line's name is one that the earlier release stored with a secret in it."""
    return masked(name) != first_secret_masked(name)


@lru_cache(maxsize=8192)
def _starts_with_any(line: str, phrases: tuple[str, ...]) -> bool:
    """Returns whether a switch would read the line's start as one of the phrases.

    A switch accepts any case, abbreviated words, and a port's number with or without a space.
    """
    words = [re.sub(r"[\d/]+$", "", word) for word in line.lower().split()]
    words = words[1:] if words[:1] == ["no"] else words
    return any(
        len(words) >= len(wanted := phrase.split())
        and all(word and full.startswith(word) for word, full in zip(words, wanted, strict=False))
        for phrase in phrases
    )
