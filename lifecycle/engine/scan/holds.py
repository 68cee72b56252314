"""Holds: targets and resources that no run may touch."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from lifecycle.engine.records.baselines import load_baselines
from lifecycle.engine.workspace import Context
from lifecycle.errors import LifecycleError
from lifecycle.names import fold
from lifecycle.sdk.document import Address, Document, Resource, describe, spellings_of
from lifecycle.site.diagnostics import SiteError, suggest
from lifecycle.state.lock import actor
from lifecycle.state.rows import Hold

WHOLE: Address = ("", "")


class Holds:
    """As they are now. One can be placed during a run, so this is read again for every step."""

    def __init__(self, context: Context) -> None:
        self._by_target: dict[str, dict[Address, Hold]] = {}
        for hold in (*context.holds_of_the_plan, *context.store.holds()):
            self._by_target.setdefault(hold.target, {})[hold.kind, hold.key] = hold

    def on_whole(self, target: str) -> Hold | None:
        return self._by_target.get(target, {}).get(WHOLE)

    def addresses(self, target: str) -> Collection[Address]:
        return self._by_target.get(target, {}).keys()

    def on(self, target: str, document: Document) -> dict[Address, Hold]:
        """The resources that cannot change without touching something that is held."""
        if not (holds := self._by_target.get(target)):
            return {}
        found = {address: _in_the_way(holds, address, resource) for address, resource in document.items()}
        return {address: hold for address, hold in found.items() if hold}


def _in_the_way(holds: dict[Address, Hold], address: Address, resource: Resource) -> Hold | None:
    triggered = {name for _, name in resource.triggers if name}
    # A new image takes everything on the node with it.
    indirect = (hold for hold in holds.values() if resource.reimages or hold.key in triggered)
    return holds.get(WHOLE) or holds.get(address) or next(indirect, None)


def describe_hold(hold: Hold) -> str:
    return f"{describe((hold.kind, hold.key))} is held: {hold.reason}" if hold.kind else f"held: {hold.reason}"


def place_holds(
    context: Context, targets: Collection[str], path: str | None, reason: str, seconds: float | None
) -> list[Hold]:
    if not reason.strip():
        raise LifecycleError("--reason is empty; say why, for whoever finds the hold later")
    now = datetime.now(UTC)
    try:
        until = now + timedelta(seconds=seconds) if seconds else None
    except OverflowError:
        raise LifecycleError("--for is too long; leave it out for a hold that never expires") from None
    addresses = _named(context, targets, path) if path is not None else {target: [WHOLE] for target in targets}
    text = context.references.redact(" ".join(reason.split()))
    holds = [
        Hold(target, *address, text, actor(), now, until) for target, each in addresses.items() for address in each
    ]
    context.store.change_holds(add=holds)
    return holds


def release_holds(context: Context, targets: Collection[str], path: str | None) -> list[Hold]:
    """Without a path, all holds on the targets go."""
    holds = [
        hold
        for hold in context.store.holds()
        if hold.target in targets and (path is None or path in spellings_of((hold.kind, hold.key)))
    ]
    if not holds:
        raise LifecycleError(
            f"there is no hold on {fold(targets)} {path or ''}".strip() + "; `lifecycle hold` lists them"
        )
    context.store.change_holds(remove=holds)
    return holds


def _named(context: Context, targets: Collection[str], path: str) -> dict[str, list[Address]]:
    managed: dict[str, set[Address]] = {target: set() for target in targets}
    try:
        desired, errors = context.desired, None
    except SiteError as error:
        desired, errors = {stage: {} for stage in context.catalog}, error
    for stage, documents in desired.items():
        baselines = load_baselines(context.store, stage)
        for target, addresses in managed.items():
            addresses.update(documents.get(target, ()), baselines[target].entries if target in baselines else ())
    found = {target: sorted(each for each in known if path in spellings_of(each)) for target, known in managed.items()}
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
