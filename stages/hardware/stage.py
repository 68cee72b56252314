"""The hardware stage: its desired documents and its hooks."""

from collections.abc import Sequence
from typing import Any

from lifecycle.names import fold
from lifecycle.sdk.document import Disruption, Document, Resource
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.stage import Check, CheckScope, Finding, Inputs, StageCode, Swap, Traits
from lifecycle.stages.hardware.addresses import BIOS, FIRMWARE, NAME, SERIALS, SERVER, SYSTEM
from lifecycle.stages.hardware.in_band.model import resources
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
    """Returns what each node must have, according to its profile."""
    site, names = inputs.site, profile_names(inputs.site)
    documents: dict[tuple[str, bool], Document] = {}
    for name, profile in site.configs[NAME].profiles.items():
        in_band = resources(profile.in_band, profile.gpus, tracks_serials=profile.serials) if profile.in_band else {}
        documents[name, True], documents[name, False] = bmc_resources(profile) | in_band, in_band
        may_lack_bmc = (profile.in_band or (profile.acceptance and profile.gpus is None)) and (
            profile.model_fields_set <= _WITHOUT_BMC
        )
        without = [node for node in names if names[node] == name and not site.nodes[node].bmc]
        if without and not may_lack_bmc:
            advice = "Add `bmc` in site.yaml, or give the profile only `gpus`, `serials`, `in_band` and `acceptance`."
            cause = f"{fold(without)} cannot be validated without a BMC"
            site.sources[NAME].report(("profiles", name, "nodes"), cause, advice)
    return {node: documents[name, bool(site.nodes[node].bmc)] for node, name in names.items()}


def bmc_resources(profile: Profile) -> Document:
    """Returns the profile's resources that are read or changed through the BMC."""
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
    """Returns a read-only resource, or None if the profile states nothing for it. `rules` apply to each part."""
    fields, rules = ({name: value for name, value in values.items() if value is not None} for values in (fields, rules))
    return Resource(fields, rules, writable=False) if fields or rules else None


# These hooks import their code when they are called, so that `validate` loads no device library.


def _owner(env: Environment) -> Owner:
    from lifecycle.stages.hardware.owner import HardwareOwner

    return HardwareOwner(env)


def _acceptance(env: Environment, scope: CheckScope) -> list[Finding]:
    from lifecycle.stages.hardware.acceptance.run import run_tests

    names, profiles = profile_names(env.site), env.site.configs[NAME].profiles
    return run_tests(env, {node: profiles[names[node]].acceptance for node in scope.targets}, names)


def _traits(env: Environment, nodes: Sequence[str]) -> dict[str, Traits]:
    from lifecycle.stages.hardware.traits import hardware_traits

    return hardware_traits(env, nodes)


def _facts(env: Environment, nodes: Sequence[str]) -> dict[str, tuple[dict[str, Any], str | None]]:
    from lifecycle.stages.hardware.facts import hardware_facts

    return hardware_facts(env, nodes)


def _swap(env: Environment, node: str) -> Swap:
    from lifecycle.stages.hardware.serials import swap_of

    return swap_of(env, node)


BEHAVIOUR = StageCode(
    HardwareFile,
    desired,
    owner=_owner,
    checks=(Check("acceptance", _acceptance, on_request=nodes_with_tests, longest_seconds=longest_acceptance),),
    profiles=profile_names,
    traits=_traits,
    facts=_facts,
    fact_columns=("model", "serial", "bios_version", "cpus", "memory_gib", "gpus", "gpu_driver", "health", "power"),
    swap=_swap,
)
