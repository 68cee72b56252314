"""Remembers which machine each node and switch is, also among clones that share a machine id."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import Field

from lifecycle.access.programs import Program
from lifecycle.errors import TargetError
from lifecycle.node.identity import machine as read_machine
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.stored import StoredModel
from lifecycle.site.model import Node

TOPIC = "machine"
_SWITCH_TOPIC = "switch"
_CHANGED_TOGETHER = ({"disks"}, {"board", "nics"}, {"host keys"})


@dataclass(frozen=True)
class Machine:
    """A machine's identity, as `machine` in node/identity.py reads it."""

    installation: str | None
    """The OS installation's ID. Clones share it."""
    parts: dict[str, list[str]] = field(default_factory=dict)
    """The IDs of its parts, by kind of part, such as "disks"."""

    def changed_parts(self, other: "Machine") -> set[str]:
        """Returns the kinds of part that both machines have, and of which at most half are the same."""
        pairs = ((kind, set(ids), set(other.parts.get(kind, ()))) for kind, ids in self.parts.items())
        return {
            kind
            for kind, ours, theirs in pairs
            if ours and theirs and 2 * len(ours & theirs) <= min(len(ours), len(theirs))
        }

    def is_exactly(self, other: "Machine") -> bool:
        """Returns whether both are the same installation on the same hardware."""
        return self.installation == other.installation and not self.changed_parts(other)

    def is_nearly(self, other: "Machine") -> bool:
        """Returns whether one repair explains the difference: a copied disk, new host keys, or a new board."""
        changed = self.changed_parts(other)
        return self.installation == other.installation and any(changed <= kinds for kinds in _CHANGED_TOGETHER)


class MachineRecord(StoredModel):
    """The machines that have been seen under one device's name."""

    address: str | None = None
    """The node's address in site.yaml when it was last seen."""
    machines: dict[str, Machine] = Field(default_factory=dict)
    """Each machine by the suffix that it adds to its installation's ID. The first one's is empty."""
    current: str = ""
    """The suffix of the machine that was seen last."""

    @property
    def machine(self) -> Machine | None:
        return self.machines.get(self.current)

    @property
    def incarnation(self) -> str | None:
        return (self.machines[self.current].installation or "") + self.current or None

    def with_machine(self, seen: Machine, *, is_another: bool = False) -> "MachineRecord":
        """Returns the record with `seen` as its current machine.

        A clone gets a suffix of its own, so that no baseline or snapshot of the previous machine is used for it.
        """
        suffix = self.current
        if self.machine and not self.machine.is_exactly(seen):
            is_clone = self.machine.installation == seen.installation and not self.machine.is_nearly(seen)
            known = (known_suffix for known_suffix, machine in self.machines.items() if machine.is_exactly(seen))
            suffix = next(known, f"/{_suffix_of(seen)}" if is_clone or is_another else suffix)
        return self.model_copy(update={"machines": self.machines | {suffix: seen}, "current": suffix})

    def at_address(self, address: str) -> "MachineRecord":
        return self.model_copy(update={"address": address})

    def to_json(self) -> dict[str, Any]:
        return self.model_dump()


def _suffix_of(machine: Machine) -> str:
    # Stages are scanned in parallel, and must all choose the same name.
    return hashlib.sha256(json.dumps(asdict(machine), sort_keys=True).encode()).hexdigest()[:16]


def address_of(name: str, node: Node) -> str:
    """Returns the node's SSH address and port, in the form that records hold."""
    return f"{node.address or name}:{node.ssh.port or ''}"


def load_records(
    env: Environment, among: Collection[str] | None = None, topic: str = TOPIC
) -> dict[str, MachineRecord]:
    """Returns the stored records, by device. Raises DamagedRecordError."""
    return {
        name: MachineRecord.from_json(note, f"the stored identity of {name}")
        for name, note in env.notes(topic, among).items()
    }


def save_records(env: Environment, records: Mapping[str, MachineRecord], topic: str = TOPIC) -> None:
    env.set_notes(topic, {name: record.to_json() for name, record in records.items()})


