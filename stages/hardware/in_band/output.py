"""The output of a tool on a node, and the names of the devices in it."""

import re
from dataclasses import dataclass

from lifecycle.node.hardware.tools import BUS, pci_address


@dataclass(frozen=True)
class Output:
    """How a tool ended, and what it printed."""

    status: int | None
    """The exit status, or None if the tool timed out."""
    out: str
    err: str
    silent: bool = False
    """Whether it printed nothing at all. `out` can also be empty because it was filtered."""

    @property
    def is_missing(self) -> bool:
        return self.status == 127

    @property
    def text(self) -> str:
        return f"{self.out}\n{self.err}"

    @property
    def complaint(self) -> str:
        """One line that says what went wrong."""
        if self.status is None:
            return "no answer in time"
        lines = (self.err.strip() or self.out.strip()).splitlines()
        return one_line(lines[0]) if lines else f"no output, exit status {self.status}"


def one_line(text: object, most: int = 200) -> str:
    """Returns text from a device as one printable line of limited length."""
    return " ".join("".join(char if char.isprintable() else " " for char in str(text)[: 4 * most]).split())[:most]


def gpu_slot(bus: str) -> str:
    """Returns a GPU's name by its PCI address. Its index would change when a GPU before it goes missing."""
    return f"GPU {pci_address(bus) if re.fullmatch(BUS, bus) else one_line(bus)}"
