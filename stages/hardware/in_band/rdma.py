"""Parses the output of `ibstat`."""

import math
import re
import sys
from dataclasses import dataclass

from lifecycle.stages.hardware.in_band.output import Output, one_line
from lifecycle.units import parse_quantity

_ADAPTER = re.compile(r"^\s*(?:CA|Switch|Router|iWARP RNIC) '([^'\n]+)'", re.MULTILINE)
_PORT = re.compile(r"^\s*Port (\d+):", re.MULTILINE)
# Without the process id, which differs in every scan.
_PANIC = re.compile(r"ibpanic: (?:\[\d+\] )?(?:\w+: )?(.*)")
# In Gb/s, by the type that ibstat gives, which is MT and the PCI device id in decimal.
_TOP_RATES = {
    "MT4115": 100,  # ConnectX-4
    "MT4117": 50,  # ConnectX-4 Lx
    "MT4119": 100,  # ConnectX-5
    "MT4121": 100,  # ConnectX-5 Ex
    "MT4123": 200,  # ConnectX-6
    "MT4124": 200,  # ConnectX-6, virtual function
    "MT4125": 200,  # ConnectX-6 Dx
    "MT4127": 50,  # ConnectX-6 Lx
    "MT4129": 400,  # ConnectX-7
    "MT4131": 800,  # ConnectX-8
    "MT41686": 200,  # BlueField-2
    "MT41692": 400,  # BlueField-3
}


@dataclass(frozen=True, slots=True)
class Port:
    """One port of an RDMA adapter. Its rate is in Gb/s."""

    name: str
    state: str | None
    physical_state: str | None
    rate: float | None
    link_layer: str | None
    adapter_type: str | None

    @property
    def has_link(self) -> bool:
        """Whether the link is up, even if the port still waits for a subnet manager."""
        return self.state in ("Active", "Armed", "Initializing")

    @property
    def is_active(self) -> bool:
        return self.state == "Active"

    @property
    def top_rate(self) -> float:
        """The highest rate of its adapter type. Without a link, `rate` is only the driver's placeholder."""
        return _TOP_RATES.get(self.adapter_type or "", math.inf)


@dataclass(frozen=True, slots=True)
class Rdma:
    """A node's RDMA ports. `ports` is None if ibstat is not installed or has failed."""

    ports: tuple[Port, ...] | None = None
    panic: str | None = None
    """The error with which ibstat stopped at an adapter that did not answer. Later adapters are not listed."""
    problem: str | None = None


def parse_ports(output: Output) -> Rdma:
    if output.is_missing:
        return Rdma()
    ports = tuple(
        _port(f"{adapter}/{number}", body, section)
        for adapter, section in _sections(_ADAPTER, output.out)
        for number, body in _sections(_PORT, section)
    )
    if panic := _PANIC.search(output.text):
        return Rdma(ports, panic=one_line(panic[1]))
    if output.status != 0 or (not ports and output.out.strip()):
        return Rdma(problem=re.sub(r"\[\d+\] ", "", output.complaint))
    return Rdma(ports)


def _sections(heading: re.Pattern[str], text: str) -> list[tuple[str, str]]:
    _, *parts = heading.split(text)
    return list(zip(parts[::2], parts[1::2], strict=True))


def _port(name: str, body: str, adapter: str) -> Port:
    pairs = (line.partition(":") for line in body.splitlines())
    values = {key.strip(): sys.intern(one_line(value)) for key, _, value in pairs}
    layer, chip = values.get("Link layer"), re.search(r"CA type: *(\w+)", adapter)
    return Port(
        sys.intern(one_line(name)),
        values.get("State"),
        values.get("Physical state"),
        parse_quantity(values.get("Rate", "").partition(" ")[0], {"": 1}),
        "InfiniBand" if layer == "IB" else layer,
        sys.intern(chip[1]) if chip else None,
    )
