"""Finds the files in inventory/ that the site and its stages read."""

import difflib
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from lifecycle.site.diagnostics import Diagnostic, Place, suggest

INVENTORY = "inventory"
DESIGN = "design"
"""Only `review` reads design.yaml, so that an error in it cannot block a change."""
_YAML = ("yaml", "yml")
_MISTAKEN_ENDINGS = ("", "txt", "yaml.txt", "yml.txt", "yaml.yaml", "yml.yaml", "yam", "yal", "ymal", "yalm", "json")


@dataclass
class InventoryFiles:
    """Which of the expected files were found, and what is wrong with their names."""

    files: dict[str, str] = field(default_factory=dict)
    """The path in the site for each expected name."""
    errors: list[Diagnostic] = field(default_factory=list)
    misnamed: dict[str, list[Diagnostic]] = field(default_factory=dict)
    """The errors that concern one file, by its expected name."""
    unread: list[Diagnostic] = field(default_factory=list)

    def report(self, wanted: str, error: Diagnostic) -> None:
        self.errors.append(error)
        self.misnamed.setdefault(wanted, []).append(error)


def find_files(root: Path, wanted: Collection[str]) -> InventoryFiles:
    """Finds the `wanted` files, in any letter case and also as .yml."""
    found = InventoryFiles()
    by_stem = {name.rpartition(".")[0]: name for name in wanted}
    others = []
    for path in _listing(root, found):
        stem, _, ending = path.name.lower().partition(".")
        name = f"{INVENTORY}/{path.name}"
        if stem == DESIGN and ending in _YAML:
            continue
        if stem not in by_stem or ending not in _YAML:
            others.append((name, stem, ending))
        elif (first := found.files.setdefault(by_stem[stem], name)) != name:
            advice = "Keep one: a stage has one source of truth."
            found.report(by_stem[stem], Diagnostic(Place(name), f"{first} exists too", advice))

    for name, stem, ending in others:
        absent = [expected for expected, file in by_stem.items() if file not in found.files]
        # Looser than `correct_typo`, because a file that is skipped by mistake switches its stage off.
        meant = next(iter(difflib.get_close_matches(stem, absent, n=1, cutoff=0.8)), None)
        if meant and ending in (*_YAML, *_MISTAKEN_ENDINGS) and not os.path.isdir(root / name):
            # It is read anyway, so that the errors in it are reported too.
            found.files[by_stem[meant]] = name
            advice = f"Rename it to {by_stem[meant]}, or move it out of {INVENTORY}/."
            found.report(
                by_stem[meant], Diagnostic(Place(name), f"this looks like a misspelt {by_stem[meant]}", advice)
            )
        elif ending.rpartition(".")[2] in _YAML:
            found.unread.append(Diagnostic(Place(name), "no stage reads this file", suggest("", wanted)))
    for file in wanted:
        if file not in found.files and os.path.isfile(root / file):
            found.unread.append(Diagnostic(Place(file), "no stage reads this file", f"Move it into {INVENTORY}/."))
    return found


def files_named(root: Path, stem: str) -> list[str]:
    """Returns the YAML files in inventory/ with this stem, as paths in the site."""
    names = (path.name for path in _listing(root, InventoryFiles()))
    return [f"{INVENTORY}/{name}" for name in names if name.lower() in (f"{stem}.{ending}" for ending in _YAML)]


def _listing(root: Path, found: InventoryFiles) -> list[Path]:
    try:
        return sorted(path for path in (root / INVENTORY).iterdir() if not path.name.startswith("."))
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        found.errors.append(Diagnostic(Place(INVENTORY), f"cannot be read: {error.strerror}", "Check its permissions."))
    return []
