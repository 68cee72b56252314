"""Writes files on the controller so that a reader, or a power cut, sees either the old content or the new."""

import os
from pathlib import Path


def write_durably(path: Path, data: bytes | str, mode: int | None = 0o600) -> None:
    """Replaces `path` in one step, and returns once the change is on the disk. Raises OSError.

    With `mode` None, the umask decides the permissions. A symlink at `path` is replaced, not followed.
    """
    # The name does not contain that of `path`, which may already be as long as a name can be.
    temporary = path.with_name(f".lifecycle-{os.urandom(8).hex()}")
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666 if mode is None else 0o600)
        with os.fdopen(descriptor, "wb") as stream:
            if mode is not None:
                os.fchmod(descriptor, mode)
            stream.write(data.encode() if isinstance(data, str) else data)
            stream.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    flush_to_disk(path.parent)


def move_durably(source: Path, path: Path) -> None:
    """Replaces `path` in one step with a finished file on the same file system. Raises OSError."""
    flush_to_disk(source)
    os.replace(source, path)
    flush_to_disk(path.parent)


def flush_to_disk(path: Path) -> None:
    """Returns once the content of a file, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
