"""Stages: their manifest, their code and their checks."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from lifecycle.sdk.diagnosis import Diagnosis, DoctorInputs
from lifecycle.sdk.document import Address, Document, Resource, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.fields import Model, Name
from lifecycle.site.references import References
from lifecycle.site.site import Site
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import read_source


class Manifest(Model):
    """A stage's stage.yaml."""

    summary: str
    owner: Literal["redfish", "nornir", "ansible-runner", "pulumi"]
    """The tool that writes for the stage."""
    source: Name
    """The name of the stage's file in inventory/."""
    scope: Literal["node", "switch", "cluster"]
    """What its targets are. That decides when it runs: switches first, then nodes, then the cluster."""
    needs: tuple[Name, ...] = ()
    """The stages that come before it."""
    way_back: str
    """One line on what a rollback restores."""
    reserves: tuple[str, ...] = ()
    """Patterns of claims that no other stage may make on this stage's targets."""

    @property
    def path(self) -> str:
        """The path of its source within a site. For a site's own stage, that is its manifest."""
        return self.source if "/" in self.source else f"inventory/{self.source}"


class Verdict(StrEnum):
    """The result of a check for one target."""

    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"
    BUSY = "busy"
    """It was not checked, because that would have disturbed running work. This is neither a pass nor a failure."""


@dataclass(frozen=True)
class Finding:
    """What one check found on one target."""

    target: str
    verdict: Verdict
    detail: str
    is_partial: bool = False
    """Whether unsettled devices were left out. If so, a later failure need not be the run's fault."""
    may_have_broken: bool = False
    """Whether the target stopped responding during the test, so that there is no verdict."""


@dataclass(frozen=True)
class CheckScope:
    """What a check is asked to look at."""

    targets: Sequence[str]
    """The targets to check."""
    unsettled: frozenset[str] = frozenset()
    """Devices that are left out or still to be changed. The check must not expect them to work."""
    patient: bool = True
    """Whether something has just changed, so that the check should wait for it to converge."""
    is_asked_for: bool = False
    """Whether `verify` or one of the site's gates asked. Then devices that no stage sets up must work too."""
    shared: dict[str, Any] = field(default_factory=dict, compare=False)
    """A cache of readings, shared by checks that run one after another with no change in between."""
    snapshots: Callable[[], Work] = field(default=dict, compare=False)
    """Returns the snapshots that the run in progress took before it changed these targets in this stage."""


@dataclass(frozen=True)
class Check:
    """A test of whether a stage's targets work."""

    name: str
    run: Callable[[Environment, CheckScope], list[Finding]]
    """Returns a finding for each target. For a gate or an acceptance test, a missing one counts as unknown."""
    gate: bool = False
    """Whether it runs in every wave, between apply and confirm. Routine checks also run at the end of a run."""
    affected_by: tuple[str, ...] = ()
    """Other stages after whose changes the check runs too."""
    needs_service: bool = False
    """Whether it can pass only on nodes that are not drained."""
    on_request: Callable[[Site], Sequence[str]] | None = None
    """Makes it an acceptance test, and returns the nodes that have it. It needs an idle node, and must be asked for."""
    longest_seconds: Callable[[Site], float] | None = None
    """For a slow check, returns the sum of its own time limits."""
    only_as_gate: bool = False
    """Whether it runs only where a gate in rollout.yaml names it."""
    obstacle: Callable[[Site], str | None] | None = None
    """Returns why this site has nothing for it to check, if so. Then it does not run, and no gate can name it."""

    @property
    def is_routine(self) -> bool:
        """Whether it runs without being named: at the end of a run, and in `verify`."""
        return not self.on_request and not self.only_as_gate

    def applies_to(self, site: Site) -> bool:
        return not (self.obstacle and self.obstacle(site))


@dataclass(frozen=True)
class Inputs:
    """All that a desired document may depend on."""

    site: Site
    references: References
    derive_secret: Callable[[str], bytes]
    """Returns a secret that is always the same for this site and label."""
    focus: Collection[str] | None = None
    """The targets that the command will look at, if it is known. A stage may put off costly work for the others."""


@dataclass(frozen=True)
class Traits:
    """What a node should have in common with its peers."""

    kinds: dict[str, Mapping[str, str]]
    """Versions by kind and key. A kind that could not be read is left out, and so is a key that the node lacks."""
    errors: tuple[str, ...] = ()
    """Why some kinds could not be read."""


