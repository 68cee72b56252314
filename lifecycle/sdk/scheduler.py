"""The interface through which lifecycle drains nodes and runs canary jobs in a workload scheduler.

`lifecycle.sdk.scheduler_plugin` says how a package publishes an implementation.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lifecycle.errors import LifecycleError
from lifecycle.site.model import KubernetesAccess, SchedulerSettings

AnySchedulerSettings = SchedulerSettings | KubernetesAccess


class SchedulerError(LifecycleError):
    """The scheduler did not answer, or refused a request."""


@dataclass(frozen=True)
class Job:
    """A job or a pod that occupies a node."""

    id: str
    """What the scheduler needs to find the job again. Users do not see it."""
    description: str
    """The job's name in messages, such as "job 7 of ann"."""
    is_service: bool = False
    """Whether it never ends by itself, and loses nothing if it is started on another node."""
    can_requeue: bool = True
    """Whether the scheduler would run it again after an eviction."""


@dataclass(frozen=True)
class NodeState:
    """What the scheduler reports about one node."""

    down: bool = False
    """Whether the scheduler considers the node faulty. A drain alone does not make it so."""
    responding: bool = True
    reason: str | None = None
    """Why the node is drained, or None if it is not. After `drain`, it must be exactly the reason given there."""
    jobs: tuple[Job, ...] = ()
    """All that a disruptive change would harm, including jobs that are suspended, starting or ending."""


@dataclass(frozen=True)
class Canary:
    """A test job from a gate in rollout.yaml."""

    script: str
    """A script for `sh -c`. The node passes if it exits with 0."""
    gpus: int
    timeout: float
    """The seconds that the job may take on each node."""
    image: str | None = None
    """The container image, for a scheduler that needs one."""


class Scheduler(ABC):
    """A client of one workload scheduler. Its methods raise SchedulerError, and use the site's names for nodes.

    Before a disruptive change, lifecycle calls `drain`, and then `states` until the node has a reason and no jobs.
    After the change and its gates, it calls `undrain`. A rollback does the same. A killed run is resumed by another
    process, so a client must keep nothing in memory that matters, and every call must be safe to repeat.

    `connect_scheduler` sets the attributes.
    """

    controller: str
    """The node that the scheduler runs on."""
    nodes: frozenset[str]
    """The site's nodes that may run its jobs."""
    expected: frozenset[str] = frozenset()
    """The nodes that it must know. If one is missing, the names differ, and a busy node could be taken for idle."""
    plugin: str | None = None
    """The name of its plug-in. A run stores it with `settings`, so that its rollback can connect again."""
    settings: AnySchedulerSettings | None = None

    @property
    def parts(self) -> Sequence["Scheduler"]:
        """The single schedulers that this one stands for. A site can have several, each with its own nodes."""
        return (self,)

    @abstractmethod
    def states(self) -> dict[str, NodeState]:
        """Returns the state of every node that the scheduler knows. It only reads.

        Read the nodes before the jobs: then a node that reads as drained has no job that the answer lacks.
        If anything cannot be read, raise. A node that is left out, or has no jobs, is taken to be safe to change.
        """

    @abstractmethod
    def drain(self, nodes: Collection[str], reason: str) -> None:
        """Stops new jobs from starting on the nodes, also after a reboot. It leaves running jobs alone."""

    @abstractmethod
    def undrain(self, nodes: Collection[str]) -> None:
        """Lets the nodes take jobs again. lifecycle calls it only for nodes that it has drained itself."""

    def move_services(self, jobs: Collection[Job]) -> None:  # noqa: B027
        """Asks for the services among the jobs to be started on other nodes. A refusal is not an error."""

    @abstractmethod
    def evict(self, jobs: Collection[Job], *, requeue: bool) -> None:
        """Requeues or cancels the jobs, after a drain has timed out and only if rollout.yaml asks for that.

        With `requeue`, it must leave alone a job that cannot be requeued. A job that has ended is not an error.
        """

    @abstractmethod
    def run_canary(self, nodes: Collection[str], canary: Canary, drained_for: str) -> dict[str, str | None]:
        """Runs the canary job once on each node. Returns for every node why it failed, or None if it passed.

        A node that is drained with the reason `drained_for` must take this job and no other, and stay drained.
        """

    def clean_up_canary(self, drained_for: str) -> None:  # noqa: B027
        """Removes what an interrupted `run_canary` left behind, such as a reservation or a pod."""
