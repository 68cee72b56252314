"""The snapshot for a BIOS change, with what else the BIOS will change and what it will not allow."""

from dataclasses import replace

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document, Snapshot, describe
from lifecycle.stages.hardware.addresses import BIOS
from lifecycle.stages.hardware.bios_aim import Aim, Attributes, aim_of, declared_aims, settings_in
from lifecycle.stages.hardware.bios_settings import saved
from lifecycle.stages.hardware.bmc.bios import Bios
from lifecycle.stages.hardware.bmc.registry import Rule
from lifecycle.stages.hardware.bmc.values import as_text

_NO_REGISTRY = (
    "the BMC gives no attribute registry, so what else this changes shows only afterwards, and fails the wave"
)


def snapshot(bios: Bios, work: Document, declared: Document, left: Attributes, *, is_reachable: bool) -> Snapshot:
    """`declared` has all of the node's settings, since a change must not force away one that is in sync.

    `left` has the values that our changes last gave to attributes.
    """
    taken = Snapshot()
    for name, resource in settings_in(work).items():
        try:
            attributes = aim_of({(BIOS, name): resource}, bios).now
        except TargetError as error:
            taken.refused[BIOS, name] = str(error)
        else:
            taken.resources[BIOS, name] = saved(name, attributes, bios, is_reachable=is_reachable)
    work = {address: work[address] for address in taken.resources}
    try:
        aim = aim_of(work, bios)
        wanted = _with_declared(aim, declared, bios)
        taken.instructions.update({(BIOS, name): {"also": it} for name, it in _given_back(work, wanted, bios).items()})
        whole = aim_of(
            {at: replace(it, payload=it.payload | taken.instructions.get(at, {})) for at, it in work.items()}, bios
        )
        obstacle = whole.obstacle(bios)
    except TargetError as error:
        obstacle = str(error)
    if obstacle:
        taken.refused.update(dict.fromkeys(work, obstacle))
        return taken
    for name, why in _contradictions(aim, wanted, declared, bios).items():
        taken.refused[BIOS, name] = why
    _add_side_effects(taken, aim, whole, bios, is_reachable=is_reachable)
    taken.notes.update({(BIOS, name): (note,) for name, note in _notes(aim, bios).items()})
    for name, edits in _edits_in_the_way(work, whole, bios, left).items():
        taken.overwrites[BIOS, name] = edits
        taken.notes[BIOS, name] = (*taken.notes.get((BIOS, name), ()), f"overwrites {edits}, changed by hand")
    return taken


def _notes(aim: Aim, bios: Bios) -> dict[str, str]:
    if not bios.rules:
        return {aim.settings[name]: _NO_REGISTRY for name in aim.differing(bios)[:1]}
    unread = {name: None for name, rule in bios.rules.items() if rule.is_secret}
    names: dict[str, list[str]] = {}
    for name, each in bios.dependencies.forced(bios.current | unread, aim.now).items():
        if name in unread:
            names.setdefault(aim.settings[each.causes[0]], []).append(name)
    return {
        setting: f"also sets {', '.join(each)}, which cannot be read or put back" for setting, each in names.items()
    }


def _with_declared(aim: Aim, declared: Document, bios: Bios) -> Aim:
    """Raises TargetError if two declared settings disagree, also if one of them is in sync."""
    wanted = Aim()
    for name, attributes in declared_aims(declared, bios):
        wanted.add(name, attributes)
    return Aim(wanted.now | aim.now, settings=wanted.settings | aim.settings)


def _edits_in_the_way(work: Document, whole: Aim, bios: Bios, left: Attributes) -> dict[str, str]:
    """Returns, for each dropped setting, what going back forces away although no change of ours put it there."""
    forced, settings = bios.dependencies.forced(bios.current, whole.now), settings_in(work)
    # What the present values force was forced by a change to them, perhaps by an earlier release.
    present = {name: bios.current[name] for name in whole.now}
    standing = bios.dependencies.forced(bios.current | whole.now, present, whole_chains=True)
    edits: dict[str, list[str]] = {}
    for name in whole.changes_besides(bios):
        cause = whole.settings[forced[name].causes[0]]
        is_ours = bios.current[name] in (left.get(name), standing[name].value if name in standing else None)
        if "now" in settings[cause].payload and not is_ours:
            edits.setdefault(cause, []).append(describe((BIOS, name)))
    return {cause: ", ".join(names) for cause, names in edits.items()}


