"""Takes the snapshot that undoes a change of the GPU stack, and refuses the changes that must not be made."""

from dataclasses import replace

from lifecycle.kinds.packages.kind import side_effects
from lifecycle.node.gpu_stack.stack import driver_in
from lifecycle.sdk.document import Fields, Resource
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.imaging.packages.document import (
    IN_PLACE,
    NOT_LOADED,
    RUNNING,
    STACK,
    Status,
    installed_driver,
    loaded_driver,
    stack_fields,
)


def snapshot_of(status: Status, wanted: Resource) -> Snapshot:
    found, asked, stack = stack_fields(status, wanted), wanted.fields or {}, wanted.payload["stack"]
    is_in_place = all(found[name] == asked[name] for name in asked if name not in IN_PLACE) and "move" not in status
    # A change in place has no drain, so it must neither touch packages nor reboot.
    instructions = {"move": status.get("move"), "is_calm": is_in_place}
    payload = {
        "stack": stack,
        "at_boot": {name: status["at_boot"][name] for name in wanted.payload["at_boot"]},
        "pinned": status["pinned"],
        "earlier": status["members"],
        **instructions,
        "boot_id": status["boot_id"],
        "running": {name: found[name] for name in RUNNING if name in found},
    }
    fields = {name: found[name] for name in IN_PLACE} if is_in_place else _fields_after_reboot(status, wanted, found)
    snapshot = Snapshot({STACK: replace(wanted, fields=fields, payload=payload)}, instructions={STACK: instructions})
    for address, effect in side_effects(status, status.get("effects", ())).items():
        snapshot.resources[address] = effect.before
        snapshot.side_effects.setdefault(STACK, {})[address] = effect.after
    loaded = loaded_driver(status, stack)
    if why := _refusal(status, wanted, is_in_place):
        snapshot.refused[STACK] = why
    elif "move" not in status and loaded not in (NOT_LOADED, stack["driver"]):
        snapshot.irreversible[STACK] = f"the loaded driver, {loaded}, is no longer installed"
    if is_in_place and status.get("no_driver_after_reboot"):
        snapshot.notes[STACK] = (f"do not reboot it: {status['no_driver_after_reboot']}",)
    return snapshot


def _fields_after_reboot(status: Status, wanted: Resource, found: Fields) -> Fields:
    """Returns what a rollback must end with: what ran before runs again, at the version that was installed."""
    installed = installed_driver(status, wanted.payload["stack"])
    fields = {name: value for name, value in found.items() if name not in RUNNING}
    if driver_in(installed) != installed:
        return fields
    ran = {"loaded driver": status["driver"], "fabric manager": status["fabric_manager"]}
    fields |= {name: installed for name, version in ran.items() if version and name in found}
    # A module that was loaded by hand is gone after the reboot.
    if "peer memory" in found and status["peer_memory"] and status["at_boot"]["peer_memory"]:
        fields["peer memory"] = found["peer memory"]
    return fields


def _refusal(status: Status, wanted: Resource, is_in_place: bool) -> str | None:
    if not status["has_gpus"] and not status["driver"] and not is_in_place:
        return "the node has no NVIDIA GPU, so no driver would load; leave it out of `nodes`"
    if status["driver"] and installed_driver(status, wanted.payload["stack"]) == "none":
        return f"the loaded driver, {status['driver']}, is from no package, so it cannot be saved; uninstall it first"
    if status["fabric_manager"] and "move" in status and "fabric_manager" not in wanted.payload["at_boot"]:
        return "the node runs Fabric Manager, which has to move with the driver; add `fabric_manager` to the stack"
    if status.get("no_driver_after_reboot") and not is_in_place:
        return f"a reboot would load no driver: {status['no_driver_after_reboot']}"
    return status.get("refused")
