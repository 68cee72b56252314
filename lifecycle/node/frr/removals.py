"""Finds the removals that frr-reload.py gets wrong, so that they can be sent before it."""

import re
from typing import Dict, List

from lifecycle.node.frr.config import Line, all_lines, parse_config

# frr-reload.py skips the first two. It removes the others, and then recreates them by entering them to remove lines.
_MISHANDLED = re.compile(r"password .*|line vty\n.*|bfd|key chain .*")
# frr-reload.py shortens a `no` line until FRR takes it, and `vtysh -c` answers one that ends in `?` with success.
_QUESTION = re.compile(r"\?( |$)")
# `no exec-timeout` would mean no limit, and not the default.
_UNDONE_BY = {"password": "no password", "description": "no description", "exec-timeout": "exec-timeout 10 0"}


def removals(running: str, wanted: str) -> Dict[Line, Line]:
    """Returns, by identity, the lines to remove ahead of loading `wanted`."""
    staying = all_lines(parse_config(wanted))
    return {
        name: line
        for name, line in all_lines(parse_config(running)).items()
        if name not in staying and (_MISHANDLED.fullmatch("\n".join(line)) or _QUESTION.search(line[-1]))
    }


def removal_commands(lines: Dict[Line, Line]) -> List[str]:
    """Returns the vtysh commands that remove the lines."""
    commands = []
    for name, line in lines.items():
        if not any(name[:depth] in lines for depth in range(1, len(name))):
            commands += [" " * depth + text for depth, text in enumerate((*line[:-1], _undoing(line[-1])))]
            commands += [" " * depth + "exit" for depth in range(len(line) - 1, 0, -1)]
    return commands


def _undoing(text: str) -> str:
    return _UNDONE_BY.get(text.split()[0]) or (text[3:] if text.startswith("no ") else f"no {text}")
