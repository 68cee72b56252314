"""Works out from the attribute registry what restoring BIOS snapshots does to attributes that they lack."""

import contextlib
from dataclasses import replace

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document, RestoreEffects
from lifecycle.stages.hardware.addresses import BIOS
from lifecycle.stages.hardware.bios_aim import Aim, Attributes, aim_of, declared_aims, settings_in
from lifecycle.stages.hardware.bios_settings import saved
from lifecycle.stages.hardware.bmc.bios import Bios, translate
from lifecycle.stages.hardware.bmc.values import as_text


def effects(bios: Bios, snapshots: Document, declared: Document) -> RestoreEffects:
    """An attribute that `declared` has goes by the setting's name, as its holds do."""
    aim, settings = aim_of(snapshots, bios), settings_in(snapshots)
    forced, unsaved = bios.dependencies.forced(bios.current, aim.now), _forced_and_not_saved(snapshots, aim, bios)
    after = replace(bios, current=bios.dependencies.result(bios.current, aim.now), pending={})
    names = {each: name for name, attributes in declared_aims(declared, bios) for each in attributes}
    found = RestoreEffects(not_put_back={(BIOS, name): as_text(value) for name, value in sorted(unsaved.items())})
    for attribute in (each for each in aim.changes_besides(bios) if each not in unsaved):
        name, cause = names.get(attribute, attribute), aim.settings[forced[attribute].causes[0]]
        attributes = [each for each in names if names[each] == name] or [attribute]
        # What a setting forced cannot go back without it.
        for setting in (cause, *(each for each in settings[cause].payload.get("forced", ()) if each in settings)):
            found.overwrites.setdefault((BIOS, setting), {})[BIOS, name] = saved(
                name, attributes, after, is_reachable=False
            )
    return found


def _forced_and_not_saved(snapshots: Document, aim: Aim, bios: Bios) -> Attributes:
    """Returns the attributes that are still as a run of an earlier release forced them. It saved none of those."""
    changes: Attributes = {}
    for name, resource in settings_in(snapshots).items():
        if resource.as_left and "now" in resource.payload and "forced" not in resource.payload:
            with contextlib.suppress(TargetError):  # A BIOS update has taken the value away.
                changes |= translate(name, resource.as_left["value"], bios)
    before = bios.current | aim.now
    forced = bios.dependencies.forced(before, changes, whole_chains=True)
    # What the earlier value forces in the same way cannot have changed.
    back = bios.dependencies.forced(before | changes, aim.now, whole_chains=True)
    return {
        name: each.value
        for name, each in forced.items()
        if name not in aim.now and bios.current[name] == each.value
        if name not in back or back[name].value != each.value
    }
