"""Stores the site's settings with each run, so that its rollback needs only site.yaml and the state."""

import json
from dataclasses import replace
from typing import Any

from lifecycle.compile.site import validate_offline
from lifecycle.engine.options import RunOptions
from lifecycle.engine.records.plan import RunSettings, StoredFile, stored_plan_of
from lifecycle.engine.schedulers import schedulers_to_store
from lifecycle.engine.workspace import Workspace
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.rollout import ROLLOUT, RolloutFile
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import Source
from lifecycle.state.rows import RunRow


def save_settings(workspace: Workspace) -> RunSettings:
    """Puts the site's files into the vault, and returns the settings for a run's stored plan."""
    sources, vault = workspace.site.sources, workspace.store.vault
    # The data is stored as text, since the vault sorts keys and their order can matter.
    files = {
        name: StoredFile(sources[name].name, vault.put(json.dumps(sources[name].data)))
        for name in (ROLLOUT, *workspace.catalog)
        if name in sources
    }
    return RunSettings(files=files, schedulers=list(schedulers_to_store(workspace.env)))


def stored_file(workspace: Workspace, run: RunRow, name: str) -> Any:
    """Returns the data that a stage's file, or rollout.yaml, had when the run began. None if it was not stored."""
    settings = _settings_of(workspace, run)
    return _data_of(workspace, settings.files[name]) if settings and name in settings.files else None


def for_rollback_of(workspace: Workspace, run: RunRow) -> Workspace:
    """Returns the workspace for a rollback. The run's settings replace the files that have errors or are gone."""
    site = workspace.site
    if not (settings := _settings_of(workspace, run)):
        return workspace.with_options(RunOptions(settings_of_run=run.id))
    for name, file in settings.files.items():
        if name in site.sources and name not in site.file_errors and not _is_invalid_switch_file(workspace, name):
            continue
        source = Source(file.name, _data_of(workspace, file))
        # The file is not validated against the site, since a node that it names may have left.
        if name == ROLLOUT:
            site.rollout = validate_source(source, RolloutFile) or site.rollout
        elif name in workspace.catalog:
            config = validate_source(source, workspace.catalog[name].code.model)
            if config is not None:
                site.configs[name], site.sources[name] = config, source
    return workspace.with_options(RunOptions(settings_of_run=run.id, stored_schedulers=tuple(settings.schedulers)))


def _settings_of(workspace: Workspace, run: RunRow) -> RunSettings | None:
    plan = stored_plan_of(run, workspace.store.vault)
    return plan.settings if plan else None


def _data_of(workspace: Workspace, file: StoredFile) -> Any:
    return json.loads(workspace.store.vault.get(file.content))


def _is_invalid_switch_file(workspace: Workspace, name: str) -> bool:
    """Returns whether a switch stage's file fits its model, but does not compile. Draining a switch needs it to."""
    site, stage = workspace.site, workspace.catalog.get(name)
    if not stage or stage.manifest.scope != "switch":
        return False
    copies = {key: replace(source, diagnostics=[], left_out=set()) for key, source in site.sources.items()}
    try:
        validate_offline(replace(site, sources=copies), {name: stage})
    except SiteError as error:
        return any(diagnostic.place.file == site.sources[name].name for diagnostic in error.diagnostics)
    return False
