"""A config as nested mappings, in its own order."""

from collections.abc import Iterable, Iterator

Tree = dict[str, "Tree"]
"""Each line, with the lines under it."""
Path = tuple[str, ...]
"""The lines above a line, from the top."""


def from_lines(lines: Iterable[str]) -> Tree:
    """Returns indented lines as a tree. A section that occurs twice is merged."""
    top: Tree = {}
    above = [(-1, top)]
    for line in lines:
        if text := " ".join(line.split()):
            depth = len(line) - len(line.lstrip())
            while above[-1][0] >= depth:
                above.pop()
            above.append((depth, above[-1][1].setdefault(text, {})))
    return top


def to_lines(tree: Tree, indent: str = " ", margin: str = "") -> list[str]:
    """Returns the tree as indented lines."""
    lines = []
    for line, under in tree.items():
        lines.append(margin + line)
        if under:
            lines += to_lines(under, indent, margin + indent)
    return lines


def walk(tree: Tree, path: Path = ()) -> Iterator[tuple[Path, str, Tree]]:
    """Yields every line at any depth, with the lines above it and those under it."""
    for line, under in tree.items():
        yield path, line, under
        if under:
            yield from walk(under, (*path, line))


def merge(tree: Tree, more: Tree) -> None:
    """Adds copies of the lines in `more`, at any depth."""
    for line, under in more.items():
        merge(tree.setdefault(line, {}), under)


def copied(tree: Tree) -> Tree:
    return {line: copied(under) if under else {} for line, under in tree.items()}
