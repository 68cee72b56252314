"""The methods that back the state up, restore it, prune it, and start a lost one afresh."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle.api.session import Confirm, SiteBase, ask, errors_of, require_reference
from lifecycle.errors import LifecycleError

if TYPE_CHECKING:
    from lifecycle.engine.run.retention import Pruning
    from lifecycle.site.model import Retention


class State(SiteBase):
    def export_state(self, file: Path | str) -> tuple[int, str]:
        """Writes the whole state to a new, encrypted file. Returns the number of runs, and where its key is."""
        from lifecycle.state.export import export_state
        from lifecycle.state.local import KEY_FILE, is_unused

        with self._open("state export", despite_file_errors=True) as workspace:
            site = workspace.site
            has_state = workspace.state.server().has_state() if site.state.url else not is_unused(site.state_dir)
            if not has_state:
                raise LifecycleError(f"the site {site.name} has no state yet, so there is nothing to export")
            runs = export_state(workspace.store, site.name, Path(file), None if site.state.url else site.state_dir)
            return runs, site.state.key or str(site.state_dir / KEY_FILE)

    def import_state(
        self, file: Path | str, *, key: str | None = None, from_site: str | None = None
    ) -> tuple[int, str]:
        """Fills a state that has no runs from an export or a state.db. Returns the number of runs, and where they are.

        `key` is a reference to the file's key, and `from_site` the name that the site had, if those differ.
        """
        from lifecycle.engine.locks import lock_state
        from lifecycle.paths import private_dir
        from lifecycle.state.export import import_state
        from lifecycle.state.local import KEY_FILE, open_or_recreate
        from lifecycle.state.vault import generated_key

        file = Path(file)
        with self._open("state import", despite_file_errors=True) as workspace:
            if key is not None:
                require_reference("--key", key)
            folder, is_shared = private_dir(workspace.site.state_dir), bool(workspace.site.state.url)
            with errors_of("--key"):
                old_keys = [workspace.references.text(key).encode()] if key else []
            old_keys += [generated_key(path) for path in (folder / KEY_FILE, file.parent / KEY_FILE) if path.is_file()]
            name, local = from_site or workspace.site.name, None if is_shared else folder
            with (
                lock_state(workspace, "state import"),
                contextlib.nullcontext(workspace.state.postgres) if is_shared else open_or_recreate(folder) as database,
            ):
                new_key = workspace.state.passphrase() or generated_key(folder / KEY_FILE)
                runs = import_state(database, name, file, [new_key, *old_keys], new_key, local)
            return runs, database.where

    def new_state(self, *, confirm: Confirm | None = None) -> Path:
        """Starts with an empty state after the site's was lost, and returns its file. Refuses if it is not lost."""
        from lifecycle.engine.locks import lock_state
        from lifecycle.state.local import DATABASE, is_lost, open_or_recreate

        with self._open("state new", despite_file_errors=True) as workspace, lock_state(workspace, "state new"):
            site = workspace.site
            if site.state.url or not is_lost(site.state_dir):
                raise LifecycleError(f"the state of the site {site.name} is not lost, and is left as it is")
            ask(confirm, "Start without the earlier runs, holds and baselines?")
            with open_or_recreate(site.state_dir):
                return site.state_dir / DATABASE

    def prune_state(
        self,
        *,
        keep_for: str | None = None,
        keep_runs: int | None = None,
        dry_run: bool = False,
        on_plan: Callable[["Pruning"], None] | None = None,
        confirm: Confirm | None = None,
    ) -> "Pruning":
        """Deletes the oldest runs with their snapshots and logs, and returns what went. `dry_run` only finds that.

        `keep_for` is a duration such as "90d", and `keep_runs` a number of runs that changed something. If either is
        given, they replace `retention` in site.yaml.
        """
        from lifecycle.engine.run.retention import plan_pruning, prune
        from lifecycle.engine.runs import exclusive_writer

        with self._open("state prune", despite_file_errors=True) as workspace:
            retention = _retention_of(keep_for, keep_runs) or workspace.site.state.retention
            if not retention:
                raise LifecycleError(
                    "say what to keep: with --keep-for or --keep-runs, or with `retention` under `state` in site.yaml"
                )
            with contextlib.nullcontext() if dry_run else exclusive_writer(workspace, "state prune"):
                pruning = plan_pruning(workspace, retention)
                if on_plan:
                    on_plan(pruning)
                if not dry_run:
                    if not pruning.is_empty:
                        ask(confirm, "Delete this for good?", pruning)
                    # Also with nothing to delete, since an earlier command may have died before it had compacted.
                    prune(workspace, pruning)
            return pruning

    def last_pruned_run(self) -> int | None:
        """Returns the run that was pruned together with all earlier ones, or None if none was."""
        from lifecycle.state.pruning import last_pruning

        with self._open("runs", despite_file_errors=True) as workspace:
            pruning = last_pruning(workspace.store)
            return pruning.run if pruning else None


def _retention_of(keep_for: str | None, keep_runs: int | None) -> "Retention | None":
    from lifecycle.site.model import Retention, parse_period

    if keep_for is None and keep_runs is None:
        return None
    if keep_runs is not None and keep_runs < 0:
        raise LifecycleError(f"--keep-runs: {keep_runs} is not a number of runs")
    with errors_of("--keep-for"):
        seconds = None if keep_for is None else parse_period(keep_for)
    # Unlike site.yaml, a command may keep no run at all.
    return Retention.model_construct(keep_for=seconds, keep_runs=1 if keep_runs is None else keep_runs)
