"""Places and releases holds."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from lifecycle.engine.records.holds import WHOLE
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.names import fold
from lifecycle.sdk.document import Address, spellings_of
from lifecycle.site.diagnostics import SiteError, suggest
from lifecycle.state.lock import actor
from lifecycle.state.rows import Hold


def place_holds(
    workspace: Workspace, targets: Collection[str], path: str | None, reason: str, seconds: float | None
) -> list[Hold]:
    """Holds the resource at `path` on each target, or without a path the whole target. Returns the new holds."""
    if not reason.strip():
        raise LifecycleError("--reason is empty; say why, for whoever finds the hold later")
    now = datetime.now(UTC)
    try:
        until = now + timedelta(seconds=seconds) if seconds else None
    except OverflowError:
        raise LifecycleError("--for is too long; leave it out for a hold that never expires") from None
    addresses = (
        _addresses_matching(workspace, targets, path) if path is not None else {target: [WHOLE] for target in targets}
    )
    text = workspace.references.redact(" ".join(reason.split()))
    holds = [
        Hold(target, *address, text, actor(), now, until) for target, held in addresses.items() for address in held
    ]
    workspace.store.change_holds(add=holds)
    return holds


def release_holds(workspace: Workspace, targets: Collection[str], path: str | None) -> list[Hold]:
    """Releases the holds on `path`, or without a path all holds on the targets. Returns the released holds."""
    holds = [
        hold
        for hold in workspace.store.holds()
        if hold.target in targets and (path is None or path in spellings_of((hold.kind, hold.key)))
    ]
    if not holds:
        raise LifecycleError(
            f"there is no hold on {fold(targets)} {path or ''}".strip() + "; `lifecycle hold` lists them"
        )
    workspace.store.change_holds(remove=holds)
    return holds


def _addresses_matching(workspace: Workspace, targets: Collection[str], path: str) -> dict[str, list[Address]]:
    """Returns, by target, the managed resources that `path` names. Raises LifecycleError if a target has none."""
    managed: dict[str, set[Address]] = {target: set() for target in targets}
    try:
        desired, errors = workspace.desired, None
    except SiteError as error:
        desired, errors = {stage: {} for stage in workspace.catalog}, error
    for stage, documents in desired.items():
        baselines = workspace.env.baselines(stage)
        for target, addresses in managed.items():
            addresses.update(documents.get(target, ()), baselines[target].entries if target in baselines else ())
    found = {
        target: sorted(address for address in known if path in spellings_of(address))
        for target, known in managed.items()
    }
    if without := [target for target, addresses in found.items() if not addresses]:
        advice = suggest(path, _keys(managed[without[0]])) if managed[without[0]] else ""
        cause = f"no stage manages {path} on {fold(without)}"
        if errors:
            file = errors.diagnostics[0].place.file
            cause = f"no run has applied {path} to {fold(without)}, and errors in {file} hide what is declared"
        raise LifecycleError(f"{cause}. {advice} Without a path, the whole target is held.")
    return found


def _keys(addresses: Iterable[Address]) -> set[str]:
    return {key for _, key in addresses}
