"""Finds unquoted versions and file modes, which Ansible and Nornir read as other numbers than were typed."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from lifecycle.site.inventories.found import FoundInventory
from lifecycle.site.inventories.variables import text_in
from lifecycle.site.yaml_syntax import YamlError, compose

_VERSION = r"\d+\.\d+0"
_NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")


def note_unquoted_numbers(found: FoundInventory, paths: Iterable[Path]) -> None:
    """Adds a note with the file and line of each such number. It shows no value, since that may be a secret."""
    files = (path for path in dict.fromkeys(paths) if path.is_file())
    if places := [f"{path}:{line}" for path in files for line in sorted(set(_lines_in(text_in(path))))]:
        found.note("without quotes, 550.90 is read as 550.9 and 0644 loses its zero; quote it if it is text", *places)


def _lines_in(text: str) -> Iterator[int]:
    try:
        root = compose(text)
    except YamlError:
        root = None
    if isinstance(root, yaml.MappingNode):
        yield from _in_yaml(root)
    else:
        lines = enumerate(text.split("\n"), 1)
        yield from (number for number, line in lines if re.match(rf"[^#;]*=\s*{_VERSION}(\s|$)", line))


def _in_yaml(node: yaml.Node) -> Iterator[int]:
    if isinstance(node, yaml.CollectionNode):
        for entry in node.value:
            yield from _in_yaml(entry[1] if isinstance(node, yaml.MappingNode) else entry)
    elif node.tag in _NUMBERS and re.fullmatch(rf"{_VERSION}|0\d+", node.value):
        yield node.start_mark.line + 1
