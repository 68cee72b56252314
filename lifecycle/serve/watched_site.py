"""Keeps the last valid version of a site open, and notices when its files change."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from lifecycle.compile.catalog import stages_of
from lifecycle.engine.failures import cause_of
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.engine.workspace import Workspace, open_workspace
from lifecycle.logs.command_log import log_event
from lifecycle.logs.router import masking
from lifecycle.own_stages.model import OWN_STAGES
from lifecycle.sdk.events import Events
from lifecycle.sdk.stage import Catalog
from lifecycle.site.files import Stamp, stamp_of
from lifecycle.site.inventory import INVENTORY
from lifecycle.site.loader import LOCAL_FILE


class WatchedSite:
    def __init__(self, root: Path, catalog: Catalog | None = None) -> None:
        """Opens the site. Raises if it is not valid, since there is no earlier version to keep."""
        self._root, self._catalog = root.absolute(), catalog
        self._stamps: dict[Path, Stamp] = {}
        self._changing: dict[Path, Stamp] = {}
        self.error: str | None = None
        self.workspace, self._cleanup = self._open()

    def close(self) -> None:
        self._cleanup.close()

    def has_changed(self) -> bool:
        """Returns whether the files have changed and were the same on two calls, so half a checkout is not loaded."""
        now = _stamps(self._own_files(), self._stamps)
        has_settled, self._changing = now == self._changing, now
        return has_settled and now != self._stamps

    def reload(self) -> None:
        """Loads the files again. If they are broken, it sets `error` and keeps the earlier workspace."""
        try:
            workspace, cleanup = self._open()
        except Exception as error:  # Whatever is wrong with them, the scans go on.
            self.error = self.workspace.references.redact(cause_of(error))
            return
        earlier, self.workspace, self._cleanup, self.error = self._cleanup, workspace, cleanup, None
        earlier.close()

    def _open(self) -> tuple[Workspace, contextlib.ExitStack]:
        # Taken before they are read, so that a change in between is not missed.
        self._stamps = _stamps(self._own_files(), self._stamps)
        with contextlib.ExitStack() as cleanup:
            workspace = cleanup.enter_context(
                open_workspace(self._root, self._catalog or stages_of(self._root), Events(log_event), is_serving=True)
            )
            cleanup.enter_context(masking(workspace.references.redact))
            try:
                select_in_use(workspace)
                workspace.store.holds()  # A state that cannot be opened is a broken site too.
                self._stamps |= _stamps(filter(None, [workspace.connections.ssh.endpoints.config_path]))
            finally:
                self._stamps |= workspace.references.files_read | workspace.site.files_read
            return workspace, cleanup.pop_all()

    def _own_files(self) -> list[Path]:
        found = [self._root / LOCAL_FILE]
        for pattern in (f"{INVENTORY}/[!.]*", f"{OWN_STAGES}/[!.]*.y*ml", f"{OWN_STAGES}/*/stage.y*ml"):
            with contextlib.suppress(OSError):
                found += self._root.glob(pattern)
        return found


def _stamps(*paths: Iterable[Path]) -> dict[Path, Stamp]:
    return {path: stamp_of(path) for group in paths for path in group}
