"""Modules in the running kernel. Their files for the next boot are resources of the kind `files`.

The keys are NAME, NAME/blocked and NAME/OPTION. The last two reboot, and differ only while the module is loaded.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from lifecycle.kinds.kernel_args.kind import TRIED_ONCE
from lifecycle.kinds.modules.declared import DECLARATION
from lifecycle.kinds.modules.resource import MAY_UNLOAD, NAME, REBUILDS_INITRAMFS, plain_value
from lifecycle.node.boot.initramfs import EARLIER_INITRAMFS
from lifecycle.node.modules.read import NEXT_BOOT, module_config_file, module_loaded_with_file, read_modules
from lifecycle.node.modules.write import prepare_modules, write_modules
from lifecycle.sdk.document import REBOOTS, Address, Document, Fields, Resource
from lifecycle.sdk.kind import Kind, Probe, Reading, ResourceSnapshot, Writer
from lifecycle.sdk.snapshot import MissingPrerequisite
from lifecycle.units import MIB

_NEXT_BOOT = ("modules", NEXT_BOOT)
_UNFINISHED = {"next_boot": "a change is unfinished, or on trial"}
_NOT_SET = "(not set)"
_COMMON_OPTIONS = ("dyndbg", "async_probe")


def _running(option: str, reading: Reading) -> str:
    """Returns an option's live value. If the kernel does not show it, returns the value that modprobe passed."""
    return plain_value(reading["shown"].get(option, reading["given"].get(option, _NOT_SET)))


def _overridden(options: Mapping[str, str], reading: Reading) -> str | None:
    for option, (value, path) in reading["overrides"].items():
        if option in options and plain_value(value) != options[option]:
            return f"{path} sets {option}={value}"
    return None


def _observed_option(option: str, wanted: Resource, reading: Reading) -> Fields | None:
    assert wanted.fields
    running, payload = _running(option, reading), wanted.payload
    # A default can change with the driver, so it is enough that the module was loaded without the option.
    is_default = payload.get("default") and option not in reading["given"] and running != payload["undoing"]
    # An array is shown with all its elements, however few were given.
    is_equal = f"{running},".startswith(f"{wanted.fields['running']},")
    fields = wanted.fields if reading["state"] != "loaded" or is_default or is_equal else {"running": running}
    obstacle = _overridden(payload.get("options", {}), reading)
    return fields | {"overridden": obstacle} if obstacle else fields


def _conflicting_rule(wanted: Resource, reading: Reading) -> str | None:
    """Returns a rule in another file that would undo a declared load or block at the next boot."""
    if wanted.payload.get("blocked"):
        return reading["installed_by"] and f"{reading['installed_by']} has an `install` line that loads it"
    if reading["state"] == "built in" or "option" in wanted.payload:
        return None
    return reading["barred_by"] and f"{reading['barred_by']} keeps it from being loaded at boot"


def _refusal(wanted: Resource, reading: Reading) -> str | None:
    options, is_blocked = wanted.payload.get("options", {}), wanted.payload.get("blocked")
    if reading["state"] == "missing":
        return MissingPrerequisite("the running kernel has no such module; if a package brings it, apply that first")
    if reading["state"] == "built in":
        if is_blocked:
            return "it is built into the kernel, and cannot be blocked"
        return "it is built into the kernel; set its options as MODULE.OPTION under kernel_args" if options else None
    if unknown := [option for option in options if option not in (*reading["accepts"], *_COMMON_OPTIONS)]:
        return MissingPrerequisite(f"the module has no option {', '.join(unknown)}")
    if is_blocked and reading["drives"]:
        return f"it drives {', '.join(reading['drives'])}, so blocking it could make the node unreachable"
    if reading["in_fixed_initramfs"] and (options or is_blocked):
        return "it is in the initramfs that came with this node's image; configure it in the image"
    obstacle = _overridden(options, reading)
    return f"{obstacle}, and is read later than our file" if obstacle else _conflicting_rule(wanted, reading)


def _rebuilding(work: Document, next_boot: Reading) -> list[Address]:
    """Returns the changes that rebuild the initramfs."""
    files = [address for address, resource in work.items() if REBUILDS_INITRAMFS in resource.triggers]
    if not next_boot["tool"]:
        return []
    return files or (_rebooting(work)[:1] if next_boot["is_unfinished"] else [])


def _rebooting(work: Document) -> list[Address]:
    return [address for address, resource in work.items() if address[0] == KIND.name and REBOOTS in resource.triggers]


def asks_for_trial(work: Document) -> bool:
    """Returns whether the reboot for `work` should be a trial boot of its modules, if the node can do one."""
    return bool(KIND.variables(work).get("reboots"))


