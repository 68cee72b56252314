"""Parses slurm.conf as Slurm's own parser does."""

import re
from typing import List, NamedTuple, Tuple

_CODE = re.compile(r"(?:[^\\#]|\\.?)*", re.DOTALL)
_CONTINUED = re.compile(r"(?<!\\)((?:\\\\)*)\\\s*$")
_PAIR = re.compile(r'\s*([\w.]+)\s*=\s*(?:"([^"]*)"(?!\S)|(\S+))')
_OLD_CONTROLLERS = (("controlmachine", "controladdr"), ("backupcontroller", "backupaddr"))


class Statement(NamedTuple):
    """One line of a file, together with the lines that continue it."""

    written: str
    code: str
    """The statement on one line, without comments and escapes."""
    comments: List[str]


def statements_in(text: str) -> List[Statement]:
    """Splits a file into statements. Their `written` parts, joined, give the file again."""
    found: List[Statement] = []
    is_continued = False
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        (code,) = _CODE.findall(line)[:1]
        comments = [line[len(code) :].strip()] if code != line else []
        before = found.pop() if is_continued else Statement("", "", [])
        code, is_continued = _CONTINUED.sub(r"\1", code), bool(_CONTINUED.search(code))
        found.append(
            Statement(before.written + line, before.code + re.sub(r"\\(.)", r"\1", code), before.comments + comments)
        )
    return found


def pairs_in(code: str) -> List[Tuple[str, str]]:
    """Returns the names and values of a statement's settings, in order."""
    return [(name, quoted or plain) for name, quoted, plain in _PAIR.findall(code)]


def controllers_in(settings: List[Tuple[str, str]]) -> List[List[str]]:
    """Returns the name and the address of each controller, the primary first. `settings` has lower-case names."""
    last = dict(settings)
    hosts = [value.rstrip(")").split("(") for key, value in settings if key == "slurmctldhost"]
    old_style = [[last[name], last.get(address, "")] for name, address in _OLD_CONTROLLERS if name in last]
    return [[name, "".join(address)] for names, *address in hosts or old_style for name in names.split(",")]


def pair_text(name: str, value: str) -> str:
    """Returns `name=value`, quoted and escaped as Slurm needs."""
    escaped = re.sub(r"([\\#])", r"\\\1", value)
    return f"{name}={escaped}" if re.fullmatch(r"\S+", value) else f'{name}="{escaped}"'


def subject_of(code: str, kind: str) -> str:
    """Returns the name in a statement like `PartitionName=NAME ...`, or "" for another kind of statement."""
    first = _PAIR.match(code)
    return first.group(2) or first.group(3) or "" if first and first.group(1).lower() == kind.lower() else ""
