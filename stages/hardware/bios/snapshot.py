"""Takes the snapshot for a BIOS change, and finds its side effects and conflicts."""

from dataclasses import replace

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document, describe
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.hardware.addresses import BIOS
from lifecycle.stages.hardware.bios.settings import snapshot_setting
from lifecycle.stages.hardware.bios.target_values import (
    Attributes,
    TargetValues,
    declared_attributes,
    settings_in,
    target_values_of,
)
from lifecycle.stages.hardware.bmc.registry import Rule
from lifecycle.stages.hardware.bmc.translation import Bios
from lifecycle.stages.hardware.bmc.values import as_text

_NO_REGISTRY = (
    "the BMC gives no attribute registry, so what else this changes shows only afterwards, and fails the wave"
)


def snapshot(bios: Bios, work: Document, declared: Document, last_set: Attributes, *, is_reachable: bool) -> Snapshot:
    """Returns the snapshot of the settings in `work`, with their side effects and the reasons to refuse any.

    `declared` has all of the node's settings, because a change must not override one that is in sync.
    `last_set` has the values that our earlier changes gave to attributes.
    """
    taken = Snapshot()
    for name, resource in settings_in(work).items():
        try:
            attributes = target_values_of({(BIOS, name): resource}, bios).now
        except TargetError as error:
            taken.refused[BIOS, name] = str(error)
        else:
            taken.resources[BIOS, name] = snapshot_setting(name, attributes, bios, is_reachable=is_reachable)
    work = {address: work[address] for address in taken.resources}
    try:
        target = target_values_of(work, bios)
        wanted = _with_declared(target, declared, bios)
        taken.instructions.update(
            {(BIOS, name): {"also": values} for name, values in _values_to_restore(work, wanted, bios).items()}
        )
        combined = target_values_of(
            {
                address: replace(setting, payload=setting.payload | taken.instructions.get(address, {}))
                for address, setting in work.items()
            },
            bios,
        )
        obstacle = combined.obstacle(bios)
    except TargetError as error:
        obstacle = str(error)
    if obstacle:
        taken.refused.update(dict.fromkeys(work, obstacle))
        return taken
    for name, why in _contradictions(target, wanted, declared, bios).items():
        taken.refused[BIOS, name] = why
    _add_side_effects(taken, target, combined, bios, is_reachable=is_reachable)
    taken.notes.update({(BIOS, name): (note,) for name, note in _notes(target, bios).items()})
    for name, edits in _overwritten_edits(work, combined, bios, last_set).items():
        taken.overwrites_edits[BIOS, name] = edits
        taken.notes[BIOS, name] = (*taken.notes.get((BIOS, name), ()), f"overwrites {edits}, changed by hand")
    return taken


def _notes(target: TargetValues, bios: Bios) -> dict[str, str]:
    """Returns warnings for the plan, by setting: about a missing registry, and about forced passwords."""
    if not bios.rules:
        return {target.settings[name]: _NO_REGISTRY for name in target.differing(bios)[:1]}
    unread = {name: None for name, rule in bios.rules.items() if rule.is_secret}
    names: dict[str, list[str]] = {}
    for name, change in bios.dependencies.forced(bios.current | unread, target.now).items():
        if name in unread:
            names.setdefault(target.settings[change.causes[0]], []).append(name)
    return {
        setting: f"also sets {', '.join(attributes)}, which cannot be read or put back"
        for setting, attributes in names.items()
    }


def _with_declared(target: TargetValues, declared: Document, bios: Bios) -> TargetValues:
    """Adds all declared settings. Raises TargetError if two of them disagree, even if one is in sync."""
    wanted = TargetValues()
    for name, attributes in declared_attributes(declared, bios):
        wanted.add(name, attributes)
    return TargetValues(wanted.now | target.now, settings=wanted.settings | target.settings)


def _overwritten_edits(work: Document, combined: TargetValues, bios: Bios, last_set: Attributes) -> dict[str, str]:
    """Returns, for each dropped setting, the attributes changed by hand that restoring it would overwrite."""
    forced, settings = bios.dependencies.forced(bios.current, combined.now), settings_in(work)
    # A value that the current values force is not a manual edit. An earlier release did not record those.
    present = {name: bios.current[name] for name in combined.now}
    implied = bios.dependencies.forced(bios.current | combined.now, present, whole_chains=True)
    edits: dict[str, list[str]] = {}
    for name in combined.side_effects(bios):
        cause = combined.settings[forced[name].causes[0]]
        is_ours = bios.current[name] in (last_set.get(name), implied[name].value if name in implied else None)
        if "now" in settings[cause].payload and not is_ours:
            edits.setdefault(cause, []).append(describe((BIOS, name)))
    return {cause: ", ".join(names) for cause, names in edits.items()}


