"""Finds the faults in an in-band reading."""

import functools
from collections.abc import Callable, Mapping

from lifecycle.node.hardware.log_table import FATAL
from lifecycle.node.hardware.logs import Event, faults_among
from lifecycle.sdk.document import Document
from lifecycle.sdk.observation import Observation
from lifecycle.stages.hardware.in_band.gpu_checks import check_gpus, check_versions
from lifecycle.stages.hardware.in_band.link_checks import check_fabric_manager, check_nvlink, check_rdma
from lifecycle.stages.hardware.in_band.model import KIND, InBand
from lifecycle.stages.hardware.in_band.reading import InBandReading
from lifecycle.stages.hardware.in_band.resource_check import ResourceCheck


def observe(wanted: Document, reading: InBandReading, known: Mapping[str, str]) -> Observation:
    """Returns the observation of the in-band resources. `known` has the serials of earlier scans, by slot."""
    observation = Observation()
    # A GPU that reports no serial may not be the one that was in its slot before.
    live = {gpu.slot for gpu in reading.report.gpus or () if not gpu.lost}
    earlier = {slot: serial for slot, serial in known.items() if slot not in live}
    by_slot = earlier | dict(reading.logged.serials) | serials(reading)
    for address, resource in wanted.items():
        if address[0] != KIND:
            continue
        check = ResourceCheck(_rules(resource.payload["rules"]), reading, by_slot)
        _CHECKS[address[1]](check)
        # A fault that makes the node unfit is always reported. A milder one must not hide that something is unknown.
        if check.unreadable and not any(fault.unfit for fault in check.faults):
            more = f" (and {len(check.unreadable) - 1} more)" if check.unreadable[1:] else ""
            observation.unreadable[address] = check.unreadable[0] + more
            continue
        observation.state[address] = resource.fields
        if check.faults:
            observation.faults[address] = check.faults
    return observation


def serials(reading: InBandReading) -> dict[str, str]:
    """Returns the GPUs' serials by slot, without those that are all zeros."""
    return {gpu.slot: gpu.serial for gpu in reading.report.gpus or () if gpu.serial and gpu.serial.strip("0")}


def timeout_of(wanted: Document) -> float | None:
    """Returns the timeout for each tool, or None if the document has no in-band resource."""
    return next(
        (_rules(resource.payload["rules"]).timeout for (kind, _), resource in wanted.items() if kind == KIND), None
    )


@functools.lru_cache(maxsize=256)
def _rules(text: str) -> InBand:
    return InBand.model_validate_json(text)


def _check_xids(check: ResourceCheck) -> None:
    _require_log(check, stated=bool(check.rules.xids))
    _check_events(check, check.reading.logged.xids)


def _check_messages(check: ResourceCheck) -> None:
    # On a node with GPUs, the Xid check already reports an unreadable log.
    if check.rules.gpus == 0 or check.rules.kernel_messages:
        _require_log(check, stated=bool(check.rules.kernel_messages))
    _check_events(check, check.reading.logged.messages)


def _require_log(check: ResourceCheck, *, stated: bool) -> None:
    logged = check.reading.logged
    if logged.problem:
        check.unreadable.append(logged.problem)
    elif stated and not logged.was_read:
        check.unreadable.append("dmesg is not installed, and there is no journal")


def _check_events(check: ResourceCheck, events: list[Event]) -> None:
    for event in faults_among(events, check.rules.severities) if events else ():
        is_fatal = event.severity == FATAL
        check.add_fault(event.slot, event.name, "none", event.found, unfit=is_fatal, blocks=is_fatal)


_CHECKS: dict[str, Callable[[ResourceCheck], None]] = {
    "gpus": check_gpus,
    "driver": check_versions,
    "nvlink": check_nvlink,
    "xids": _check_xids,
    "kernel_log": _check_messages,
    "fabric_manager": check_fabric_manager,
    "rdma": check_rdma,
}
