"""What apt and dnf have in common: builds, transactions, locks and running the tools."""

import contextlib
import fcntl
import hashlib
import re
import time
from fnmatch import fnmatchcase
from typing import Callable, Dict, Iterable, List, NamedTuple, Optional, Sequence, Set

from lifecycle.node.commands import in_c_locale, run

LOCK_SECONDS = 600


class Build(NamedTuple):
    name: str
    version: str
    arch: str


class Transaction(NamedTuple):
    incoming: List[Build]
    removed: List[Build]
    """These are removed, and no other version replaces them."""
    replaced: List[Build]


class PackageError(Exception):
    pass


class NotOfferedError(PackageError):
    """No repository has what is needed. Adding a repository could fix that."""


def builds_in(rows: Iterable[Sequence[str]]) -> List[Build]:
    return [Build(*row) for row in rows]


def describe_builds(builds: Iterable[Build]) -> str:
    return ", ".join(sorted({build.name + " " + build.version for build in builds}))


def name_matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def versions_met(family: str, builds: Iterable[Sequence[str]]) -> Set[str]:
    """Returns the versions that every architecture has. On RPM, a version may leave out the epoch and the release."""
    by_arch: Dict[str, Set[str]] = {}
    for _, full, arch in builds:
        epoch, _, rest = full.rpartition(":")
        spellings = {a + b for a in ("", (epoch or "0") + ":") for b in (rest, rest.rpartition("-")[0])}
        by_arch.setdefault(arch, set()).update(spellings if family == "rhel" else {full})
    return set.intersection(*by_arch.values()) if by_arch else set()


def version_text(builds: Iterable[Sequence[str]]) -> str:
    """Returns one package's versions. RPM installs several side by side, and for several architectures."""
    rows = sorted(map(tuple, builds))
    if len({arch for _, _, arch in rows}) > 1:
        return ", ".join(version + " (" + arch + ")" for _, version, arch in rows)
    return ", ".join(version for _, version, _ in rows)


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
