"""Parses boot entries and their try counters, which systemd-boot keeps in the file names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_NAME = re.compile(r"(?P<stem>os-(?P<generation>\d+)-[^+]+)(?:\+(?P<left>\d+)(?:-(?P<done>\d+))?)?\.conf")


@dataclass(frozen=True)
class BootEntry:
    name: str
    stem: str
    generation: int
    # None for an entry that has been committed and is no longer counted.
    tries_left: int | None
    tries_done: int

    @property
    def name_after_try(self) -> str:
        if self.tries_left is None:
            return self.name
        return f"{self.stem}+{max(self.tries_left - 1, 0)}-{self.tries_done + 1}.conf"


def choose(file_names: Iterable[str]) -> BootEntry | None:
    """Returns the entry with the highest generation. One with no tries left is chosen only if there is no other."""
    entries = [
        BootEntry(
            name=match[0],
            stem=match["stem"],
            generation=int(match["generation"]),
            tries_left=int(match["left"]) if match["left"] else None,
            tries_done=int(match["done"] or 0),
        )
        for match in map(_NAME.fullmatch, file_names)
        if match
    ]
    return max(entries, key=lambda entry: (entry.tries_left != 0, entry.generation, entry.stem), default=None)


def kernel_options(entry_text: str) -> dict[str, str]:
    lines = (line.split() for line in entry_text.splitlines())
    options = (word.partition("=") for words in lines if words[:1] == ["options"] for word in words[1:])
    return {key: value for key, _, value in options}