def _values_to_restore(work: Document, wanted: TargetValues, bios: Bios) -> dict[str, Attributes]:
    """Returns, for each dropped setting, the earlier values of the attributes that only this setting forced."""
    found = {}
    for name, resource in settings_in(work).items():
        earlier = {
            attribute: before
            for attribute, (before, forced) in resource.payload.get("forced", {}).items()
            if attribute not in wanted.now and bios.current.get(attribute) == forced
        }
        if earlier and not resource.payload["now"].items() <= bios.current.items():
            result = bios.dependencies.result(bios.current, wanted.now | earlier)
            own = resource.payload["now"].keys()
            free = (candidate for candidate in earlier if set(bios.dependencies.locked_by(candidate, result)) <= own)
            found[name] = {
                candidate: earlier[candidate] for candidate in free if result[candidate] == earlier[candidate]
            }
    return found


def _conflicts(changes: Attributes, wanted: Attributes, bios: Bios) -> dict[str, tuple[tuple[str, ...], str | None]]:
    """Returns the wanted attributes that these changes lock or override, with the causes and any forced value."""
    return {name: (locks, None) for name, locks in TargetValues(changes).locked_throughout(bios).items()} | {
        name: (change.causes, as_text(change.value))
        for name, change in bios.dependencies.forced(bios.current, changes).items()
        if name in wanted and as_text(change.value) != as_text(wanted[name])
    }


def _contradictions(target: TargetValues, wanted: TargetValues, declared: Document, bios: Bios) -> dict[str, str]:
    """Returns the settings that contradict others, each with the reason and with values that would work."""
    reasons: dict[tuple[str, str], list[str]] = {}
    differing, values = target.differing(bios), bios.current | target.now
    for name, (causes, forced) in _conflicts(target.now, wanted.now, bios).items():
        because = " and ".join(f"{attribute}={as_text(values[attribute])}" for attribute in causes)
        why = f"{name} is read-only while {because}"
        if forced is not None:
            setting = wanted.settings[name]
            fields = declared[BIOS, setting].fields if (BIOS, setting) in declared else None
            asked = f"{setting}: {fields['value']}" if fields else f"putting back {setting}"
            why = f"{because} forces {name} to {forced}, which contradicts {asked}"
        reasons.setdefault((target.settings[causes[0] if causes[0] in differing else name], causes[0]), []).append(why)
    found: dict[str, list[str]] = {}
    for (setting, cause), explanations in reasons.items():
        choices = bios.rules.get(cause, Rule()).choices(bios.current[cause])
        others = [
            choice
            for choice in choices
            if not _conflicts(target.now | {cause: choice}, wanted.now | {cause: choice}, bios)
        ]
        advice = f". These values of {cause} allow it: {', '.join(others)}" if others else ""
        found.setdefault(setting, []).append("; ".join(explanations) + advice)
    return {setting: ". ".join(messages) for setting, messages in found.items()}


def _add_side_effects(
    taken: Snapshot, target: TargetValues, combined: TargetValues, bios: Bios, *, is_reachable: bool
) -> None:
    """Adds the forced attributes to the snapshot. `combined` includes the values that dropped settings restore."""
    forced, result = (
        bios.dependencies.forced(bios.current, combined.now),
        bios.dependencies.result(bios.current, combined.now),
    )
    setting_of = combined.settings | {
        name: combined.settings[change.causes[0]] for name, change in forced.items() if name not in combined.now
    }
    earlier = {name: value for name, value in bios.current.items() if result[name] != value}
    for name in (attribute for attribute in earlier if attribute not in target.now):
        address = BIOS, setting_of[name]
        taken.resources[BIOS, name] = snapshot_setting(name, [name], bios, is_reachable=is_reachable)
        taken.side_effects.setdefault(address, {})[BIOS, name] = {"value": as_text(result[name])}
        taken.resources[address].payload["forced"][name] = [earlier[name], result[name]]
    # A rollback can force attributes that this change does not touch.
    for name, change in bios.dependencies.forced(result, earlier).items():
        if name not in earlier and change.value != bios.current[name]:
            taken.resources.setdefault((BIOS, name), snapshot_setting(name, [name], bios, is_reachable=is_reachable))
            taken.also_disturbs.setdefault((BIOS, setting_of[change.causes[0]]), []).append((BIOS, name))
