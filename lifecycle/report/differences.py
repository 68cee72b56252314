"""Differences as text, with equal ones folded over their targets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.names import fold, one_line
from lifecycle.report.diff_shapes import fold_diffs
from lifecycle.report.lines import Line, folded, grouped
from lifecycle.report.text_diffs import TextDiff, TextDiffs
from lifecycle.sdk.diff import Cause, Difference, compare
from lifecycle.sdk.document import Address, Disruption, Resource, describe
from lifecycle.sdk.observation import Observation

HistoryLines = Callable[[str, Address, Sequence[str]], Iterable[Line]]
"""Returns lines about the history of a stage's resource on some targets."""
_STYLE = {"+": "green", "-": "red", "~": "yellow", "!": "red"}


class _Block(NamedTuple):
    """What is shown of one resource on one target."""

    address: Address
    parts: tuple[Line | TextDiff, ...]


def stage_lines(
    results: Sequence[TargetResult],
    *,
    as_plan: bool,
    history: HistoryLines | None = None,
    diffs: TextDiffs | None = None,
) -> Iterator[Line]:
    """Yields one stage's results. A plan shows "observed -> desired", and a scan "observed, expected desired"."""
    stage, diffs = results[0].stage, diffs or TextDiffs()
    if in_sync := [result.target for result in results if result.status is Status.IN_SYNC]:
        yield Line(f"{stage}  {fold(in_sync)}  in sync", "dim")
    shown = {(result.target, block.address): block for result in results for block in _blocks(result, as_plan, diffs)}
    if as_plan and not diffs.show_all:
        edited = {
            (result.target, difference.address)
            for result in results
            for difference in result.differences + result.held_differences
            if difference.hand_edit
        }
        shown |= _folded_by_shape(shown, edited)
    targets_by_block: dict[_Block, list[str]] = {}
    for (target, _), block in shown.items():
        targets_by_block.setdefault(block, []).append(target)
    for targets, blocks in grouped(targets_by_block, lambda block: tuple(targets_by_block[block])).items():
        yield Line(f"{stage}  {fold(targets)}", "bold")
        for address, parts in blocks:
            for part in parts:
                yield from diffs.lines(part, as_plan=as_plan) if isinstance(part, TextDiff) else [part]
            yield from history(stage, address, targets) if history else ()
    ignored = folded(
        dict.fromkeys(
            ((difference.address, why), result.target) for result in results for difference, why in result.ignored
        )
    )
    for (address, why), names in ignored.items():
        yield Line(f"{stage}  {names}  ignored: {describe(address)} ({why})", "dim")
    if as_plan and (timed := [result.target for result in results if result.revert_timer]):
        yield Line(f"{stage}  {fold(timed)}  changed under a revert timer", "dim")
    for (status, reason), names in folded(
        ((result.status, _reason(result)), result.target) for result in results if result.reason
    ).items():
        yield Line(f"{stage}  {names}  {status}: {reason}", "red" if status is Status.UNKNOWN else "cyan")


def _folded_by_shape(
    blocks: dict[tuple[str, Address], _Block], edited: set[tuple[str, Address]]
) -> dict[tuple[str, Address], _Block]:
    """Returns one block in place of those that differ only in the per-host values of their last diff."""
    texts: dict[Address, dict[str, str]] = {}
    rests: dict[Address, dict[str, tuple[tuple[Line | TextDiff, ...], str, tuple[Line | TextDiff, ...], str]]] = {}
    for (target, address), (_, parts) in blocks.items():
        if found := [(at, part) for at, part in enumerate(parts) if isinstance(part, TextDiff)]:
            at, diff = found[-1]
            alone = target if (target, address) in edited else ""
            texts.setdefault(address, {})[target] = diff.text
            rests.setdefault(address, {})[target] = parts[:at], diff.indent, parts[at + 1 :], alone
    shared = {}
    for address, rest_of in rests.items():
        for targets, text in fold_diffs(texts[address], rest_of):
            before, indent, after, _ = rest_of[targets[0]]
            block = _Block(address, (*before, TextDiff(text, indent, (targets[0], len(targets))), *after))
            shared.update({(target, address): block for target in targets})
    return shared


def _blocks(result: TargetResult, as_plan: bool, diffs: TextDiffs) -> Iterator[_Block]:
    disruptions = result.disruptions if as_plan and result.differences else {}
    for address, differences in grouped(
        result.differences + result.held_differences, lambda difference: difference.address
    ).items():
        is_change = as_plan and address not in result.held
        parts = _resource_lines(result, address, differences, is_change, disruptions.get(address), diffs)
        yield _Block(address, tuple(parts))


def _reason(result: TargetResult) -> str | None:
    if result.status is Status.WAITING and result.planned and not result.spared:
        kinds = grouped(result.wanted, lambda address: address[0])
        return f"{result.reason}, then {', '.join(f'{kind} ({len(addresses)})' for kind, addresses in kinds.items())}"
    return result.reason and result.reason.removeprefix("held: ")


