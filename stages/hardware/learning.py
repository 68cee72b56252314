"""Learns a profile from a node that is known to be good."""

import contextlib
from typing import Any

from pydantic import ValidationError

from lifecycle.access.bmc import Redfish, UnresponsiveError
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.sdk.document import Document
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Observation
from lifecycle.stages.hardware.addresses import FIRMWARE
from lifecycle.stages.hardware.bmc.aliases import ALIASES
from lifecycle.stages.hardware.bmc.bios import read_bios
from lifecycle.stages.hardware.bmc.translation import read_setting
from lifecycle.stages.hardware.bmc.volatile import is_status_value
from lifecycle.stages.hardware.facts import read_hardware
from lifecycle.stages.hardware.in_band import facts as in_band_facts
from lifecycle.stages.hardware.in_band import validation as in_band_validation
from lifecycle.stages.hardware.in_band.model import resources
from lifecycle.stages.hardware.in_band.reading import InBandReading
from lifecycle.stages.hardware.model import Profile
from lifecycle.stages.hardware.serials import SerialRecord
from lifecycle.stages.hardware.server import PartKind, Server
from lifecycle.stages.hardware.stage import bmc_resources
from lifecycle.stages.hardware.validation import validate_server

Learned = tuple[dict[str, Any], list[str]]


def learn(env: Environment, node: str, nodes: str, *, every_setting: bool) -> Learned:
    """Returns the profile's keys, and notes on what was left out. Raises LifecycleError if the node would fail it."""
    learned: Learned = env.call_in_zone_of(_learn_in_zone, node, nodes, every_setting)
    return learned


def _learn_in_zone(env: Environment, examples: list[str], nodes: str, every_setting: bool) -> dict[str, Learned]:
    return {node: _learn(env, node, nodes, every_setting) for node in examples}


def _learn(env: Environment, node: str, nodes: str, every_setting: bool) -> Learned:
    with env.connections.ssh.scanning():
        seen = read_hardware(env, [node])[node]
    if isinstance(seen.server, TargetError):
        raise LifecycleError(f"{node}: {seen.server}")
    keys, omissions = dict[str, Any](nodes=nodes), []
    if server := seen.server:
        keys |= _of_server(server) | _without_empty(bios=_settings(env, node, every_setting))
        omissions += [f"{kind}: {why}" for kind, why in server.gaps.items()]
    if isinstance(seen.in_band, InBandReading):
        if problem := in_band_facts.problem_of(seen.in_band):
            raise LifecycleError(f"cannot learn from {node}, because it is faulty: {problem}")
        keys |= _without_empty(in_band=in_band_facts.learn(seen.in_band))
    else:
        omissions.append(f"in_band: {seen.in_band or 'it is powered off'}")
    if len(keys) == 1:
        raise LifecycleError(
            f"nothing can be learned from {node}. {'; '.join(omissions) or 'It has no BMC and no GPUs.'}"
        )
    omissions += _drop_invalid_values(keys)
    profile = Profile.model_validate(keys)
    if server:
        wanted: Document = bmc_resources(profile)
        omissions += _require_no_faults(node, validate_server(wanted, server, SerialRecord()))
    if profile.in_band and isinstance(seen.in_band, InBandReading):
        wanted = resources(profile.in_band, profile.gpus)
        omissions += _require_no_faults(node, in_band_validation.observe(wanted, seen.in_band, {}))
    return keys, omissions


def _drop_invalid_values(keys: dict[str, Any]) -> list[str]:
    """Removes values that no profile can hold, such as text with a control character. Returns a note on each."""
    dropped = []
    while True:
        try:
            Profile.model_validate(keys)
        except ValidationError as error:
            holder, path = keys, [str(error.errors()[0]["loc"][0])]
            for name in error.errors()[0]["loc"][1:]:
                if isinstance(inner := holder[path[-1]], dict) and name in inner:
                    holder, path = inner, [*path, str(name)]
            dropped.append(f"{' '.join(path)}: {holder.pop(path[-1])!r} cannot be written in a profile")
        else:
            return dropped


def _require_no_faults(node: str, observation: Observation) -> list[str]:
    """Raises LifecycleError if the node has faults. Otherwise returns a note on each unreadable resource."""
    if faults := [fault.as_text(address) for address, found in observation.faults.items() for fault in found]:
        raise LifecycleError(f"cannot learn from {node}, because it is faulty: {'; '.join(faults)}")
    return [f"{' '.join(address)} will be unknown: {why}" for address, why in observation.unreadable.items()]


def _without_empty(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, {})}


def _of_server(server: Server) -> dict[str, Any]:
    def shared(kind: PartKind, name: str) -> Any:
        values = {getattr(part, name) for part in server.parts.get(kind, ())}
        return values.pop() if len(values) == 1 and kind not in server.gaps else None

    def parts(kind: PartKind, *names: str, **more: Any) -> dict[str, Any] | None:
        if not server.parts.get(kind) or kind in server.gaps:
            return None
        return _without_empty(count=len(server.parts[kind]), **{name: shared(kind, name) for name in names}, **more)

    gpus = None if "gpus" in server.gaps else server.parts.get("gpus")
    return _without_empty(
        model=server.model,
        cpus=server.cpus,
        cpu_model=shared("cpus", "model"),
        memory_gib=server.memory_gib,
        # Equivalent DIMMs and drives come from several makers, so their models are not learned.
        dimms=parts("dimms", "gib", slots=[part.slot for part in server.parts.get("dimms", ())]),
        gpus=None if gpus is None else len(gpus),
        gpu_model=shared("gpus", "model"),
        nics=parts("nics", "model"),
        drives=parts("drives", "gib"),
        power_supplies=parts("power_supplies", redundant=server.power_redundancy == "OK" or None),
        bios_version=server.bios_version,
        **{FIRMWARE: {name: version for name, version in (server.firmware or {}).items() if name != "BIOS"}},
    )


def _settings(env: Environment, node: str, every_setting: bool) -> dict[str, str]:
    def read(_: str, redfish: Redfish) -> dict[str, str]:
        bios, found = read_bios(redfish), {}
        attributes = bios.current
        for name in (
            (attribute for attribute in attributes if not is_status_value(attribute, bios))
            if every_setting
            else ALIASES
        ):
            with contextlib.suppress(TargetError):
                value = read_setting(name, attributes)
                if value.strip() and value.isprintable() and (every_setting or value in ALIASES[name]):
                    found[name] = value
        return found

    found = env.connections.bmcs.each([node], read)[node]
    if isinstance(found, TargetError) and (every_setting or isinstance(found, UnresponsiveError)):
        raise LifecycleError(f"{node}: {found}")
    return {} if isinstance(found, TargetError) else found
