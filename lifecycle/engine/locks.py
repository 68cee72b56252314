"""Takes a site's locks: in its folder, or in the database that site.yaml names."""

import contextlib
from collections.abc import Iterator
from weakref import WeakSet

from lifecycle.engine import renames
from lifecycle.engine.state import SiteState
from lifecycle.engine.workspace import Workspace
from lifecycle.paths import private_dir
from lifecycle.state import lock

_LOCKED = "the site is locked"
_WRITERS: WeakSet[SiteState] = WeakSet()


@contextlib.contextmanager
def writer_lock(workspace: Workspace, command: str) -> Iterator[None]:
    """Holds the lock for a command that changes the site. It first records any nodes that were renamed."""
    with lock_state(workspace, command):
        with workspace.connections.ssh.scanning():
            renames.find(workspace).record()
        _WRITERS.add(workspace.state)
        try:
            yield
        finally:
            _WRITERS.discard(workspace.state)


def follow_renames(workspace: Workspace) -> None:
    """Records renamed nodes, for a command that only reads.

    Raises LockedError if a node was renamed and another command has the writer's lock.
    """
    if workspace.state in _WRITERS:
        return
    found = renames.find(workspace)
    if not found.names:
        found.record()
        return
    try:
        with lock_state(workspace, "rename"):
            renames.find(workspace).record()
    except lock.LockedError as error:
        old, new = min(found.names.items())
        raise lock.LockedError(f"{old} is now called {new}, which cannot be recorded yet: {error}") from None


@contextlib.contextmanager
def lock_state(workspace: Workspace, command: str) -> Iterator[None]:
    """Holds the writer's lock, without opening the state. Raises LockedError."""
    if not workspace.site.state.url:
        with lock.writer_lock(workspace.site.state_dir, command):
            yield
        return
    from lifecycle.state.postgres import WRITER, Fence
    from lifecycle.state.shared_lock import shared_lock

    database = workspace.state.postgres
    # The folder is locked too, which shows other commands on this machine that a run is using its ports.
    with (
        shared_lock(database.server, WRITER, command, _LOCKED, workspace.connections.lease) as epoch,
        lock.writer_lock(workspace.site.state_dir, command),
    ):
        database.fence = Fence(epoch, workspace.connections.lease)
        try:
            yield
        finally:
            database.fence = None


def has_writer(workspace: Workspace) -> bool:
    """Returns whether any command, on any machine, holds the writer's lock."""
    if not workspace.site.state.url:
        return lock.has_writer(workspace.site.state_dir)
    from lifecycle.state.postgres import WRITER

    return workspace.state.postgres.is_held(WRITER)


def exclusive_lock(
    workspace: Workspace, name: str, command: str, refusal: str
) -> contextlib.AbstractContextManager[object]:
    """Returns a lock with this name, for work that should not run twice at once. Raises LockedError."""
    if not workspace.site.state.url:
        return lock.exclusive_lock(private_dir(workspace.site.state_dir) / f"{name}.lock", command, refusal)
    from lifecycle.state.shared_lock import shared_lock

    return shared_lock(workspace.state.postgres.server, name, command, refusal)
