"""Stores how a run drains and what its stages were set to, so that its rollback needs only site.yaml and the state."""

import json
from dataclasses import replace
from typing import Any

from lifecycle.compile.site import validate_offline
from lifecycle.engine.options import RunOptions, StoredScheduler
from lifecycle.engine.schedulers import schedulers_to_store
from lifecycle.engine.workspace import Workspace
from lifecycle.site.diagnostics import SiteError
from lifecycle.site.rollout import ROLLOUT, RolloutFile
from lifecycle.site.validation import validate_source
from lifecycle.site.yaml_source import Source
from lifecycle.state.rows import RunRow


def save_settings(workspace: Workspace) -> dict[str, Any]:
    """For the run's stored plan. A file that is the same in many runs is stored once."""
    sources, vault = workspace.site.sources, workspace.store.vault
    # As text, since the vault sorts keys and their order can matter.
    files = {
        name: [sources[name].name, vault.put(json.dumps(sources[name].data))]
        for name in (ROLLOUT, *workspace.catalog)
        if name in sources
    }
    return {"files": files, "schedulers": [vars(each) for each in schedulers_to_store(workspace.env)]}


def stored_file(workspace: Workspace, run: RunRow, name: str) -> Any:
    """Returns what the file of that stage, or rollout.yaml, said when the run began. None if it was not stored."""
    file = _settings_of(workspace, run).get("files", {}).get(name)
    return file and json.loads(workspace.store.vault.get(file[1]))


def _settings_of(workspace: Workspace, run: RunRow) -> dict[str, Any]:
    return dict(workspace.store.vault.get(run.stored_plan).get("settings", {})) if run.stored_plan else {}


def for_rollback_of(workspace: Workspace, run: RunRow) -> Workspace:
    """Returns the workspace for a rollback. The run's settings replace the files that have errors or are gone."""
    site = workspace.site
    if not (stored := _settings_of(workspace, run)):
        return workspace.with_options(RunOptions(settings_of_run=run.id))
    for name, (file, _) in stored["files"].items():
        if name in site.sources and name not in site.file_errors and not _is_unsound(workspace, name):
            continue
        source = Source(file, stored_file(workspace, run, name))
        # Without the site as context: a node that the file names may have left since.
        if name == ROLLOUT:
            site.rollout = validate_source(source, RolloutFile) or site.rollout
        elif name in workspace.catalog:
            config = validate_source(source, workspace.catalog[name].behaviour.model)
            if config is not None:
                site.configs[name], site.sources[name] = config, source
    schedulers = tuple(StoredScheduler(**each) for each in stored["schedulers"])
    return workspace.with_options(RunOptions(settings_of_run=run.id, stored_schedulers=schedulers))


def _is_unsound(workspace: Workspace, name: str) -> bool:
    """Whether a file for switches fits its model and yet fails its stage's checks. Moving traffic off one needs it."""
    site, stage = workspace.site, workspace.catalog.get(name)
    if not stage or stage.manifest.scope != "switch":
        return False
    copies = {each: replace(source, diagnostics=[], left_out=set()) for each, source in site.sources.items()}
    try:
        validate_offline(replace(site, sources=copies), {name: stage})
    except SiteError as error:
        return any(each.place.file == site.sources[name].name for each in error.diagnostics)
    return False
