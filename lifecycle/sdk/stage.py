"""What a stage consists of."""

import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from lifecycle.sdk.diagnosis import Diagnosis, Examination
from lifecycle.sdk.document import Document, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.fields import Model, Name
from lifecycle.site.references import References
from lifecycle.site.site import Site
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import read_source


def later(name: str, *arguments: Any) -> Callable[..., Any]:
    """The callable `module:name`, imported when it is first called, so that `validate` loads no device library."""
    return lambda *first: pkgutil.resolve_name(name)(*first, *arguments)


class Manifest(Model):
    """A stage's stage.yaml."""

    summary: str
    owner: Literal["redfish", "nornir", "ansible-runner", "pulumi"]
    source: Name
    scope: Literal["node", "switch", "cluster"]
    needs: tuple[Name, ...] = ()
    way_back: str
    reserves: tuple[str, ...] = ()
    """Patterns of claims that no other stage may make on this stage's targets."""

    @property
    def path(self) -> str:
        """Of its source in a site. That of a site's own stage is its manifest."""
        return self.source if "/" in self.source else f"inventory/{self.source}"


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"
    BUSY = "busy"
    """Not checked, because that would have disturbed running work. It is no pass, and no sign of harm."""


@dataclass(frozen=True)
class Finding:
    target: str
    verdict: Verdict
    detail: str
    is_partial: bool = False
    """Whether it leaves out unsettled devices, so that a later failure need not be the run's doing."""
    may_have_broken: bool = False
    """Whether a test began and the target gave out under it, so that there is no verdict."""


@dataclass(frozen=True)
class CheckScope:
    targets: Sequence[str]
    """The targets of the check's stage to look at."""
    unsettled: frozenset[str] = frozenset()
    """Devices that are left out or still to be changed, from which nothing can be expected yet."""
    patient: bool = True
    """Whether something just changed, so that it is worth waiting for it to converge."""
    is_asked_for: bool = False
    """By `verify` or a gate of the site's. Then devices that no stage sets up are expected to work too."""
    shared: dict[str, Any] = field(default_factory=dict, compare=False)
    """For checks that run one after another, with no change in between, to leave their readings in."""
    snapshots: Callable[[], Work] = field(default=dict, compare=False)
    """Returns the snapshots that the run in progress took before it changed these targets in this stage."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Environment, CheckScope], list[Finding]]
    gate: bool = False
    """A gate runs in every wave, between apply and confirm. All checks run at the end of a run and in `verify`."""
    affected_by: tuple[str, ...] = ()
    """Other stages after whose changes the check runs too."""
    needs_service: bool = False
    """Whether it can pass only on nodes that are not drained."""
    on_request: Callable[[Site], Sequence[str]] | None = None
    """Makes it an acceptance test of these nodes. It needs a node to itself, and runs only where it is asked for."""
    longest_seconds: Callable[[Site], float] | None = None
    """For a check that takes long: what its own time limits add up to."""
    only_as_gate: bool = False
    """It runs only where a gate names it."""
    obstacle: Callable[[Site], str | None] | None = None
    """Why the site's files give it nothing to look at. Then it does not run, and no gate can name it."""

    @property
    def is_routine(self) -> bool:
        return not self.on_request and not self.only_as_gate

    def applies_to(self, site: Site) -> bool:
        return not (self.obstacle and self.obstacle(site))


@dataclass(frozen=True)
class Inputs:
    """All that a desired document may depend on."""

    site: Site
    references: References
    derive_secret: Callable[[str], bytes]
    """A secret that is the same for this site and label every time."""


@dataclass(frozen=True)
class Traits:
    """What a node should have in common with its peers."""

    kinds: dict[str, Mapping[str, str]]
    """Versions by kind and key. A kind that could not be read is left out, and so is a key that the node lacks."""
    errors: tuple[str, ...] = ()


@dataclass(frozen=True)
class Swap:
    """How a server differs from the one that was last seen in its place."""

    changes: tuple[str, ...] = ()
    has_new_disks: bool = False


@dataclass(frozen=True)
class Rendered:
    file: str
    text: str
    target: str | None = None
    """None for a file about the whole site."""


@dataclass(frozen=True)
class Behaviour:
    """The code of a stage: its file's model, its desired documents, its owner, and optional hooks."""

    model: type[BaseModel]
    desired: Callable[[Inputs], dict[str, Document]]
    """Reports errors in the stage's file to `site.sources[name]`."""
    owner: Callable[[Environment], Owner]
    checks: tuple[Check, ...] = ()
    facts: Callable[[Environment, Sequence[str]], Mapping[str, tuple[dict[str, Any], str | None]]] | None = None
    """For each target, its facts and why any could not be read. Needs no stage file."""
    fact_columns: tuple[str, ...] = ()
    """The facts that a table shows. By default, all."""
    traits: Callable[[Environment, Sequence[str]], Mapping[str, Traits]] | None = None
    """For finding outliers among nodes. Needs no stage file."""
    swap: Callable[[Environment, str], Swap] | None = None
    """For a node that is being replaced. Raises TargetError. Needs no stage file."""
    handed_over: Callable[[Site], tuple[str, ...]] = lambda _: ()
    """For a stage that can be given only some parts. Taking one back restores nothing."""
    shares_nodes: bool = False
    """Whether its resources are read before and after each change that its owner tool makes, for any stage."""
    repairable: tuple[str, ...] = ()
    """The kinds for which automatic repair can be switched on."""
    links: Callable[[Site], Sequence[tuple[str, str]]] | None = None
    """Pairs of devices that are cabled together."""
    controllers: Callable[[Site], Sequence[str]] | None = None
    """Targets that the others depend on. They change first, one at a time."""
    redundant: Callable[[Site], Sequence[Sequence[str]]] | None = None
    """Sets of targets that stand in for one another, so that no two of a set share a wave."""
    profiles: Callable[[Site], Mapping[str, str]] | None = None
    """What kind of machine each node is. The canaries cover every kind."""
    scheduler: Callable[[Environment], Scheduler | None] | None = None
    """The workload scheduler that the stage knows of, once there is one."""
    render: Callable[[Site, Collection[str]], Iterable[Rendered]] | None = None
    """The files for these targets of a valid site, and those about all of it. Works offline."""
    notes: Callable[[Site], Sequence[str]] | None = None
    """Where a valid site gets less than it asks for, and has accepted that."""
    programs: Callable[[Site, References], Mapping[str, bytes]] | None = None
    """Files of the site that the owner runs from where they lie. A worker must have the same."""
    diagnose: Callable[[Environment, Examination], Iterable[Diagnosis]] | None = None
    """The stage's own findings for `doctor`. It only reads, and the site may have no state yet."""


@dataclass(frozen=True)
class Stage:
    """What a package publishes in the entry point group `lifecycle.stages`."""

    name: str
    manifest: Manifest
    behaviour: Behaviour

    @classmethod
    def from_folder(cls, folder: Path, behaviour: Behaviour) -> "Stage":
        """Returns the stage that is named after the folder, with the manifest in its stage.yaml."""
        source = read_source(folder / "stage.yaml", f"stages/{folder.name}/stage.yaml")
        manifest = validate_source(source, Manifest)
        if manifest is None or source.diagnostics:
            raise SiteError(source.diagnostics)
        return cls(folder.name, manifest, behaviour)


Catalog = dict[str, Stage]
"""All stages by name, in the order in which they run."""
