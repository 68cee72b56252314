"""Starts the hosts as jobs ask for them, and keeps them for later jobs."""

import contextlib
import os
import shlex
import signal
import socket
import sys
import tempfile
import uuid
from collections.abc import Iterator
from ipaddress import IPv4Address
from pathlib import Path

from benchmarks import network
from benchmarks.checks import require
from benchmarks.commands import Command, Finished
from benchmarks.fleet import Fleet, Node
from tests import hosts
from tests.kinds.repository import publish
from tests.owners.lock_outs.hosts import running_systemd

BIN = Path(sys.executable).parent
SILENT_PORT = 2201
JUMP_ADDRESS = "10.65.255.254"
PACKAGE = "tiny"
_OWN_PORT, _SHARED_PORT = 2200, 2202
_FIRST_ADDRESS = IPv4Address("10.64.0.1")
_SSHD = """
AuthorizedKeysFile /etc/ssh/authorized
HostKey /etc/ssh/ssh_host_ed25519_key
PasswordAuthentication no
UsePAM no
Subsystem sftp internal-sftp
"""
# `mount -a` would skip a source named `overlay`, as already mounted. /run comes last, since it hides `top`.
_FSTAB = """
own-etc /etc overlay lowerdir=/etc,upperdir={top}/etc,workdir={top}/etc.work
own-var /var overlay lowerdir=/var,upperdir={top}/var,workdir={top}/var.work
{top}/srv /srv none bind
{top}/root /root none bind
{top}/tmp /tmp none bind
{top}/boot_id /proc/sys/kernel/random/boot_id none bind
{top}/run /run none bind
"""
_START = """
for top; do
    unshare --mount --pid --fork --mount-proc sh -ec "mount -a -T $top/fstab; exec /usr/sbin/sshd -D -e" \
        < /dev/null > $top/log 2>&1 &
done
"""


class Testbed:
    """The tools run in `near`, and the hosts in `far`. With `holding`, nothing is timed: see `hold`."""

    __test__ = False

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack, holding: bool) -> None:
        self._folder, self._cleanup, self._holding = folder, cleanup, holding
        self.near = cleanup.enter_context(contextlib.closing(hosts.Network(self.new_folder())))
        self.far = cleanup.enter_context(contextlib.closing(hosts.Network(self.new_folder())))
        network.join(self.near, self.far)
        self.key: Path = self.far.key
        # It is the jump host, and the other hosts are its children, which end with it.
        self._base = self.far.loopback_host()
        self._root = Path(f"/proc/{self._base.pid}/root")
        self._base.write("/etc/ssh/shared", f"Port {_SHARED_PORT}\nPidFile /run/shared.pid\nMaxStartups 8192{_SSHD}")
        self._base.sh("/usr/sbin/sshd -f /etc/ssh/shared")
        hosts.wait_until((self._root / "run/shared.pid").exists, "the shared sshd listens")
        self._own: list[Node] = []
        self._systemd: list[Node] = []

    def own_hosts(self, count: int) -> Fleet:
        """Hosts that each have their own sshd, host key, IDs, processes, /etc, /var, /srv, /root, /tmp and /run."""
        new = [self._prepare(_FIRST_ADDRESS + index) for index in range(len(self._own), count)]
        self._base.sh(f"set -- {' '.join(f'/run/{node.root.name}' for node in new)}{_START}")
        for node in new:
            said = hosts.wait_until(lambda log=node.root / "log": log.exists() and log.read_text(), "a host is up")
            require("Server listening" in said, f"a host did not start: {said}")
        self._own += new
        return Fleet(self._own[:count])

    def shared_hosts(self, count: int) -> Fleet:
        """One sshd and one file system under many addresses, which is enough for commands that only read."""
        return Fleet(Node(str(_FIRST_ADDRESS + n), _SHARED_PORT, self._base.key, self._root) for n in range(count))

    def systemd_hosts(self, count: int) -> Fleet:
        """Hosts on which systemd is the first process, each with an apt repository that offers PACKAGE."""
        while len(self._systemd) < count:
            host = self.far.host()
            host.sh(f"ip route add default via {IPv4Address(host.address) - 1}")
            host.sh("echo 'Subsystem sftp internal-sftp' >> /etc/ssh/sshd_config")
            publish(host, f"{PACKAGE} 1")
            self._cleanup.enter_context(running_systemd(host, "ssh.service"))
            self._systemd.append(Node(host.address, hosts.PORT, host.key, Path(f"/proc/{host.pid}/root"), host))
        return Fleet(self._systemd[:count])

    def _prepare(self, address: IPv4Address) -> Node:
        root = Path(tempfile.mkdtemp(dir=self._root / "run", prefix="host"))
        for folder in ("etc/ssh", "etc.work", "var", "var.work", "srv", "root", "tmp", "run/sshd"):
            (root / folder).mkdir(parents=True)
        key = hosts.make_key(root / "etc/ssh/ssh_host_ed25519_key")
        for name, text in {
            "fstab": _FSTAB.format(top=f"/run/{root.name}"),
            "boot_id": uuid.uuid4(),
            "etc/machine-id": uuid.uuid4().hex,
            "etc/ssh/sshd_config": f"ListenAddress {address}:{_OWN_PORT}{_SSHD}",
        }.items():
            (root / name).write_text(f"{text}\n")
        return Node(str(address), _OWN_PORT, Path(f"{key}.pub").read_text().strip(), root)

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder, prefix=""))

    def known_hosts(self, fleet: Fleet) -> str:
        return self._base.known_as(JUMP_ADDRESS) + fleet.known_hosts()

    def silent_listener(self) -> socket.socket:
        """Returns a socket that completes each TCP handshake and then never answers."""
        return self.far.inside(lambda: socket.create_server(("", SILENT_PORT), backlog=4096))

    def command(self, *argv: str | Path, programs: Path = BIN, **environment: str) -> Command:
        """Returns a command that runs beside the hosts, and inherits nothing from our environment."""
        home, path = str(self._folder), f"{programs}:/usr/sbin:/usr/bin:/sbin:/bin"
        common = {"PATH": path, "HOME": home, "TMPDIR": home, "LC_ALL": "C.UTF-8"}
        return Command([*self.near.enter, *map(str, argv)], common | environment, self._folder)

    def time(self, command: Command, *, code: int = 0) -> Finished:
        """Runs a command whose time counts."""
        self.hold(command)
        return command.run(code=code)

    def hold(self, command: Command) -> None:
        """If the testbed is for profiling, prints the command that is about to be timed, and waits for a signal."""
        if self._holding:
            print("The hosts are ready for this command. Ctrl-C removes them.", file=sys.stderr)
            settings = [f"{name}={value}" for name, value in command.environment.items()]
            print(shlex.join(["env", "-i", *settings, *command.argv]), flush=True)
            while True:
                signal.pause()


@contextlib.contextmanager
def open_testbed(*, holding: bool = False) -> Iterator[Testbed]:
    require(os.geteuid() == 0, "the benchmark makes namespaces, which needs root")
    with tempfile.TemporaryDirectory(prefix="bench") as folder, contextlib.ExitStack() as cleanup:
        yield Testbed(Path(folder), cleanup, holding)
