"""Prints a command's report on standard output, and everything else on standard error."""

import contextlib
import itertools
import json
import re
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.console import Console

from lifecycle import api
from lifecycle.errors import LifecycleError
from lifecycle.report.lines import Line, write
from lifecycle.report.progress import Progress

# `-m` may end a group of short options, and its value may follow without a space.
_PRIVATE_OPTION = re.compile(r"--(?:key|message|reason)(?:=|$)|-[A-Za-z]*?m")


class Terminal(api.Observer):
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self.errors = Console(stderr=True, soft_wrap=True)
        self._output = Console(soft_wrap=True)
        self._progress = Progress(self.errors)
        self._site: api.Site | None = None
        self._report_fields: dict[str, Any] = {}
        self._previewed: Iterable[Line] = ()

    def open(self, root: Path) -> api.Site:
        """Returns the site, with its progress and warnings shown on this terminal."""
        self._site = api.open_site(root, on_event=self, caller=_command_line())
        return self._site

    @property
    def changes(self) -> Mapping[str, set[str]]:
        """The targets that the command has begun to change, by verb."""
        return self._site.changes if self._site else {}

    def redact(self, text: str) -> str:
        return self._site.redact(text) if self._site else text

    # What the API calls

    def event(self, event: api.Event) -> None:
        self._progress(event)

    def notice(self, text: str) -> None:
        self.note(text, "dim")

    def warning(self, text: str) -> None:
        self.note(f"warning: {text}", "yellow")

    def running(self, stopping: "api.StopSignal") -> contextlib.AbstractContextManager[object]:
        self._progress.log_activities = True
        notice = "Stopping at the next safe point. Ctrl-C again stops at once, with changes half made."
        return stopping.on_signal(lambda: self.note(notice, "yellow"))

    def asking(self, yes: bool) -> api.Confirm | None:
        """Returns the callback that asks the user, or None if they gave --yes."""
        return None if yes else self._ask

    # Standard output

    def show(self, lines: Iterable[Line]) -> None:
        """Prints part of the text report."""
        if not self.as_json:
            self._write(self._output, lines)

    def preview(self, lines: Iterable[Line]) -> None:
        """Prints what the next question is about. With --json it is printed only if the question is asked."""
        self._previewed = lines
        self.show(lines)

    def show_holds(self, holds: "Sequence[api.Hold]") -> None:
        from lifecycle.report.holds import hold_lines, holds_json

        self.show(hold_lines(holds))
        self.add_to_report(holds=holds_json(holds))

    def show_notes(self, notes: Sequence[str]) -> None:
        for note in notes:
            self.note(f"note: {note}", "yellow")
        self.add_to_report(notes=notes)

    def add_to_report(self, **fields: Any) -> None:
        """Adds keys to the JSON report, also to that of an error."""
        self._report_fields |= fields

    def report(self, data: dict[str, Any], lines: Iterable[Line] = ()) -> None:
        """Prints `data` with --json, and otherwise `lines`."""
        self.show(lines)
        if self.as_json:
            self.document(json.dumps({"schema": 1, "results": []} | self._report_fields | data))

    def document(self, text: str) -> None:
        """Prints text that is meant for a program, without styles."""
        write(Console(force_terminal=False), [Line(text)])

    # Standard error

    def note(self, text: str, style: str = "") -> None:
        self._write(self.errors, [Line(text, style)])

    def note_with_time(self, text: str) -> None:
        self.note(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} {text}")

    def _ask(self, question: api.Question) -> bool:
        if not (sys.stdin and sys.stdin.isatty()):
            raise LifecycleError("there is no terminal to ask on, so nothing was changed. To go ahead, add --yes.")
        if self.as_json:
            self._write(self.errors, self._previewed)
        print(f"{question.text} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def _write(self, console: Console, lines: Iterable[Line]) -> None:
        write(console, [Line(self.redact(line.text), line.style) for line in lines])


def _command_line() -> str:
    """Returns the command line for the log, without free text or `--key`, where a user may give the key by mistake.

    It is logged before the site's secrets are read, so they could not be masked in it.
    """
    words = ["lifecycle"]
    for before, word in itertools.pairwise(sys.argv):
        if _PRIVATE_OPTION.fullmatch(before):
            words.append("...")
        elif (option := _PRIVATE_OPTION.match(word)) and option[0] != word:
            words.append(f"{option[0]}...")
        else:
            words.append(word)
    return shlex.join(words)
