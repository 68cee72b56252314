"""Kernel parameters as resources."""

import base64
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Annotated, Any, ClassVar

from lifecycle.node.sysctl.read import (
    ACCEPT_REDIRECTS,
    SYSCTL_FOLDERS,
    read_sysctl,
    sysctl_boot_file,
    sysctl_counterpart,
    sysctl_path,
    sysctl_settings,
)
from lifecycle.node.sysctl.write import write_sysctl
from lifecycle.sdk.document import Address, Document, Fields, Resource
from lifecycle.sdk.kind import (
    BuildInputs,
    Declaration,
    Entry,
    Kind,
    Probe,
    Reading,
    ResourceSnapshot,
    RevertScope,
    Settings,
    SideEffect,
    Writer,
)
from lifecycle.site.fields import Line, matching

# The values at which the kernel locks these until the next boot.
_ONE_WAY = {
    "kernel.modules_disabled": "1",
    "kernel.kexec_load_disabled": "1",
    "kernel.unprivileged_bpf_disabled": "1",
    "kernel.yama.ptrace_scope": "3",
}

ParameterName = Annotated[
    str,
    matching(r"[\w-]+(\.[\w@:-]+(/[\w@:-]+)*)+", "a kernel parameter", "Write it with dots, like net.ipv4.tcp_ecn."),
]


class SysctlEntry(Entry):
    value: Line

    @classmethod
    def from_text(cls, text: str) -> Any:
        return {"value": text}


def sysctl_resource(key: str, value: str) -> Resource:
    """Returns the resource for a parameter that has this value, now and at boot."""
    normal = " ".join(value.split())
    claims = (f"sysctl:{key}", f"file:{sysctl_boot_file(key)}")
    return Resource({"value": normal, "at_boot": normal}, {"declared": True}, claims=claims)


def _saved_value(reading: Reading) -> str | None:
    return dict(sysctl_settings(reading["text"] or "")).get(reading["key"])


def _other_lines(reading: Reading) -> list[str]:
    """Returns what somebody has added to our boot file."""
    lines = (reading["text"] or "").encode(errors="surrogateescape").decode(errors="replace").splitlines()
    return [line for line in lines if line.strip() and reading["key"] not in dict(sysctl_settings(line))]


def _changed_with(key: str, wanted: Resource, reading: Reading) -> dict[Address, SideEffect]:
    """Returns the other parameters that the kernel changes when this one gets its new value."""
    value, effects = (wanted.fields or {}).get("value"), {}
    for other, before in reading["linked"].items():
        by_kernel = "1" if other == ACCEPT_REDIRECTS and value == "0" else "0"
        if (after := wanted.payload.get("afterwards", {}).get(other, by_kernel)) != before:
            effects[Sysctl.name, other] = SideEffect(Resource({"value": before}, {"live_only": True}), {"value": after})
    return effects


def _later_setting(key: str, reading: Reading, work: Document) -> tuple[str, str | None] | None:
    """Returns the file that will override ours at boot once `work` is done, with its value. None if none will."""
    later, own = dict(reading["later"]), PurePosixPath(sysctl_boot_file(key)).name
    for (kind, name), resource in work.items():
        path = PurePosixPath(name)
        if kind != "files" or str(path.parent) not in SYSCTL_FOLDERS or path.suffix != ".conf" or path.name <= own:
            continue
        if resource.fields is None or "link" in resource.fields or "content" in resource.payload:
            hidden = SYSCTL_FOLDERS[SYSCTL_FOLDERS.index(str(path.parent)) :][: None if resource.fields else 1]
            later = {
                file: value
                for file, value in later.items()
                if file not in (f"{folder}/{path.name}" for folder in hidden)
            }
            text = base64.b64decode(resource.payload.get("content", "")).decode(errors="replace")
            if key in (settings := dict(sysctl_settings(text))):
                later[name] = settings[key]
    return max(
        later.items(), key=lambda item: (item[0] == "/etc/sysctl.conf", PurePosixPath(item[0]).name), default=None
    )


def _refusal(wanted: Fields, reading: Reading) -> str | None:
    key, value = reading["key"], reading["value"]
    if wanted.get("value", value) != value and value is not None:
        if not reading["is_writable"]:
            return f"{sysctl_path(key)} is read-only, or the login may not write it"
        if _ONE_WAY.get(key) == value:
            return f"the kernel keeps it at {value} until the next boot"
    return reading.get("cannot_save") if wanted.get("at_boot") != _saved_value(reading) else None


