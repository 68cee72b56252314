"""Repeats validation once a node is installed, and after a change that disturbed it."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping

from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.scan.scan import scan_stage
from lifecycle.engine.workspace import Workspace
from lifecycle.host.waiting import poll
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.document import describe, validates

# Links come up, and Fabric Manager starts, well after a node accepts logins.
_SETTLING_SECONDS = 120
_PAUSE_SECONDS = 3


def may_be_fixed_later(result: TargetResult) -> bool:
    """Returns whether a later stage may fix all that is wrong or unknown."""
    is_read = result.status in (Status.DIFFERS, Status.UNKNOWN) and not result.blocks_later_stages
    return is_read and all(difference.fault for difference in result.differences)


def why_blocked(result: TargetResult) -> str:
    """Returns why the result keeps its target out of later stages."""
    unknown = result.reason if result.status is Status.UNKNOWN else None
    return "; ".join(filter(None, (unknown, list_differences(result.blockers, "expected"))))


def validate(
    workspace: Workspace, targets: Collection[str], among: Collection[str] | None = None
) -> list[TargetResult]:
    """Scans the targets in the stages that validate, or only in those of them that are `among` these."""
    results = []
    for stage, documents in workspace.desired.items() if targets else ():
        selected = {
            target: documents[target] for target in workspace.site.devices if target in targets and target in documents
        }
        if (among is None or stage in among) and validates(selected):
            with workspace.connections.ssh.scanning():
                results += scan_stage(workspace, stage, list(selected), "validate")
    return results


def validated_from_os(workspace: Workspace, targets: Collection[str]) -> set[str]:
    """Returns the targets that have resources which are validated from their running OS."""
    return {
        target
        for documents in workspace.desired.values()
        for target in targets
        if any(resource.needs_running_os for resource in documents.get(target, {}).values())
    }


def known_faults(results: Iterable[TargetResult]) -> dict[str, list[str]]:
    """Returns, by target, the paths of its faults and of what cannot be read from its running OS."""
    known: dict[str, list[str]] = {}
    for result in results:
        names = [" ".join((*address, fault.field)) for address, fault in result.faults]
        names += [
            describe(address) for address in result.observation.unreadable if result.wanted[address].needs_running_os
        ]
        if names:
            known.setdefault(result.target, []).extend(names)
    return known


def blocked_once_installed(workspace: Workspace, targets: Collection[str]) -> dict[str, str]:
    """Validates newly installed nodes. Returns those that must be kept out of later stages, and why."""

    def problem(result: TargetResult) -> str | None:
        return why_blocked(result) if result.blocks_later_stages else None

    found = _once_settled(workspace, validated_from_os(workspace, targets), problem)
    return {target: f"{stage}: {why}" for stage, reasons in found.items() for target, why in reasons.items()}


def new_faults(
    workspace: Workspace, targets: Collection[str], known: Mapping[str, Collection[str]]
) -> dict[str, dict[str, str]]:
    """Returns, by stage and target, what is wrong after a change and was not among the `known` faults before it."""

    def problem(result: TargetResult) -> str | None:
        before = known.get(result.target, ())
        if result.observation.error or any(
            describe(address) not in before for address in result.observation.unreadable
        ):
            return f"cannot be validated after the change: {result.reason}"
        validated = (difference for difference in result.differences if not result.wanted[difference.address].writable)
        new = [difference for difference in validated if " ".join(difference.path) not in before]
        return f"since the change: {list_differences(new)}" if new else None

    return _once_settled(workspace, targets, problem)


def _once_settled(
    workspace: Workspace, targets: Collection[str], problem: Callable[[TargetResult], str | None]
) -> dict[str, dict[str, str]]:
    """Returns each problem by stage and target. A target that cannot be read yet is given time to settle."""
    deadline = time.monotonic() + _SETTLING_SECONDS
    problems: dict[str, dict[str, str]] = {}
    waiting = set(targets)

    def validate_waiting() -> bool:
        results = validate(workspace, waiting)
        waiting.clear()
        for result in results:
            if not (why := problem(result)):
                continue
            if result.failed_validation or time.monotonic() >= deadline:
                problems.setdefault(result.stage, {})[result.target] = why
            else:
                workspace.events.working(result.stage, result.target, f"wait: {why}")
                waiting.add(result.target)
        return not waiting

    # There is no timeout here: the first attempt after the deadline records all that is left.
    poll(validate_waiting, every=_PAUSE_SECONDS)
    return problems
