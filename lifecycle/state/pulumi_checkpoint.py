"""Pulumi's state for a team: a file backend that lasts for one update, filled from our database and saved to it.

An update that is killed saves nothing. The next one refreshes, and takes in what that one created.
"""

from pathlib import Path

from lifecycle.paths import private_dir
from lifecycle.state.files import PULUMI, SharedFiles, worth_sharing


class LocalCheckpoint:
    """The backend of a site without a shared state. Pulumi writes it in place."""

    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / PULUMI

    def save(self) -> None:
        pass


class SharedCheckpoint:
    def __init__(self, files: SharedFiles, scratch: Path) -> None:
        self._files, self._scratch = files, scratch
        self.folder = scratch / PULUMI
        self._saved = files.under(PULUMI)
        for name, content in self._saved.items():
            private_dir((scratch / name).parent)
            (scratch / name).write_bytes(content)

    def save(self) -> None:
        now = dict(worth_sharing(self._scratch))
        self._files.write({name: content for name, content in now.items() if self._saved.get(name) != content})
        self._saved = now
