"""Runs tools on the node, including ones that may hang."""

import os
import signal
from typing import Any, Dict, Iterator, List, Pattern, Sequence

from lifecycle.node.commands import run
from lifecycle.node.reading import value_in

Ran = Dict[str, Any]
"""A tool's output. `status` is None if it timed out, and 127 if it is not installed."""

BUS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}(?:\.[0-7])?"

_SMI_CALLS = {
    "query": ["-q", "-x"],
    "links": ["nvlink", "-s"],
    "jobs": ["--query-compute-apps=pid", "--format=csv,noheader"],
}
_INFO_FLAGS = frozenset(("-v", "--version", "-h", "--help"))
_MAX_OUTPUT_BYTES, _MAX_ERROR_BYTES = 16 * 2**20, 4000


def ask_tool(argv: Sequence[str], seconds: float, keep: Sequence[Pattern[bytes]] = (), grace: float = 0) -> Ran:
    """Runs a tool. With `keep`, only matches of those patterns are kept. With `grace`, SIGTERM precedes SIGKILL."""
    out = _Output(keep)
    try:
        done = run(argv, seconds, on_output=out.add, last_bytes=_MAX_ERROR_BYTES, grace=grace, kills_children=True)
    except OSError as error:
        return {"status": 127 if isinstance(error, FileNotFoundError) else 126, "out": "", "err": error.strerror}
    return {"status": done.status, "out": out.text(), "err": done.errors, "silent": not out.size}


class _Output:
    def __init__(self, keep: Sequence[Pattern[bytes]]) -> None:
        self.size = 0
        self._keep = keep
        self._held = bytearray()
        self._matches: Dict[bytes, None] = {}

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._held += data
        if self._keep:
            self._keep_matches(self._held.rfind(b"\n") + 1)
        del self._held[:-_MAX_OUTPUT_BYTES]

    def text(self) -> str:
        if self._keep:
            self._keep_matches(len(self._held))
        return (b"\n".join(self._matches) if self._keep else self._held).decode(errors="replace")

    def _keep_matches(self, end: int) -> None:
        """Keeps each match once, in the place of its last occurrence."""
        lines = bytes(self._held[:end])
        for pattern in self._keep:
            for match in pattern.finditer(lines):
                self._matches.pop(match.group(), None)
                self._matches[match.group()] = None
        del self._held[:end]


def pci_address(bus: str) -> str:
    """Returns an address in lspci's form. nvidia-smi pads the domain to eight digits, and Xids omit the function."""
    domain, rest = bus.upper().split(":", 1)
    return f"{int(domain, 16):04X}:{rest}{'' if '.' in rest else '.0'}"


def uptime() -> float:
    return float(value_in("/proc/uptime").split()[0])


def _processes_named(name: str) -> Iterator[str]:
    """Yields the /proc folders of the processes with this name. The kernel keeps only 15 characters of a name."""
    folders = ("/proc/" + entry for entry in os.listdir("/proc") if entry.isdigit())
    return (folder for folder in folders if value_in(folder + "/comm") == name[:15])


def _arguments_of(folder: str) -> List[str]:
    """Returns a process's arguments. A zombie has none, and neither has a process that is just starting."""
    return [word for word in value_in(folder + "/cmdline").split("\0") if word]


def is_running(daemon: str) -> bool:
    """Returns whether a daemon runs. A call that only asks the program for its version does not count."""
    calls = map(_arguments_of, _processes_named(daemon))
    return any(arguments and _INFO_FLAGS.isdisjoint(arguments) for arguments in calls)


def run_smi(call: str, seconds: float) -> Ran:
    """Runs nvidia-smi, unless an earlier call is stuck. A further one would hang too, and could not be killed."""
    if any(_is_stuck(folder, seconds) for folder in _processes_named("nvidia-smi")):
        return {"status": None, "out": "", "err": ""}
    return ask_tool(["nvidia-smi", *_SMI_CALLS[call]], seconds)


def _is_stuck(folder: str, seconds: float) -> bool:
    stat = value_in(folder + "/stat").rpartition(")")[2].split()
    status = dict(line.partition(":")[::2] for line in value_in(folder + "/status").splitlines())
    if not stat or (stat[0] in "ZX" and int(status.get("Threads", 1)) <= 1):
        return False
    if uptime() - int(stat[19]) / os.sysconf("SC_CLK_TCK") < seconds:
        return False
    if int(status.get("ShdPnd", "0"), 16) >> (signal.SIGKILL - 1) & 1:
        return True
    # Other calls, such as `nvidia-smi dmon`, are meant to run for days.
    arguments = _arguments_of(folder)
    loops = any(word.startswith(("-l", "--loop")) for word in arguments)
    return not loops and arguments[-2:] in _SMI_CALLS.values()
