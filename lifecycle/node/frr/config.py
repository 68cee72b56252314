"""Parses and edits FRR's configuration."""

import re
from typing import Any, Dict, Iterable, List, Optional, Tuple

Sections = Dict[str, List[str]]
Line = Tuple[str, ...]
"""A line without its indentation, after the lines that it is under."""

BGP = "router bgp"
PRINTED_ONLY_IF_FILLED = ("interface ", "address-family ", "vrf ")
_CLOSERS = {"address-family": "exit-address-family", "vni": "exit-vni"}
_ENDS = ("exit", "exit-vrf")
_FRAME = ("end", "Building configuration...", "Current configuration:")
_ONLY_IN_A_SECTION = re.compile(
    r"(neighbor|network|redistribute|address-family|description|ip address|ipv6 address|bgp router-id|match|set) "
)
_SECRET = re.compile(
    r"\b(password|authentication-key|key-string|md5|md5-auth|clear|authentication string|nhrp authentication"
    r"|hash-algo \S+ key) .*"
)


def masked(text: str) -> str:
    """Returns a line without its password or key."""
    return text if text.startswith("description ") else _SECRET.sub(r"\1 (hidden)", text)


def secret_start(text: str) -> Optional[int]:
    """Returns the index from which `masked` hides the text, or None if it hides nothing."""
    match = None if text.startswith("description ") else _SECRET.search(text)
    return match.end(1) + 1 if match else None


def section_key(header: str) -> str:
    """Returns the name of a section: its header, but without the AS number for `router bgp`."""
    return BGP if re.fullmatch(r"router bgp [\d.]+", header) else header


def identity(line: Line) -> Line:
    """Returns what identifies a line, and stays the same when the AS number or a password changes."""
    return tuple(map(masked, (section_key(line[0]), *line[1:])))


def parse_config(text: str) -> Sections:
    """Returns each top-level line with the lines under it, by `section_key`."""
    sections: Sections = {}
    lines: List[str] = []
    for line in map(str.rstrip, text.splitlines()):
        if _is_remark(line) or line in (*_ENDS, *_FRAME):
            continue
        if not line[0].isspace():
            lines = sections.setdefault(section_key(line), [])
            if lines:
                continue
        lines.append(line)
    return sections


def _is_remark(line: str) -> bool:
    return line.strip()[:1] in ("", "!", "#")


def unindented(sections: Sections) -> List[str]:
    """Returns top-level lines that belong in a section.

    FRR accepts a file without indentation, but we could not tell where its sections end.
    """
    return [masked(key) for key in sections if _ONLY_IN_A_SECTION.match(key)]


def nested(indented: Iterable[str]) -> List[Line]:
    """Returns each indented line together with the lines above it."""
    found = []
    depths: List[int] = []
    path: Line = ()
    for line in indented:
        text, depth = line.strip(), len(line) - len(line.lstrip())
        if text != "exit" and not text.startswith("exit-"):
            while depths and depths[-1] >= depth:
                depths.pop()
            path = (*path[: len(depths)], text)
            depths.append(depth)
            found.append(path)
    return found


def indented(lines: Iterable[Line]) -> List[str]:
    """Returns one section's lines with their indentation. It is the reverse of `nested`."""
    tree: Dict[str, Any] = {}
    for line in lines:
        branch = tree
        for text in line:
            branch = branch.setdefault(text, {})
    return _written(tree, "")


def _written(tree: Dict[str, Any], indent: str) -> List[str]:
    lines = []
    # FRR, too, prints a section's own lines before those of its parts.
    for text, below in sorted(tree.items(), key=lambda item: bool(item[1])):
        body = _written(below, indent + " ")
        if body or not text.startswith(PRINTED_ONLY_IF_FILLED):
            closer = [indent + _CLOSERS.get(text.split()[0], "exit")] if body and indent else []
            lines += [indent + text, *body, *closer]
    return lines


def all_lines(sections: Sections) -> Dict[Line, Line]:
    """Returns every line of the config, by identity."""
    return {identity(line): line for section in sections.values() for line in nested(section)}


def with_sections(text: str, changes: Dict[str, Optional[List[str]]]) -> str:
    """Returns the config with these sections replaced, or removed for None.

    All other sections and all comments stay as they are written.
    """
    due, written = dict(changes), []
    key = None
    for line in text.splitlines():
        if line.rstrip() in _FRAME:
            continue
        if not _is_remark(line) and not line[0].isspace() and line.rstrip() not in _ENDS:
            key = section_key(line.rstrip())
            written += _closed(due.pop(key, None))
        if key not in changes or (line.strip(" \t!") and _is_remark(line)):
            written.append(line)
    return "".join(f"{line}\n" for line in (*written, *(added for lines in due.values() for added in _closed(lines))))


def _closed(lines: Optional[List[str]]) -> List[str]:
    return [*lines, "exit", "!"] if lines and lines[1:] else lines or []


def with_lines(text: str, changes: Dict[Line, Optional[Line]]) -> str:
    """Returns the config with single lines changed, in sections that are not ours.

    `changes` are by identity, and None removes a line with all that is under it.
    """
    lines = all_lines(parse_config(text))
    gone = {name for name, line in changes.items() if line is None}
    kept = [
        line
        for name, line in lines.items()
        if name not in changes and gone.isdisjoint(name[:depth] for depth in range(1, len(name)))
    ]
    touched = {name[0] for name in changes}
    grouped: Dict[str, List[Line]] = {section_key(line[0]): [] for name, line in lines.items() if name[0] in touched}
    for line in (*kept, *filter(None, changes.values())):
        if identity(line)[0] in touched:
            grouped.setdefault(section_key(line[0]), []).append(line)
    return with_sections(text, {key: indented(section) for key, section in grouped.items()})
