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
