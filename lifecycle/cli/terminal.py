"""Where a command's output goes: its report to standard output, everything else to standard error."""

import contextlib
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from lifecycle.errors import LifecycleError
from lifecycle.report.lines import Line, write

if TYPE_CHECKING:
    from lifecycle.engine.workspace import Workspace
    from lifecycle.state.rows import Hold


class Terminal:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.errors = Console(stderr=True, soft_wrap=True)
        self._output = Console(soft_wrap=True)
        self._workspace: Workspace | None = None
        self._always: dict[str, Any] = {}

    @contextlib.contextmanager
    def open_site(
        self, root: Path, *, needs_only_state: bool = False, keeps_log: bool = False
    ) -> Iterator["Workspace"]:
        """With `needs_only_state`, errors in files besides site.yaml are only warned of."""
        from lifecycle.compile.catalog import stages_of
        from lifecycle.engine.workspace import open_workspace
        from lifecycle.logs.command_log import CommandLog, log_event
        from lifecycle.report.progress import Progress
        from lifecycle.sdk.events import Events

        self.progress = Progress(self.errors)
        catalog = stages_of(root, despite_errors=needs_only_state)
        log = CommandLog(" ".join(sys.argv[1:]), is_kept=keeps_log)
        events = Events(log_event, self.progress)
        with (
            open_workspace(root, catalog, events, needs_only_state=needs_only_state, hooks=log) as workspace,
            log.recording(workspace),
        ):
            self._workspace = workspace
            if workspace.site.notice:
                self.note(workspace.site.notice, "dim")
            for unread in workspace.site.unread_files:
                self.note(f"warning: {unread}", "yellow")
            for first in sorted(map(min, workspace.site.file_errors.values())):
                self.note(
                    f"warning: going on without {first.place.file}, which has errors; see `lifecycle validate`",
                    "yellow",
                )
            yield workspace

    @property
    def changes(self) -> dict[str, set[str]]:
        """By verb, the targets that the command has begun to change."""
        return self._workspace.events.changes if self._workspace else {}

    def list_holds(self, workspace: "Workspace") -> Sequence["Hold"]:
        """Puts the site's holds at the top of the report."""
        from lifecycle.report.holds import hold_lines, holds_json

        holds = workspace.store.holds()
        self.show(hold_lines(holds))
        self.add_to_report(holds=holds_json(holds))
        return holds

    def list_notes(self, workspace: "Workspace") -> None:
        """For a site that has proved valid."""
        stages = (each.behaviour for name, each in workspace.catalog.items() if name in workspace.site.configs)
        notes = [note for each in stages if each.notes for note in each.notes(workspace.site)]
        for note in notes:
            self.note(f"note: {note}", "yellow")
        self.add_to_report(notes=notes)

    def add_to_report(self, **fields: Any) -> None:
        self._always |= fields

    @contextlib.contextmanager
    def running(self, workspace: "Workspace") -> Iterator[None]:
        """For the part of a command that changes things."""
        self.progress.log_activities = True
        notice = "Stopping at the next safe point. Ctrl-C again stops at once, with changes half made."
        with workspace.stopping.on_signal(lambda: self.note(notice, "yellow")):
            yield

    def redact(self, text: str) -> str:
        return self._workspace.references.redact(text) if self._workspace else text

    def show(self, lines: Iterable[Line]) -> None:
        """Part of the text report."""
        if not self.as_json:
            self._write(self._output, lines)

    def report(self, data: dict[str, Any], lines: Iterable[Line] = ()) -> None:
        self.show(lines)
        if self.as_json:
            self.document(json.dumps({"schema": 1, "results": []} | self._always | data))

    def document(self, text: str) -> None:
        """A report in a format for programs, as it is."""
        write(Console(force_terminal=False), [Line(text)])

    def note(self, text: str, style: str = "") -> None:
        self._write(self.errors, [Line(text, style)])

    def ask(self, question: str, lines: Iterable[Line] = (), *, yes: bool) -> None:
        """Returns only if the user agrees. `lines` are what they agree to, shown here if the report is JSON."""
        if yes:
            return
        if not (sys.stdin and sys.stdin.isatty()):
            raise LifecycleError("there is no terminal to ask on, so nothing was changed. To go ahead, add --yes.")
        if self.as_json:
            self._write(self.errors, lines)
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise LifecycleError("not confirmed, so nothing was changed")

    def _write(self, console: Console, lines: Iterable[Line]) -> None:
        write(console, [Line(self.redact(line.text), line.style) for line in lines])
