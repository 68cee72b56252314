"""The owner of node resources: it reads with the probe, in one round trip, and writes with Ansible."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lifecycle.access.programs import read_program
from lifecycle.engine.context import Context
from lifecycle.engine.document import Address, Document, Observation, Resource, Snapshot, Work
from lifecycle.engine.owner import Outcomes, Owner
from lifecycle.errors import TargetError
from lifecycle.kinds import probe
from lifecycle.kinds.kind import Reading
from lifecycle.kinds.registry import KINDS
from lifecycle.owners.ansible import run_playbook

_PROBE_TIMEOUT = 120
_OLDEST_PYTHON_FOR_ANSIBLE = [3, 8]


def probe_program() -> str:
    return read_program(Path(probe.__file__), *(kind.folder / "probe.py" for kind in KINDS.values()))


class NodeOwner(Owner):
    def __init__(self, context: Context, stage: str) -> None:
        self._context = context
        self._stage = stage

    def observe(self, work: Work) -> dict[str, Observation]:
        return {
            target: Observation(error=str(answer))
            if isinstance(answer, TargetError)
            else _observation(work[target], answer)
            for target, answer in self._probe(work, snapshot=False).items()
        }

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        bystanders = {target: _bystanders(document) for target, document in work.items()}
        asked = {
            target: {address: Resource(None) for each in bystanders[target].values() for address in each} | document
            for target, document in work.items()
        }
        return {
            target: Snapshot(error=str(answer))
            if isinstance(answer, TargetError)
            else replace(_snapshot(asked[target], answer), bystanders=bystanders[target])
            for target, answer in self._probe(asked, snapshot=True).items()
        }

    def apply(self, work: Work) -> Outcomes:
        return self._converge(work, check=False)

    def rehearse(self, work: Work) -> Outcomes:
        return self._converge(work, check=True)

    def _probe(self, work: Work, *, snapshot: bool) -> dict[str, Any]:
        requests = {}
        for target, document in work.items():
            kinds: dict[str, dict[str, Any]] = {}
            for (kind, key), resource in document.items():
                kinds.setdefault(kind, {})[key] = KINDS[kind].question(resource) if snapshot else None
            requests[target] = {"kinds": kinds, "snapshot": snapshot}
        return self._context.transport.ask_each(probe_program(), requests, _PROBE_TIMEOUT)

    def _converge(self, work: Work, *, check: bool) -> Outcomes:
        hosts = {
            target: {f"lifecycle_{name}": kind.variables(document) for name, kind in KINDS.items()}
            for target, document in work.items()
        }
        in_use = [kind for name, kind in KINDS.items() if any(each[f"lifecycle_{name}"] for each in hosts.values())]
        phases = sorted(
            (position, str(kind.folder / file)) for kind in in_use for position, file in kind.phases.items()
        )
        return run_playbook(
            self._context,
            self._stage,
            "converge.yaml",
            hosts,
            shared={"lifecycle_phases": [path for _, path in phases]},
            modules=[kind.folder / "library" for kind in in_use],
            check=check,
        )


def _bystanders(document: Document) -> dict[Address, list[Address]]:
    return {
        address: [each for kind in KINDS.values() for each in kind.bystanders(resource)]
        for address, resource in document.items()
    }


def _readings(answer: Mapping[str, Any]) -> dict[Address, Reading]:
    return {(kind, key): reading for kind, keys in answer["kinds"].items() for key, reading in keys.items()}


def _observation(wanted: Document, answer: Mapping[str, Any]) -> Observation:
    observation = Observation(incarnation=answer["incarnation"])
    for address, reading in _readings(answer).items():
        if "unreadable" in reading:
            observation.unreadable[address] = reading["unreadable"]
        else:
            kind = KINDS[address[0]]
            observation.state[address] = kind.observed(wanted[address], reading)
            observation.hidden[address] = kind.hidden(reading)
    return observation


def _snapshot(wanted: Document, answer: Mapping[str, Any]) -> Snapshot:
    snapshot = Snapshot()
    for address, reading in _readings(answer).items():
        if "unreadable" in reading:
            return Snapshot(error=f"{' '.join(address)}: {reading['unreadable']}")
        taken = KINDS[address[0]].snapshot(wanted[address], reading)
        if taken.refused:
            snapshot.refused[address] = taken.refused
        else:
            snapshot.resources[address] = taken.resource
        if taken.irreversible:
            snapshot.irreversible[address] = taken.irreversible
    if answer["python"] < _OLDEST_PYTHON_FOR_ANSIBLE:
        too_old = "Ansible needs Python 3.8 or later on the node; install one, and set `python` under `ssh`"
        snapshot.refused.update(dict.fromkeys(wanted, too_old))
    return snapshot
