"""Locks on local files. The kernel releases one when its holder dies, so none ever needs clearing by hand."""

import contextlib
import fcntl
import getpass
import logging
import os
import socket
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from lifecycle.errors import LifecycleError
from lifecycle.host.waiting import retry
from lifecycle.paths import private_dir

log = logging.getLogger(__name__)

LOCK_RETRY_PAUSES = (0.05,) * 4
"""The seconds between the attempts to take a lock that seems to be held."""
_WRITER_LOCK = "writer.lock"


class LockedError(LifecycleError):
    """Another command has the lock."""


def actor() -> str:
    """Returns who runs this command, as USER@HOST."""
    return f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{socket.gethostname()}"


def describe_holder(command: str) -> str:
    """Returns the text that other commands show when they find a lock held by this one."""
    return f"`{command}` of {actor()} (pid {os.getpid()}) since {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC"


@contextlib.contextmanager
def wait_for_lock(path: Path) -> Iterator[None]:
    """Locks `path`, and waits for as long as another process holds it. Use it only for short work."""
    with path.open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


def writer_lock(state_dir: Path, command: str) -> contextlib.AbstractContextManager[None]:
    """Takes the lock that lets one command at a time change the site. Raises LockedError if it is held."""
    return exclusive_lock(private_dir(state_dir) / _WRITER_LOCK, command, "the site is locked")


@contextlib.contextmanager
def exclusive_lock(path: Path, command: str, refusal: str) -> Iterator[None]:
    """Locks `path` for `command`. If it is held, raises a LockedError that begins with `refusal`."""
    with path.open("a+") as stream:
        try:
            # `has_writer` holds the lock for an instant, so one failure proves nothing.
            retry(
                lambda: fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB), on=BlockingIOError, every=LOCK_RETRY_PAUSES
            )
        except BlockingIOError:
            raise locked_by(path.read_text().strip(), refusal) from None
        log.debug("took the lock %s", path)
        stream.truncate(0)
        stream.write(f"{describe_holder(command)}\n")
        stream.flush()
        yield


def locked_by(holder: str | None, refusal: str) -> LockedError:
    """Returns the error for a lock that `holder` has."""
    return LockedError(f"{refusal} by {holder or 'another command'}; wait for it to end")


def has_writer(state_dir: Path) -> bool:
    """Returns whether some command holds the writer's lock."""
    try:
        with (state_dir / _WRITER_LOCK).open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
