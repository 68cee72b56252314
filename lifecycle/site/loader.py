"""Loads a site's files and gathers all their errors."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import BaseModel

from lifecycle.names import fold
from lifecycle.paths import LOCAL_DIR
from lifecycle.site.devices import expand_devices, with_parent_groups
from lifecycle.site.diagnostics import Diagnostic, Place, ProblemError, SiteError, suggest
from lifecycle.site.drift import DRIFT, DriftFile
from lifecycle.site.files import Stamp
from lifecycle.site.follow_on_errors import can_be_checked
from lifecycle.site.inventory import INVENTORY, find_files
from lifecycle.site.model import LocalFile, Login, SiteFile, StateSettings, WorkerSettings
from lifecycle.site.rollout import ROLLOUT, RolloutFile
from lifecycle.site.site import Site
from lifecycle.site.validation import ModelT, validate_source
from lifecycle.site.yaml_source import Source, read_source

SITE_FILE = "site.yaml"
ROLLOUT_FILE = "rollout.yaml"
DRIFT_FILE = "drift.yaml"
LOCAL_FILE = f"{LOCAL_DIR}/local.yaml"
StageFiles = Mapping[str, tuple[str, Callable[[], type[BaseModel]]]]


class _NamelessSiteFile(SiteFile):
    name: str = "site"


def load_site(root: Path, stage_files: StageFiles) -> tuple[Site, list[Diagnostic]]:
    """Returns the site and its errors, so that the caller can add the errors that only a stage can find.

    `stage_files` gives each stage's file (a name in inventory/, or a path in the site), and what loads its model.
    Raises SiteError if site.yaml is missing or cannot be used at all.
    """
    reader = _Reader(root.absolute())
    files = [file for file, _ in stage_files.values()]
    inventory = find_files(
        reader.root, [SITE_FILE, ROLLOUT_FILE, DRIFT_FILE, *(file for file in files if "/" not in file)]
    )
    inventory.files |= {file: file for file in files if "/" in file}
    if SITE_FILE in inventory.files:
        site = _read_site(reader, inventory.files[SITE_FILE], stage_files)
    else:
        site = None
        inventory.errors = inventory.errors or [_no_site_file(reader.root)]

    complete_site = site if site and site.is_complete else None
    for stage, (file, load_model) in stage_files.items():
        if file in inventory.files:
            config, source = reader.read(inventory.files[file], load_model(), complete_site)
            if site:
                site.sources[stage] = source
            if site and config is not None:
                (site.configs if complete_site and can_be_checked(config, source) else site.drafts)[stage] = config
    if ROLLOUT_FILE in inventory.files:
        rollout, source = reader.read(inventory.files[ROLLOUT_FILE], RolloutFile, complete_site)
        if site:
            site.sources[ROLLOUT], site.rollout = source, rollout or site.rollout
    if DRIFT_FILE in inventory.files:
        drift, source = reader.read(inventory.files[DRIFT_FILE], DriftFile, complete_site)
        if site:
            site.sources[DRIFT], site.drift = source, drift or site.drift
    if complete_site:
        _check_schedulers(complete_site)
        _assign_zones(complete_site)
    diagnostics = inventory.errors + reader.diagnostics()
    if site is None:
        raise SiteError(diagnostics)
    site.unread_files = inventory.unread
    file_of = {stage: file for stage, (file, _) in stage_files.items()} | {ROLLOUT: ROLLOUT_FILE, DRIFT: DRIFT_FILE}
    for name in file_of.keys() & site.sources.keys():
        if errors := [*inventory.misnamed.get(file_of[name], ()), *site.sources[name].diagnostics]:
            site.file_errors[name] = errors
    return site, diagnostics


def empty_files(site: Site) -> list[Diagnostic]:
    """Returns a warning for each empty file. Only the state can tell whether applying it would remove anything."""
    advice = "If it once had content, `plan` and `apply` refuse it. If it is meant to be empty, write `{}`."
    empty = (source for name, source in site.sources.items() if name != DRIFT and source.data is None)
    return [Diagnostic(source.place(), "the file is empty", advice) for source in empty]


def _check_schedulers(site: Site) -> None:
    source, pools = site.sources["site"], []
    for key, settings in (("scheduler", site.scheduler), ("kubernetes", site.kubernetes)):
        if not settings:
            continue
        if settings.controller not in site.nodes:
            cause = f"{settings.controller!r} is not a node"
            source.report([key, "controller"], cause, suggest(settings.controller, site.nodes))
        try:
            pools.append(set(site.select(settings.nodes or "all")))
        except ProblemError as error:
            source.report([key, "nodes"], error.cause, error.suggestion)
            setattr(site, key, None)  # Otherwise the stages would report it again.
    if len(pools) > 1 and (both := pools[0] & pools[1]):
        other = site.scheduler.type if site.scheduler and site.scheduler.type != "slurm" else "Slurm"
        cause = f"{fold(both)} would be in both {other} and Kubernetes"
        source.report(["kubernetes", "nodes"], cause, "Give each scheduler `nodes` of its own.")


def _assign_zones(site: Site) -> None:
    source = site.sources["site"]
    if site.workers.zones and not site.state.url:
        cause = "workers get their work through a shared state, and the site has none"
        source.report(["workers", "zones"], cause, "Give `url` and `key` under `state`.")
    for zone, selectors in site.workers.zones.items():
        try:
            if not selectors:
                raise ProblemError(f"the zone {zone} has no device", "Name nodes, switches or groups, or remove it.")
            devices = site.select_devices(",".join(selectors))
        except ProblemError as error:
            source.report(["workers", "zones", zone], error.cause, error.suggestion)
            continue
        if assigned := [name for name in devices if name in site.zone_of]:
            cause = f"{fold(assigned)} is in the zone {site.zone_of[assigned[0]]} already"
            source.report(["workers", "zones", zone], cause, "Put each device in one zone.")
        site.zone_of |= dict.fromkeys(devices, zone)


def _no_site_file(root: Path) -> Diagnostic:
    advice = "Point --site at the site's folder."
    if os.path.isfile(root / SITE_FILE):
        advice = f"The site's files belong in {INVENTORY}/, and --site names the folder above that."
    return Diagnostic(Place(f"{INVENTORY}/{SITE_FILE}"), f"there is no such file in {root}", advice)


def _read_site(reader: "_Reader", name: str, stage_files: StageFiles) -> Site | None:
    declared, source = reader.read(name, SiteFile)
    if declared is None and isinstance(source.data, dict):
        # No later check depends on the name, so a bad one need not block them.
        rest = {key: value for key, value in source.data.items() if key != "name"}
        retry = Source(name, rest, source.lines, left_out=source.left_out)
        declared = validate_source(retry, _NamelessSiteFile)
    local = reader.local_file()
    if declared is None:
        return None

    devices, files_read = expand_devices(declared, source), dict[Path, Stamp]()
    inventory_notes: dict[str, list[str]] = {}
    if declared.ansible.inventory:
        from lifecycle.site.inventories.live import with_live_inventory

        devices, files_read, inventory_notes = with_live_inventory(reader.root, declared, devices, source)
    nodes, switches, others, child_groups, is_complete = with_parent_groups(devices, source)
    kubernetes = declared.kubernetes
    if local.ssh:
        # A kubeconfig or a device's own jump host would bypass local.yaml, and reach the real machine.
        kubernetes = kubernetes and kubernetes.model_copy(update={"kubeconfig": None, "context": None})
        blank = {"ssh": Login()}
        nodes = {name: node.model_copy(update=blank) for name, node in nodes.items()}
        switches = {name: switch.model_copy(update=blank) for name, switch in switches.items()}
    for index, stage in enumerate(declared.observe_only):
        if stage not in (*stage_files, "all"):
            source.report(["observe_only", index], f"there is no stage {stage!r}", suggest(stage, stage_files))
    return Site(
        root=reader.root,
        name=declared.name,
        nodes=nodes,
        switches=switches,
        ssh=local.ssh or declared.ssh,
        state=StateSettings() if local.state_dir else declared.state,
        state_dir=reader.root / os.path.expanduser(local.state_dir or LOCAL_DIR),
        rollout=RolloutFile(),
        drift=DriftFile(),
        scheduler=declared.scheduler,
        kubernetes=kubernetes,
        ansible=declared.ansible,
        workers=WorkerSettings() if local.ssh or local.state_dir else declared.workers,
        others=others,
        child_groups=child_groups,
        files_read=files_read,
        inventory_notes=inventory_notes,
        observe_only=frozenset(stage_files if "all" in declared.observe_only else declared.observe_only),
        notice=local.notice,
        sources={"site": source},
        is_complete=is_complete,
    )


class _Reader:
    """Reads and validates files, and collects their errors."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._sources: list[Source] = []

    def read(self, name: str, model: type[ModelT], site: Site | None = None) -> tuple[ModelT | None, Source]:
        try:
            source = read_source(self.root / name, name)
            config = validate_source(source, model, site)
        except SiteError as error:
            source, config = Source(name, diagnostics=error.diagnostics), None
        self._sources.append(source)
        return config, source

    def local_file(self) -> LocalFile:
        try:
            (self.root / LOCAL_FILE).lstat()
        except (FileNotFoundError, NotADirectoryError):
            return LocalFile()
        except OSError:
            pass  # Reading reports it. Ignoring the file would send commands to the real machines.
        return self.read(LOCAL_FILE, LocalFile)[0] or LocalFile()

    def diagnostics(self) -> list[Diagnostic]:
        return [diagnostic for source in self._sources for diagnostic in source.diagnostics]