def _given_back(work: Document, wanted: Aim, bios: Bios) -> dict[str, Attributes]:
    """Returns, for each dropped setting, the earlier values of what it forced and nothing holds any longer."""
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
            free = (each for each in earlier if set(bios.dependencies.locked_by(each, result)) <= own)
            found[name] = {each: earlier[each] for each in free if result[each] == earlier[each]}
    return found


def _conflicts(changes: Attributes, wanted: Attributes, bios: Bios) -> dict[str, tuple[tuple[str, ...], str | None]]:
    """Returns the wanted attributes that these changes cannot give: the causes, and the forced value if it has one."""
    return {name: (locks, None) for name, locks in Aim(changes).stuck(bios).items()} | {
        name: (each.causes, as_text(each.value))
        for name, each in bios.dependencies.forced(bios.current, changes).items()
        if name in wanted and as_text(each.value) != as_text(wanted[name])
    }


def _contradictions(aim: Aim, wanted: Aim, declared: Document, bios: Bios) -> dict[str, str]:
    """Returns why settings are refused."""
    reasons: dict[tuple[str, str], list[str]] = {}
    differing, values = aim.differing(bios), bios.current | aim.now
    for name, (causes, forced) in _conflicts(aim.now, wanted.now, bios).items():
        because = " and ".join(f"{each}={as_text(values[each])}" for each in causes)
        why = f"{name} is read-only while {because}"
        if forced is not None:
            setting = wanted.settings[name]
            fields = declared[BIOS, setting].fields if (BIOS, setting) in declared else None
            asked = f"{setting}: {fields['value']}" if fields else f"putting back {setting}"
            why = f"{because} forces {name} to {forced}, which contradicts {asked}"
        reasons.setdefault((aim.settings[causes[0] if causes[0] in differing else name], causes[0]), []).append(why)
    found: dict[str, list[str]] = {}
    for (setting, cause), whys in reasons.items():
        choices = bios.rules.get(cause, Rule()).choices(bios.current[cause])
        others = [it for it in choices if not _conflicts(aim.now | {cause: it}, wanted.now | {cause: it}, bios)]
        advice = f". These values of {cause} allow it: {', '.join(others)}" if others else ""
        found.setdefault(setting, []).append("; ".join(whys) + advice)
    return {setting: ". ".join(each) for setting, each in found.items()}


def _add_side_effects(taken: Snapshot, aim: Aim, whole: Aim, bios: Bios, *, is_reachable: bool) -> None:
    """`whole` is `aim` with what dropped settings give back."""
    forced, result = (
        bios.dependencies.forced(bios.current, whole.now),
        bios.dependencies.result(bios.current, whole.now),
    )
    setting_of = whole.settings | {
        name: whole.settings[each.causes[0]] for name, each in forced.items() if name not in whole.now
    }
    earlier = {name: value for name, value in bios.current.items() if result[name] != value}
    for name in (each for each in earlier if each not in aim.now):
        address = BIOS, setting_of[name]
        taken.resources[BIOS, name] = saved(name, [name], bios, is_reachable=is_reachable)
        taken.side_effects.setdefault(address, {})[BIOS, name] = {"value": as_text(result[name])}
        taken.resources[address].payload["forced"][name] = [earlier[name], result[name]]
    # Going back can force attributes that this change leaves alone.
    for name, each in bios.dependencies.forced(result, earlier).items():
        if name not in earlier and each.value != bios.current[name]:
            taken.resources.setdefault((BIOS, name), saved(name, [name], bios, is_reachable=is_reachable))
            taken.also_disturbs.setdefault((BIOS, setting_of[each.causes[0]]), []).append((BIOS, name))
