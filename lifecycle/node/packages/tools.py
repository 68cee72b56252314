"""Runs the package tools, and waits for their locks."""

import contextlib
import fcntl
import hashlib
import re
import time
from typing import Callable, List, Optional

from lifecycle.node.commands import in_c_locale, run
from lifecycle.node.packages.builds import PackageError

LOCK_SECONDS = 600


def run_package_tool(argv: List[str], check: bool = True, folder: Optional[str] = None) -> str:
    """Runs a tool and returns both outputs. There is no time limit: a transaction must not be cut short."""
    environment = in_c_locale(DEBIAN_FRONTEND="noninteractive", UCF_FORCE_CONFFOLD="1")
    # needrestart would restart every daemon that uses an upgraded library.
    environment.update(NEEDRESTART_SUSPEND="1", NEEDRESTART_MODE="l", APT_LISTCHANGES_FRONTEND="none")
    done = run(argv, None, merged=True, env=environment, cwd=folder)
    output = done.stdout.decode(errors="surrogateescape")
    if done.status and check:
        raise PackageError(argv[0] + " failed: " + failure_cause_in(output))
    return output


def failure_cause_in(output: str) -> str:
    """Returns the part of a package tool's output that says why it failed."""
    cause = re.search(r"(?m)^(The following packages have unmet|Error!|dpkg: error|E: |Error:| ?Problem)", output)
    gist = " ".join((output[cause.start() :][:400] if cause else output[-400:]).split())
    return gist.encode(errors="replace").decode()


def is_locked(path: str) -> bool:
    """Returns whether another process has a POSIX lock on the file."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as stream:
        try:
            fcntl.lockf(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return False


def wait_for_lock(is_free: Callable[[], bool], what: str, seconds: float = LOCK_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not is_free():
        if time.monotonic() > deadline:
            raise PackageError(f"another program has held {what} for more than {seconds} s")
        time.sleep(0.2)


def file_sha256(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for part in iter(lambda: stream.read(2**20), b""):
            digest.update(part)
    return digest.hexdigest()
