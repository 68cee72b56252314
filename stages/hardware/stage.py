"""From hardware.yaml to what each server must have."""

from pathlib import Path
from typing import Any

from lifecycle.names import fold
from lifecycle.sdk.document import Disruption, Document, Resource
from lifecycle.sdk.stage import Behaviour, Check, Inputs, Stage, later
from lifecycle.stages.hardware.addresses import BIOS, FIRMWARE, NAME, SERIALS, SERVER, SYSTEM
from lifecycle.stages.hardware.inside.model import resources
from lifecycle.stages.hardware.model import (
    Dimms,
    Drives,
    HardwareFile,
    Parts,
    Profile,
    longest_acceptance,
    nodes_with_tests,
    profile_names,
)

_WITHOUT_BMC = {"nodes", "gpus", "serials", "in_band", "acceptance"}


def desired(inputs: Inputs) -> dict[str, Document]:
    site, names = inputs.site, profile_names(inputs.site)
    documents: dict[tuple[str, bool], Document] = {}
    for name, profile in site.configs[NAME].profiles.items():
        inside = resources(profile.in_band, profile.gpus, tracks_serials=profile.serials) if profile.in_band else {}
        documents[name, True], documents[name, False] = through_bmc(profile) | inside, inside
        may_lack_one = (profile.in_band or (profile.acceptance and profile.gpus is None)) and (
            profile.model_fields_set <= _WITHOUT_BMC
        )
        if not may_lack_one and (without := [n for n, its in names.items() if its == name and not site.nodes[n].bmc]):
            advice = "Add `bmc` in site.yaml, or keep only `gpus`, `in_band` and `acceptance` in the profile."
            cause = f"{fold(without)} cannot be validated without a BMC"
            site.sources[NAME].report(("profiles", name, "nodes"), cause, advice)
    return {node: documents[name, bool(site.nodes[node].bmc)] for node, name in names.items()}


def through_bmc(profile: Profile) -> Document:
    dimms, supplies = profile.dimms or Dimms(), profile.power_supplies
    drives, nics = profile.drives or Drives(), profile.nics or Parts()
    system = {"model": profile.model, "bios_version": profile.bios_version, "health": "OK"}
    validated = {
        SYSTEM: _validated(system, silent_bmc=profile.silent_bmc),
        (SERVER, "cpus"): _validated({"count": profile.cpus}, model=profile.cpu_model),
        (SERVER, "memory"): _validated(
            {"gib": profile.memory_gib, "dimms": len(set(dimms.slots)) if dimms.slots else dimms.count},
            model=dimms.model,
            gib=dimms.gib,
            slots=dimms.slots,
        ),
        (SERVER, "gpus"): _validated({"count": profile.gpus}, model=profile.gpu_model),
        (SERVER, "nics"): _validated({"count": nics.count}, model=nics.model),
        (SERVER, "drives"): _validated({"count": drives.count}, model=drives.model, gib=drives.gib),
        (SERVER, "power_supplies"): supplies
        and _validated(
            {"count": supplies.count, "redundancy": "OK" if supplies.redundant else None}, model=supplies.model
        ),
        SERIALS: _validated({"swapped": "nothing" if profile.serials else None}),
        **{(FIRMWARE, name): _validated({"version": version}) for name, version in profile.firmware.items()},
    }
    settings = {
        (BIOS, name): Resource(
            {"value": value, "after_reboot": value},
            disruption=Disruption.REBOOT,
            updatable_in_place=("after_reboot",),
            claims=(f"bios:{name}",),
        )
        for name, value in profile.bios.items()
    }
    return {address: resource for address, resource in validated.items() if resource} | settings


def _validated(fields: dict[str, Any], **rules: Any) -> Resource | None:
    """`rules` are for each single part. None if the profile says nothing of them."""
    fields, rules = ({name: value for name, value in each.items() if value is not None} for each in (fields, rules))
    return Resource(fields, rules, writable=False) if fields or rules else None


BEHAVIOUR = Behaviour(
    HardwareFile,
    desired,
    owner=later("lifecycle.stages.hardware.owner:HardwareOwner"),
    checks=(
        Check(
            "acceptance",
            later("lifecycle.stages.hardware.checks:acceptance"),
            on_request=nodes_with_tests,
            longest_seconds=longest_acceptance,
        ),
    ),
    profiles=profile_names,
    traits=later("lifecycle.stages.hardware.traits:hardware_traits"),
    facts=later("lifecycle.stages.hardware.facts:hardware_facts"),
    fact_columns=("model", "serial", "bios_version", "cpus", "memory_gib", "gpus", "gpu_driver", "health", "power"),
    swap=later("lifecycle.stages.hardware.serials:swap_of"),
)
STAGE = Stage.from_folder(Path(__file__).parent, BEHAVIOUR)
