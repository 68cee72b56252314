"""Writes down a profile that a known good node meets."""

import contextlib
from typing import Any

from pydantic import ValidationError

from lifecycle.access.bmc import Redfish, SilentBmcError
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.sdk.document import Document, Observation
from lifecycle.sdk.environment import Environment
from lifecycle.stages.hardware.addresses import FIRMWARE
from lifecycle.stages.hardware.bmc.aliases import ALIASES
from lifecycle.stages.hardware.bmc.bios import read_bios, reading
from lifecycle.stages.hardware.bmc.volatile import is_reading
from lifecycle.stages.hardware.facts import look_at
from lifecycle.stages.hardware.inside import facts as inside_facts
from lifecycle.stages.hardware.inside import judging as from_inside
from lifecycle.stages.hardware.inside.model import resources
from lifecycle.stages.hardware.inside.reading import Inside
from lifecycle.stages.hardware.judging import judge
from lifecycle.stages.hardware.model import Profile
from lifecycle.stages.hardware.server import PartKind, Server
from lifecycle.stages.hardware.stage import through_bmc

Learned = tuple[dict[str, Any], list[str]]


def learn(env: Environment, node: str, nodes: str, *, every_setting: bool) -> Learned:
    """The profile's keys, and what it lacks and why. Refuses a node that would not pass it."""
    learned: Learned = env.call_in_zone_of(_learn_nearby, node, nodes, every_setting)
    return learned


def _learn_nearby(env: Environment, models: list[str], nodes: str, every_setting: bool) -> dict[str, Learned]:
    return {node: _learn(env, node, nodes, every_setting) for node in models}


def _learn(env: Environment, node: str, nodes: str, every_setting: bool) -> Learned:
    with env.connections.ssh.scanning():
        seen = look_at(env, [node])[node]
    if isinstance(seen.server, TargetError):
        raise LifecycleError(f"{node}: {seen.server}")
    keys, lacks = dict[str, Any](nodes=nodes), []
    if server := seen.server:
        keys |= _of_server(server) | _stated(bios=_settings(env, node, every_setting))
        lacks += [f"{kind}: {why}" for kind, why in server.gaps.items()]
    if isinstance(seen.inside, Inside):
        if problem := inside_facts.problem_of(seen.inside):
            raise LifecycleError(f"{node} is no good model: {problem}")
        keys |= _stated(in_band=inside_facts.learn(seen.inside))
    else:
        lacks.append(f"in_band: {seen.inside or 'it is powered off'}")
    if len(keys) == 1:
        raise LifecycleError(f"nothing can be learned from {node}. {'; '.join(lacks) or 'It has no BMC and no GPUs.'}")
    lacks += _drop_what_no_file_can_state(keys)
    profile = Profile.model_validate(keys)
    if server:
        wanted: Document = through_bmc(profile)
        lacks += _vetted(node, judge(wanted, server, {}))
    if profile.in_band and isinstance(seen.inside, Inside):
        lacks += _vetted(node, from_inside.observe(resources(profile.in_band, profile.gpus), seen.inside, {}))
    return keys, lacks


def _drop_what_no_file_can_state(keys: dict[str, Any]) -> list[str]:
    """Such as a version with a control character in it. Says what went."""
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


def _vetted(node: str, observation: Observation) -> list[str]:
    if faults := [fault.told(address) for address, each in observation.faults.items() for fault in each]:
        raise LifecycleError(f"{node} is no good model: {'; '.join(faults)}")
    return [f"{' '.join(address)} will be unknown: {why}" for address, why in observation.unreadable.items()]


def _stated(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, {})}


def _of_server(server: Server) -> dict[str, Any]:
    def shared(kind: PartKind, name: str) -> Any:
        values = {getattr(part, name) for part in server.parts.get(kind, ())}
        return values.pop() if len(values) == 1 and kind not in server.gaps else None

    def parts(kind: PartKind, *names: str, **more: Any) -> dict[str, Any] | None:
        if not server.parts.get(kind) or kind in server.gaps:
            return None
        return _stated(count=len(server.parts[kind]), **{name: shared(kind, name) for name in names}, **more)

    gpus = None if "gpus" in server.gaps else server.parts.get("gpus")
    return _stated(
        model=server.model,
        cpus=server.cpus,
        cpu_model=shared("cpus", "model"),
        memory_gib=server.memory_gib,
        # Like DIMMs and drives come from several makers, so their models are no part of a profile unless stated.
        dimms=parts("dimms", "gib", slots=[part.slot for part in server.parts.get("dimms", ())]),
        gpus=None if gpus is None else len(gpus),
        gpu_model=shared("gpus", "model"),
        nics=parts("nics", "model"),
        drives=parts("drives", "gib"),
        power_supplies=parts("power_supplies", redundant=server.power_redundancy == "OK" or None),
        bios_version=server.bios_version,
        **{FIRMWARE: {name: each for name, each in (server.firmware or {}).items() if name != "BIOS"}},
    )


def _settings(env: Environment, node: str, every_setting: bool) -> dict[str, str]:
    def read(_: str, redfish: Redfish) -> dict[str, str]:
        bios, found = read_bios(redfish), {}
        attributes = bios.current
        for name in (each for each in attributes if not is_reading(each, bios)) if every_setting else ALIASES:
            with contextlib.suppress(TargetError):
                value = reading(name, attributes)
                if value.strip() and value.isprintable() and (every_setting or value in ALIASES[name]):
                    found[name] = value
        return found

    found = env.connections.bmcs.each([node], read)[node]
    if isinstance(found, TargetError) and (every_setting or isinstance(found, SilentBmcError)):
        raise LifecycleError(f"{node}: {found}")
    return {} if isinstance(found, TargetError) else found
