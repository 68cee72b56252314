"""Shows the engine's events while they happen."""

import threading
import time

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from lifecycle.engine.events import Event
from lifecycle.names import fold
from lifecycle.report.lines import Line, folded, printable, write

_QUIET_SECONDS = 10
_ROWS = 12


class Progress:
    """On a terminal, what each target is doing now. In a log, a line whenever an activity ends or takes long."""

    def __init__(self, console: Console) -> None:
        self.log_activities = False
        self._console = console
        self._lock = threading.Lock()
        self._current: Event | None = None
        self._details: dict[str, str] = {}
        self._began = 0.0
        self._live: Live | None = None
        self._ended = threading.Event()
        self._spinner = Spinner("dots")

    def __call__(self, event: Event) -> None:
        if event.state == "working":
            with self._lock:
                self._details.update(dict.fromkeys(event.targets, event.detail))
        elif event.state == "started":
            self._start(event)
        else:
            self._stop()
            if self.log_activities and (event.state == "failed" or event.seconds >= 0.05):
                mark, style = ("ok  ", "dim") if event.state == "done" else ("FAIL", "red")
                self._print(f"{mark} {_label(event)} ({event.seconds:.1f} s)", style)

    def _start(self, event: Event) -> None:
        self._stop()
        self._current, self._details, self._began = event, {}, time.monotonic()
        if self._console.is_terminal:
            self._live = Live(console=self._console, transient=True, get_renderable=self._render, redirect_stdout=False)
            self._live.start()
        else:
            self._ended = threading.Event()
            threading.Thread(target=self._keep_talking, args=(event, self._ended), daemon=True).start()

    def _stop(self) -> None:
        self._ended.set()
        if self._live:
            self._live.stop()
            self._live = None

    def _keep_talking(self, event: Event, ended: threading.Event) -> None:
        while not ended.wait(_QUIET_SECONDS):
            self._print(f"...  {_label(event)}  {'; '.join(self._rows())}".rstrip(), "dim")

    def _render(self) -> Group:
        if self._current:
            self._spinner.text = Text(f"{_label(self._current)} ({time.monotonic() - self._began:.0f} s)")
        return Group(self._spinner, *(Text(f"    {printable(row)}", "dim") for row in self._rows()))

    def _rows(self) -> list[str]:
        with self._lock:
            details = [(detail, target) for target, detail in self._details.items()]
        return [f"{targets}: {detail}" for detail, targets in folded(details).items()][:_ROWS]

    def _print(self, text: str, style: str) -> None:
        write(self._console, [Line(text, style)])


def _label(event: Event) -> str:
    return f"{event.stage:<10} {event.activity:<16} {fold(event.targets)}"