class Modules(Kind):
    name = NAME
    declaration = DECLARATION
    probe = Probe(read_modules)
    # Around the files, and before sysctl, whose parameters may come with a module.
    tasks: ClassVar = {
        29: Writer("Save the current setup of kernel modules", prepare_modules),
        40: Writer("Load and unload kernel modules", write_modules),
    }

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if "state" not in reading or (fields := self._in_kernel(wanted, reading)) is None:
            return None
        if wanted.payload.get("declared") and (obstacle := _conflicting_rule(wanted, reading)):
            fields = fields | {"overridden": obstacle}
        is_configured = any(wanted.payload.get(name) for name in ("option", "blocked", "unblock"))
        return fields | _UNFINISHED if is_configured and reading["is_unfinished"] else fields

    def is_damaged(self, reading: Reading) -> bool:
        return bool(reading.get("is_unfinished"))

    def _in_kernel(self, wanted: Resource, reading: Reading) -> Fields | None:
        state, payload = reading["state"], wanted.payload
        if payload.get("declared") and state in ("missing", "built in") and _refusal(wanted, reading):
            return None
        if "option" in payload:
            return _observed_option(payload["option"], wanted, reading)
        if payload.get("declared"):
            return {"loaded": state != "unloaded"}
        # A rollback only removes our files. Whether a boot then loads the module depends on the hardware.
        if payload.get("unload") and state == "loaded" and reading["has_boot_file"] and not reading["in_use"]:
            return {"loaded": True}
        if payload.get("unblock") and state == "unloaded" and reading["has_config_file"]:
            return {"loaded": False}
        return wanted.fields

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        if "state" not in reading:
            return ResourceSnapshot(Resource(None))
        payload, is_loaded = wanted.payload, reading["state"] != "unloaded"
        if not payload.get("declared"):
            return ResourceSnapshot(self._before_undo(wanted, reading))
        if option := payload.get("option"):
            before = self._option_before(option, payload["options"][option], reading)
        elif payload.get("blocked"):
            before = Resource({"loaded": is_loaded}, {"unblock": is_loaded})
        else:
            before = Resource({"loaded": is_loaded}, {"unload": not is_loaded})
        return ResourceSnapshot(before, refused=_refusal(wanted, reading))

    def _before_undo(self, wanted: Resource, reading: Reading) -> Resource:
        assert wanted.fields
        if option := wanted.payload.get("option"):
            return self._option_before(option, wanted.fields["running"], reading)
        is_loaded = reading["state"] == "loaded"
        return Resource({"loaded": is_loaded}, {"declared": True, "blocked": not is_loaded})

    def _option_before(self, option: str, undoing: str, reading: Reading) -> Resource:
        """Returns the value that a boot with the present config gives, since a rollback reboots."""
        if option in reading["configured"]:
            return Resource({"running": plain_value(reading["configured"][option])}, {"option": option})
        payload = {"option": option, "default": True, "undoing": undoing if option in reading["shown"] else None}
        return Resource({"running": _running(option, reading)}, payload)

    def also_disturbs(self, changing: Resource) -> list[Address]:
        """Returns the key for the next boot, so that the snapshot reads what `refusals` and `notes` need."""
        is_module = any(changing.payload.get(name) for name in ("option", "blocked", "unblock"))
        return [_NEXT_BOOT] if REBUILDS_INITRAMFS in changing.triggers or is_module else []

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        if not (next_boot := readings.get(_NEXT_BOOT)):
            return {}
        if next_boot["is_read_only"]:
            why = "the initramfs must be rebuilt, and /boot is mounted read-only"
        elif lacking := next_boot["room_lacking"]:
            why = f"/boot needs {math.ceil(lacking / MIB)} MiB more room for a new initramfs and the earlier one"
        else:
            return {}
        return dict.fromkeys(_rebuilding(work, next_boot), why)

    def notes(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, tuple[str, ...]]:
        if not (next_boot := readings.get(_NEXT_BOOT)):
            return {}
        files = ", ".join(next_boot["initramfs"])
        rebuild = f"rebuilds {files}; the earlier initramfs stays in {EARLIER_INITRAMFS}"
        trial = f"no trial boot, since {next_boot['no_trial']}" if next_boot["no_trial"] else TRIED_ONCE
        notes: dict[Address, tuple[str, ...]] = dict.fromkeys(_rebooting(work), (trial,))
        for address in _rebuilding(work, next_boot):
            notes[address] = (rebuild if files else "rebuilds every initramfs", *notes.get(address, ()))
        return notes

    def variables(self, work: Document) -> dict[str, Any]:
        def module(name: str) -> dict[str, str]:
            return {"name": name, "loaded_with_file": module_loaded_with_file(name)}

        before, after = module_config_file("*").split("*")
        configs = [path for (_, path), resource in work.items() if REBUILDS_INITRAMFS in resource.triggers]
        mine = {key: resource for key, resource in self.resources_in(work).items() if key != NEXT_BOOT}
        if not (configs or mine):
            return {}
        # What a reboot is about to clear away, such as nouveau, may keep a module from loading now.
        reboots = any(REBOOTS in resource.triggers for resource in work.values())
        whole = {} if reboots else {key: resource for key, resource in mine.items() if "/" not in key}
        return {
            "reboots": reboots,
            "reconfigured": [module(path.removeprefix(before).removesuffix(after)) for path in configs],
            "load": [module(key) for key, resource in whole.items() if resource.payload.get("declared")],
            "unload": [
                module(key)
                for key, resource in whole.items()
                if resource.payload.get("unload") and MAY_UNLOAD in resource.triggers
            ],
        }


KIND = Modules()
