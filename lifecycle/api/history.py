"""The methods for runs, their logs, and holds. They work as long as site.yaml is valid."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle.api.results import Run
from lifecycle.api.session import SiteBase, errors_of

if TYPE_CHECKING:
    from lifecycle.engine.workspace import Workspace
    from lifecycle.state.rows import Hold, LogEntry, RunChanges, RunRow


class History(SiteBase):
    def runs(self) -> list[Run]:
        """Returns the runs, newest first. A run whose process has died is `interrupted`."""
        from lifecycle.engine.runs import history

        with self._open("runs", despite_file_errors=True) as workspace:
            store = workspace.store
            return [Run(run, store.steps(run.id), store.run_events(run.id)) for run in history(workspace)]

    def run_summaries(self) -> list[tuple[RunRow, RunChanges]]:
        """Returns the same runs much sooner, each with the sum of its changes in place of its steps and events."""
        from lifecycle.engine.runs import history

        with self._open("runs", despite_file_errors=True) as workspace:
            return [(run, workspace.store.changes(run.id)) for run in history(workspace)]

    def run(self, number: int) -> Run:
        """Returns one run. Raises LifecycleError if there is no such run."""
        from lifecycle.engine.runs import find_run

        with self._open("runs", despite_file_errors=True) as workspace:
            return Run(find_run(workspace, number), workspace.store.steps(number), workspace.store.run_events(number))

    def log(self, run: int) -> list[LogEntry]:
        """Returns all that the commands which worked on a run have logged, oldest first."""
        from lifecycle.engine.runs import find_run

        with self._open("runs", despite_file_errors=True) as workspace:
            return list(workspace.store.log(find_run(workspace, run).id))

    def write_overwritten(self, run: int, folder: Path | str) -> list[Path]:
        """Writes out what a run saved before `force` overwrote it, and returns the files."""
        from lifecycle.engine.run.overwritten import write_overwritten
        from lifecycle.engine.runs import find_run

        with self._open("runs", despite_file_errors=True) as workspace:
            return write_overwritten(workspace, find_run(workspace, run).id, Path(folder))

    def holds(self) -> list[Hold]:
        """Returns all holds, including those that have expired."""
        with self._open("holds", despite_file_errors=True) as workspace:
            return workspace.store.holds()

    def hold(self, targets: str, path: str | None = None, *, reason: str, expires: str | None = None) -> list[Hold]:
        """Protects targets, or one resource on them, from apply, rollback and reimage. Returns all holds.

        `targets` is a selector, and `path` is like "/etc/motd" or "services:chrony". After the duration `expires`, such
        as "4h", scans report the hold. It stays in force until it is released.
        """
        from lifecycle.engine.scan.holds import place_holds
        from lifecycle.engine.scan.selection import select_targets
        from lifecycle.site.fields import parse_duration

        with self._open("hold", despite_file_errors=True) as workspace:
            with errors_of("--for"):
                seconds = None if expires is None else parse_duration(expires)
            self._follow_renames(workspace)
            place_holds(workspace, select_targets(workspace, targets, "TARGET"), path, reason, seconds)
            return workspace.store.holds()

    def release(self, targets: str, path: str | None = None) -> tuple[list[Hold], list[Hold]]:
        """Ends the hold on one resource, or all holds on the targets. Returns the holds that ended and the rest."""
        from lifecycle.engine.scan.holds import release_holds
        from lifecycle.engine.scan.selection import select_targets

        with self._open("release", despite_file_errors=True) as workspace:
            self._follow_renames(workspace)
            # A target that has left site.yaml can still be released by its name.
            is_held = any(hold.target == targets for hold in workspace.store.holds())
            names = {targets} if is_held else select_targets(workspace, targets, "TARGET")
            return release_holds(workspace, names, path), workspace.store.holds()

    def _follow_renames(self, workspace: Workspace) -> None:
        """Records renamed nodes first, or the hold would later move to the machine that had the name before."""
        from lifecycle.engine.locks import follow_renames
        from lifecycle.state.lock import LockedError

        try:
            with workspace.connections.ssh.scanning():
                follow_renames(workspace)
        except LockedError as error:
            self._warn(f"{error}. That command knows the nodes by their earlier names.")
