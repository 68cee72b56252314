"""A loaded site, with the connections, state and owners that a command opens on demand."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lifecycle.access.own_machine import OwnMachine
from lifecycle.compile.catalog import Catalog, stage_files
from lifecycle.compile.drift_file import check_drift_file
from lifecycle.compile.gates import check_gates
from lifecycle.compile.ownership import Desired, conflicts
from lifecycle.engine import locks as sharing
from lifecycle.engine.os_families import Families, os_selectors
from lifecycle.engine.stopping import Stopping
from lifecycle.engine.zones.routing import Zones
from lifecycle.host.lease import Lease
from lifecycle.paths import memory_dir
from lifecycle.sdk.events import Events
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.several_schedulers import together
from lifecycle.sdk.stage import Inputs
from lifecycle.site.diagnostics import Diagnostic, ProblemError, SiteError
from lifecycle.site.follow_ons import without_follow_ons
from lifecycle.site.loader import load_site
from lifecycle.site.model import KubernetesAccess, SchedulerSettings
from lifecycle.site.references import References
from lifecycle.site.site import OS_FAMILIES, Site
from lifecycle.state.rows import Hold

if TYPE_CHECKING:
    from lifecycle.access.bmc import Bmcs
    from lifecycle.access.switch_api import SwitchApis
    from lifecycle.access.transport import Transport
    from lifecycle.schedulers.kubernetes.api import KubernetesApi
    from lifecycle.sdk.scheduler import Scheduler
    from lifecycle.state.postgres import Postgres
    from lifecycle.state.store import Store

_SCRATCH_PREFIX = "lifecycle-run-"


@dataclass(frozen=True)
class StoredScheduler:
    """A scheduler as a run found it."""

    controller: str
    nodes: list[str]
    expected: list[str]
    kubernetes: dict[str, Any] | None
    """How the cluster is reached. None for Slurm."""


class Context:
    def __init__(self, site: Site, catalog: Catalog, events: Events, cleanup: contextlib.ExitStack) -> None:
        self.site = site
        self.catalog = catalog
        self.events = events
        self.references = References(site.root, vault_password=site.ansible.vault_password)
        self.stopping = Stopping()
        self.lease = Lease()
        self.holds_of_the_plan: Sequence[Hold] = ()
        """They count until the run ends, also if they are released: nobody has seen a plan for what they protect."""
        self.may_wipe: frozenset[str] = frozenset()
        """The nodes whose disks the run has consent to erase."""
        self.run_may_force_delete = False
        """For an owner that must itself end the work in what it removes. It does not cover a rollback."""
        self.may_force_delete = False
        """Whether a rollback has consent to remove what has running work or data."""
        self.not_to_reboot: frozenset[str] = frozenset()
        """The node that the plan was made on. That counts until the run ends, from wherever it is taken up."""
        self.aims_at_last_applied = False
        """Whether `desired` has been replaced for a repair."""
        self.connections_kept: int | None = None
        self.needs_only_state = False
        """Whether the command goes on although files besides site.yaml have errors."""
        self.settings_of_run: int | None = None
        """The run whose stored settings stand in for such files."""
        self.stored_schedulers: Sequence[StoredScheduler] | None = None
        self.families = Families(self)
        self.zones = Zones(self)
        self._cleanup = cleanup
        self._kubernetes: KubernetesApi | None = None
        self._kubernetes_access: KubernetesAccess | None = None
        self._owners: dict[str, Owner] = {}
        self._zoned_owners: dict[str, Owner] = {}

    @cached_property
    def desired(self) -> Desired:
        """What the stages in use ask for, in their order. Raises SiteError with all that is wrong in their files."""
        return self.families.choose(self.compiled)

    @cached_property
    def compiled(self) -> dict[str, Desired]:
        """By OS family."""
        if errors := [error for each in self.site.file_errors.values() for error in each]:
            raise SiteError(errors)
        inputs = Inputs(self.site, self.references, lambda label: self.store.vault.derive(label))
        return _compile_for_each_family(inputs, self.catalog)

    @cached_property
    def store(self) -> "Store":
        return self._cleanup.enter_context(contextlib.closing(sharing.open_store(self)))

    @cached_property
    def postgres(self) -> "Postgres":
        """Of a site with `state.url`."""
        database = sharing.open_postgres(self)
        self._cleanup.callback(database.engine.dispose)
        return database

    @cached_property
    def transport(self) -> "Transport":
        from lifecycle.access.transport import Transport

        shared = (lambda: self.store.files) if self.site.state.url else None
        transport = Transport(self.site, self.connections_kept, self.lease, shared, self.zones)
        return self._cleanup.enter_context(contextlib.closing(transport))

    @cached_property
    def bmcs(self) -> "Bmcs":
        from lifecycle.access.bmc import Bmcs

        return self._cleanup.enter_context(contextlib.closing(Bmcs(self.site, self.transport, self.references)))

    @cached_property
    def switch_apis(self) -> "SwitchApis":
        from lifecycle.access.switch_api import SwitchApis

        return SwitchApis(self.site, self.transport, self.references)

    @cached_property
    def _own_machine(self) -> OwnMachine:
        return OwnMachine(self.transport)

    def own_nodes(
        self, targets: Collection[str], silent: Collection[str] = (), *, or_a_workers: bool = True
    ) -> set[str]:
        """Those of the targets that are the machine of this command or of a worker. The `silent` are not asked."""
        nodes = [target for target in targets if target in self.site.nodes]
        if not nodes:
            return set()
        return self._own_machine.among(nodes, silent, self.zones.boot_ids() if or_a_workers else ())

    @cached_property
    def scratch(self) -> Path:
        """A private folder for the files that tools need, gone when the command ends."""
        return self._cleanup.enter_context(_scratch_folder())

    def log_out(self) -> None:
        """For a process that lives on. A BMC has few sessions, and people need them too."""
        if "bmcs" in vars(self):
            self.bmcs.close()

    def applied_to(self, stage: str) -> set[str]:
        """The targets that `stage` has been applied to."""
        return set(self.store.baselines(stage))

    def kubernetes(self, access: KubernetesAccess) -> "KubernetesApi":
        """The site has one cluster at most. It is not contacted before the first request."""
        from lifecycle.schedulers.kubernetes.api import KubernetesApi
        from lifecycle.schedulers.kubernetes.connection import Connection

        if not self._kubernetes:
            connect = partial(Connection, access, self.site.root, self.transport, lambda: self.scratch)
            is_far = access.controller in self.zones.zone_of and not access.kubeconfig
            api = KubernetesApi(connect, self.lease, partial(self.zones.ask_kubernetes, access) if is_far else None)
            self._kubernetes = self._cleanup.enter_context(contextlib.closing(api))
            self._kubernetes_access = access
        return self._kubernetes

    def scheduler(self) -> "Scheduler | None":
        """Those in site.yaml, those that stages know of, and in a rollback those that the run had.

        A run can install one, so this is not cached.
        """
        found: list[Scheduler | None] = list(self.stated_schedulers())
        for name, stage in self.catalog.items():
            if stage.behaviour.scheduler and name in self.site.configs:
                try:
                    found.append(stage.behaviour.scheduler(self))
                except ProblemError:
                    # A stored file can name nodes that have left site.yaml.
                    if self.stored_schedulers is None:
                        raise
        today = together(found)
        stored = list(filter(None, map(self._from_stored, self.stored_schedulers or ())))
        if not today or not stored:
            return today or together(stored)
        for part in today.parts:
            # A slip in a selector must not let a node go undrained.
            part.nodes = part.nodes.union(*(each.nodes - today.nodes for each in stored if type(each) is type(part)))
        return together((today, *stored))

    def schedulers_to_store(self) -> Iterator[StoredScheduler]:
        from lifecycle.schedulers.slurm.scheduler import Slurm

        for part in whole.parts if (whole := self.scheduler()) else ():
            pool = part.controller, sorted(part.nodes), sorted(part.expected)
            if isinstance(part, Slurm):
                yield StoredScheduler(*pool, kubernetes=None)
            elif self._kubernetes_access:
                yield StoredScheduler(*pool, kubernetes=self._kubernetes_access.model_dump(mode="json"))

    def _from_stored(self, stored: StoredScheduler) -> "Scheduler | None":
        if stored.controller not in self.site.nodes:
            return None
        pool = stored.controller, self.site.nodes.keys() & stored.nodes, self.site.nodes.keys() & stored.expected
        if stored.kubernetes is None:
            from lifecycle.schedulers.slurm.scheduler import Slurm

            return Slurm(self.transport, *pool)
        from lifecycle.schedulers.kubernetes.scheduler import Kubernetes

        return Kubernetes(self.kubernetes(KubernetesAccess(**stored.kubernetes)), *pool)

    def stated_schedulers(self) -> Iterator["Scheduler"]:
        def pool(stated: SchedulerSettings | KubernetesAccess) -> tuple[str, list[str], list[str]]:
            nodes = self.site.select(stated.nodes or "all")
            return stated.controller, nodes, [node for node in nodes if stated.nodes or node != stated.controller]

        if self.site.scheduler:
            from lifecycle.schedulers.slurm.scheduler import Slurm

            yield Slurm(self.transport, *pool(self.site.scheduler))
        if self.site.kubernetes:
            from lifecycle.schedulers.kubernetes.scheduler import Kubernetes

            yield Kubernetes(self.kubernetes(self.site.kubernetes), *pool(self.site.kubernetes))

    def owner(self, stage: str) -> Owner:
        if not self.zones.zone_of:
            return self.owner_here(stage)
        from lifecycle.engine.zones.owner import ZonedOwner

        if stage not in self._zoned_owners:
            self._zoned_owners[stage] = ZonedOwner(self, stage)
        return self._zoned_owners[stage]

    def owner_here(self, stage: str) -> Owner:
        """The one in this process. It has the `memories` of those in workers too."""
        if stage not in self._owners:
            self._owners[stage] = self.catalog[stage].behaviour.owner(self)
        return self._owners[stage]


@contextlib.contextmanager
def open_context(root: Path, catalog: Catalog, events: Events, *, needs_only_state: bool = False) -> Iterator[Context]:
    """With `needs_only_state`, errors outside site.yaml are raised only if something asks for `desired`."""
    site, diagnostics = load_site(root, stage_files(catalog))
    if set(diagnostics).difference(*site.file_errors.values()) if needs_only_state else diagnostics:
        try:
            validate_offline(site, catalog)
        except SiteError as error:
            diagnostics += error.diagnostics
        raise SiteError(diagnostics)
    with contextlib.ExitStack() as cleanup:
        context = Context(site, catalog, events, cleanup)
        context.needs_only_state = needs_only_state
        yield context


def validate_offline(site: Site, catalog: Catalog, references: References | None = None) -> Desired:
    """Compile the site without its secrets or its state. `references` learns which files that reads."""
    inputs = Inputs(site, references or References(site.root, offline=True), _placeholder_secret)
    return _compile_for_each_family(inputs, catalog)[site.assumed_os]


def _placeholder_secret(label: str) -> bytes:
    """As long as a real one, since stages check that."""
    return hashlib.sha256(label.encode()).digest()


def _compile_for_each_family(inputs: Inputs, catalog: Catalog) -> dict[str, Desired]:
    """Only once, unless a file selects by OS family."""
    site = inputs.site
    if not (selecting := os_selectors(site)):
        return {site.assumed_os: compile_site(inputs, catalog)}
    compiled, errors = dict[str, Desired](), dict[Diagnostic, list[str]]()
    for family in OS_FAMILIES:
        sources = {
            name: replace(source, diagnostics=list(source.diagnostics), left_out=set(source.left_out))
            for name, source in site.sources.items()
        }
        ready = {name: each for other in compiled.values() for name, each in other.items() if name not in selecting}
        try:
            compiled[family] = compile_site(
                replace(inputs, site=replace(site, assumed_os=family, sources=sources)), catalog, ready
            )
        except SiteError as error:
            for diagnostic in error.diagnostics:
                errors.setdefault(diagnostic, []).append(family)
    if errors:
        raise SiteError(
            each if len(families) > 1 else replace(each, cause=f"{each.cause} (on os:{families[0]})")
            for each, families in errors.items()
        )
    return compiled


def compile_site(inputs: Inputs, catalog: Catalog, ready: Desired | None = None) -> Desired:
    """The stages in `ready` are not compiled again."""
    site = inputs.site
    desired: Desired = {}
    for name, stage in catalog.items():
        if ready and name in ready:
            desired[name] = ready[name]
        elif name in site.configs:
            source = site.sources[name]
            known = len(source.diagnostics)
            try:
                desired[name] = stage.behaviour.desired(inputs)
            except ProblemError as error:
                source.report([], error.cause, error.suggestion)
            source.diagnostics[known:] = without_follow_ons(site.configs[name], source, source.diagnostics[known:])
        elif name in site.drafts:
            # Only its claims count. What it would report may follow from what is missing, and goes to copies.
            copies = {each: replace(source, diagnostics=[], left_out=set()) for each, source in site.sources.items()}
            draft = replace(site, configs=site.configs | site.drafts, sources=copies)
            # It may name a device that an error has left out of the site.
            with contextlib.suppress(ProblemError, KeyError):
                desired[name] = stage.behaviour.desired(replace(inputs, site=draft))
    check_gates(site, catalog)
    check_drift_file(site, catalog)
    diagnostics = [
        *conflicts(catalog, desired, site),
        *(each for source in site.sources.values() for each in source.diagnostics),
    ]
    if diagnostics:
        raise SiteError(diagnostics)
    return desired


@contextlib.contextmanager
def _scratch_folder() -> Iterator[Path]:
    # A folder is locked while its command lives, which tells those of killed commands from those in use.
    for old in memory_dir().glob(f"{_SCRATCH_PREFIX}*/alive"):
        with contextlib.suppress(OSError):
            if old.parent.lstat().st_uid == os.getuid():
                with old.open() as stream:
                    fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(old.parent)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=memory_dir(), ignore_cleanup_errors=True) as folder:
        starting = Path(folder, "starting")
        with starting.open("w") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            starting.rename(Path(folder, "alive"))
            yield Path(folder)
