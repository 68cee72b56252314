"""Looks again at what stages only validate: once a node is installed, and after a change that disturbed it."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping

from lifecycle.engine.scan.scan import Result, Status, assess
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.document import describe, validates

# Links train, and Fabric Manager starts, well after a node takes logins.
_SETTLING_SECONDS = 120
_PAUSE_SECONDS = 3


def may_be_cured(result: Result) -> bool:
    """Whether a later stage may mend all that is wrong or unknown."""
    is_read = result.status in (Status.DIFFERS, Status.UNKNOWN) and not result.is_obstacle
    return is_read and all(each.fault for each in result.differences)


def why_blocked(result: Result) -> str:
    unknown = result.reason if result.status is Status.UNKNOWN else None
    return "; ".join(filter(None, (unknown, list_differences(result.blockers, "expected"))))


def validate(workspace: Workspace, targets: Collection[str], among: Collection[str] | None = None) -> list[Result]:
    """In the stages that validate, or in those of them that are `among` these."""
    results = []
    for stage, documents in workspace.desired.items() if targets else ():
        its = {
            target: documents[target] for target in workspace.site.devices if target in targets and target in documents
        }
        if (among is None or stage in among) and validates(its):
            with workspace.connections.ssh.scanning():
                results += assess(workspace, stage, list(its), "validate")
    return results


def seen_from_inside(workspace: Workspace, targets: Collection[str]) -> set[str]:
    return {
        target
        for documents in workspace.desired.values()
        for target in targets
        if any(each.needs_system for each in documents.get(target, {}).values())
    }


def known_faults(results: Iterable[Result]) -> dict[str, list[str]]:
    """By target, the paths of its faults and of what cannot be read from inside."""
    known: dict[str, list[str]] = {}
    for result in results:
        names = [" ".join((*address, fault.field)) for address, fault in result.faults]
        names += [describe(each) for each in result.observation.unreadable if result.wanted[each].needs_system]
        known |= {result.target: known.get(result.target, []) + names} if names else {}
    return known


def blocked_once_installed(workspace: Workspace, targets: Collection[str]) -> dict[str, str]:
    """Says why nodes must not get the later stages."""

    def problem(result: Result) -> str | None:
        return why_blocked(result) if result.is_obstacle else None

    found = _once_settled(workspace, seen_from_inside(workspace, targets), problem)
    return {target: f"{stage}: {why}" for stage, reasons in found.items() for target, why in reasons.items()}


def new_faults(
    workspace: Workspace, targets: Collection[str], known: Mapping[str, Collection[str]]
) -> dict[str, dict[str, str]]:
    """By stage and target, what is wrong after a change and was not before it."""

    def problem(result: Result) -> str | None:
        before = known.get(result.target, ())
        if result.observation.error or any(describe(each) not in before for each in result.observation.unreadable):
            return f"cannot be validated after the change: {result.reason}"
        validated = (each for each in result.differences if not result.wanted[each.address].writable)
        new = [each for each in validated if " ".join(each.path) not in before]
        return f"since the change: {list_differences(new)}" if new else None

    return _once_settled(workspace, targets, problem)


def _once_settled(
    workspace: Workspace, targets: Collection[str], problem: Callable[[Result], str | None]
) -> dict[str, dict[str, str]]:
    deadline, found = time.monotonic() + _SETTLING_SECONDS, dict[str, dict[str, str]]()
    while targets:
        results, targets = validate(workspace, targets), set()
        for result in results:
            if not (why := problem(result)):
                continue
            if result.failed_validation or time.monotonic() >= deadline:
                found.setdefault(result.stage, {})[result.target] = why
            else:
                workspace.events.working(result.stage, result.target, f"wait: {why}")
                targets.add(result.target)
        time.sleep(_PAUSE_SECONDS if targets else 0)
    return found
