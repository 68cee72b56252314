"""What a job declares, and the hosts that it runs on. Their files are written and checked without any tool."""

import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.checks import Findings, require
from tests import hosts

FOLDER = "/srv/bench"
MODE = 0o644


@dataclass(frozen=True)
class Deploy:
    """What every host should have. Each tool says it in its own way."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    """Contents, by name in FOLDER."""
    restart: str | None = None
    """A service to restart if a file changes."""
    package: str | None = None


@dataclass(frozen=True)
class Node:
    address: str
    port: int
    host_key: str
    root: Path
    """Where this process finds the host's /srv."""
    system: hosts.Host | None = None
    """Set if the host runs systemd."""

    @property
    def folder(self) -> Path:
        return self.root / FOLDER.lstrip("/")


class Fleet:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = {f"node{number:04}": node for number, node in enumerate(nodes, 1)}
        self.names = list(self.nodes)

    def known_hosts(self) -> str:
        return "".join(f"[{node.address}]:{node.port} {node.host_key}\n" for node in self.nodes.values())

    def put(self, deploy: Deploy) -> None:
        """Leaves every host with these files and no others."""
        for folder in self._folders(self.names):
            shutil.rmtree(folder, ignore_errors=True)
            write_files(folder, deploy)

    def plant(self, file: str, names: Iterable[str]) -> Findings:
        """Edits a file on these hosts. Its size and mtime stay the same, so that a tool must read it to notice."""
        names = list(names)
        for folder in self._folders(names):
            path = folder / file
            before = path.stat()
            path.write_bytes(path.read_bytes().replace(b"declared", b"tampered", 1))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return {(name, file) for name in names}

    def require(self, deploy: Deploy) -> None:
        """Raises InvalidRunError unless every host has these files and no others."""
        declared = {name: (content, MODE) for name, content in deploy.files.items()}
        for folder, name in self._folders(self.names).items():
            found = {path.name: (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) for path in folder.iterdir()}
            require(found == declared, f"the files of {name} are not as they should be")

    def sh(self, script: str) -> set[str]:
        """Runs a script on each host that has systemd, and returns the distinct outputs."""
        return {node.system.sh(script) for node in self.nodes.values() if node.system}

    def _folders(self, names: Iterable[str]) -> dict[Path, str]:
        """Returns each folder once, since hosts may share one, with a host that has it."""
        return {self.nodes[name].folder: name for name in names}


def write_files(folder: Path, deploy: Deploy) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in deploy.files.items():
        (folder / name).write_bytes(content)
        (folder / name).chmod(MODE)
