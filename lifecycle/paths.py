"""The folders in which files are kept on the controller."""

import os
import tempfile
from pathlib import Path

PACKAGE_DIR = Path(__file__).parent
COLLECTIONS = PACKAGE_DIR / "playbooks" / "collections"
"""The folder in which Ansible finds our collection."""
LOCAL_DIR = ".lifecycle"


def cache_dir() -> Path:
    """Returns the folder for downloads and builds. All sites share it, and it is safe to delete."""
    if chosen := os.environ.get("LIFECYCLE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lifecycle"


def private_dir(path: Path) -> Path:
    """Creates `path` and any missing parents so that only this user can read them, and returns `path`."""
    if not path.parent.exists():
        private_dir(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)
    path.chmod(0o700)
    return path


def memory_dir() -> Path:
    """Returns a folder for short-lived files. It is in memory if the system has such a folder."""
    shared_memory = Path("/dev/shm")
    return shared_memory if os.access(shared_memory, os.W_OK) else Path(tempfile.gettempdir())