def _resource_lines(
    result: TargetResult,
    address: Address,
    differences: list[Difference],
    as_plan: bool,
    disruption: Disruption | None,
    diffs: TextDiffs,
) -> Iterator[Line | TextDiff]:
    wanted, first = result.held.get(address) or result.wanted[address], differences[0]
    sign = "!" if not wanted.writable else "~" if first.field else "+" if first.observed is None else "-"
    causes = sorted({difference.cause for difference in differences})
    notes = ["changed by hand"] if any(difference.hand_edit for difference in differences) else []
    if address in result.released:
        notes.append("no longer declared, so back to how it was")
    if as_plan:
        notes += [f"{action}s {unit}" for action, unit in wanted.triggers if unit]
        is_named_by_trigger = disruption is Disruption.RESTART and any(
            action == "restart" for action, _ in wanted.triggers
        )
        if disruption is not None and result.planned and not is_named_by_trigger:
            notes.insert(0, disruption.wording)
    else:
        notes.insert(0, " and ".join(causes))
    yield Line(f"  {sign} {describe(address)}" + (f"  ({'; '.join(notes)})" if notes else ""), _STYLE[sign])

    diff = diffs.of_file(result.snapshot.resources.get(address), wanted, first.hidden)
    # Without a diff, only the digests tell one host's content from another's.
    has_diff = isinstance(diff, TextDiff)
    as_change = as_plan and wanted.writable
    for difference in differences:
        desired, observed = difference.shown(difference.desired), difference.shown(difference.observed)
        if difference.nested:
            for part in difference.narrowed():
                yield from diffs.of_value(part.field, part.observed, part.desired) or [_nested_line(part, as_change)]
        elif difference.field is not None and not (has_diff and difference.field == "content"):
            name = one_line(difference.field)
            yield from diffs.of_value(name, observed, desired) or [_field_line(name, desired, observed, as_change)]
        elif difference.field is None and observed is None and as_plan:
            evident = ("content", "type") if has_diff else ("type",) if diff else ()
            shown = {name: value for name, value in desired.items() if name not in evident}
            for name, value in shown.items():
                plain = Line(f"      {name}" + ("" if value is True else f": {_value(value)}"))
                yield from diffs.of_value(name, None, value) or [plain]
        elif difference.field is None and not as_plan:
            yield Line("      is missing" if observed is None else "      exists, and should not")
    if diff:
        yield diff
    if as_plan:
        yield from map(_side_effect_line, side_effects(result, address))
        yield from (Line(f"      {note}", "yellow") for note in result.snapshot.notes.get(address, ()))
    if reason := result.snapshot.irreversible.get(address):
        yield Line(f"      no way back: {reason}", "bold red")
    if reason := result.snapshot.refused.get(address):
        yield Line(f"      refused: {reason}", "bold red")


def side_effects(result: TargetResult, cause: Address | None = None) -> list[Difference]:
    """Returns what else the result's changes will alter, or those of them that `cause` is the first to bring about."""
    snapshot = result.snapshot
    if not snapshot.side_effects:
        return []
    changes = result.changes
    first = {at: change for change in reversed(changes) for at in snapshot.side_effects.get(change, ())}
    effects = sorted(snapshot.side_effects_of(changes).items())
    after = {address: Resource(fields) for address, fields in effects if cause in (None, first[address])}
    before = {address: snapshot.resources.get(address, Resource(None)) for address in after}
    seen = Observation(
        {at: resource.fields for at, resource in before.items()},
        hidden={at: resource.hidden for at, resource in before.items()},
    )
    found = compare(after, seen)
    return [
        replace(difference, cause=Cause.PENDING)
        for difference in found
        if difference.field is None or difference.desired is not None
    ]


def _side_effect_line(effect: Difference) -> Line:
    desired, observed = effect.shown(effect.desired), effect.shown(effect.observed)
    if effect.field is not None:
        return Line(f"      also changes {' '.join(effect.path)}: {_value(observed)} -> {_value(desired)}", "yellow")
    values = (f"{name} {_value(value)}" for name, value in (desired or observed).items() if name != "state")
    details = f" ({listed})" if (listed := ", ".join(values)) else ""
    return Line(f"      also {'removes' if desired is None else 'adds'} {describe(effect.address)}{details}", "yellow")


def _field_line(name: str, desired: Any, observed: Any, as_change: bool) -> Line:
    # A field that is only ever true is a line of configuration.
    if desired is True and observed is None:
        return Line(f"      + {name}", "green") if as_change else Line(f"      missing: {name}")
    if desired is None and observed is True:
        return Line(f"      - {name}", "red") if as_change else Line(f"      not declared: {name}")
    if desired is None:
        return (
            Line(f"      - {name}: {_value(observed)}", "red")
            if as_change
            else Line(f"      {name}: {_value(observed)}")
        )
    if as_change:
        return Line(f"      {name}: {_value(observed)} -> {_value(desired)}")
    return Line(f"      {name}: {_value(observed)}, expected {_value(desired)}")


def _nested_line(part: Difference, as_change: bool) -> Line:
    observed, desired = _value(part.observed), _value(part.desired)
    return Line(
        f"      {part.field}: " + (f"{observed} -> {desired}" if as_change else f"{observed}, expected {desired}")
    )


def _value(value: Any) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return str(value).lower()
    text = one_line(str(value))
    return text[:19] if text.startswith("sha256:") else text
