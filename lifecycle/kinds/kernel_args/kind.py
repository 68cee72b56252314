"""Kernel arguments as resources. NAME is the boot loader's setting. NAME/running is the live one, and reboots."""

import hashlib
from collections.abc import Iterable
from typing import Any, ClassVar

from lifecycle.kinds.kernel_args.declared import DECLARATION
from lifecycle.kinds.kernel_args.drop_in import is_generated, needs_quotes
from lifecycle.kinds.kernel_args.resource import NAME, PROTECTED, argument_text
from lifecycle.node.boot.trial import GRUB_MENU
from lifecycle.node.kernel_args.read import (
    kernel_argument_file,
    kernel_argument_name,
    kernel_arguments_in,
    read_kernel_args,
)
from lifecycle.node.kernel_args.write import write_kernel_args
from lifecycle.sdk.document import REBOOTS, Document, Fields, Resource
from lifecycle.sdk.kind import Kind, Probe, Reading, ResourceSnapshot, Writer

_NO_LOADER = {
    "image": "this node boots from an entry that imaging writes, where a bad argument could not be undone",
    None: "this node was not started by a boot loader that we know: GRUB, with update-grub or grubby",
}
TRIED_ONCE = "trial boot: if it fails, the next boot is as the node runs now"
_UNKNOWN = "(unknown)"


def _named(name: str, words: Iterable[str]) -> list[str]:
    return [word for word in words if kernel_argument_name(word) == name]


def _own(part: str, reading: Reading) -> str:
    return argument_text(_named(reading["name"], reading[part])) if part in reading else _UNKNOWN


def _unapplied(reading: Reading) -> list[str]:
    """Returns the other arguments that update-grub would change too, and that no rollback could put back."""
    names = map(kernel_argument_name, (*reading["at_boot"], *reading["configured"]))
    return [
        name
        for name in dict.fromkeys(names)
        if name not in reading["managed"]
        and not (PROTECTED.fullmatch(name) or name.startswith("$"))
        and _named(name, reading["at_boot"]) != _named(name, reading["configured"])
    ]


def _refusal(wanted: Resource, reading: Reading) -> str | None:
    if reading["loader"] in _NO_LOADER:
        return _NO_LOADER[reading["loader"]]
    if reading["is_read_only"]:
        return "/boot is mounted read-only"
    if wanted.payload.get("declared") and wanted.payload["trial"] and reading["no_trial"]:
        return (
            f"a bad argument could not be undone, since {reading['no_trial']}; "
            "if you can reach the node's console, set `trial_boot: false`"
        )
    if reading["loader"] == "grubby":
        earlier = (word for line in reading["entries"].values() for word in kernel_arguments_in(line))
        words = (*wanted.payload.get("words", ()), *_named(reading["name"], earlier))
        quoted = next(filter(needs_quotes, words), None)
        return quoted and f"{quoted!r} needs quotes, which grubby does not keep"
    names = ", ".join(_unapplied(reading))
    return f"grub.cfg and /etc/default/grub disagree on {names}; settle that, and run update-grub" if names else None


def _is_edited(reading: Reading) -> bool:
    return reading["drop_in"] is not None and not is_generated(reading["name"], reading["drop_in"])


def _changes_by_others(wanted: Resource, reading: Reading) -> Fields:
    """Returns further fields for what writing `wanted` would overwrite or carry along, besides the argument."""
    payload, name, fields = wanted.payload, reading["name"], {}
    if "drop_in" in payload and _is_edited(reading) and reading["drop_in"] != payload["drop_in"]:
        digest = hashlib.sha256(reading["drop_in"].encode()).hexdigest()
        fields["drop_in"] = f"{kernel_argument_file(name)} is edited ({digest[:8]})"
    is_snapshot = "unpinned" in payload
    if is_snapshot and reading["loader"] == "grub" and (names := _unapplied(reading)):
        fields["other_arguments"] = f"grub.cfg and /etc/default/grub disagree on {', '.join(names)}"
    if reading["loader"] == "grubby":
        # A change gives all entries the default one's words.
        for kernel, before in payload.get("entries", {}).items():
            words = _named(name, kernel_arguments_in(reading["entries"].get(kernel, "")))
            if kernel in reading["entries"] and words not in (before, _named(name, reading["at_boot"])):
                fields[kernel] = argument_text(words)
    return fields


