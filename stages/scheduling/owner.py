"""The scheduling stage's owner."""

from dataclasses import replace
from functools import partial
from typing import Any

from lifecycle.errors import LifecycleError
from lifecycle.owners.leftovers import await_quiet
from lifecycle.owners.pulumi import Change, install_pulumi
from lifecycle.schedulers.backends import BACKENDS, RESOURCE_TYPES
from lifecycle.schedulers.slurm.scheduling.backend import SlurmBackend
from lifecycle.schedulers.slurm.scheduling.document import slurm_controller
from lifecycle.schedulers.slurm.scheduling.partitions import BY_HAND
from lifecycle.sdk.backend import Backend
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Address, Document, Fields, Resource, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.properties import Properties
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.scheduling import NAME


class SchedulingOwner(Owner):
    """Reads the schedulers directly, and changes them through Pulumi. Its targets are their controllers."""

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
        """Returns the original. If somebody has added settings to a Slurm resource, that counts as a hand edit."""
        return replace(original, last_written={BY_HAND: None}) if address[0] in SlurmBackend.kinds else original

    def removes_in_use(self, work: Work) -> dict[str, dict[Address, str]]:
        return {
            node: {
                address: what
                for backend, part in self._parts(node, document)
                for address, what in backend.removes_in_use(part).items()
            }
            for node, document in work.items()
        }

    def target_caches(self) -> tuple[dict[str, Any], ...]:
        return (self._memory,)

    def check_tools(self) -> None:
        install_pulumi(self._env)

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return {node: self._through_pulumi(node, document, consent, dry_run=False) for node, document in work.items()}

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return {node: self._restore(node, document, consent) for node, document in snapshots.items()}

    def recover(self, interrupted: Work) -> Outcomes:
        """Waits for the programs that an interrupted command left running on a controller."""
        changing = [
            node
            for node, document in interrupted.items()
            if any(backend.writes_on_node and _part_for(backend, document) for backend in BACKENDS)
        ]
        errors = await_quiet(self._env, NAME, dict.fromkeys(changing, 0))
        return {node: Outcome(error=errors.get(node)) for node in interrupted}

    def dry_run(self, work: Work) -> Outcomes:
        return {node: self._through_pulumi(node, document, NO_CONSENT, dry_run=True) for node, document in work.items()}

    def _parts(self, node: str, document: Document) -> list[tuple[Backend, Document]]:
        """Returns each backend that has resources in the document, with those resources."""
        memory = self._memory.setdefault(node, {})
        parts = ((backend, _part_for(backend, document)) for backend in BACKENDS)
        return [(backend(self._env, node, memory), part) for backend, part in parts if part]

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
            {address: fields for part in parts for address, fields in part.state.items()},
            {address: who for part in parts for address, who in part.by_others.items()},
            hidden=frozenset().union(*(part.hidden for part in parts)),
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
            return replace(whole, removes_in_use=self.removes_in_use({node: document})[node])
        except LifecycleError as error:
            return Snapshot(error=str(error))

    def _through_pulumi(self, node: str, document: Document, consent: Consent, *, dry_run: bool) -> Outcome:
        # Pulumi's SDK takes a second to import, and a scan does not need it.
        from lifecycle.owners.pulumi_stack import open_stack

        try:
            parts = self._parts(node, document)
            changes = [change for backend, part in parts for change in _changes(backend, part, consent)]
            with open_stack(self._env, NAME, node, RESOURCE_TYPES, changes) as stack:
                return Outcome(tuple(stack.preview() if dry_run else stack.up()))
        except LifecycleError as error:
            return Outcome(error=str(error))


def _changes(backend: Backend, document: Document, consent: Consent) -> list[Change]:
    """Returns the document's resources as Pulumi gets them, in the order in which they are to be written."""
    compared, ranked = backend.compared(document), sorted(document, key=backend.rank)
    staying = [address for address in ranked if document[address].fields is not None]
    going = [address for address in reversed(ranked) if document[address].fields is None]
    making_room = [address for address in going if address[0] in backend.exclusive_kinds]

    def write(address: Address, properties: Properties | None) -> None:
        journalled = document[address]
        backend.put(address, properties.applied_to(journalled) if properties else journalled, consent)

    changes = []
    for address in dict.fromkeys((*making_room, *staying, *going)):
        kind, key = address
        wanted, found = (
            None if state is None else RESOURCE_TYPES[kind].from_state(key, state, document[address])
            for state in compared[address]
        )
        changes.append(Change(address, wanted, found, partial(write, address), address in making_room))
    return changes


def _part_for(backend: type[Backend], document: Document) -> Document:
    return {address: resource for address, resource in document.items() if address[0] in backend.kinds}
