"""Where things are kept on the controller."""

import os
import tempfile
from pathlib import Path

PACKAGE_DIR = Path(__file__).parent
LOCAL_DIR = ".lifecycle"


def cache_dir() -> Path:
    """Downloads and builds that all sites share, and that are safe to delete."""
    if chosen := os.environ.get("LIFECYCLE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lifecycle"


def private_dir(path: Path) -> Path:
    """Create `path` and any missing parents, readable by this user alone."""
    if not path.parent.exists():
        private_dir(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)
    path.chmod(0o700)
    return path


def memory_dir() -> Path:
    """A place for short-lived files, off the disk where the system offers that."""
    shared_memory = Path("/dev/shm")
    return shared_memory if os.access(shared_memory, os.W_OK) else Path(tempfile.gettempdir())


def write_durably(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace `path` in one step that survives a power cut."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            os.fchmod(descriptor, mode)
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
