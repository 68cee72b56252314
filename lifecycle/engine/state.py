"""Opens a site's state: in its folder, or in the database that site.yaml names."""

import contextlib
from functools import cached_property
from typing import TYPE_CHECKING

from lifecycle.errors import LifecycleError
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.references import References
from lifecycle.site.site import Site

if TYPE_CHECKING:
    from lifecycle.state.postgres import Postgres
    from lifecycle.state.server import Server
    from lifecycle.state.store import Store


class SiteState:
    """A site's state. Nothing is opened or created before its first use."""

    def __init__(self, site: Site, references: References) -> None:
        self._site, self._references = site, references
        self._cleanup = contextlib.ExitStack()

    @property
    def is_open(self) -> bool:
        return "store" in vars(self)

    @cached_property
    def store(self) -> "Store":
        return self._cleanup.enter_context(contextlib.closing(self._open_store()))

    @cached_property
    def postgres(self) -> "Postgres":
        """The database of a site that has `state.url`."""
        from lifecycle.state.postgres import Postgres

        database = Postgres(self.server())
        self._cleanup.callback(database.engine.dispose)
        return database

    def passphrase(self) -> bytes | None:
        """Returns the secret that `state.key` refers to. None means that the generated key file is used."""
        key = self._site.state.key
        return self._secret("key", key).encode() if key else None

    def server(self) -> "Server":
        """Returns the PostgreSQL server that `state.url` names."""
        from lifecycle.state.server import Server

        settings = self._site.state
        assert settings.url
        return Server(self._secret("url", settings.url), self._site.name, settings.reconnect_within)

    def close(self) -> None:
        self._cleanup.close()

    def _open_store(self) -> "Store":
        from lifecycle.state.local import DATABASE
        from lifecycle.state.store import Store

        folder, passphrase = self._site.state_dir, self.passphrase()
        if not self._site.state.url:
            return Store(folder, passphrase)
        store, local = Store(folder, passphrase, self.postgres), folder / DATABASE
        if local.exists():
            from lifecycle.state.export import has_runs
            from lifecycle.state.pruning import last_pruning

            # Starting afresh would lose every undo record, and derive another munge key.
            if has_runs(local) and not store.runs() and not last_pruning(store):
                raise LifecycleError(
                    f"{store.database.where} has no runs of this site, and {local} has. Bring them over with "
                    f"`lifecycle state import {local}`, or move that file away to start afresh."
                )
        return store

    def _secret(self, setting: str, reference: str) -> str:
        try:
            return self._references.text(reference)
        except ProblemError as error:
            raise LifecycleError(f"state > {setting}: {error.cause}. {error.suggestion}") from None
