"""Provides Slurm's and Kubernetes' resources to a site's own Pulumi program.

A program may write and delete only what it has created itself. What scheduling.yaml manages always stays with that.
"""

import functools
import hmac
import logging
import secrets
from typing import Any

from pydantic import BaseModel

from lifecycle.errors import LifecycleError
from lifecycle.log import logged
from lifecycle.owners.leftovers import await_quiet
from lifecycle.owners.pulumi_provider import Provider, Values, address_in, as_secret, has_unknowns
from lifecycle.schedulers.backends import RESOURCE_TYPES, backend_for
from lifecycle.schedulers.model import SCHEDULING
from lifecycle.schedulers.pulumi import ACCESS_PROPERTY
from lifecycle.sdk.backend import Backend
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import Address, Resource, describe
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.properties import Properties

log = logging.getLogger(__name__)

_TOPIC = "resources of pulumi programs"


class Claim(BaseModel):
    """A note that a stage's program has created a resource. It is stored before the resource is written."""

    resource_id: str
    stage: str
    stack: str
    removal: dict[str, Any]
    """The payload that deletes it. It comes from a snapshot of the absent resource, and so holds no secret."""
    is_in_stack: bool = False
    """False until a stack that has it was saved. A killed update can leave a resource that Pulumi does not know."""


