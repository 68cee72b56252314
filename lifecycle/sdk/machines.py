"""Remembers which machine each node and switch is, also among clones that share a machine id."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Observation
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stored import StoredModel
from lifecycle.site.model import Node

TOPIC = "machine"
_SWITCH_TOPIC = "switch"
_CHANGED_TOGETHER = ({"disks"}, {"board", "nics"}, {"host keys"})


@dataclass(frozen=True)
class Machine:
    """What `machine` in sdk/probe.py reads."""

    installation: str | None
    parts: dict[str, list[str]] = field(default_factory=dict)

    def changed_parts(self, other: "Machine") -> set[str]:
        """The kinds of part that both have, and that are not mostly the same."""
        pairs = ((kind, set(ids), set(other.parts.get(kind, ()))) for kind, ids in self.parts.items())
        return {kind for kind, ours, its in pairs if ours and its and 2 * len(ours & its) <= min(len(ours), len(its))}

    def is_exactly(self, other: "Machine") -> bool:
        return self.installation == other.installation and not self.changed_parts(other)

    def is_nearly(self, other: "Machine") -> bool:
        """Whether one repair explains the difference: a copied disk, new host keys, or a new board with its NICs."""
        changed = self.changed_parts(other)
        return self.installation == other.installation and any(changed <= each for each in _CHANGED_TOGETHER)


class Record(StoredModel):
    """The machines that have been seen under one device's name."""

    address: str | None = None
    """Where site.yaml had the node."""
    machines: dict[str, Machine] = Field(default_factory=dict)
    """Those that have had the name, by what each adds to its installation's id. The first adds nothing."""
    current: str = ""

    @property
    def machine(self) -> Machine | None:
        return self.machines.get(self.current)

    @property
    def incarnation(self) -> str | None:
        return (self.machines[self.current].installation or "") + self.current or None

    def having_seen(self, seen: Machine, *, is_another: bool = False) -> "Record":
        """A clone gets a suffix of its own, so that no baseline or snapshot of the machine before it fits."""
        suffix = self.current
        if self.machine and not self.machine.is_exactly(seen):
            is_clone = self.machine.installation == seen.installation and not self.machine.is_nearly(seen)
            known = (each for each, machine in self.machines.items() if machine.is_exactly(seen))
            suffix = next(known, f"/{_name_of(seen)}" if is_clone or is_another else suffix)
        return self.model_copy(update={"machines": self.machines | {suffix: seen}, "current": suffix})

    def at_address(self, address: str) -> "Record":
        return self.model_copy(update={"address": address})

    def to_json(self) -> dict[str, Any]:
        return self.model_dump()


def _name_of(machine: Machine) -> str:
    # Stages are scanned side by side, and must come to the same name.
    return hashlib.sha256(json.dumps(asdict(machine), sort_keys=True).encode()).hexdigest()[:16]


def address_of(name: str, node: Node) -> str:
    return f"{node.address or name}:{node.ssh.port or ''}"


def load_records(env: Environment, among: Collection[str] | None = None, topic: str = TOPIC) -> dict[str, Record]:
    return {
        name: Record.from_json(note, f"the stored identity of {name}") for name, note in env.notes(topic, among).items()
    }


def save_records(env: Environment, records: Mapping[str, Record], topic: str = TOPIC) -> None:
    env.set_notes(topic, {name: record.to_json() for name, record in records.items()})


def read_machines(env: Environment, nodes: Collection[str]) -> dict[str, Machine]:
    """Asks the nodes, and leaves out those that do not answer."""
    from lifecycle.access.programs import lean_program
    from lifecycle.sdk import probe

    program = lean_program((Path(probe.__file__),), ("machine",)) + "\nanswer = machine"
    answers = env.connections.ssh.ask_each(program, dict.fromkeys(nodes)) if nodes else {}
    return {node: Machine(**answer) for node, answer in answers.items() if not isinstance(answer, TargetError)}


def identify(env: Environment, answers: Mapping[str, Mapping[str, Any]]) -> dict[str, str | TargetError | None]:
    """Each target's incarnation, from the probe's `machine`, or an error if it is another node that has answered."""
    seen = {name: Machine(**answer) for name, answer in answers.items()}
    found: dict[str, str | TargetError | None] = {name: machine.installation for name, machine in seen.items()}
    nodes = {name: machine for name, machine in seen.items() if name in env.site.nodes}
    # A command that has not opened the state, like `adopt`, compares with nothing and must not make one.
    if not nodes or not env.has_state:
        return found
    records, others, news = load_records(env, nodes), _Others(env), {}
    for name, machine in nodes.items():
        record = records.get(name, Record())
        if other := others.known_as(name, record, machine):
            found[name] = TargetError(_mixed_up(env, name, other))
            continue
        updated = record.having_seen(machine).at_address(address_of(name, env.site.nodes[name]))
        found[name] = updated.incarnation
        if updated != record:
            news[name] = updated
    save_records(env, news)
    return found


def identify_switches(env: Environment, seen: Mapping[str, Machine]) -> dict[str, str | None]:
    """Returns each switch's incarnation. Another switch in its place starts anew, also if it is a clone."""
    if not seen or not env.has_state:
        return {name: machine.installation for name, machine in seen.items()}
    records = load_records(env, seen, _SWITCH_TOPIC)
    updated = {name: records.get(name, Record()).having_seen(machine) for name, machine in seen.items()}
    save_records(env, {name: each for name, each in updated.items() if each != records.get(name)}, _SWITCH_TOPIC)
    return {name: each.incarnation for name, each in updated.items()}


def identified(
    env: Environment, observations: Mapping[str, Observation | TargetError], answers: Mapping[str, Mapping[str, Any]]
) -> dict[str, Observation]:
    """The observations with their incarnations. What was read on another node counts as not read."""
    incarnations, found = identify(env, answers), {}
    for target, observation in observations.items():
        if isinstance(observation, TargetError):
            found[target] = Observation(error=str(observation))
        elif isinstance(incarnation := incarnations[target], TargetError):
            found[target] = Observation(error=str(incarnation))
        else:
            found[target] = replace(observation, incarnation=incarnation)
    return found


def accept(env: Environment, node: str) -> None:
    """Takes whatever answers at the node's address as that node, also if it was another one before."""
    if machine := read_machines(env, [node]).get(node):
        record = load_records(env, [node]).get(node, Record())
        is_another = bool(_Others(env).known_as(node, record, machine))
        save_records(env, {node: record.having_seen(machine, is_another=is_another)})


class _Others:
    def __init__(self, env: Environment) -> None:
        self._env = env

    @cached_property
    def _by_installation(self) -> dict[str | None, list[tuple[str, Machine]]]:
        found: dict[str | None, list[tuple[str, Machine]]] = {}
        for name, record in load_records(self._env).items():
            for machine in filter(lambda each: each.parts, record.machines.values()):
                found.setdefault(machine.installation, []).append((name, machine))
        return found

    def known_as(self, name: str, record: Record, seen: Machine) -> str | None:
        """The other name that the machine is on record under. A new name may be a second one for a node of the site."""
        if record.machine and record.machine.is_exactly(seen):
            return None
        same = (
            other for other, machine in self._by_installation.get(seen.installation, ()) if machine.is_exactly(seen)
        )
        return next((it for it in same if it != name and (record.machine or it not in self._env.site.nodes)), None)


def _mixed_up(env: Environment, name: str, other: str) -> str:
    remedy = f"give {other} this address in site.yaml" if other in env.site.nodes else "run the command again"
    return (
        f"the machine that answers is the one known as {other}; {remedy}, or `lifecycle replace {name}` to start anew"
    )
