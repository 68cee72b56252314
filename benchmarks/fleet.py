"""The hosts and their managed files. The files are written and checked directly on disk, without any tool."""

import os
import shutil
import stat
from collections.abc import Iterable
from ipaddress import IPv4Address
from pathlib import Path

from benchmarks.checks import Findings, require
from benchmarks.testbed import Testbed

MODE = 0o644
_ROOT = "/srv/bench"
_FIRST_ADDRESS = IPv4Address("127.1.0.1")


class Fleet:
    def __init__(self, testbed: Testbed, hosts: int, files: int, *, shared: bool) -> None:
        """With `shared`, all hosts see one folder, which is enough for tools that only read."""
        self.testbed = testbed
        self.shared = shared
        self.addresses = {f"node{index + 1:04}": str(_FIRST_ADDRESS + index) for index in range(hosts)}
        self.names = list(self.addresses)
        self.contents = {
            f"file{number:02}.conf": "".join(f"setting_{number}_{line} = declared\n" for line in range(20))
            for number in range(files)
        }

    def folder(self, host: str) -> str:
        return f"{_ROOT}/{'shared' if self.shared else host}"

    def everything(self) -> Findings:
        return {(host, f"{self.folder(host)}/{name}") for host in self.names for name in self.contents}

    def empty(self) -> None:
        shutil.rmtree(self.testbed.on_disk(_ROOT), ignore_errors=True)
        for folder in self._folders_on_disk():
            folder.mkdir(parents=True)

    def put_in_sync(self) -> None:
        self.empty()
        for folder in self._folders_on_disk():
            self.write_files(folder)

    def write_files(self, folder: Path) -> None:
        for name, content in self.contents.items():
            (folder / name).write_text(content)
            (folder / name).chmod(MODE)

    def plant(self, hosts: Iterable[str]) -> Findings:
        """Edits one file on each host. Its size and mtime stay the same, so that a tool must read it to notice."""
        name = list(self.contents)[len(self.contents) // 2]
        planted = {(host, f"{self.folder(host)}/{name}") for host in hosts}
        for path in map(self.testbed.on_disk, {path for _, path in planted}):
            before = path.stat()
            path.write_text(self.contents[name].replace("declared", "tampered", 1))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return planted

    def require_in_sync(self) -> None:
        declared = {name: (content, MODE) for name, content in self.contents.items()}
        for folder in self._folders_on_disk():
            found = {path.name: (path.read_text(), stat.S_IMODE(path.stat().st_mode)) for path in folder.iterdir()}
            require(found == declared, f"the files of {folder.name} are not as declared")

    def _folders_on_disk(self) -> set[Path]:
        return set(map(self.testbed.on_disk, {self.folder(host) for host in self.names}))
