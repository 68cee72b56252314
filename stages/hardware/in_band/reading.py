"""Reads nodes in-band, with one SSH round trip each."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.node.hardware.in_band import read_in_band
from lifecycle.sdk.environment import Environment
from lifecycle.stages.hardware.in_band.logs import LogReading, parse_logs
from lifecycle.stages.hardware.in_band.nvlink import NvLink, parse_links
from lifecycle.stages.hardware.in_band.output import Output, gpu_slot, one_line
from lifecycle.stages.hardware.in_band.rdma import Rdma, parse_ports
from lifecycle.stages.hardware.in_band.smi import Failure, Report, parse_report


@dataclass(frozen=True, slots=True)
class FabricManager:
    version: str | None = None
    service: str | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class PciBus:
    slot_widths: Mapping[str, int | None] = field(default_factory=dict)
    """The width of the port above each GPU, by slot. Empty if the bus could not be read."""
    nvswitches: int = 0


@dataclass(frozen=True, slots=True)
class InBandReading:
    """All that was read in-band from one node."""

    report: Report
    loaded_driver: str | None
    """The driver's version, which is known even if nvidia-smi does not work."""
    nvlink: NvLink
    logged: LogReading
    fabric_manager: FabricManager | None
    rdma: Rdma
    bus: PciBus


def read_nodes(env: Environment, timeouts: Mapping[str, float]) -> dict[str, InBandReading | TargetError]:
    """Returns each node's reading or its error. `timeouts` has, for each node, the seconds that one tool may take."""
    program = Program.of(read_in_band, effect="reads")

    async def read(node: str) -> InBandReading:
        timeout = timeouts[node]
        return parse_answer(await env.connections.ssh.answer_of(node, program, timeout, 2 * timeout + 30), timeout)

    return env.connections.ssh.each(timeouts, read) if timeouts else {}


def parse_answer(answer: Mapping[str, Any], timeout: float) -> InBandReading:
    """Parses the agent's answer. A part that is a string is an error message."""
    gpus, rdma = answer["gpus"], answer["rdma"]
    if isinstance(gpus, str):
        report, module, links = Report(failure=Failure.UNREADABLE, problem=one_line(gpus)), None, None
    else:
        report, module, links = parse_report(Output(**gpus["query"]), timeout), gpus["module"], gpus["links"]
    return InBandReading(
        report,
        report.driver or module or None,
        parse_links(Output(**links), report.gpus) if links and report.gpus else NvLink(),
        parse_logs(answer["kernel"], answer["switches"]),
        _fabric_manager(answer["fabric"]),
        Rdma(problem=one_line(rdma)) if isinstance(rdma, str) else parse_ports(Output(**rdma)),
        _pci_bus(answer.get("pci")),
    )


def _pci_bus(answer: Any) -> PciBus:
    if not isinstance(answer, Mapping):
        return PciBus()
    return PciBus({gpu_slot(bus): width for bus, width in answer["slot_widths"].items()}, answer["nvswitches"])


def _fabric_manager(answer: Any) -> FabricManager | None:
    if isinstance(answer, str):
        return FabricManager(problem=one_line(answer))
    output, service = Output(**answer["version"]), one_line(answer["service"]) or "inactive"
    if output.is_missing:
        return FabricManager(service=service) if service == "active" else None
    version = re.search(r"version is\s*:\s*(\d+(\.\d+)+)", output.text)
    return FabricManager(version[1], service) if version else FabricManager(None, service, output.complaint)
