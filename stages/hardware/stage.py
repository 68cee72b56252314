"""From hardware.yaml to what each server must have."""

from lifecycle.engine.document import Document, Fields, Resource
from lifecycle.engine.stage import Behaviour, Inputs, later
from lifecycle.names import fold
from lifecycle.stages.hardware.model import HardwareFile, Profile, profile_names


def desired(inputs: Inputs) -> dict[str, Document]:
    site = inputs.site
    documents = {name: _document(profile) for name, profile in site.configs["hardware"].profiles.items()}
    names = profile_names(site)
    for profile in documents:
        if without := [node for node, name in names.items() if name == profile and not site.nodes[node].bmc]:
            cause = f"{fold(without)} cannot be validated without a BMC"
            site.sources["hardware"].report(("profiles", profile, "nodes"), cause, "Add `bmc` in site.yaml.")
    return {node: documents[name] for node, name in names.items()}


def _document(profile: Profile) -> Document:
    parts: dict[str, Fields] = {
        "system": {"model": profile.model, "bios_version": profile.bios_version, "health": "OK"},
        "cpus": {"count": profile.cpus},
        "memory": {"gib": profile.memory_gib},
        "gpus": {"count": profile.gpus, "model": profile.gpu_model},
    }
    declared = {
        part: {name: value for name, value in each.items() if value is not None} for part, each in parts.items()
    }
    return {("server", part): Resource(fields, writable=False) for part, fields in declared.items() if fields}


BEHAVIOUR = Behaviour(
    HardwareFile,
    desired,
    owner=later("lifecycle.stages.hardware.owner:HardwareOwner"),
    profiles=profile_names,
    traits=later("lifecycle.stages.hardware.traits:hardware_traits"),
    facts=later("lifecycle.stages.hardware.facts:hardware_facts"),
)
