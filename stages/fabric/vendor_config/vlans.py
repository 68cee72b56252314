"""Lists of VLANs, which a switch merges, splits and wraps as it likes. They are compared in one spelling.

In that, each VLAN has a `vlan` line of its own, and a trunk has one `allowed vlan` line with its whole list. Typing
that line replaces the list at once, so no VLAN that stays is ever off the trunk. In a config, a trunk that allows all
has no such line.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from lifecycle.stages.fabric.vendor_config.tree import Path, Tree, copied

ALLOWED = "switchport trunk allowed vlan"
_ALLOWS_ALL = f"{ALLOWED} all"
_ALL = frozenset(range(1, 4095))
_LIST = r"(?P<list>\d{1,4}(?: ?[,-] ?\d{1,4})*)"
_VLANS = re.compile(rf"(?P<no>no )?vlan {_LIST}")
_ALLOWED = re.compile(rf"{ALLOWED} (?:(?P<word>all|none)|(?:(?P<verb>add|remove|except) )?{_LIST})")


def is_vlan(line: str) -> bool:
    """Returns whether a top line makes one VLAN."""
    return line.startswith("vlan ") and line[5:].isdecimal()


def is_removal(path: Path, line: str) -> bool:
    """Returns whether a normalised line removes one VLAN."""
    return not path and line.startswith("no ") and is_vlan(line[3:])


def allows_all(line: str) -> bool:
    return line.startswith(ALLOWED) and line.removeprefix(ALLOWED) in (" all", " 1-4094")


def normalised(config: Tree) -> Tree:
    """Returns the config in the one spelling. What is malformed stays as it is."""
    result: Tree = {}
    for line, under in config.items():
        if (listed := _VLANS.fullmatch(line)) and (numbers := _numbers(listed["list"])):
            for number in sorted(numbers):
                result.setdefault(f"{listed['no'] or ''}vlan {number}", {}).update(copied(under))
        else:
            result[line] = _with_one_list(under) if line.startswith("interface ") else under
    return result


def drop_defaults(config: Tree) -> None:
    """Takes the lines that allow all VLANs out of a normalised config."""
    for section in config.values():
        section.pop(_ALLOWS_ALL, None)


def implied(port: Tree, stated: str) -> str | None:
    """Returns the list that is in effect on a port that has none, if `stated` is a trunk's list."""
    if allows_all(stated):
        return stated
    return _ALLOWS_ALL if _ALLOWED.fullmatch(stated) and "no switchport" not in port else None


def refusal(path: Path, line: str) -> str | None:
    """Returns why one of the user's lines, once normalised, cannot be owned."""
    if path and is_removal((), path[0]):
        return "nothing can be set under a VLAN that is removed"
    if not path and line == "no vlan 1":
        return "VLAN 1 cannot be removed"
    if line.startswith(f"no {ALLOWED}"):
        return f"a trunk's list is owned as a whole; write `{ALLOWED} LIST`, or `{_ALLOWS_ALL}`"
    found = (_ALLOWED if path else _VLANS).fullmatch(line)
    if found and found["list"] and not _numbers(found["list"]):
        return "VLANs go from 1 to 4094, and a range from low to high"
    if found and path and found["verb"] in ("add", "remove"):
        return f"a trunk's list is owned as a whole; write one `{ALLOWED} LIST` before it"
    return None


def is_partial_list(path: Sequence[str], line: str) -> bool:
    """Returns whether the line is a list that normalising would split or merge.

    Stored snapshots and baselines can hold such lines.
    """
    return line.startswith(f"{ALLOWED} add ") or bool(not path and _VLANS.fullmatch(line) and not is_vlan(line))


def holds(section: Tree, partial_list: str) -> bool:
    """Returns whether a normalised section has all the VLANs of such a list."""
    numbers = _numbers(partial_list.split()[-1])
    if partial_list.startswith(ALLOWED):
        return numbers <= _allowed(section)
    return all(f"vlan {number}" in section for number in numbers)


def write(section: Tree, partial_list: str, *, is_wanted: bool) -> None:
    """Adds or removes the VLANs of such a list. The config has to be normalised again."""
    listed = partial_list.split()[-1]
    if is_wanted:
        section.update({} if holds(section, partial_list) else {partial_list: {}})
    elif partial_list.startswith(ALLOWED):
        section[f"{ALLOWED} remove {listed}"] = {}
    else:
        for number in _numbers(listed):
            section.pop(f"vlan {number}", None)


def spelled_like(stated: Tree, found: Tree) -> Tree:
    """Returns a normalised section with a trunk's list spelled as in `stated`, if the two allow the same."""
    if not any(line.startswith(ALLOWED) for line in stated) or _allowed(stated) != _allowed(found):
        return found
    rest = {line: under for line, under in found.items() if not line.startswith(ALLOWED)}
    return rest | {line: {} for line in stated if line.startswith(ALLOWED)}


def _with_one_list(port: Tree) -> Tree:
    lines = [found for line in port if line.startswith(ALLOWED) and (found := _ALLOWED.fullmatch(line))]
    wholes = [found[0] for found in lines if found["verb"] not in ("add", "remove")]
    if len(wholes) != 1 or not all(found["word"] or _numbers(found["list"]) for found in lines):
        return port
    whole, others = f"{ALLOWED} {_as_ranges(_allowed(port))}", {found[0] for found in lines} - {*wholes}
    return {whole if line in wholes else line: under for line, under in port.items() if line not in others}


def _allowed(port: Iterable[str]) -> frozenset[int]:
    """Returns the VLANs that a trunk's lines allow."""
    lines, vlans = [found for line in port if (found := _ALLOWED.fullmatch(line))], _ALL
    for found in sorted(lines, key=lambda match: match["verb"] in ("add", "remove")):
        listed = _numbers(found["list"]) if found["list"] else _ALL if found["word"] == "all" else frozenset()
        outcomes = {"add": vlans | listed, "remove": vlans - listed, "except": _ALL - listed}
        vlans = outcomes.get(found["verb"], listed)
    return vlans


def _numbers(listed: str) -> frozenset[int]:
    """Returns the VLANs in a list such as `1,5-7`, or an empty set if it is malformed."""
    spans = [[int(end) for end in re.findall(r"\d+", span)] for span in listed.split(",")]
    if not all(0 < len(span) <= 2 and 1 <= span[0] <= span[-1] <= len(_ALL) for span in spans):
        return frozenset()
    return frozenset(number for span in spans for number in range(span[0], span[-1] + 1))


def _as_ranges(numbers: Collection[int]) -> str:
    if len(numbers) == len(_ALL):
        return "all"
    runs = (
        [number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    )
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs) or "none"
