"""What the stage's owner needs of each scheduler."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from lifecycle.errors import LifecycleError
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.document import Address, Document, Listing, Observation, Resource, Snapshot
from lifecycle.sdk.environment import Environment


class Backend(ABC):
    """One scheduler, at its controller. Each call of the owner makes a new one. Methods raise LifecycleError."""

    kinds: ClassVar[tuple[str, ...]]
    exclusive_kinds: ClassVar[tuple[str, ...]] = ()
    """Those whose removals come before all else, since they make room for others."""

    def __init__(self, env: Environment, node: str, memory: dict[str, Any] | None = None) -> None:
        """`memory` outlasts the call."""
        self._env, self._node, self._memory = env, node, {} if memory is None else memory

    @abstractmethod
    def observe(self, document: Document) -> Observation: ...

    @abstractmethod
    def snapshot(self, document: Document) -> Snapshot: ...

    @abstractmethod
    def put(self, address: Address, resource: Resource, consent: Consent) -> None:
        """Makes it so, whether it exists or not. Only Pulumi's provider calls this."""

    def destroys(self, document: Document) -> dict[Address, str]:
        """The work or data that would go along with what `document` removes, like "2 jobs".

        The engine then asks for --force-delete, in an apply and in a rollback.
        """
        return {}

    @abstractmethod
    def list_all(self, document: Document) -> Listing:
        """Returns what changing `document` must leave as it is."""

    def before_restoring(self, snapshots: Document) -> None:  # noqa: B027
        """Restores what needs no running scheduler, if that is down, and then raises LifecycleError."""

    def rank(self, address: Address) -> int:
        """Resources are put in this order, and then removed in the opposite one."""
        return self.kinds.index(address[0])

    def compared(self, document: Document) -> dict[Address, tuple[Any, Any]]:
        """What is wanted and what is found, as JSON. Pulumi puts those that are unequal. None means absent."""
        observation = self.observe(document)
        if observation.unreadable:
            raise LifecycleError(min(observation.unreadable.values()))
        return {address: (resource.fields, observation.state[address]) for address, resource in document.items()}
