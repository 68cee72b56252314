"""The GPUs' settings as resources. Each covers one setting on all GPUs of a node."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

from lifecycle.access.programs import Program
from lifecycle.kinds.gpus.known_models import models_like, why_no_model_fits
from lifecycle.kinds.gpus.wording import describe_values
from lifecycle.node.gpus.placement import why_mig_does_not_fit
from lifecycle.node.gpus.read import read_gpus
from lifecycle.node.gpus.values import GpuValues, current_gpu_values, gpu_has, gpus_have, value_for_gpu
from lifecycle.node.gpus.write import restore_gpus, write_gpus
from lifecycle.sdk.document import REBOOTS, Disruption, Document, Fields, Resource
from lifecycle.sdk.kind import DELEGATE_TO, Kind, Probe, Reading, ResourceSnapshot, Writer

NAME = "gpus"
_MEMORY_NOTE = "may also change DefMemPerGPU, so that a job fits on each instance"


def setting_resource(setting: str, desired: GpuValues, at_boot: GpuValues | None, **slurm: Any) -> Resource:
    """Returns the resource for one setting of a node's GPUs.

    For MIG, `slurm` has the `node`, its `gres` or None, and whether a scheduler `drains` it.
    """
    fields = {
        "value": describe_values(setting, desired),
        "at_boot": at_boot and describe_values(setting, at_boot),
        "gres": slurm.get("gres"),
    }
    return Resource(
        {name: value for name, value in fields.items() if value},
        {"setting": setting, "wishes": desired, "at_boot": at_boot, **slurm},
        triggers=(REBOOTS,) if setting == "ecc" else (),
        disruption=Disruption.DRAIN if setting == "mig" else Disruption.HARMLESS,
        updatable_in_place=("at_boot",),
        claims=(f"gpus:{setting}",),
    )


def gres_resource(controller: str, node: str, change: dict[str, str] | None) -> Resource:
    """Returns the resource for a node's line in the controller's slurm.conf.

    It belongs to the node, so it changes while only that node is drained.
    """
    return Resource(
        change,
        {DELEGATE_TO: controller, "node": node},
        disruption=Disruption.DRAIN,
        # A node that has been reinstalled registers with whole GPUs, which the controller then has to forget.
        follows=frozenset({NAME} if change else ()),
    )


class Gpus(Kind):
    name = NAME
    probe = Probe(read_gpus)
    tasks: ClassVar = {57: Writer("Set up GPUs", write_gpus)}

    def scan_request(self, wanted: Resource) -> Any:
        return wanted.payload.get("known_wishes")

    def is_damaged(self, reading: Reading) -> bool:
        """Returns whether a change stopped halfway: each GPU is as before or as asked, or one has no instances."""
        known, setting = reading.get("known_wishes"), reading.get("setting", "")
        if (
            not known
            or reading["edited_unit"]
            or any(gpus_have(setting, desired, reading["gpus"]) for desired in known)
        ):
            return False
        neither = [
            gpu
            for gpu in reading["gpus"]
            if not any(gpu_has(setting, value_for_gpu(desired, gpu), gpu) for desired in known)
        ]
        is_bare = setting == "mig" and not any(
            instance["compute_ids"] for gpu in neither for instance in gpu["instances"]
        )
        return not neither or (len(neither) == 1 and is_bare)

    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        if "setting" not in wanted.payload:
            return reading or None
        setting, gpus, at_boot = wanted.payload["setting"], reading["gpus"], reading["at_boot"]
        if setting == "ecc":
            at_boot = current_gpu_values("pending_ecc", gpus)
        # Spelled like the desired value, or else the last applied one, so that drift can be told from a pending change.
        met = [
            desired for desired in (wanted.payload["wishes"], at_boot) if desired and gpus_have(setting, desired, gpus)
        ]
        fields = {"value": describe_values(setting, met[0] if met else current_gpu_values(setting, gpus))}
        if at_boot:
            fields["at_boot"] = describe_values(setting, at_boot)
        if setting == "mig":
            if any(gpu["pending_mig"] != gpu["mig"] for gpu in gpus):
                fields["value"] += ", and another mode is pending"
            if (gres := _own_gres(wanted, reading)) or reading["devices"]:
                agrees = gres and reading["has_its_devices"]
                fields["gres"] = gres if agrees else f"{gres or 'whole GPUs'}, with other devices in gres.conf"
        return fields | _edit_of_unit(reading)

    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        payload = wanted.payload
        if "setting" not in payload:
            before = gres_resource(payload[DELEGATE_TO], payload["node"], reading or None)
            return ResourceSnapshot(
                replace(before, payload=before.payload | {"is_way_back": True}),
                notes=(f"also restarts slurmctld on {payload[DELEGATE_TO]}", _MEMORY_NOTE),
            )
        setting, found = payload["setting"], current_gpu_values(payload["setting"], reading["gpus"])
        slurm: dict[str, Any] = {name: payload[name] for name in ("node", "drains") if name in payload}
        if setting == "mig":
            slurm["gres"] = _own_gres(wanted, reading)
        # An ECC mode that was only pending is not restored: the reboot of a rollback would put it in force.
        before = setting_resource(setting, found, found if setting == "ecc" else reading["at_boot"], **slurm)
        known = {"known_wishes": [found, payload["wishes"]]}
        before = replace(
            before,
            fields=(before.fields or {}) | _edit_of_unit(reading),
            payload=before.payload | known | {"edited_unit": reading["edited_unit"]},
        )
        notes = tuple(_notes(payload, reading))
        return ResourceSnapshot(before, refused=_refusal(payload, reading), notes=notes, instructions=known)

    def variables(self, work: Document) -> dict[str, Any]:
        if not (mine := self.resources_in(work)):
            return {}
        lines = [resource for resource in mine.values() if DELEGATE_TO in resource.payload]
        return {
            "program": Program.of(restore_gpus).script(),
            "settings": {key: resource.payload for key, resource in mine.items() if "setting" in resource.payload},
            "gres": {resource.payload["node"]: resource.fields for resource in lines},
            # Slurm may not have accepted the earlier state either, and that must not fail a rollback.
            "must_be_accepted": not any("is_way_back" in resource.payload for resource in lines),
        }


def _edit_of_unit(reading: Reading) -> Fields:
    text = reading.get("edited_unit")
    return {"boot_unit": f"edited ({zlib.crc32(text.encode()):08x})"} if text else {}


def _notes(payload: dict[str, Any], reading: Reading) -> Iterator[str]:
    if payload["setting"] != "mig":
        return
    changing = [gpu for gpu in reading["gpus"] if not gpu_has("mig", value_for_gpu(payload["wishes"], gpu), gpu)]
    if any(gpu["mig"] != (value_for_gpu(payload["wishes"], gpu) is not None) for gpu in changing):
        yield "a GPU before Hopper is reset to change its MIG mode"
    if payload.get("gres") != reading["nodes"].get(payload["node"], {}).get("gres") or (
        changing and payload.get("gres")
    ):
        yield "also edits slurm.conf and gres.conf, and restarts slurmd"


def _own_gres(wanted: Resource, reading: Reading) -> Any:
    return reading["nodes"].get(wanted.payload["node"], {}).get("gres")


def _refusal(payload: dict[str, Any], reading: Reading) -> str | None:
    setting, desired, gpus = payload["setting"], payload["wishes"], reading["gpus"]
    if missing := [key for key in desired if key != "all" and int(key) >= len(gpus)]:
        return f"there is no GPU {min(missing, key=int)}; the node has {len(gpus)}"
    for gpu in gpus:
        if gpu_has(setting, desired_value := value_for_gpu(desired, gpu), gpu):
            continue
        which = f"GPU {gpu['index']} ({gpu['name']})"
        if gpu[setting] is None:
            return f"{which} does not support it"
        least, most = (limit if isinstance(limit, float) else None for limit in gpu["power_range"])
        if setting == "power_limit" and desired_value and not (least or 0) <= desired_value <= (most or 0):
            return f"{which} takes " + (
                f"{least or 0:g} to {most:g} W, not {desired_value:g} W" if most else "no power limit"
            )
        if setting == "mig" and (
            reason := _why_layout_does_not_fit(desired_value, gpu, reading["offers"][gpu["name"]])
        ):
            return f"the layout does not fit {which}: {reason}"
        # If the node is drained first, the check for processes comes after the drain.
        if setting == "mig" and gpu["processes"] and not payload["drains"]:
            return f"{which} has processes: {', '.join(gpu['processes'])}"
    return None


def _why_layout_does_not_fit(layout: Any, gpu: dict[str, Any], offers: dict[str, Any]) -> str | None:
    if not layout or "start" in layout[0]:
        return None
    profiles = [instance["profile"] for instance in layout]
    return why_mig_does_not_fit(profiles, offers) if offers else why_no_model_fits(models_like(gpu["name"]), profiles)


KIND = Gpus()
