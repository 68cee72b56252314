"""One sshd that plays many hosts, in a network namespace with no route out."""

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.commands import Command
from tests import hosts

PORT = 2200
SILENT_PORT = 2201
JUMP_ADDRESS, JUMP_PORT = "127.0.0.1", hosts.PORT
BIN = Path(sys.executable).parent

_SHARED_SSHD = f"""
Port {PORT}
PidFile /run/shared-sshd.pid
HostKey /etc/ssh/shared_key
AuthorizedKeysFile /etc/ssh/authorized
PasswordAuthentication no
UsePAM no
Subsystem sftp internal-sftp
MaxStartups 8192
"""


class Testbed:
    """The benchmark's hosts. One sshd with default limits is the jump host, and a second answers for the fleet."""

    __test__ = False

    def __init__(self, network: hosts.Network, folder: Path) -> None:
        self.network = network
        self.key: Path = network.key
        self._folder = folder
        self._host = network.loopback_host()
        self._host.write("/etc/ssh/shared_config", _SHARED_SSHD)
        self._host.sh("ssh-keygen -q -t ed25519 -N '' -C '' -f /etc/ssh/shared_key")
        self._host.sh("/usr/sbin/sshd -f /etc/ssh/shared_config")
        hosts.wait_until(lambda: self._host.exists("/run/shared-sshd.pid"), "the shared sshd listens")
        self.host_key: str = self._host.sh("cat /etc/ssh/shared_key.pub")

    def on_disk(self, path: str) -> Path:
        """Returns the path by which this process reaches a file of the hosts without SSH."""
        return Path(f"/proc/{self._host.pid}/root{path}")

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder, prefix=""))

    def known_hosts(self, addresses: list[str]) -> str:
        return self._host.known_as(JUMP_ADDRESS) + "".join(
            f"[{address}]:{PORT} {self.host_key}\n" for address in addresses
        )

    def command(self, *argv: str | Path, **environment: str) -> Command:
        """Returns a command that runs in the test network. It inherits only PYTHONPATH, which can select a checkout."""
        home = str(self._folder)
        common = {"PATH": f"{BIN}:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": home, "TMPDIR": home, "LC_ALL": "C.UTF-8"}
        if checkouts := os.environ.get("PYTHONPATH"):
            common["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, checkouts.split(os.pathsep)))
        return Command([*self.network.enter, *map(str, argv)], common | environment, self._folder)

    def silent_listener(self) -> socket.socket:
        """Returns a socket that completes each TCP handshake and then never answers."""
        return self.network.inside(lambda: socket.create_server(("", SILENT_PORT), backlog=4096))


@contextlib.contextmanager
def open_testbed() -> Iterator[Testbed]:
    with (
        tempfile.TemporaryDirectory(prefix="bench") as folder,
        contextlib.closing(hosts.Network(Path(folder))) as network,
    ):
        yield Testbed(network, Path(folder))
