"""The interface through which the scheduling stage, and a site's Pulumi program, read and change a scheduler."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from lifecycle.errors import LifecycleError
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import Address, Document, Resource
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.snapshot import Snapshot


class Backend(ABC):
    """Reads and writes the resources of one scheduler, at its controller. Methods raise LifecycleError.

    Each call of the owner makes a new one, so it may cache what it reads. Each of its kinds has a model of
    `lifecycle.sdk.properties.Properties`, which is how Pulumi sees it.
    """

    kinds: ClassVar[tuple[str, ...]]
    exclusive_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds whose removals come before all other changes, since they make room for others."""
    writes_on_node: ClassVar[bool] = False
    """Whether it writes through a program on the controller, which may outlive an interrupted command."""

    def __init__(self, env: Environment, node: str, memory: dict[str, Any] | None = None) -> None:
        """`memory` is kept from one call of the owner to the next."""
        self._env, self._node, self._memory = env, node, {} if memory is None else memory

    @abstractmethod
    def observe(self, document: Document) -> Observation:
        """Returns the document's resources as they are, in the same terms as their `fields`."""

    @abstractmethod
    def snapshot(self, document: Document) -> Snapshot:
        """Returns what it would take to undo the document, and which of its changes are refused."""

    @abstractmethod
    def put(self, address: Address, resource: Resource, consent: Consent) -> None:
        """Creates, changes or deletes a resource. Only Pulumi's provider calls this, after `compared` has read it."""

    def removes_in_use(self, document: Document) -> dict[Address, str]:
        """Returns the work or data that the document's removals would take along, like "2 jobs".

        The engine then asks for --force-delete, in an apply and in a rollback.
        """
        return {}

    @abstractmethod
    def list_all(self, document: Document) -> Listing:
        """Returns what changing `document` must leave as it is."""

    def before_restoring(self, snapshots: Document) -> None:  # noqa: B027
        """If the scheduler is down, restores what can be restored without it, and raises LifecycleError."""

    def rank(self, address: Address) -> int:
        """Returns a resource's place in the order of writing. Removals go in the opposite order."""
        return self.kinds.index(address[0])

    def compared(self, document: Document) -> dict[Address, tuple[Any, Any]]:
        """Returns each resource's wanted and found state, as JSON, with None for absent. Unequal ones are written."""
        observation = self.observe(document)
        if observation.unreadable:
            raise LifecycleError(min(observation.unreadable.values()))
        return {address: (resource.fields, observation.state[address]) for address, resource in document.items()}
