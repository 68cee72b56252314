"""Lists of VLANs as both stand-ins keep them: a set, printed in ranges, and continued with `add` when it is long."""

import itertools

ALLOWED = "switchport trunk allowed vlan"
RANGES_ON_A_LINE = 6
"""A real switch fits dozens."""


def numbers(text):
    spans = [each.split("-") for each in text.split(",")]
    return {number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)}


def ranges(vlans):
    runs = ([n for _, n in run] for _, run in itertools.groupby(enumerate(sorted(vlans)), lambda it: it[1] - it[0]))
    return [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]


def allowed_by(lines):
    """After these commands on a new port."""
    vlans = set(range(1, 4095))
    for line in (line for line in lines if ALLOWED in line):
        match line.partition(ALLOWED)[2].split():
            case ["add", more]:
                vlans |= numbers(more)
            case [] | ["all"]:
                vlans = set(range(1, 4095))
            case ["none"]:
                vlans = set()
            case [whole]:
                vlans = numbers(whole)
    return vlans


def allowing(vlans):
    """The lines that a switch prints."""
    listed = (ranges(vlans) or ["none"]) if len(vlans) < 4094 else []
    parts = [",".join(listed[at : at + RANGES_ON_A_LINE]) for at in range(0, len(listed), RANGES_ON_A_LINE)]
    return [f"{ALLOWED} {'add ' * bool(at)}{part}" for at, part in enumerate(parts)]