class ProgramProvider(Provider):
    """The provider for one run of a program.

    It writes only inputs that have passed `check`, which takes the `access` that only the program is given.
    """

    def __init__(self, env: Environment, stage: str, stack: str, consent: Consent, *, was_interrupted: bool) -> None:
        super().__init__(RESOURCE_TYPES)
        self._env, self._stage, self._stack, self._consent = env, stage, stack, consent
        self._was_interrupted = was_interrupted
        self.access = secrets.token_hex(16)
        claims = map(Claim.model_validate, env.notes(_TOPIC).values())
        self._claims = {address_in(claim.resource_id): claim for claim in claims}
        self._declared: dict[Address, tuple[str, Properties]] = {}
        self._in_stack: set[Address] = set()
        self._quiet_nodes: set[str] = set()
        self.deleted_orphans: list[Address] = []

    def check(self, model: type[Properties], urn: str, inputs: Values) -> Values:
        if not hmac.compare_digest(str(inputs.pop(ACCESS_PROPERTY, "")).encode(), self.access.encode()):
            raise LifecycleError("only the classes in lifecycle.schedulers.pulumi can declare this type")
        if has_unknowns(inputs):
            # Until they can be read, nobody knows which of the values are a Secret's.
            return {name: as_secret(value) if isinstance(value, dict) else value for name, value in inputs.items()}
        given = model.model_validate(inputs).checked(self._env.site)
        address = given.address
        if self._declared.get(address, (urn,))[0] != urn:
            raise LifecycleError(f"the program declares {describe(address)} twice")
        if not self._is_ours(address):
            self._refuse_if_taken(address)
        wanted, _ = self._compare(self._backend(address), given)
        self._declared[address] = urn, wanted
        return _for_pulumi(wanted)

    def read(self, address: Address, state: Values, inputs: Values) -> tuple[Values, Values] | None:
        if not self._is_ours(address):
            raise LifecycleError(
                "the site's state has no record that this stage created it, and importing is not supported; "
                "if it is in the stack, remove it with `pulumi state delete`"
            )
        self._in_stack.add(address)
        last_declared = self.models[address[0]].model_validate(inputs)
        _, found = self._compare(self._backend(address), last_declared)
        return (_for_pulumi(found), _for_pulumi(last_declared)) if found else None

    def create(self, address: Address, inputs: Values) -> Values:
        state = self.update(address, inputs)
        self._in_stack.add(address)
        return state

    def update(self, address: Address, inputs: Values) -> Values:
        _, wanted = self._declared.get(address, (None, None))
        if wanted is None or wanted != self.models[address[0]].model_validate(inputs):
            raise LifecycleError("the program has not declared this")
        self._refuse_if_taken(address)
        backend, resource = self._backend(address), wanted.to_resource()
        snapshot = backend.snapshot({address: resource})
        if reason := snapshot.refused.get(address):
            raise LifecycleError(reason)
        if not self._is_ours(address):
            before = snapshot.resources[address]
            if before.fields is not None:
                # Pulumi would delete it along with the program, or in a rollback.
                raise LifecycleError("it exists already; a program cannot adopt it, but scheduling.yaml can")
            claim = Claim(resource_id=describe(address), stage=self._stage, stack=self._stack, removal=before.payload)
            self._store(address, claim)
        self._put(backend, address, resource)
        return _for_pulumi(wanted)

    def delete(self, address: Address) -> None:
        if not self._is_ours(address):
            raise LifecycleError("the site's state has no record that this stage created it")
        if address in self._declared or address in self._of_scheduling:
            # The program has renamed its resource, or the site has moved it to scheduling.yaml.
            log.info("pulumi: %s is still declared, and is not deleted", describe(address))
            return
        self.delete_orphans(before=address)
        self._delete(address)

    def delete_orphans(self, before: Address | None = None) -> None:
        """Deletes the `orphans`. With `before`, only those that could keep that resource from being deleted."""
        for address in self.orphans():
            if before is None or self._rank(address) > self._rank(before):
                with logged(log, "pulumi", f"delete {describe(address)}, which is not in the stack"):
                    try:
                        self._delete(address)
                    except LifecycleError as error:
                        raise LifecycleError(f"{describe(address)}: {error}") from None
                self.deleted_orphans.append(address)

    def _delete(self, address: Address) -> None:
        backend, removal = self._backend(address), Resource(None, self._claims[address].removal)
        if not self._consent.force_delete and (what := backend.removes_in_use({address: removal}).get(address)):
            raise LifecycleError(
                f"deleting it would take along {what}; remove that first. Only `rollback` takes --force-delete for it"
            )
        self._put(backend, address, removal)
        self._store(address, None)

    def orphans(self) -> list[Address]:
        """Returns what a killed update created and neither the stack nor the program has, in the order of deletion."""
        known = self._in_stack | self._declared.keys()
        unsaved = (
            address for address, claim in self._claims.items() if self._is_ours(address) and not claim.is_in_stack
        )
        lost = [address for address in unsaved if address not in known and address not in self._of_scheduling]
        return sorted(lost, key=self._rank, reverse=True)

    def record_stack(self, *, is_complete: bool) -> None:
        """Updates the claims once the stack is saved. `is_complete` says whether the update ran to its end."""
        for address, claim in list(self._claims.items()):
            if not self._is_ours(address):
                continue
            was_in_stack = claim.is_in_stack or address in self._in_stack
            if is_complete and was_in_stack and address not in self._declared and address not in self._of_scheduling:
                self._store(address, None)  # Somebody had deleted it, or it has Pulumi's `retain_on_delete`.
            elif was_in_stack and not claim.is_in_stack:
                self._store(address, claim.model_copy(update={"is_in_stack": True}))

    def _rank(self, address: Address) -> int:
        return self._backend(address).rank(address)

    def _is_ours(self, address: Address) -> bool:
        claim = self._claims.get(address)
        return claim is not None and (claim.stage, claim.stack) == (self._stage, self._stack)

    def _refuse_if_taken(self, address: Address) -> None:
        if address in self._of_scheduling and not self._is_unchanged(address):
            raise LifecycleError(f"scheduling.yaml manages {describe(address)}; declare it in only one place")
        if (claim := self._claims.get(address)) and not self._is_ours(address):
            owner = f"the stage {claim.stage}, in its stack {claim.stack},"
            raise LifecycleError(f"{owner} manages {describe(address)}; declare it in only one place")

    def _is_unchanged(self, address: Address) -> bool:
        """Whether the program made the resource and asks for no change, as when a move to scheduling.yaml is undone."""
        if not self._is_ours(address):
            return False
        wanted, found = self._compare(self._backend(address), self._declared[address][1])
        return wanted == found

    @functools.cached_property
    def _of_scheduling(self) -> set[Address]:
        """What scheduling.yaml declares, and what its stage has applied and not yet released."""
        baselines = self._env.baselines(SCHEDULING).values()
        applied = {address for baseline in baselines for address, entry in baseline.entries.items() if entry.applied}
        documents = {} if self._env.despite_file_errors else self._env.desired.get(SCHEDULING, {})
        return applied.union(*documents.values())

    def _backend(self, address: Address) -> Backend:
        backend, node = backend_for(self._env.site, address[0])
        if self._was_interrupted and backend.writes_on_node and node not in self._quiet_nodes:
            if error := await_quiet(self._env, self._stage, {node: 0})[node]:
                raise LifecycleError(error)
            self._quiet_nodes.add(node)
        return backend(self._env, node)

    def _compare(self, backend: Backend, properties: Properties) -> tuple[Properties, Properties | None]:
        """Returns the properties with those that are computed, and what the cluster has."""
        resource, key = properties.to_resource(), properties.key
        wanted, found = backend.compared({properties.address: resource})[properties.address]
        from_state = type(properties).from_state
        return from_state(key, wanted, resource), None if found is None else from_state(key, found, resource)

    def _put(self, backend: Backend, address: Address, resource: Resource) -> None:
        wanted, found = backend.compared({address: resource})[address]
        if wanted != found:
            backend.put(address, resource, self._consent)

    def _store(self, address: Address, claim: Claim | None) -> None:
        # By digest, since the name of a Kubernetes object can be longer than a note's target.
        self._env.set_notes(_TOPIC, {self._env.digest(describe(address)): claim and claim.model_dump(mode="json")})
        if claim:
            self._claims[address] = claim
        else:
            del self._claims[address]


def _for_pulumi(properties: Properties) -> Values:
    return properties.for_pulumi(lambda value, is_secret: as_secret(value) if is_secret else value)
