"""Parses a node's logs of this boot, and notes whether they are complete."""

import re
from dataclasses import dataclass
from typing import Any

from lifecycle.node.hardware.logs import Event, events_in, log_text
from lifecycle.node.hardware.tools import BUS
from lifecycle.stages.hardware.in_band.output import Output, gpu_slot, one_line

_SERIAL = re.compile(rf"NVRM: GPU at PCI:({BUS})\S*\nNVRM: GPU Board Serial Number: (\d+)")


@dataclass(frozen=True, slots=True)
class LogReading:
    """The events in a node's logs."""

    events: tuple[Event, ...] = ()
    serials: tuple[tuple[str, str], ...] = ()
    """GPU serials by slot. The driver logs one with a GPU's first Xid, which helps when nvidia-smi hangs."""
    was_read: bool = False
    """Whether the kernel's log could be read."""
    problem: str | None = None

    @property
    def xids(self) -> list[Event]:
        """The Xids of GPUs and the SXids of NVSwitches."""
        return [event for event in self.events if event.code is not None]

    @property
    def messages(self) -> list[Event]:
        return [event for event in self.events if event.code is None]


def parse_logs(kernel: Any, switches: Any) -> LogReading:
    """Parses the two log parts of the agent's answer. A part that is a string is an error message."""
    if isinstance(kernel, str):
        return LogReading(problem=one_line(kernel))
    ring, journal = Output(**kernel["ring"]), Output(**kernel["journal"]) if kernel["journal"] else None
    text = log_text(kernel, switches)
    # For a user without permission, the journal is empty and gives no error.
    has_journal = bool(journal and journal.status == 0 and not journal.silent)
    was_read = ring.status == 0 or has_journal
    problem = None
    if isinstance(switches, str):
        problem = f"Fabric Manager's log: {one_line(switches)}"
    elif not was_read and not ring.is_missing:
        problem = f"dmesg: {ring.complaint.removeprefix('dmesg: ')}"
    elif journal and journal.status is None:
        problem = f"journalctl: {journal.complaint}"
    elif ring.status == 0 and journal and not has_journal:
        problem = "dmesg no longer reaches back to the boot, and the journal cannot be read"
    serials = tuple((gpu_slot(bus), serial) for bus, serial in _SERIAL.findall(text))
    return LogReading(tuple(events_in(text)), serials, was_read, problem)
