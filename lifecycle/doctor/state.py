"""Checks that the site's state can be used, without creating it."""

import os
from dataclasses import replace

from lifecycle.engine.locks import has_writer
from lifecycle.engine.runs import next_steps
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.sdk.diagnosis import THIS_MACHINE, Diagnosis
from lifecycle.site.diagnostics import ProblemError
from lifecycle.state.local import DATABASE, is_unused
from lifecycle.state.store import Store

_CHECK = "state"


def check_state(workspace: Workspace) -> tuple[Diagnosis, Store | None]:
    """Returns the finding, and the store if it exists and opens."""
    site = workspace.site
    nearest = next(folder for folder in (site.state_dir, *site.state_dir.parents) if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.R_OK | os.W_OK | os.X_OK):
        remedy = "Run lifecycle as the user who owns the site, on a filesystem that is writable."
        return Diagnosis.problem(
            _CHECK, THIS_MACHINE, f"{nearest} is not a folder that this user can write", remedy
        ), None
    try:
        if site.state.key:
            workspace.references.data(site.state.key)
        if site.state.url:
            return _check_shared(workspace)
        if is_unused(site.state_dir):
            return Diagnosis.ok(_CHECK, THIS_MACHINE, "there is none yet, and its folder can be written"), None
        return _check_runs(workspace), workspace.store
    except ProblemError as error:
        return Diagnosis.problem(_CHECK, THIS_MACHINE, f"its key: {error.cause}", error.suggestion), None
    except (LifecycleError, OSError) as error:
        return Diagnosis.of_error(_CHECK, THIS_MACHINE, error, f"Restore {site.state_dir} from a backup."), None


def _check_shared(workspace: Workspace) -> tuple[Diagnosis, Store | None]:
    try:
        server = workspace.state.server()
        where = server.where
        if server.tls.weak_mode:
            where += f" (sslmode={server.tls.weak_mode}, so the server is not verified)"
        if server.has_state() or (workspace.site.state_dir / DATABASE).exists():
            found = _check_runs(workspace)
            return replace(found, detail=f"in {where}: {found.detail}"), workspace.store
        if not server.may_make_state():
            remedy = f"Grant this user CREATE on it, or a schema {server.schema} of its own."
            return Diagnosis.problem(_CHECK, THIS_MACHINE, f"none can be made in {server.where}", remedy), None
        return Diagnosis.ok(_CHECK, THIS_MACHINE, f"there is none yet, and it can be made in {where}"), None
    except LifecycleError as error:
        return Diagnosis.of_error(_CHECK, THIS_MACHINE, error, "Check `url` and `key` under `state`."), None


def _check_runs(workspace: Workspace) -> Diagnosis:
    run = next((run for run in workspace.store.runs() if run.status.unfinished), None)
    if has_writer(workspace):
        detail = "another command is making changes, so nodes may be down for a while"
        return Diagnosis.note(_CHECK, THIS_MACHINE, detail, "Run doctor again when it has ended.")
    if run:
        detail = f"run {run.id} is unfinished, so no other can start"
        return Diagnosis.problem(_CHECK, THIS_MACHINE, detail, next_steps(run, workspace.progress_of(run.id)))
    return Diagnosis.ok(_CHECK, THIS_MACHINE, "it opens, and no run is unfinished")
