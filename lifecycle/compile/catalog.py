"""Finds the installed stages and the site's own, and puts them in dependency order."""

import functools
import graphlib
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from lifecycle.compile.scheduler_settings import load_scheduler_settings
from lifecycle.errors import LifecycleError
from lifecycle.own_stages.catalog import own_stages, own_stages_by_name
from lifecycle.own_stages.model import OWN_STAGES
from lifecycle.sdk.plugins import PluginError, Plugins
from lifecycle.sdk.stage import Catalog, Stage
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.loader import StageFiles, load_site
from lifecycle.site.site import Site

_GROUP = "lifecycle.stages"


@functools.cache
def installed_stages() -> Catalog:
    """Returns the built-in stages and those of other packages, in their order. Raises PluginError."""
    stages = Plugins(_GROUP, Stage)
    for name, stage in stages.items():
        if stage.name != name:
            raise PluginError(
                f"the plug-in {name} in {_GROUP} is a stage named {stage.name}; both names must be the same"
            )
    return in_order(stages.values())


def stages_of(root: Path, *, despite_errors: bool = False) -> Catalog:
    """Returns the installed stages and the site's own. With `despite_errors`, a broken manifest raises nothing."""
    if not (root / OWN_STAGES).is_dir():
        return installed_stages()
    try:
        own = own_stages(root, installed_stages())
        return in_order([*installed_stages().values(), *own]) if own else installed_stages()
    except LifecycleError:
        if not despite_errors:
            raise
    own = own_stages_by_name(root, installed_stages())
    return in_order([*installed_stages().values(), *own])


def in_order(stages: Iterable[Stage]) -> Catalog:
    """Returns the stages, each after those that it needs. Raises LifecycleError if they conflict."""
    by_name: Catalog = {}
    for stage in stages:
        if by_name.setdefault(stage.name, stage) is not stage:
            raise LifecycleError(f"two stages are named {stage.name}")
    read_by: dict[str, str] = {}
    for name, stage in by_name.items():
        if missing := set(stage.manifest.needs) - set(by_name):
            raise LifecycleError(f"the stage {name} needs {', '.join(sorted(missing))}, which does not exist")
        if (first := read_by.setdefault(stage.manifest.source, name)) != name:
            raise LifecycleError(f"the stages {first} and {name} both have {stage.manifest.source} as their source")
    sorter = graphlib.TopologicalSorter({name: stage.manifest.needs for name, stage in by_name.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise LifecycleError(f"the `needs` of these stages form a cycle: {' > '.join(error.args[1])}") from None
    ordered: list[str] = []
    while ready := sorter.get_ready():
        # Of the stages that are ready, cluster stages come first: they finish the setup, and node stages maintain it.
        ordered += sorted(ready, key=lambda name: by_name[name].manifest.scope != "cluster")
        sorter.done(*ready)
    return {name: by_name[name] for name in ordered}


def all_needs(catalog: Catalog, name: str) -> set[str]:
    """Returns the stages that `name` needs, directly or through others."""
    direct = catalog[name].manifest.needs
    return set(direct).union(*(all_needs(catalog, need) for need in direct))


def stage_files(catalog: Catalog) -> StageFiles:
    """Returns each stage's file name and model, for the site's loader."""

    def model_of(stage: Stage) -> type[BaseModel]:
        return stage.code.model

    return {name: (stage.manifest.source, functools.partial(model_of, stage)) for name, stage in catalog.items()}


def open_site(root: Path) -> Site:
    """Loads the site without compiling it. Raises SiteError."""
    site, diagnostics = load_site(root, stage_files(stages_of(root)))
    diagnostics += load_scheduler_settings(site)
    if diagnostics:
        raise SiteError(diagnostics)
    return site
