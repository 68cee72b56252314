"""Starts `lifecycle repair` when there is drift to repair. It is a separate process, so no scan waits for it."""

import sys
from collections.abc import Callable
from datetime import UTC, datetime

from lifecycle.drift.repair import awaiting_repair
from lifecycle.engine.locks import has_writer
from lifecycle.engine.workspace import Workspace
from lifecycle.host.programs import Process, start_program
from lifecycle.site.windows import next_opening


class Repairs:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._process: Process | None = None

    def start_if_due(self, workspace: Workspace) -> None:
        site = workspace.site
        if self.is_running() or not site.drift.repair.kinds:
            return
        with workspace.store.drift_log() as log:
            if not awaiting_repair(workspace, log.episodes()):
                return
        if has_writer(workspace) or any(run.status.unfinished for run in workspace.store.runs()):
            self._say("repair: waits for a run that is unfinished")
        elif opening := next_opening(site.rollout.windows, datetime.now(UTC)):
            self._say(f"repair: waits for the maintenance window at {opening:%Y-%m-%d %H:%M} {opening.tzinfo}")
        else:
            self._say("repair: starting")
            # In a session of its own, or one Ctrl-C would reach it twice, which stops it at once.
            self._process = start_program(
                [sys.executable, "-P", "-m", "lifecycle", "repair", "--yes", "--site", str(site.root)],
                stdout=sys.stderr,
                stderr=None,
                new_session=True,
            )

    def is_running(self) -> bool:
        if self._process and self._process.poll() is not None:
            self._say(f"repair: ended with exit code {self._process.returncode}")
            self._process = None
        return self._process is not None

    def stop(self) -> None:
        if self.is_running() and self._process:
            self._say("repair: stopping at the next safe point")
            self._process.terminate()
            self._process.wait()