def read_machines(env: Environment, nodes: Collection[str]) -> dict[str, Machine]:
    """Returns the identity of each node that answers."""
    program = Program.of(read_machine, effect="reads")
    answers = env.connections.ssh.ask_each(program, dict.fromkeys(nodes)) if nodes else {}
    return {node: Machine(**answer) for node, answer in answers.items() if not isinstance(answer, TargetError)}


def identify(env: Environment, answers: Mapping[str, Mapping[str, Any]]) -> dict[str, str | TargetError | None]:
    """Returns each target's incarnation, or an error if a different node has answered at its address.

    `answers` are those of the probe's `machine`. The records are updated.
    """
    seen = {name: Machine(**answer) for name, answer in answers.items()}
    found: dict[str, str | TargetError | None] = {name: machine.installation for name, machine in seen.items()}
    nodes = {name: machine for name, machine in seen.items() if name in env.site.nodes}
    # A command that has not opened the state, such as `adopt`, must not create it.
    if not nodes or not env.has_state:
        return found
    records, others, changed = load_records(env, nodes), _OtherNodes(env), {}
    for name, machine in nodes.items():
        record = records.get(name, MachineRecord())
        if other := others.known_as(name, record, machine):
            found[name] = TargetError(_wrong_machine_error(env, name, other))
            continue
        updated = record.with_machine(machine).at_address(address_of(name, env.site.nodes[name]))
        found[name] = updated.incarnation
        if updated != record:
            changed[name] = updated
    save_records(env, changed)
    return found


def identify_switches(env: Environment, seen: Mapping[str, Machine]) -> dict[str, str | None]:
    """Returns each switch's incarnation. A replacement gets a new one, also if it is a clone."""
    if not seen or not env.has_state:
        return {name: machine.installation for name, machine in seen.items()}
    records = load_records(env, seen, _SWITCH_TOPIC)
    updated = {name: records.get(name, MachineRecord()).with_machine(machine) for name, machine in seen.items()}
    save_records(env, {name: record for name, record in updated.items() if record != records.get(name)}, _SWITCH_TOPIC)
    return {name: record.incarnation for name, record in updated.items()}


def identified(
    observations: Mapping[str, Observation | TargetError], incarnations: Mapping[str, str | TargetError | None]
) -> dict[str, Observation]:
    """Returns the observations with what `identify` found. One that was read on the wrong node becomes an error."""
    found = {}
    for target, observation in observations.items():
        if isinstance(observation, TargetError):
            found[target] = Observation(error=str(observation))
        elif isinstance(incarnation := incarnations[target], TargetError):
            found[target] = Observation(error=str(incarnation))
        else:
            found[target] = replace(observation, incarnation=incarnation)
    return found


def accept(env: Environment, node: str) -> None:
    """Records whatever answers at the node's address as that node, even if it was known under another name."""
    if machine := read_machines(env, [node]).get(node):
        record = load_records(env, [node]).get(node, MachineRecord())
        is_another = bool(_OtherNodes(env).known_as(node, record, machine))
        save_records(env, {node: record.with_machine(machine, is_another=is_another)})


class _OtherNodes:
    """Finds a machine among the records of all nodes, which are loaded only if needed."""

    def __init__(self, env: Environment) -> None:
        self._env = env

    @cached_property
    def _by_installation(self) -> dict[str | None, list[tuple[str, Machine]]]:
        found: dict[str | None, list[tuple[str, Machine]]] = {}
        for name, record in load_records(self._env).items():
            for machine in record.machines.values():
                if machine.parts:
                    found.setdefault(machine.installation, []).append((name, machine))
        return found

    def known_as(self, name: str, record: MachineRecord, seen: Machine) -> str | None:
        """Returns another name under which the machine is recorded, if that is a conflict.

        There is no conflict if `name` is new and the other name is still in the site: a machine may have two names.
        """
        if record.machine and record.machine.is_exactly(seen):
            return None
        same = (
            other for other, machine in self._by_installation.get(seen.installation, ()) if machine.is_exactly(seen)
        )
        return next(
            (other for other in same if other != name and (record.machine or other not in self._env.site.nodes)), None
        )


def _wrong_machine_error(env: Environment, name: str, other: str) -> str:
    remedy = f"give {other} this address in site.yaml" if other in env.site.nodes else "run the command again"
    return (
        f"the machine that answers is the one known as {other}; {remedy}, or `lifecycle replace {name}` to start anew"
    )
