"""Reads straight from the schedulers, and changes them through Pulumi."""

from dataclasses import replace
from functools import partial
from typing import Any

from lifecycle.errors import LifecycleError
from lifecycle.owners.leftovers import await_quiet
from lifecycle.owners.pulumi import Item, install_pulumi, open_stack
from lifecycle.schedulers.kubernetes.scheduling.backend import KubernetesBackend
from lifecycle.schedulers.slurm.scheduling.backend import SlurmBackend
from lifecycle.schedulers.slurm.scheduling.document import slurm_controller
from lifecycle.schedulers.slurm.scheduling.partitions import BY_HAND
from lifecycle.sdk.backend import Backend
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import (
    Address,
    Document,
    Fields,
    Listing,
    Observation,
    Resource,
    Snapshot,
    Work,
    describe,
)
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.stages.scheduling import NAME

_BACKENDS: tuple[type[Backend], ...] = (SlurmBackend, KubernetesBackend)


class SchedulingOwner(Owner):
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._memory: dict[str, dict[str, Any]] = {}

    def observe(self, work: Work) -> dict[str, Observation]:
        return {node: self._observe(node, document) for node, document in work.items()}

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return {node: self._snapshot(node, document) for node, document in work.items()}

    def list_all(self, work: Work) -> dict[str, Listing]:
        return {node: self._list_all(node, document) for node, document in work.items()}

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        """Deleting what somebody has given settings of their own is overwriting a hand edit."""
        return replace(original, as_left={BY_HAND: None}) if address[0] in SlurmBackend.kinds else original

    def destroys(self, work: Work) -> dict[str, dict[Address, str]]:
        return {
            node: {
                address: what
                for backend, part in self._parts(node, document)
                for address, what in backend.destroys(part).items()
            }
            for node, document in work.items()
        }

    def memories(self) -> tuple[dict[str, Any], ...]:
        return (self._memory,)

    def check_tools(self) -> None:
        install_pulumi(self._env)

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return {node: self._through_pulumi(node, document, consent, dry_run=False) for node, document in work.items()}

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return {node: self._restore(node, document, consent) for node, document in snapshots.items()}

    def recover(self, interrupted: Work) -> Outcomes:
        """Only Slurm is changed by a program on its controller, which may outlive us."""
        changing = [node for node, document in interrupted.items() if _part_for(SlurmBackend, document)]
        errors = await_quiet(self._env, NAME, dict.fromkeys(changing, 0))
        return {node: Outcome(error=errors.get(node)) for node in interrupted}

    def dry_run(self, work: Work) -> Outcomes:
        return {node: self._through_pulumi(node, document, NO_CONSENT, dry_run=True) for node, document in work.items()}

    def _parts(self, node: str, document: Document) -> list[tuple[Backend, Document]]:
        memory = self._memory.setdefault(node, {})
        return [(each(self._env, node, memory), part) for each in _BACKENDS if (part := _part_for(each, document))]

    def _observe(self, node: str, document: Document) -> Observation:
        parts = self._parts(node, document)
        # A node that controls both has Slurm's incarnation, whichever of its resources are asked for.
        if node == slurm_controller(self._env.site) and not _part_for(SlurmBackend, document):
            parts.insert(0, (SlurmBackend(self._env, node), {}))
        try:
            whole, *others = (backend.observe(part) for backend, part in parts)
        except LifecycleError as error:
            return Observation(error=str(error))
        for other in others:
            whole.state.update(other.state)
            whole.unreadable.update(other.unreadable)
            whole.hidden.update(other.hidden)
        return whole

    def _list_all(self, node: str, document: Document) -> Listing:
        try:
            parts = [backend.list_all(part) for backend, part in self._parts(node, document)]
        except LifecycleError as error:
            return Listing(error=str(error))
        return Listing(
            {address: fields for each in parts for address, fields in each.state.items()},
            {address: who for each in parts for address, who in each.by_others.items()},
            hidden=frozenset().union(*(each.hidden for each in parts)),
        )

    def _restore(self, node: str, snapshots: Document, consent: Consent) -> Outcome:
        try:
            for backend, part in self._parts(node, snapshots):
                backend.before_restoring(part)
        except LifecycleError as error:
            return Outcome(error=str(error))
        return self._through_pulumi(node, snapshots, consent, dry_run=False)

    def _snapshot(self, node: str, document: Document) -> Snapshot:
        whole = Snapshot()
        try:
            for backend, part in self._parts(node, document):
                taken = backend.snapshot(part)
                for name, values in vars(taken).items():
                    if isinstance(values, dict):
                        getattr(whole, name).update(values)
            return replace(whole, destroys=self.destroys({node: document})[node])
        except LifecycleError as error:
            return Snapshot(error=str(error))

    def _through_pulumi(self, node: str, document: Document, consent: Consent, *, dry_run: bool) -> Outcome:
        try:
            items = [
                item for backend, part in self._parts(node, document) for item in self._items(backend, part, consent)
            ]
            with open_stack(self._env, NAME, node, items) as stack:
                return Outcome(tuple(stack.preview() if dry_run else stack.up()))
        except LifecycleError as error:
            return Outcome(error=str(error))

    def _items(self, backend: Backend, document: Document, consent: Consent) -> list[Item]:
        """In the order in which they are to be put."""
        compared, ranked = backend.compared(document), sorted(document, key=backend.rank)
        staying = [address for address in ranked if document[address].fields is not None]
        going = [address for address in reversed(ranked) if document[address].fields is None]
        items = []
        making_room = [address for address in going if address[0] in backend.exclusive_kinds]
        for address in dict.fromkeys((*making_room, *staying, *going)):
            wanted, found = compared[address]
            if document[address].hidden:
                wanted, found = (each and self._env.digest(each) for each in (wanted, found))
            items.append(
                Item(describe(address), wanted, found, partial(backend.put, address, document[address], consent))
            )
        return items


def _part_for(backend: type[Backend], document: Document) -> Document:
    return {address: resource for address, resource in document.items() if address[0] in backend.kinds}
