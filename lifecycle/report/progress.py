"""Shows the engine's events while they happen."""

import threading
import time
from functools import cached_property

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from lifecycle.names import fold
from lifecycle.report.lines import Line, folded, printable, write
from lifecycle.sdk.events import Event

_QUIET_SECONDS = 10
_ROWS = 12
_BRIEF_SECONDS = 0.05
# These change a target, so their lines are printed however quick they were.
_ALWAYS_SHOWN = ("drain", "return", "apply", "restore", "move traffic off", "give traffic back")
_ENDINGS = {
    "done": ("ok  ", "dim"),
    "waited": ("wait", "dim"),
    "skipped": ("skip", "yellow"),
    "failed": ("FAIL", "red"),
}


class _Activity:
    def __init__(self, event: Event) -> None:
        self._event = event
        self.began = time.monotonic()
        self.ended = threading.Event()
        self.spinner = Spinner("dots")

    @cached_property
    def label(self) -> str:
        return _label(self._event)


class Progress:
    """Shows on a terminal what each target is doing. Elsewhere it prints a line when an activity ends or is slow."""

    def __init__(self, console: Console) -> None:
        self.log_activities = False
        self._console = console
        self._lock = threading.Lock()
        self._running: dict[tuple[str, str], _Activity] = {}
        self._details: dict[str, str] = {}
        self._live: Live | None = None
        self._switching = threading.Lock()

    def __call__(self, event: Event) -> None:
        if event.state == "working":
            with self._lock:
                self._details.update(dict.fromkeys(event.targets, event.detail))
            return
        if event.state == "noted":
            self._print(f"note {event.stage:<10} {fold(event.targets)}: {event.detail}", "yellow")
            return
        with self._switching:
            self._stop(event)
            if event.state == "started":
                self._start(event)
            elif self.log_activities and _is_worth_a_line(event):
                mark, style = _ENDINGS[event.state]
                self._print(f"{mark} {_label(event)} ({event.seconds:.1f} s)", style)

    def _start(self, event: Event) -> None:
        running = _Activity(event)
        with self._lock:
            self._running[event.stage, event.activity], self._details = running, {}
        if not self._console.is_terminal:
            threading.Thread(target=self._report_while_slow, args=(running,), daemon=True).start()
        elif not self._live:
            self._live = Live(console=self._console, transient=True, get_renderable=self._render, redirect_stdout=False)
            self._live.start()

    def _stop(self, event: Event) -> None:
        with self._lock:
            if running := self._running.pop((event.stage, event.activity), None):
                running.ended.set()
        if self._live and (not self._running or self.log_activities):
            self._live.stop()
            self._live = None

    def _report_while_slow(self, running: _Activity) -> None:
        while not running.ended.wait(_QUIET_SECONDS):
            self._print(f"...  {running.label}  {'; '.join(self._rows())}".rstrip(), "dim")

    def _render(self) -> Group:
        with self._lock:
            activities = list(self._running.values())
        for activity in activities:
            activity.spinner.text = Text(f"{activity.label} ({time.monotonic() - activity.began:.0f} s)")
        rows = (Text(f"    {printable(row)}", "dim") for row in self._rows())
        return Group(*(activity.spinner for activity in activities), *rows)

    def _rows(self) -> list[str]:
        with self._lock:
            details = [(detail, target) for target, detail in self._details.items()]
        return [f"{targets}: {detail}" for detail, targets in folded(details).items()][:_ROWS]

    def _print(self, text: str, style: str) -> None:
        write(self._console, [Line(text, style)])


def _is_worth_a_line(event: Event) -> bool:
    return event.state in ("failed", "skipped") or event.activity in _ALWAYS_SHOWN or event.seconds >= _BRIEF_SECONDS


def _label(event: Event) -> str:
    return printable(f"{event.stage:<10} {event.activity:<16} {fold(event.targets)}")
