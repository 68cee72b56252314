"""Stores the small files that a team shares, encrypted. Each is named by its path in `.lifecycle/`."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import sqlalchemy as sa

from lifecycle.state.database import Database
from lifecycle.state.tables import files
from lifecycle.state.vault import Vault

PULUMI = "pulumi"
# Pulumi's locks, history and backups are left out.
_PATTERNS = ("known_hosts", "certificates/*.pem", f"{PULUMI}/.pulumi/meta.yaml", f"{PULUMI}/.pulumi/stacks/**/*.json")


def shareable_files(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Yields the name and content of each file to share, from a folder that is laid out like `.lifecycle/`."""
    for pattern in _PATTERNS:
        for path in sorted(folder.glob(pattern)):
            yield str(path.relative_to(folder)), path.read_bytes()


class SharedFiles:
    """The shared files in a database. Any thread may use it."""

    def __init__(self, database: Database, vault: Vault) -> None:
        self._database, self._vault = database, vault

    def read(self, name: str) -> bytes | None:
        """Returns a file's content, or None if there is no such file."""
        return self._select(files.c.name == name).get(name)

    def under(self, folder: str) -> dict[str, bytes]:
        """Returns the contents of all files below a folder, by name."""
        return self._select(files.c.name.startswith(f"{folder}/", autoescape=True))

    def write(self, contents: Mapping[str, bytes]) -> None:
        """Writes files, given by name, in one transaction."""

        def attempt() -> None:
            with self._database.transaction(writing=True) as connection:
                for name, content in contents.items():
                    self._put(connection, name, content)

        self._database.with_retries(attempt)

    def edit(self, name: str, change: Callable[[bytes], bytes]) -> None:
        """Replaces a file's content with `change(content)` in one transaction, so that no other edit is lost."""

        def attempt() -> None:
            with self._database.transaction(writing=True) as connection:
                self._put(connection, name, change(self._fetch(connection, files.c.name == name).get(name, b"")))

        self._database.with_retries(attempt)

    def _select(self, chosen: sa.ColumnElement[bool]) -> dict[str, bytes]:
        def attempt() -> dict[str, bytes]:
            with self._database.transaction() as connection:
                return self._fetch(connection, chosen)

        return self._database.with_retries(attempt)

    def _fetch(self, connection: sa.Connection, chosen: sa.ColumnElement[bool]) -> dict[str, bytes]:
        rows = connection.execute(sa.select(files).where(chosen))
        return {row.name: self._vault.cipher.unseal(row.name, row.sealed) for row in rows}

    def _put(self, connection: sa.Connection, name: str, content: bytes) -> None:
        connection.execute(files.delete().filter_by(name=name))
        connection.execute(files.insert().values(name=name, sealed=self._vault.cipher.seal(name, content)))
