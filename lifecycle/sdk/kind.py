"""The contract for a kind: one type of resource on a node, such as a file, a package or a mount.

A package adds a kind with an entry point in the group `lifecycle.kinds`. It has the kind's name, and points at an
instance of `Kind`. The built-in kinds register in the same way.

A kind has a `Probe`, whose functions read its resources on the node, and `tasks` that write them. A task is a `Writer`,
which is a function too, or a file of Ansible tasks. Those functions run on the node's own Python, which may be 3.6,
with the rights of the site's SSH login. Their modules may import the standard library, `lifecycle.node`, and other
modules of their own package. No `__init__.py` is sent to the node.

A kind only reads and writes. Plans, waves, the proof of idempotency, drift and rollback follow from one rule: a
snapshot is a `Resource` too. A rollback, and the removal of an entry from day2.yaml, apply the snapshot through the
same `variables` and tasks as any change. Afterwards `observed` must return the snapshot's fields.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from lifecycle.names import matches
from lifecycle.sdk.document import DRAINS, REBOOTS, Address, Disruption, Document, Fields, Resource
from lifecycle.sdk.snapshot import MissingPrerequisite
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Model, matching
from lifecycle.site.references import References
from lifecycle.site.site import Site

__all__ = [
    "DELEGATE_TO",
    "DRAINS",
    "REBOOTS",
    "Address",
    "BuildInputs",
    "Declaration",
    "Disruption",
    "Document",
    "Entry",
    "Fields",
    "Kind",
    "MissingPrerequisite",
    "Probe",
    "ProblemError",
    "Reading",
    "Resource",
    "ResourceSnapshot",
    "RevertScope",
    "Settings",
    "SideEffect",
    "Writer",
    "matching",
]

Reading = dict[str, Any]
"""What the kind's probe returns for one resource."""
Settings = Mapping[str, Any]
"""The values of one entry, merged over the selectors that match a node. Values that no selector gives are left out."""
DELEGATE_TO = "kept_on"
"""A key in a payload: the host that has the resource, if that is not its target. It changes after the target does."""


class Entry(Model):
    """The pydantic model of one entry in day2.yaml. Subclass it, and add the kind's own fields.

    Give a default to each field that one selector may leave to another. To accept a bare value in place of a mapping,
    override `from_text`. A validator reports a mistake by raising `ProblemError(cause, suggestion)`.
    """

    disruption: Literal["none", "drain", "reboot"] = "none"
    revert_timer: bool = False

    def settings(self) -> dict[str, Any]:
        """Returns the values that were given. A more specific selector overrides each of them separately."""
        return {name: getattr(self, name) for name in self.model_fields_set}


@dataclass(frozen=True)
class BuildInputs:
    """What `Declaration.build` can use besides the entry."""

    site: Site
    references: References
    """Reads the site's files, and resolves references to secrets."""
    node: str | None = None
    """The node's name. Like the two fields below, it is set only for an entry that `is_per_node`."""
    render: Callable[[str, Mapping[str, str]], str] | None = None
    """Takes a template's name and the references to its secrets, and returns the text for this node."""
    cache: dict[Any, Document] = field(default_factory=dict)
    """Shared by the nodes that have the same entry, for documents that need not be built twice."""


@dataclass(frozen=True)
class Declaration:
    """Says how the entries under one key of day2.yaml become resources."""

    key: Any
    """The type of the entries' names, such as `Annotated[str, matching(...)]`."""
    entry: type[Entry]
    build: Callable[[str, Settings, BuildInputs], Document]
    """Returns the resources for an entry's name and settings. Raises ProblemError.

    It runs offline, also in `validate`. `disruption` and `revert_timer` are handled for it, and are not passed.
    If a change always needs a drain or a reboot, put `DRAINS` or `REBOOTS` in the resource's `triggers`.
    """
    is_per_node: Callable[[Settings], bool] = lambda _: False
    """Whether to build an entry for each node. Otherwise it is built once for all that match the same selectors."""


@dataclass(frozen=True)
class SideEffect:
    """Another resource that a change alters. It is shown, saved, guarded and restored like a declared one."""

    before: Resource
    after: Fields | None
    """What `observed` will return for `before` after the change."""


