"""Finds the nodes that were renamed in site.yaml, and moves their state to the new names."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from lifecycle.engine.records.undo import UndoRecordModel
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.machines import Machine, MachineRecord, address_of, load_records, read_machines, save_records

_INSTALLATION_ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Renames:
    """What has to be stored so that the state matches the names in site.yaml."""

    workspace: Workspace
    records: dict[str, MachineRecord] = field(default_factory=dict)
    """The machine records that are new or changed, under their old names."""
    names: dict[str, str] = field(default_factory=dict)
    """The new name for each old one."""

    def record(self) -> None:
        """Stores the changes. If there are `names`, the caller must hold the writer's lock."""
        save_records(self.workspace.env, self.records)
        if self.names:
            self.workspace.store.rename(self.names, self._updated_undo_records())
        for old, new in self.names.items():
            is_replaced = new not in self.workspace.site.nodes
            message = f"is another machine now; the state of the one before is kept as {new}"
            message = message if is_replaced else f"was called {old}; its baselines, holds and snapshots follow it"
            self.workspace.events.note("site", old if is_replaced else new, message)

    def _updated_undo_records(self) -> dict[int, str]:
        """Returns updated undo records, by step, that drain both names. The scheduler may still use the old one."""
        store, found = self.workspace.store, {}
        for step in store.steps_not_undone():
            if step.changes and (step.target in self.names or step.target not in self.workspace.site.nodes):
                undo = UndoRecordModel.from_json(store.vault.get(step.undo_record))
                if renamed := {self.names[node] for node in undo.disturbs if node in self.names}:
                    both = tuple(sorted(renamed.union(undo.disturbs)))
                    found[step.id] = store.vault.put(undo.model_copy(update={"disturbs": both}).to_json())
        return found


def find(workspace: Workspace) -> Renames:
    """Returns the renames. Nodes are contacted only if a recorded one has left site.yaml, or changed its address."""
    addresses = {name: address_of(name, node) for name, node in workspace.site.nodes.items()}
    stored = load_records(workspace.env)
    records = (_from_baselines(workspace) if addresses.keys() - stored.keys() else {}) | stored
    unconfirmed = [name for name, address in addresses.items() if not _is_at(records.get(name), address)]
    moved = {name: record for name, record in records.items() if record.address != addresses.get(name, "")}
    seen = {}
    if any(record.machine for record in moved.values()):
        held = {hold.target for hold in workspace.store.holds() if not hold.kind} - moved.keys()
        seen = read_machines(workspace.env, [name for name in unconfirmed if name not in held])
    ids = Counter(record.machine.installation for record in records.values() if record.machine)

    def is_identifiable(name: str, machine: Machine) -> bool:
        """Returns whether the machine can be told from others.

        An ID that clones share counts only the first time, and only for a name that the machine has given up.
        """
        is_free = name in seen or name not in addresses
        return bool(machine.parts) or ids[machine.installation] == 1 or (is_free and name not in stored)

    names = _by_machine(
        seen,
        {name: record for name, record in moved.items() if record.machine and is_identifiable(name, record.machine)},
        addresses,
    )
    names |= _by_address(
        names, {name: addresses[name] for name in unconfirmed if name not in seen}, moved, records, addresses
    )
    for old in [name for name in names.values() if name in moved and name not in names]:
        taken = records.keys() | addresses.keys()
        names[old] = next(name for count in itertools.count(1) if (name := f"{old}.earlier{count}") not in taken)

    for old, new in names.items():
        if old == new:
            records[old] = records[old].at_address(addresses[new])
    for name in set(unconfirmed) - set(names.values()) - names.keys():
        if name not in records or not records[name].address or not records[name].machine:
            records[name] = records.get(name, MachineRecord()).at_address(addresses[name])
    changed = {name: record for name, record in records.items() if record != stored.get(name)}
    return Renames(workspace, changed, {old: new for old, new in names.items() if old != new})


def _is_at(record: MachineRecord | None, address: str) -> bool:
    return record is not None and record.machine is not None and record.address == address


def _from_baselines(workspace: Workspace) -> dict[str, MachineRecord]:
    """Returns records for nodes that only the first release has seen. It stored no more than an incarnation."""
    found: dict[str, MachineRecord] = {}
    for stage in (name for name, declared in workspace.catalog.items() if declared.manifest.scope == "node"):
        for name, baseline in workspace.store.baselines(stage).items():
            if _INSTALLATION_ID.fullmatch(baseline.incarnation or ""):
                found.setdefault(name, MachineRecord(machines={"": Machine(baseline.incarnation)}))
    return found


def _by_machine(
    seen: Mapping[str, Machine], moved: Mapping[str, MachineRecord], addresses: Mapping[str, str]
) -> dict[str, str]:
    """Returns new names by old ones, for the machines that answered. The most certain matches are made first."""
    known = {name: record.machine for name, record in moved.items() if record.machine}
    at_address: dict[str | None, list[str]] = {}
    by_installation: dict[str | None, list[str]] = {}
    for name, machine in known.items():
        at_address.setdefault(moved[name].address, []).append(name)
        by_installation.setdefault(machine.installation, []).append(name)
    rounds: list[tuple[Callable[[str], Iterable[str]], Callable[[Machine, Machine], bool]]] = [
        (lambda new: at_address.get(addresses[new], ()), Machine.is_exactly),
        (lambda new: known.keys() & {new}, Machine.is_exactly),
        (lambda new: by_installation.get(seen[new].installation, ()), Machine.is_exactly),
        (lambda new: at_address.get(addresses[new], ()), Machine.is_nearly),
        (lambda new: known.keys() & {new}, Machine.is_nearly),
    ]
    names: dict[str, str] = {}
    for candidates, fits in rounds:
        waiting = sorted(seen.keys() - set(names.values()))
        names |= _unambiguous(
            [
                (old, new)
                for new in waiting
                for old in candidates(new)
                if old not in names and fits(known[old], seen[new])
            ]
        )
    return names


def _by_address(
    names: Mapping[str, str],
    silent: Mapping[str, str],
    moved: Mapping[str, MachineRecord],
    records: Mapping[str, MachineRecord],
    addresses: Mapping[str, str],
) -> dict[str, str]:
    """Returns new names by old ones, for nodes that did not answer. Each gets the unclaimed record of its address."""
    taken = set(names.values())
    orphans = {
        record.address: old
        for old, record in moved.items()
        if old not in names and (old in taken or old not in addresses)
    }
    free = (new for new in silent if new in names or new not in records)
    return _unambiguous([(orphans[silent[new]], new) for new in free if silent[new] in orphans])


def _unambiguous(pairs: list[tuple[str, str]]) -> dict[str, str]:
    """Returns the pairs whose old name and new name both occur only once."""
    olds, news = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
    return {old: new for old, new in pairs if olds[old] == news[new] == 1}
