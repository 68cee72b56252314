"""What the engine hands to a stage's owner, checks and other hooks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from lifecycle.access.connections import Connections
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.document import Desired, Resource
from lifecycle.sdk.events import Events
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.site.references import References
from lifecycle.site.site import Site

ResultT = TypeVar("ResultT")
ZoneFunction = Callable[..., Mapping[str, ResultT]]
"""A module-level function. It takes an environment, some targets or a mapping by target, and further arguments."""


class StateFolder(Protocol):
    """A folder that is part of the site's state."""

    @property
    def folder(self) -> Path: ...

    def save(self) -> None:
        """Stores the changes that were made in the folder."""


class Environment(ABC):
    """A plug-in's view of the site. It has no access to runs or their journal, and carries no consent."""

    site: Site
    references: References
    """Reads the files and secrets that the site refers to."""
    connections: Connections
    """The connections to the site's devices. Each is opened when it is first used."""
    events: Events
    """Where to report progress."""
    stages: Sequence[str]
    """The names of all stages, in their order."""
    despite_file_errors: bool
    """Whether the command, such as a rollback, must work despite errors in stage files. If so, avoid `desired`."""

    @property
    @abstractmethod
    def desired(self) -> Desired:
        """What the stages in use declare, by stage and target. Raises SiteError."""

    @property
    @abstractmethod
    def has_state(self) -> bool:
        """Whether the command has opened the site's state. One that has not, such as `adopt`, must not create it."""

    @abstractmethod
    def baselines(self, stage: str, among: Collection[str] | None = None) -> dict[str, Baseline]:
        """Returns what the stage last applied, by target."""

    @abstractmethod
    def stored_resource(self, name: str) -> Resource:
        """Returns the resource that a baseline's entry names as `applied` or `original`."""

    @abstractmethod
    def applied_to(self, stage: str) -> set[str]:
        """Returns the targets that the stage has been applied to."""

    @abstractmethod
    def held_targets(self) -> dict[str, str]:
        """Returns the targets that are on hold as a whole, each with a line that says why."""

    @abstractmethod
    def notes(self, topic: str, among: Collection[str] | None = None) -> dict[str, Any]:
        """Returns what `set_notes` has stored under a topic, by target."""

    @abstractmethod
    def set_notes(self, topic: str, notes: Mapping[str, Any]) -> None:
        """Stores JSON by target, for later commands. None deletes a note."""

    @abstractmethod
    def derive_secret(self, label: str) -> bytes:
        """Returns a secret that is always the same for this site and label."""

    @abstractmethod
    def digest(self, value: Any) -> str:
        """Returns a digest of JSON, keyed with the site's key so that it gives no secret away."""

    @abstractmethod
    def pulumi_state(self, scratch: Path) -> StateFolder:
        """Returns the folder of Pulumi's file backend. A team's is copied into `scratch`."""

    @abstractmethod
    def has_local_run(self) -> bool:
        """Returns whether a command on this machine is changing the site."""

    @abstractmethod
    def seconds_for_gates(self, stage: str) -> float:
        """Returns the longest that gates can keep a change by this switch stage unconfirmed."""

    @abstractmethod
    def owner(self, stage: str) -> Owner:
        """Returns the stage's owner in this process."""

    @abstractmethod
    def scheduler(self) -> Scheduler | None:
        """Returns the site's workload schedulers as one, if any is installed."""

    @abstractmethod
    def call_in_zones(
        self,
        function: ZoneFunction[ResultT],
        asked: Collection[str],
        *arguments: Any,
        lost: Callable[[str], ResultT],
        when_repeated: ZoneFunction[ResultT] | None = None,
    ) -> dict[str, ResultT]:
        """Calls `function` in each target's zone: in its worker if it has one, and otherwise here.

        If a zone gives no answer, `lost` turns the reason into each of its targets' results. If a worker dies during
        the call, the next one calls `when_repeated`, or else `function` again.
        """

    @abstractmethod
    def call_in_zone_of(
        self, function: ZoneFunction[Any], target: str, *arguments: Any, is_repeatable: bool = True
    ) -> Any:
        """Does `call_in_zones` for one target. Raises its result if that is a TargetError."""

    def not_installed(self, targets: Collection[str]) -> set[str]:
        """Returns the targets that a stage is to image, and has not imaged yet."""
        found: set[str] = set()
        for stage in self.desired.keys() - self.site.observe_only:
            documents = self.desired[stage]
            if to_image := {
                name for name in targets if any(resource.reimages for resource in documents.get(name, {}).values())
            }:
                found |= to_image - self.applied_to(stage)
        return found
