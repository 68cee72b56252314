"""From what a node reports to its faults."""

import functools
from collections.abc import Callable, Mapping

from lifecycle.sdk.document import Document, Observation
from lifecycle.stages.hardware.inside.case import Case
from lifecycle.stages.hardware.inside.gpu_checks import judge_gpus, judge_versions
from lifecycle.stages.hardware.inside.link_checks import judge_fabric_manager, judge_nvlink, judge_rdma
from lifecycle.stages.hardware.inside.log_agent import Event, faults_among
from lifecycle.stages.hardware.inside.log_table_agent import FATAL
from lifecycle.stages.hardware.inside.model import KIND, InBand
from lifecycle.stages.hardware.inside.reading import Inside


def observe(wanted: Document, inside: Inside, known: Mapping[str, str]) -> Observation:
    """Of the resources that are read from inside. `known` has the serials of earlier scans, by slot."""
    observation = Observation()
    # A GPU that reports no serial may not be the one that was in its slot before.
    live = {gpu.slot for gpu in inside.report.gpus or () if not gpu.lost}
    earlier = {slot: serial for slot, serial in known.items() if slot not in live}
    by_slot = earlier | dict(inside.logged.serials) | serials(inside)
    for address, resource in wanted.items():
        if address[0] != KIND:
            continue
        case = Case(_rules(resource.payload["rules"]), inside, by_slot)
        _JUDGES[address[1]](case)
        # What takes the node out of service is told at once. Anything milder must not hide what is unknown.
        if case.unread and not any(fault.unfit for fault in case.faults):
            more = f" (and {len(case.unread) - 1} more)" if case.unread[1:] else ""
            observation.unreadable[address] = case.unread[0] + more
            continue
        observation.state[address] = resource.fields
        if case.faults:
            observation.faults[address] = case.faults
    return observation


def serials(inside: Inside) -> dict[str, str]:
    """By slot. Some boards have only zeros."""
    return {gpu.slot: gpu.serial for gpu in inside.report.gpus or () if gpu.serial and gpu.serial.strip("0")}


def timeout_of(wanted: Document) -> float | None:
    """None if nothing in the document is read from inside."""
    return next((_rules(each.payload["rules"]).timeout for (kind, _), each in wanted.items() if kind == KIND), None)


@functools.lru_cache(maxsize=256)
def _rules(text: str) -> InBand:
    return InBand.model_validate_json(text)


def _judge_xids(case: Case) -> None:
    _require_log(case, stated=bool(case.rules.xids))
    _judge_events(case, case.inside.logged.xids)


def _judge_messages(case: Case) -> None:
    # Where Xids are judged, a log that cannot be read is told there.
    if case.rules.gpus == 0 or case.rules.kernel_messages:
        _require_log(case, stated=bool(case.rules.kernel_messages))
    _judge_events(case, case.inside.logged.messages)


def _require_log(case: Case, *, stated: bool) -> None:
    logged = case.inside.logged
    if logged.problem:
        case.unread.append(logged.problem)
    elif stated and not logged.was_read:
        case.unread.append("dmesg is not installed, and there is no journal")


def _judge_events(case: Case, events: list[Event]) -> None:
    for event in faults_among(events, case.rules.severities) if events else ():
        is_fatal = event.severity == FATAL
        case.fault(event.slot, event.name, "none", event.found, unfit=is_fatal, blocks=is_fatal)


_JUDGES: dict[str, Callable[[Case], None]] = {
    "gpus": judge_gpus,
    "driver": judge_versions,
    "nvlink": judge_nvlink,
    "xids": _judge_xids,
    "kernel_log": _judge_messages,
    "fabric_manager": judge_fabric_manager,
    "rdma": judge_rdma,
}
