"""Joins the kinds' probe fragments into the one program that reads a node."""

import functools
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from lifecycle.access.programs import lean_program, read_program
from lifecycle.kinds.registry import KINDS
from lifecycle.sdk import probe
from lifecycle.sdk.kind import Kind

PROBE = Path(probe.__file__)


def probe_program(kinds: Collection[str] = KINDS, *, snapshot: bool = False) -> str:
    """Returns the program that reads resources of these kinds.

    For a snapshot, a built-in kind's `foresee_<name>` replaces its `read_<name>`, so that scans need not send it.
    """
    built_in, outside = _split(kinds)
    files = _files_of(built_in)
    foreseeing = [name for name in built_in if snapshot and f"def foresee_{name}(" in read_program(*files)]
    functions = [f"{'foresee' if name in foreseeing else 'read'}_{name}" for name in built_in]
    program = _program("read", ["answer", *functions], built_in, outside)
    return program + "".join(f"\nread_{name} = foresee_{name}" for name in foreseeing)


def listing_program(kinds: Collection[str]) -> str:
    """Returns the program that lists all that a node has of these kinds. See `Kind.lists_all`."""
    built_in, outside = _split(kinds)
    program = _program("list", ["answer_listings", *(f"list_{name}" for name in built_in)], built_in, outside)
    return program + "\nanswer = answer_listings\n"


def _split(names: Collection[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the names of the built-in kinds and those of the others, each in the order of KINDS."""
    is_built_in = {name: _package_of(KINDS[name]) == "lifecycle" for name in names}
    in_order = [name for name in KINDS if name in is_built_in]
    return tuple(filter(is_built_in.get, in_order)), tuple(name for name in in_order if not is_built_in[name])


def _package_of(kind: Kind) -> str:
    return type(kind).__module__.partition(".")[0]


def _own_files(name: str) -> list[Path]:
    return [KINDS[name].folder / file for file in KINDS[name].probe_files]


@functools.cache
def _files_of(built_in: tuple[str, ...]) -> tuple[Path, ...]:
    """Returns the files of these kinds' fragments and of those that they import. Parsing all would slow a scan."""
    needed, new = set[str](), set(built_in)
    while new:
        needed |= new
        texts = (file.read_text() for name in new for file in _own_files(name))
        new = {name for text in texts for name in KINDS if f"from lifecycle.kinds.{name}." in text} - needed
    return PROBE, *(file for name in KINDS if name in needed for file in _own_files(name))


def _program(verb: str, needed: Iterable[str], built_in: tuple[str, ...], outside: tuple[str, ...]) -> str:
    """Returns a program with the `needed` functions, and with `<verb>_<name>` for each kind from another package.

    Their authors cannot know the names that other fragments use, so each of those gets a namespace of its own.
    """
    shared = lean_program(_files_of(built_in), (*needed, "isolated_function") if outside else tuple(needed))
    isolated = (f"\n{verb}_{name} = isolated_function({_whole_fragment(name)!a}, '{verb}_{name}')" for name in outside)
    return shared + "".join(isolated)


@functools.cache
def _whole_fragment(name: str) -> str:
    """Returns a kind's probe files as one text, without their imports of one another."""
    own_import = rf"(?m)^from (?:{_package_of(KINDS[name])}\b|\.)\S* import (?:\([^)]*\)|.*)$"
    return re.sub(own_import, "", read_program(PROBE, *_own_files(name)))
