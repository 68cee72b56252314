"""Opens a site's state and takes its locks: in its folder, or in the database that site.yaml names."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING
from weakref import WeakSet

from lifecycle.engine import renames
from lifecycle.errors import LifecycleError
from lifecycle.paths import private_dir
from lifecycle.site.diagnostics import ProblemError
from lifecycle.state import lock

if TYPE_CHECKING:
    from lifecycle.engine.workspace import Context
    from lifecycle.state.postgres import Postgres
    from lifecycle.state.server import Server
    from lifecycle.state.store import Store

_LOCKED = "the site is locked"
_WRITERS: "WeakSet[Context]" = WeakSet()


def passphrase_of(context: "Context") -> bytes | None:
    key = context.site.state.key
    return _follow(context, "key", key).encode() if key else None


def server_of(context: "Context") -> "Server":
    from lifecycle.state.server import Server

    state = context.site.state
    assert state.url
    return Server(_follow(context, "url", state.url), context.site.name, state.reconnect_within)


def open_store(context: "Context") -> "Store":
    from lifecycle.state.local import DATABASE
    from lifecycle.state.store import Store

    folder, passphrase = context.site.state_dir, passphrase_of(context)
    if not context.site.state.url:
        return Store(folder, passphrase)
    store = Store(folder, passphrase, context.postgres)
    if (folder / DATABASE).exists():
        from lifecycle.state.moving import has_runs

        # Starting afresh would lose every way back, and derive another munge key.
        if has_runs(folder / DATABASE) and not store.runs():
            raise LifecycleError(
                f"{store.database.where} has no runs of this site, and {folder / DATABASE} has. Bring them over with "
                f"`lifecycle state import {folder / DATABASE}`, or move that file away to start afresh."
            )
    return store


def open_postgres(context: "Context") -> "Postgres":
    from lifecycle.state.postgres import Postgres

    return Postgres(server_of(context))


@contextlib.contextmanager
def writer_lock(context: "Context", command: str) -> Iterator[None]:
    """For a command that changes the site. It starts from a state that has the nodes under their present names."""
    with lock_state(context, command):
        with context.transport.scanning():
            renames.find(context).record()
        _WRITERS.add(context)
        try:
            yield
        finally:
            _WRITERS.discard(context)


def follow_renames(context: "Context") -> None:
    """For any other command. Raises LockedError if a node was renamed and another command has the writer's lock."""
    if context in _WRITERS:
        return
    found = renames.find(context)
    if not found.names:
        found.record()
        return
    try:
        with lock_state(context, "rename"):
            renames.find(context).record()
    except lock.LockedError as error:
        old, new = min(found.names.items())
        raise lock.LockedError(f"{old} is now called {new}, which cannot be recorded yet: {error}") from None


@contextlib.contextmanager
def lock_state(context: "Context", command: str) -> Iterator[None]:
    """Takes the writer's lock, without opening the state."""
    if not context.site.state.url:
        with lock.writer_lock(context.site.state_dir, command):
            yield
        return
    from lifecycle.state.postgres import WRITER, Fence
    from lifecycle.state.shared_lock import shared_lock

    database = context.postgres
    # The folder's lock still tells whether a run has this machine's ports.
    with (
        shared_lock(database.server, WRITER, command, _LOCKED, context.lease) as epoch,
        lock.writer_lock(context.site.state_dir, command),
    ):
        database.fence = Fence(epoch, context.lease)
        try:
            yield
        finally:
            database.fence = None


def has_writer(context: "Context") -> bool:
    if not context.site.state.url:
        return lock.has_writer(context.site.state_dir)
    from lifecycle.state.postgres import WRITER

    return context.postgres.is_held(WRITER)


def sole_holder(context: "Context", name: str, command: str, refusal: str) -> contextlib.AbstractContextManager[object]:
    """For work that is only wasteful if done twice. Raises LockedError."""
    if not context.site.state.url:
        return lock.sole_holder(private_dir(context.site.state_dir) / f"{name}.lock", command, refusal)
    from lifecycle.state.shared_lock import shared_lock

    return shared_lock(context.postgres.server, name, command, refusal)


def _follow(context: "Context", setting: str, reference: str) -> str:
    try:
        return context.references.text(reference)
    except ProblemError as error:
        raise LifecycleError(f"state > {setting}: {error.cause}. {error.suggestion}") from None
