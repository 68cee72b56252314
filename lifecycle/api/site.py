"""The object that a program works with."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

from lifecycle.api.hardware import Hardware
from lifecycle.api.history import History
from lifecycle.api.scans import Scans
from lifecycle.api.services import Services
from lifecycle.api.session import Observer
from lifecycle.api.site_files import SiteFiles
from lifecycle.api.state import State
from lifecycle.sdk.events import Event

if TYPE_CHECKING:
    from lifecycle.sdk.stage import Catalog


class Site(Hardware, Scans, History, SiteFiles, State, Services):
    """A site's folder, with a method for each command.

    Each call reads the site's files and secrets anew, opens its own connections and closes them, exactly as a command
    does. No lock is held between calls. Errors name the commands' flags, which match the methods' arguments.

    - changes.py: `plan`, `apply`, `approve`, `resume`, `rollback`, `abandon`, `repair`
    - scans.py: `drift`, `drift_history`, `verify`, `facts`, `doctor`, `write_bundle`
    - history.py: `runs`, `run`, `log`, `write_overwritten`, `holds`, `hold`, `release`
    - hardware.py: `trust`, `acceptance`, `replace`, `retire`
    - site_files.py: `validate`, `stages`, `review`, `render`, `init`, `adopt`, `learn`, `build_image`, and inventories
    - state.py: `export_state`, `import_state`, `new_state`
    - services.py: `serve`, `run_worker`, and their systemd units
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _EventCallback(Observer):
    def __init__(self, callback: Callable[[Event], None]) -> None:
        self._callback = callback

    def event(self, event: Event) -> None:
        self._callback(event)


def open_site(
    path: Path | str = ".",
    *,
    on_event: Callable[[Event], None] | Observer | None = None,
    catalog: Catalog | None = None,
    caller: str | None = None,
) -> Site:
    """Returns the site in a folder. Nothing is read before the first call, so `validate` tells whether it is valid.

    `on_event` gets the progress of each call. Pass an `Observer` to get warnings too. `catalog` replaces the installed
    stages and the site's own, as a plug-in's tests may want. `caller` names your program in the logs of its runs.
    """
    observer = _EventCallback(on_event) if callable(on_event) else on_event or Observer()
    return Site(Path(path), observer, catalog, caller)
