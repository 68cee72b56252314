"""Detects a line that a switch has dropped for one of ours. No snapshot holds it, so no rollback could restore it.

No dialect knows all the lines that exclude each other, so this is seen only after the change.
"""

from functools import reduce
from operator import getitem

from lifecycle.errors import TargetError
from lifecycle.names import brief
from lifecycle.sdk.document import Document
from lifecycle.stages.fabric.vendor_config.commands import applied
from lifecycle.stages.fabric.vendor_config.dialect import Dialect
from lifecycle.stages.fabric.vendor_config.tree import Path, Tree, walk


def refuse_displacement(dialect: Dialect, document: Document, before: Tree, after: Tree) -> None:
    """Raises TargetError if the change removed a line that is not ours. Call it while the change is unconfirmed."""
    # With the document written into both, they differ only in what is not ours.
    expected, found = applied(dialect, before, document), applied(dialect, after, document)
    lost = _lines(before) & _lines(expected) - _lines(found)
    names = set()
    for path, line, under in walk(before) if lost else ():
        if (*path, line) not in lost or path in lost:
            continue
        # A setting that is still there has followed a default, as a port's MTU does. Ours would be in `expected`.
        meaning = dialect.meaning(path, line)
        if under or not (meaning.match and dialect.find(path, reduce(getitem, path, found), meaning.name)):
            names.add(f"`{dialect.quoted(*path, line)}`")
    if names:
        verb, pronoun = ("are", "them") if len(names) > 1 else ("is", "it")
        raise TargetError(
            f"{brief(sorted(names), 10)} {verb} not ours, and the change made {pronoun} vanish. "
            f"If that is wanted, remove {pronoun} by hand first"
        )


def _lines(config: Tree) -> set[Path]:
    return {(*path, line) for path, line, _ in walk(config)}
