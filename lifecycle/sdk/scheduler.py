"""What a rollout needs of a workload scheduler."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lifecycle.errors import LifecycleError


class SchedulerError(LifecycleError):
    pass


@dataclass(frozen=True)
class Job:
    id: str
    description: str
    is_service: bool = False
    """It never ends by itself, and loses nothing if it is started elsewhere."""
    can_requeue: bool = True


@dataclass(frozen=True)
class NodeState:
    down: bool = False
    responding: bool = True
    reason: str | None = None
    """Why somebody took it out of service. None if nobody did."""
    jobs: tuple[Job, ...] = ()


@dataclass(frozen=True)
class Canary:
    script: str
    gpus: int
    timeout: float
    image: str | None = None


class Scheduler(ABC):
    """Methods raise SchedulerError."""

    controller: str
    nodes: frozenset[str]
    """The site's nodes that may run its work."""
    expected: frozenset[str] = frozenset()
    """Those that it must know. If it does not, the names differ, and a node could be taken for idle."""

    @property
    def parts(self) -> Sequence["Scheduler"]:
        """A site may have two, each with nodes of its own."""
        return (self,)

    @abstractmethod
    def states(self) -> dict[str, NodeState]:
        """Of all nodes that it knows."""

    @abstractmethod
    def drain(self, nodes: Collection[str], reason: str) -> None:
        """Start no more work on the nodes, and leave running work alone."""

    @abstractmethod
    def undrain(self, nodes: Collection[str]) -> None: ...

    def move_services(self, jobs: Collection[Job]) -> None:  # noqa: B027
        """Ask for the services among the jobs to be started elsewhere. Some may be refused for now."""

    @abstractmethod
    def evict(self, jobs: Collection[Job], *, requeue: bool) -> None: ...

    @abstractmethod
    def run_canary(self, nodes: Collection[str], canary: Canary, drained_for: str) -> dict[str, str | None]:
        """One job on each node, and why it failed. A node drained with that reason takes this job and no other."""

    @abstractmethod
    def tidy(self, drained_for: str) -> None:
        """Clear what an interrupted `run_canary` left."""