@dataclass(frozen=True)
class Swap:
    """How a server differs from the one that was last seen in its place."""

    changes: tuple[str, ...] = ()
    has_new_disks: bool = False


@dataclass(frozen=True)
class Rendered:
    """A file that `lifecycle render` writes."""

    file: str
    text: str
    target: str | None = None
    """None for a file about the whole site."""


@dataclass(frozen=True)
class StageCode:
    """The code of a stage: its file's model, its desired documents, its owner, and optional hooks."""

    model: type[BaseModel]
    """The pydantic model of the stage's file."""
    desired: Callable[[Inputs], dict[str, Document]]
    """Returns each target's document. It works offline, and reports errors to `site.sources[name]`."""
    owner: Callable[[Environment], Owner]
    """Creates the stage's owner. Import device libraries inside it, so that `validate` stays fast."""
    checks: tuple[Check, ...] = ()
    facts: Callable[[Environment, Sequence[str]], Mapping[str, tuple[dict[str, Any], str | None]]] | None = None
    """Returns each target's facts, and why any could not be read. It must work without the stage's file."""
    fact_columns: tuple[str, ...] = ()
    """The facts that a table shows. By default, all."""
    traits: Callable[[Environment, Sequence[str]], Mapping[str, Traits]] | None = None
    """Returns what is compared to find outliers among nodes. It must work without the stage's file."""
    swap: Callable[[Environment, str], Swap] | None = None
    """Compares a replacement node with the old one. Raises TargetError. It must work without the stage's file."""
    managed_parts: Callable[[Site], tuple[str, ...]] = lambda _: ()
    """Returns the parts that the site lets the stage manage. A part that is taken back is left as it is."""
    upgrade_address: Callable[[Address], Address] = lambda stored: stored
    """Returns today's form of an address that an earlier release stored. A hold covers both."""
    upgrade_resource: Callable[[Resource], Resource] = lambda stored: stored
    """Returns today's form of a resource at such an address. If that is the same, its baseline keeps the address."""
    shares_nodes: bool = False
    """Whether its resources are read before and after every change by the same tool, to find side effects."""
    repairable: tuple[str, ...] = ()
    """The kinds for which automatic repair can be switched on."""
    links: Callable[[Site], Sequence[tuple[str, str]]] | None = None
    """Returns the pairs of devices that are cabled together."""
    controllers: Callable[[Site], Sequence[str]] | None = None
    """Returns the targets that the others depend on. They change first, one at a time."""
    redundant: Callable[[Site], Sequence[Sequence[str]]] | None = None
    """Returns sets of targets that back each other up. No two of a set are changed in the same wave."""
    profiles: Callable[[Site], Mapping[str, str]] | None = None
    """Returns each node's hardware profile. The canaries cover every profile."""
    scheduler: Callable[[Environment], Scheduler | None] | None = None
    """Returns the workload scheduler that the stage sets up, once it is installed."""
    render: Callable[[Site, Collection[str]], Iterable[Rendered]] | None = None
    """Returns the files for these targets, and those about the whole site. It works offline."""
    notes: Callable[[Site], Sequence[str]] | None = None
    """Returns notes for `validate` on where a valid site gets less than it asks for."""
    programs: Callable[[Site, References], Mapping[str, bytes]] | None = None
    """Returns the site's files that the owner runs in place, by path. A worker must have the same ones."""
    diagnose: Callable[[Environment, DoctorInputs], Iterable[Diagnosis]] | None = None
    """Returns the stage's own findings for `doctor`. It only reads, and the site may have no state yet."""


class Stage:
    """A stage. A package publishes one under the stage's name in the entry point group `lifecycle.stages`.

    `code` may be a function that imports and returns the code. Then a site that does not use the stage never loads it.
    """

    def __init__(self, name: str, manifest: Manifest, code: StageCode | Callable[[], StageCode]) -> None:
        self.name, self.manifest, self._code = name, manifest, code

    @cached_property
    def code(self) -> StageCode:
        return self._code() if callable(self._code) else self._code

    @classmethod
    def from_folder(cls, folder: Path, code: StageCode | Callable[[], StageCode]) -> "Stage":
        """Returns the stage that is named after the folder, with the manifest in its stage.yaml."""
        source = read_source(folder / "stage.yaml", f"stages/{folder.name}/stage.yaml")
        manifest = validate_source(source, Manifest)
        if manifest is None or source.diagnostics:
            raise SiteError(source.diagnostics)
        return cls(folder.name, manifest, code)


Catalog = dict[str, Stage]
"""All stages by name, in the order in which they run."""
