"""An opened site: the compiled site, the connections to its devices, its state, and the options of the run."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle.access.connections import Connections
from lifecycle.access.keeping import FOR_ONE_VISIT, Keeping
from lifecycle.compile.site import CompiledSite, load_valid_site
from lifecycle.engine.environment import EngineEnvironment
from lifecycle.engine.last_applied import last_applied
from lifecycle.engine.options import RunOptions
from lifecycle.engine.os_families import OsFamilies
from lifecycle.engine.records.holds import Holds
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.run_hooks import NO_HOOKS, RunHooks
from lifecycle.engine.state import SiteState
from lifecycle.engine.stopping import StopSignal
from lifecycle.engine.zones.commands import Forwarding
from lifecycle.engine.zones.owner import ZonedOwner
from lifecycle.engine.zones.routing import WorkerRole, Zones
from lifecycle.host.lease import Lease
from lifecycle.sdk.document import Desired
from lifecycle.sdk.events import Events
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.scheduler import Scheduler
from lifecycle.sdk.stage import Catalog
from lifecycle.site.references import References
from lifecycle.site.site import Site

if TYPE_CHECKING:
    from lifecycle.state.store import Store


@dataclass(frozen=True, eq=False)
class Workspace:
    """What the engine works with. Plug-ins get only `env`, and consent is passed as an argument."""

    compiled: CompiledSite
    connections: Connections
    state: SiteState
    events: Events
    stopping: StopSignal
    families: OsFamilies
    zones: Zones
    options: RunOptions
    repair_goal: Desired | None = None
    """In a repair, what was last applied. It replaces what the site's files declare."""
    hooks: RunHooks = NO_HOOKS

    @property
    def site(self) -> Site:
        return self.compiled.site

    @property
    def catalog(self) -> Catalog:
        return self.compiled.catalog

    @property
    def references(self) -> References:
        return self.compiled.references

    @property
    def store(self) -> "Store":
        return self.state.store

    @property
    def desired(self) -> Desired:
        """What the stages in use declare, in their order. Raises SiteError with all errors in their files."""
        return self.families.desired if self.repair_goal is None else self.repair_goal

    @cached_property
    def env(self) -> EngineEnvironment:
        """The part of the workspace that plug-ins may use."""
        return EngineEnvironment(
            self.compiled, self.connections, self.state, self.events, self.zones, self.options, lambda: self.desired
        )

    def with_options(self, options: RunOptions) -> "Workspace":
        """Returns a workspace with other options, on the same connections and state."""
        if options == self.options:
            return self
        goal = None
        if options.is_repair:
            goal = self.repair_goal or last_applied(self.env)
        derived = replace(self, options=options, repair_goal=goal)
        derived.env.copy_owner_caches(self.env)
        return derived

    def owner(self, stage: str) -> Owner:
        """Returns the stage's owner. It passes the work on to the workers of the zones that have one."""
        if not self.zones.zone_of:
            return self.env.owner(stage)
        if stage not in self._zoned_owners:
            self._zoned_owners[stage] = ZonedOwner(self.env, self.zones.zone_of, stage)
        return self._zoned_owners[stage]

    def scheduler(self) -> Scheduler | None:
        return self.env.scheduler()

    def holds(self) -> Holds:
        """Returns the holds as they are now. One can be placed during a run, so every step asks again."""
        return self.env.holds()

    def progress_of(self, run: int) -> RunProgress:
        """Returns how far the run has got, according to its stored events."""
        return RunProgress(self.store, run, self.references.redact)

    def own_nodes(
        self, targets: Collection[str], silent: Collection[str] = (), *, or_a_workers: bool = True
    ) -> set[str]:
        """Returns the targets that this command or a worker runs on. The `silent` ones are not contacted."""
        nodes = [target for target in targets if target in self.site.nodes]
        if not nodes:
            return set()
        own_machine = self.connections.own_machine
        return own_machine.among(nodes, silent, self.zones.boot_ids() if or_a_workers else ())

    @cached_property
    def _zoned_owners(self) -> dict[str, Owner]:
        return {}


@contextlib.contextmanager
def open_workspace(
    root: Path,
    catalog: Catalog,
    events: Events,
    *,
    despite_file_errors: bool = False,
    is_serving: bool = False,
    keeping: Keeping = FOR_ONE_VISIT,
    worker: WorkerRole | None = None,
    hooks: RunHooks = NO_HOOKS,
) -> Iterator[Workspace]:
    """Loads the site in `root`. Raises SiteError.

    With `despite_file_errors`, errors outside site.yaml are raised only if something asks for `desired`.
    With `is_serving`, as many connections stay open between scans as drift.yaml says.
    """
    site = load_valid_site(root, catalog, despite_file_errors=despite_file_errors)
    references = References(site.root, vault_password=site.ansible.vault_password)
    state = SiteState(site, references)
    compiled = CompiledSite(
        site, catalog, references, lambda label: state.store.vault.derive(label), despite_file_errors
    )
    zones = Zones(compiled, state, worker, is_serving=is_serving)
    connections = Connections(
        site,
        references,
        Lease(),
        keeping=Keeping(site.drift.connections) if is_serving else keeping,
        shared_pins=(lambda: state.store.files) if site.state.url else None,
        workers=lambda: Forwarding(workspace.env, zones.zone_of),
    )
    families = OsFamilies(compiled, connections, state)
    workspace: Workspace = Workspace(
        compiled, connections, state, events, StopSignal(), families, zones, RunOptions(), hooks=hooks
    )
    with contextlib.closing(state), contextlib.closing(connections):
        yield workspace