@dataclass(frozen=True)
class ResourceSnapshot:
    """One resource as it is before a change, and what the plan must say about that change."""

    resource: Resource
    """Applying it undoes the change. Its fields are None if the resource does not exist."""
    irreversible: str | None = None
    """Why applying `resource` could not undo the change. The change then needs the user's consent."""
    refused: str | None = None
    """Why the change must not be made. Wrap it in `MissingPrerequisite` if an earlier stage may fix the cause."""
    side_effects: Mapping[Address, SideEffect] = field(default_factory=dict)
    disruption: Disruption = Disruption.HARMLESS
    """How much the change disturbs this node, if that is more than the declared resource says."""
    notes: tuple[str, ...] = ()
    """Lines that the plan shows below the change."""
    expected: Fields = field(default_factory=dict)
    """Undeclared fields that the change is known to set, such as the mode of a new file."""
    instructions: dict[str, Any] = field(default_factory=dict)
    """Added to the payload of the change before it is made."""


@dataclass(frozen=True)
class RevertScope:
    """What the revert timer saves on a node, so that the node can undo a change that locks us out."""

    files: Sequence[str] = ()
    values: Sequence[str] = ()
    """Files under /proc or /sys. Their content is written back, since they cannot be replaced."""
    units: Sequence[str] = ()


@dataclass(frozen=True)
class Probe:
    """The functions that read a kind's resources on the node. They must change nothing, there or in their process."""

    read: Callable[[dict[str, Any], bool], Mapping[str, Reading]]
    """Takes `keys` and `snapshot`, and returns a reading for each key: a mapping of JSON data.

    `keys` has each resource's `Kind.scan_request`, or its `Kind.snapshot_request` if `snapshot` is true. If a resource
    cannot be read, raise `UnreadableError` or `OSError`, and never return it as absent. It is then reported as unknown.
    `lifecycle.node.reading` has that class, and `one_by_one`, which limits an error to its key.
    """
    foresee: Callable[[dict[str, Any], bool], Mapping[str, Reading]] | None = None
    """Replaces `read` for a snapshot, in a process of its own. Scans then need not load what only a snapshot uses."""
    list_all: Callable[[Any], Mapping[str, Any]] | None = None
    """Lists all that a node has, managed or not. The lists before and after each change are compared.

    It takes the stamp of the last list, or None, and returns a mapping with:

    - `stamp`: a value that changes whenever the list does
    - `items`: a text with a key, a space and a version on each line, or None if the given stamp is still current
    - `by_others`: for each key that somebody else has changed since the given stamp, who that was
    - `digest`, optional: a text that nodes share only if they have the same list. Given None, a function that is slow
      to list can return this in place of `items`. One node for each digest is then asked again, with `{}` as the stamp
    """


@dataclass(frozen=True)
class Writer:
    """A task that calls a function on each node that has work for it, in a process of its own."""

    title: str
    """The task's name, such as `Write files`."""
    write: Callable[[Any, bool], Sequence[str]]
    """Takes the order and `check`, and returns the names of what it changed. With `check`, it changes nothing.

    A change in a second run fails the wave. It reports a failure by raising `OSError`, or `NotWrittenError` from
    `lifecycle.node.changes`.
    """
    part: str | None = None
    """The key under which `Kind.variables` has the order. By default that is all. An empty order is skipped."""
    at_once: int = 32
    """On how many nodes it runs at a time."""
    timeout: float = 3600
    """After how many seconds a node has failed. The function is not ended then."""