def _build(key: str, settings: Settings, _: BuildInputs) -> Document:
    return {(Sysctl.name, key): sysctl_resource(key, **settings)}


class Sysctl(Kind):
    name = "sysctl"
    declaration = Declaration(ParameterName, SysctlEntry, _build)
    probe = Probe(read_sysctl)
    tasks: ClassVar = {50: Writer("Set kernel parameters", write_sysctl)}
    lock_out_keys = ("net.ipv[46].conf.*", "net.ipv4.ip_forward", "net.bridge.*", "net.netfilter.*")

    def revert_scope(self, work: Document) -> RevertScope:
        keys = self.affected_keys(work)
        linked = [key for resource in self.resources_in(work).values() for key in resource.payload.get("linked", ())]
        return RevertScope(files=list(map(sysctl_boot_file, keys)), values=list(map(sysctl_path, (*keys, *linked))))

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        value, at_boot = reading["value"], _saved_value(reading)
        if wanted.payload.get("live_only"):
            return {"value": value}
        if value is None:
            # If a parameter is gone with its module or interface, only its boot file can be restored.
            if not wanted.fields or "at_boot" in wanted.fields:
                return None
            value = wanted.fields["value"]
        if wanted.payload.get("declared") and at_boot is not None and reading["later"]:
            path, later = reading["later"][-1]
            at_boot = at_boot if later == at_boot else f"{'not set' if later is None else later} (from {path})"
        others = _other_lines(reading) if "text" in wanted.payload else None
        fields = {"value": value, "at_boot": at_boot, "other_lines": others or None}
        return {name: value for name, value in fields.items() if value is not None}

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        if wanted.payload.get("live_only"):
            return ResourceSnapshot(Resource(self.observed(wanted, reading), wanted.payload))
        key, asked = reading["key"], wanted.fields or {}
        linked = reading["linked"] | reading.get("exceptions", {})
        # As JSON, since the text need not be valid Unicode.
        before = Resource(None if asked.get("at_boot") else wanted.fields, {"text": json.dumps(reading["text"])})
        if not (fields := self.observed(before, reading)):
            return ResourceSnapshot(before, refused="this kernel has no such parameter")
        before = Resource(fields, before.payload | {"afterwards": linked})
        # Only scans report a later file. It must not prevent a rollback of our own.
        taken = ResourceSnapshot(before, refused=_refusal(asked, reading), instructions={"declared": False})
        if asked.get("value", fields["value"]) == fields["value"]:
            return taken
        is_one_way = _ONE_WAY.get(key) == asked["value"]
        return replace(
            taken,
            irreversible=f"the kernel keeps it at {asked['value']} until the next boot" if is_one_way else None,
            side_effects=_changed_with(key, wanted, reading),
            notes=("the kernel also sets it on every interface",) if "exceptions" in reading else (),
            instructions=taken.instructions | {"linked": list(linked)},
        )

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        refused = {}
        for key, resource in self.resources_in(work).items():
            later = resource.payload.get("declared") and _later_setting(key, readings[self.name, key], work)
            if later and later[1] != (resource.fields or {})["at_boot"]:
                what = "leaves it unset" if later[1] is None else f"sets it to {later[1]}"
                refused[self.name, key] = (
                    f"{later[0]} comes later at boot and {what}; take that line out, or manage the file under `files`"
                )
        return refused

    def variables(self, work: Document) -> list[dict[str, Any]]:
        parameters = [
            {
                "name": key,
                "path": sysctl_path(key),
                "value": resource.fields["value"],
                "at_boot": resource.fields.get("at_boot"),
                "boot_file": None if resource.payload.get("live_only") else sysctl_boot_file(key),
                "text": resource.payload.get("text"),
                "afterwards": {
                    sysctl_path(other): value
                    for other, value in resource.payload.get("afterwards", {}).items()
                    if (self.name, other) not in work or work[self.name, other].payload.get("live_only")
                },
                "is_zeroed_by_others": bool(sysctl_counterpart(key)) and resource.fields["value"] == "0",
            }
            for key, resource in self.resources_in(work).items()
            if resource.fields
        ]
        # What the kernel changes along with another parameter goes after that one.
        return sorted(
            parameters,
            key=lambda parameter: (
                parameter["is_zeroed_by_others"],
                ".conf." in parameter["name"],
                ".all." not in parameter["name"],
            ),
        )


KIND = Sysctl()
