"""Provides the folder for Pulumi's file backend. For a team it is temporary, and is loaded from the shared state.

An update that is killed then saves nothing. The next one refreshes, and adopts what the killed one created.
"""

from datetime import datetime
from pathlib import Path

from lifecycle.paths import private_dir
from lifecycle.state.files import PULUMI, SharedFiles, shareable_files

_COPIES = ("history/**/*", "backups/**/*", "stacks/**/*.bak", "stacks/**/*.bak.attrs")


class LocalCheckpoint:
    """The backend of a site without a shared state. Pulumi writes it in place."""

    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / PULUMI

    def save(self) -> None:
        """Does nothing, since the folder is the state."""

    def copies_before(self, moment: datetime) -> list[Path]:
        """Returns the copies of earlier stacks that Pulumi made before `moment`. It makes some in each update."""
        found = (path for pattern in _COPIES for path in self.folder.glob(f".pulumi/{pattern}"))
        return [path for path in found if path.is_file() and path.stat().st_mtime < moment.timestamp()]


class SharedCheckpoint:
    """The backend of a site with a shared state: a copy in `scratch`, which lasts for one update."""

    def __init__(self, files: SharedFiles, scratch: Path) -> None:
        self._files, self._scratch = files, scratch
        self.folder = scratch / PULUMI
        self._saved = files.under(PULUMI)
        for name, content in self._saved.items():
            private_dir((scratch / name).parent)
            (scratch / name).write_bytes(content)

    def save(self) -> None:
        """Writes the files that have changed to the shared state."""
        current = dict(shareable_files(self._scratch))
        self._files.write({name: content for name, content in current.items() if self._saved.get(name) != content})
        self._saved = current
