"""Turns an in-band reading into facts, and into the `in_band` key of a profile."""

from dataclasses import asdict
from typing import Any

from lifecycle.stages.hardware.in_band.machines import has_hidden_slot, usual_links, usual_width
from lifecycle.stages.hardware.in_band.rails import learn_rails
from lifecycle.stages.hardware.in_band.reading import InBandReading
from lifecycle.stages.hardware.in_band.smi import Failure

FACTS = ("gpu_driver", "gpu_devices", "cuda", "nvlink", "xids", "kernel_messages", "fabric_manager", "rdma_ports")


def facts_of(reading: InBandReading) -> dict[str, Any]:
    """Returns the in-band facts. One that could not be read is None."""
    report, links, logged, ports = reading.report, reading.nvlink.gpus, reading.logged, reading.rdma.ports
    devices = [asdict(gpu) | {"refused": dict(gpu.refused)} for gpu in report.gpus or ()]
    xids = [{"slot": xid.slot, "code": xid.code, "class": xid.meaning} for xid in logged.xids]
    messages = [{"slot": message.slot, "name": message.name, "meaning": message.meaning} for message in logged.messages]
    is_complete = logged.was_read and not logged.problem
    return {
        "gpu_driver": report.driver,
        "gpu_devices": None if report.gpus is None else [_plain(device) for device in devices],
        "cuda": report.cuda,
        "nvlink": None if links is None else [_plain(asdict(gpu_links)) for gpu_links in links],
        "xids": xids if xids or is_complete else None,
        "kernel_messages": messages if messages or is_complete else None,
        "fabric_manager": asdict(reading.fabric_manager) if reading.fabric_manager else None,
        "rdma_ports": None if ports is None else [asdict(port) for port in ports],
    }


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def problem_of(reading: InBandReading) -> str | None:
    """Returns why nvidia-smi gave no report although it is installed, or else None."""
    report = reading.report
    return None if report.failure in (None, Failure.NOT_INSTALLED) else f"nvidia-smi: {report.problem}"


def learn(reading: InBandReading) -> dict[str, Any]:
    """Returns the `in_band` key for this node's hardware. It is empty for a node with neither GPUs nor RDMA ports.

    It states what the node should have, not what it has, so that a faulty node fails its own profile.
    """
    learned = _gpu_keys(reading) if reading.report.gpus else {}
    if rails := learn_rails(reading.rdma.ports or (), len(reading.report.gpus or ())):
        rate = int(rails.rate) if rails.rate and rails.rate.is_integer() else rails.rate
        ports = {"count": rails.count, "rate": rate, "link_layer": rails.link_layer}
        learned = (learned or {"gpus": 0}) | {
            "rdma_ports": {name: value for name, value in ports.items() if value is not None}
        }
    return learned


def _gpu_keys(reading: InBandReading) -> dict[str, Any]:
    gpus, manager = reading.report.gpus or (), reading.fabric_manager
    keys = {
        "gpus": len(gpus),
        "gpu_model": _one_or_many([gpu.model for gpu in gpus]),
        "driver": reading.report.driver,
        "vbios": _one_or_many([gpu.vbios for gpu in gpus]),
        "pcie_width": _width(reading),
        "nvlinks": _nvlinks(reading),
        "fabric_manager": True if manager and manager.service == "active" else None,
    }
    return {name: value for name, value in keys.items() if value is not None}


def _width(reading: InBandReading) -> int | None:
    """Returns the PCIe width that all GPUs should have, or None if they differ."""
    widths = {
        gpu.pcie_width if has_hidden_slot(reading, gpu) else gpu.pcie_width and usual_width(reading, gpu)
        for gpu in reading.report.gpus or ()
    }
    return widths.pop() if len(widths) == 1 else None


def _nvlinks(reading: InBandReading) -> int | None:
    """Returns how many NVLinks a GPU should have. None if any GPU does not report its links, or should have none."""
    reported = [links for links in reading.nvlink.gpus or () if links.active is not None or links.mig]
    counts = {
        links.active + len(links.inactive) if (usual := usual_links(reading, links)) is None else usual
        for links in reported
        if links.active is not None
    }
    is_complete = len(reported) == len(reading.report.gpus or ())
    return max(counts, default=None) if is_complete and 0 not in counts else None


def _one_or_many(values: list[str | None]) -> str | list[str] | None:
    distinct = sorted({value for value in values if value})
    return None if None in values else distinct[0] if len(distinct) == 1 else distinct