def _at_boot(wanted: str, reading: Reading) -> str:
    """Returns the value at boot. GRUB's menu decides the next boot, and its config those after a kernel upgrade."""
    in_menu, configured = _own("at_boot", reading), _own("configured", reading)
    if reading.get("has_fallback"):
        return f"{in_menu} (on trial)"
    if configured in (wanted, in_menu):
        return in_menu
    return configured if in_menu == wanted else f"{in_menu} (configured: {configured})"


def is_trial(work: Document) -> bool:
    """Returns whether the reboot for `work` is a trial boot of its kernel arguments."""
    return any(
        REBOOTS in resource.triggers and resource.payload.get("trial") for resource in KIND.resources_in(work).values()
    )


class KernelArgs(Kind):
    name = NAME
    declaration = DECLARATION
    probe = Probe(read_kernel_args)
    tasks: ClassVar = {45: Writer("Set the kernel's arguments", write_kernel_args)}

    def scan_request(self, wanted: Resource) -> bool:
        """Returns whether the probe must read every grubby entry, and not only the default one."""
        return bool(wanted.payload.get("entries"))

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        assert wanted.fields
        part = "running" if "running" in wanted.fields else "at_boot"
        is_pinned, is_on_trial = reading["drop_in"] is not None, part == "at_boot" and reading.get("has_fallback")
        is_as_configured = _own(part, reading) == _own("configured", reading) and not is_on_trial
        # Without our drop-in the distribution decides the value again, so any value is right.
        if wanted.payload.get("unpinned") and not is_pinned and is_as_configured:
            return wanted.fields
        if part == "running":
            fields: Fields = {part: _own(part, reading)}
        else:
            pinned = is_pinned if reading["loader"] == "grub" else wanted.fields["pinned"]
            fields = {part: _at_boot(wanted.fields[part], reading), "pinned": pinned}
        return fields | _changes_by_others(wanted, reading)

    def is_damaged(self, reading: Reading) -> bool:
        return bool(reading.get("has_fallback")) and not _is_edited(reading) and not _unapplied(reading)

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        """Returns the value in GRUB's config, since a rollback writes the menu from that and reboots."""
        assert wanted.fields
        if refusal := _refusal(wanted, reading):
            return ResourceSnapshot(Resource(None), refused=refusal)
        name, value = reading["name"], _own("configured", reading)
        is_pinned = reading["drop_in"] is not None
        payload: dict[str, Any] = {"unpinned": reading["loader"] == "grub" and not is_pinned}
        payload["drop_in"] = reading["drop_in"]
        if "running" in wanted.fields:
            before = Resource({"running": value}, payload | {"trial": not reading["no_trial"]})
            return ResourceSnapshot(before, notes=(TRIED_ONCE if wanted.payload.get("trial") else "no trial boot",))
        entries = {
            kernel: _named(name, kernel_arguments_in(line)) for kernel, line in reading.get("entries", {}).items()
        }
        payload |= {"words": _named(name, reading["configured"]), "entries": entries}
        note = f"writes {GRUB_MENU} anew" if reading["loader"] == "grub" else "changes every boot entry"
        return ResourceSnapshot(Resource({"at_boot": value, "pinned": is_pinned}, payload), notes=(note,))

    def variables(self, work: Document) -> dict[str, Any]:
        arguments = [
            {"name": key, "file": kernel_argument_file(key), "entries": None} | resource.payload
            for key, resource in self.resources_in(work).items()
            if "/" not in key
        ]
        return {"arguments": arguments, "trial": is_trial(work)} if arguments or is_trial(work) else {}


KIND = KernelArgs()