class Kind(ABC):
    """One type of resource on a node.

    A subclass sets `name`, `probe`, `tasks` and usually `declaration`, and defines `observed`, `snapshot` and
    `variables`. The rest is optional. The methods run on the controller, and must do no input or output. A parameter
    named `work` holds the resources of all kinds that one step changes on one node; `resources_in` picks this kind's.
    """

    name: ClassVar[str]
    """In lower case, with underscores. It is the key in day2.yaml and the first part of a resource's address."""
    declaration: ClassVar[Declaration | None] = None
    """How a site declares it in day2.yaml. None for a kind that only stages declare."""
    probe: ClassVar[Probe]
    tasks: ClassVar[Mapping[int, Writer | str]]
    """What writes its resources, by position. The tasks of all kinds run in order of position, then of kind name.

    The built-in kinds are at: 10 stop services, 20 packages, 26 groups, 27 users, 30 files, 40 kernel modules,
    50 sysctl, 52 mounts, 57 remove users, 60 start services. A rollback uses the same order.

    A text names a file of Ansible tasks in `folder`. Such tasks cost a fork and a new Python for each node, and need
    Python 3.8 there, or 3.9 with ansible-core 2.20. They run without facts, and also on a node for which `variables`
    returned nothing. They must support check mode, and report `changed` only if they changed something. A module can
    name what it changed in the list `changed_names` of its result. The kind's own modules go in `library/` and
    `module_utils/`. Ansible has one namespace for each, so start those files' names with your package's.
    """
    lock_out_keys: ClassVar[tuple[str, ...]] = ()
    """Patterns of the keys on which our SSH login depends. Changing one arms the revert timer; see `revert_scope`."""
    keys_are_accounts: ClassVar[bool] = False
    """Whether its keys are user names. Changing the user that we log in as then arms the revert timer."""

    @property
    def folder(self) -> Path:
        """The folder of its task files, library and module_utils. By default, that of the class."""
        return Path(inspect.getfile(type(self))).parent

    @abstractmethod
    def observed(self, wanted: Resource, reading: Reading) -> Fields | None:
        """Returns the fields that the node has, or None if the resource does not exist.

        They are compared with `wanted.fields`, so return only those that `wanted` manages, in the same spelling.
        `wanted` is a declared resource or a snapshot. This is never called for a resource that could not be read.
        """

    @abstractmethod
    def snapshot(self, wanted: Resource, reading: Reading) -> ResourceSnapshot:
        """Returns the resource as it is now, with all that `variables` needs to put it back after `wanted`."""

    @abstractmethod
    def variables(self, work: Document) -> Any:
        """Returns the order for its tasks, or an empty value if they have no work.

        It must be JSON data. Task files get it in the variable `lifecycle_<name>`.
        Ansible never treats its strings as templates.
        """

    def scan_request(self, wanted: Resource) -> Any:
        """Returns what the probe needs to know to read the resource, besides its key. It must be JSON data."""
        return None

    def snapshot_request(self, wanted: Resource) -> Any:
        """Like `scan_request`, but for the reading that `snapshot` gets."""
        return None

    def snapshot_requests(self, work: Document) -> dict[str, Any]:
        """Returns the `snapshot_request` for each key. Override it if a request depends on the rest of `work`."""
        return {key: self.snapshot_request(resource) for key, resource in self.resources_in(work).items()}

    def hidden_fields(self, reading: Reading) -> frozenset[str]:
        """Returns the observed fields whose values must not be shown. For declared values, set `Resource.hidden`."""
        return frozenset()

    def is_damaged(self, reading: Reading) -> bool:
        """Returns whether the resource is in a state that nobody chose. A rollback may overwrite such a state."""
        return False

    def data_left(self, wanted: Resource, reading: Reading) -> str | None:
        """Returns the data that stays on the node although the resource is as `wanted`. A rollback lists it."""
        return None

    def refusals(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, str]:
        """Returns the changes that cannot be made together with the rest of `work`, each with the reason."""
        return {}

    def notes(self, work: Document, readings: Mapping[Address, Reading]) -> dict[Address, tuple[str, ...]]:
        """Returns further lines for the plan, about changes of any kind in `work`."""
        return {}

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        """Returns the values that these changes leave in undeclared fields. Any other value there is a hand edit."""
        return {}

    def when_dropped(self, original: Resource, declared: Fields | None) -> Resource:
        """Returns what to apply when a resource is removed from the site. By default, that is its first snapshot."""
        return original

    def with_data_deletion(self, resource: Resource) -> Resource:
        """Returns the resource as it is applied or restored under `--force-delete`."""
        return resource

    def also_disturbs(self, changing: Resource) -> list[Address]:
        """Returns the resources of this kind that a change to a resource of any kind disturbs. They are saved too."""
        return []

    def revert_scope(self, work: Document) -> RevertScope:
        """Returns what the revert timer must save to undo this kind's part of `work`."""
        return RevertScope()

    def may_lock_out(self, work: Document) -> bool:
        """Returns whether this kind's part of `work` could end our SSH access to the node."""
        return bool(self.lock_out_keys) and any(matches(key, self.lock_out_keys) for key in self.affected_keys(work))

    def affected_keys(self, work: Document) -> list[str]:
        """Returns the keys of this kind that `work` changes or disturbs."""
        disturbed = (key for resource in work.values() for _, key in self.also_disturbs(resource))
        return list(dict.fromkeys((*self.resources_in(work), *disturbed)))

    def resources_in(self, work: Document) -> dict[str, Resource]:
        """Returns the resources of this kind in `work`, by key."""
        return {key: resource for (kind, key), resource in work.items() if kind == self.name}
