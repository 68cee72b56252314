"""Predicts from the attribute registry how a restore changes attributes that the snapshots do not hold."""

import contextlib
from dataclasses import replace

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document
from lifecycle.sdk.snapshot import RestoreEffects
from lifecycle.stages.hardware.addresses import BIOS
from lifecycle.stages.hardware.bios.settings import snapshot_setting
from lifecycle.stages.hardware.bios.target_values import (
    Attributes,
    TargetValues,
    declared_attributes,
    settings_in,
    target_values_of,
)
from lifecycle.stages.hardware.bmc.translation import Bios, translate
from lifecycle.stages.hardware.bmc.values import as_text


def effects(bios: Bios, snapshots: Document, declared: Document) -> RestoreEffects:
    """Returns the side effects of a restore. A declared attribute is named after its setting, as holds name it."""
    target, settings = target_values_of(snapshots, bios), settings_in(snapshots)
    forced, unsaved = bios.dependencies.forced(bios.current, target.now), _forced_and_not_saved(snapshots, target, bios)
    after = replace(bios, current=bios.dependencies.result(bios.current, target.now), pending={})
    names = {attribute: name for name, attributes in declared_attributes(declared, bios) for attribute in attributes}
    found = RestoreEffects(not_put_back={(BIOS, name): as_text(value) for name, value in sorted(unsaved.items())})
    for attribute in (changed for changed in target.side_effects(bios) if changed not in unsaved):
        name, cause = names.get(attribute, attribute), target.settings[forced[attribute].causes[0]]
        attributes = [other for other in names if names[other] == name] or [attribute]
        # A forced attribute cannot be restored without the setting that forced it.
        for setting in (cause, *(other for other in settings[cause].payload.get("forced", ()) if other in settings)):
            found.overwrites_edits.setdefault((BIOS, setting), {})[BIOS, name] = snapshot_setting(
                name, attributes, after, is_reachable=False
            )
    return found


def _forced_and_not_saved(snapshots: Document, target: TargetValues, bios: Bios) -> Attributes:
    """Returns attributes that still have the value that a run of an earlier release forced, and did not save."""
    changes: Attributes = {}
    for name, resource in settings_in(snapshots).items():
        if resource.last_written and "now" in resource.payload and "forced" not in resource.payload:
            with contextlib.suppress(TargetError):  # A BIOS update has removed the value.
                changes |= translate(name, resource.last_written["value"], bios)
    before = bios.current | target.now
    forced = bios.dependencies.forced(before, changes, whole_chains=True)
    # An attribute that the earlier value forces to the same value cannot have changed.
    back = bios.dependencies.forced(before | changes, target.now, whole_chains=True)
    return {
        name: change.value
        for name, change in forced.items()
        if name not in target.now and bios.current[name] == change.value
        if name not in back or back[name].value != change.value
    }
