"""Real OpenSSH servers in namespaces of their own, on a network with no way out.

The command under test runs in the network's namespace, so its loopback is not this machine's either.
"""

import ctypes
import itertools
import os
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.commands import SiteFolder

PORT = 2222
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_CLONE_NEWNET = 0x40000000
_BOOT_ID = "/proc/sys/kernel/random/boot_id"

# The first process of a host. It ends when the test process does, and the kernel then ends all the others.
_BOOT = r"""
set -e
mount -t tmpfs -o mode=755 tmpfs /run
mount -t tmpfs -o mode=755 tmpfs /srv  # Tests expect it to be empty.
for top in etc var usr opt srv; do
    mkdir -p /run/layers/$top /run/layers/$top.work
    mount -t overlay -o lowerdir=/$top,upperdir=/run/layers/$top,workdir=/run/layers/$top.work overlay /$top
done
for top in root home; do mount -t tmpfs -o mode=755 tmpfs /$top; done
for top in tmp dev/shm; do mount -t tmpfs tmpfs /$top; done
cat /proc/sys/kernel/random/uuid > /run/boot_id
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
mount -o remount,bind,ro /
rm -rf /etc/ssh/* /etc/sudoers.d/* /etc/apt/sources.list* /etc/apt/apt.conf.d/* /var/lib/apt/lists/*
mkdir -p /run/sshd
echo "127.0.0.1 localhost $(uname -n)" > /etc/hosts
echo 'root:*:19000:0:99999:7:::' > /etc/shadow
echo ready
read -r _
"""
_AFTER_EACH_WRITE = """
import os
def rename(old, new, real=os.rename):
    real(old, new)
    if os.fsdecode(new).startswith("/srv/"):
        os.system({script!r})
os.rename = rename
"""
_SSHD_CONFIG = f"Port {PORT}\nAuthorizedKeysFile /etc/ssh/authorized\nPasswordAuthentication no\nUsePAM no\n"


def run(*argv, stdin=None, **environment):
    done = subprocess.run(
        list(map(str, argv)), input=stdin or b"", capture_output=True, env={"PATH": _PATH, **environment}, timeout=120
    )
    assert done.returncode == 0, f"{argv}: {done.stdout.decode()}{done.stderr.decode()}"
    return done.stdout


def wait_until(condition, what):
    deadline, pause = time.monotonic() + 120, 0.003
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause := min(2 * pause, 0.05))
    return found


def make_key(path, passphrase="", kind="ed25519"):
    run("ssh-keygen", "-q", "-t", kind, "-N", passphrase, "-C", "", "-f", path)
    return path


def _hold(*argv):
    """Starts a process that holds namespaces until its standard input is closed."""
    process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={"PATH": _PATH}, cwd="/")
    assert process.stdout.readline() == b"ready\n"
    return process


def _release(process):
    process.stdin.close()
    process.wait()
    process.stdout.close()


class Host:
    def __init__(self, network, address, own_network):
        self.address = address
        namespaces = ["--mount", "--pid", "--fork", "--kill-child", "--mount-proc", *["--net"] * own_network]
        self._holder = _hold(*network.enter, "unshare", *namespaces, "sh", "-c", _BOOT)
        self.pid = int(run("pgrep", "-P", self._holder.pid))
        self.write("/etc/ssh/authorized", Path(f"{network.key}.pub").read_bytes())
        self.write("/etc/ssh/sshd_config", _SSHD_CONFIG)
        self.sh("ip link set lo up; ssh-keygen -q -t ed25519 -N '' -C '' -f /etc/ssh/ssh_host_ed25519_key")
        self.sh("/usr/sbin/sshd")
        wait_until(lambda: self.exists("/run/sshd.pid"), "sshd listens")
        self.key = self.read("/etc/ssh/ssh_host_ed25519_key.pub").decode().strip()

    def sh(self, script, stdin=None):
        return self._sh(script, stdin).decode(errors="surrogateescape").strip()

    def read(self, path):
        return self._sh(f"cat {shlex.quote(path)}")

    def write(self, path, content):
        folder, name = shlex.quote(os.path.dirname(path)), shlex.quote(path)
        self.sh(f"mkdir -p {folder}; cat > {name}", content.encode() if isinstance(content, str) else content)

    def exists(self, path):
        return self.sh(f"if test -e {shlex.quote(path)} -o -L {shlex.quote(path)}; then echo yes; fi") == "yes"

    def add_user(self, name, sudo=False):
        self.sh(f"useradd --create-home --no-log-init --shell /bin/bash --password '*' {name}")
        if sudo:
            self.write(f"/etc/sudoers.d/{name}", f"{name} ALL=(ALL) NOPASSWD: ALL\n")

    def run_as_python_starts(self, code):
        """Replaces the code of an earlier call. `-S` skips sitecustomize, but every Python loads its codecs."""
        self.write("/etc/as-python-starts.py", code)
        file = self.sh("python3 -S -c 'import encodings; print(encodings.__file__)'")
        line = 'exec(__import__("_io").FileIO("/etc/as-python-starts.py").read(), {})'
        self.sh(f"grep -q as-python-starts {file} || echo {shlex.quote(line)} >> {file}")

    def after_each_write(self, script):
        """Runs the script whenever a Python program has moved a file into place under /srv."""
        self.run_as_python_starts(_AFTER_EACH_WRITE.format(script=script))

    def share_boot_id(self):
        """The command then runs on this host, as far as it can tell: both are in containers on one kernel."""
        self.sh(f"while umount {_BOOT_ID} 2> /dev/null; do :; done")
        assert self.read(_BOOT_ID) == Path(_BOOT_ID).read_bytes()

    def known_as(self, name=None):
        return f"[{name or self.address}]:{PORT} {self.key}\n"

    def stop(self):
        _release(self._holder)

    def _sh(self, script, stdin=None):
        return run("nsenter", "-t", self.pid, "-m", "-n", "-p", "sh", "-ec", script, stdin=stdin)


class Site(SiteFolder):
    """A site whose commands run in the test's network, with a home folder of their own."""

    def __init__(self, network, folder, **environment):
        self.network = network
        self.home = folder / "home"
        (self.home / ".ssh").mkdir(parents=True)
        super().__init__(folder / "site", HOME=str(self.home), SSH_AUTH_SOCK="", **environment)
        self.put("keys/id_ed25519", network.key.read_bytes())

    def argv(self, *arguments):
        return [*self.network.enter, *super().argv(*arguments)]

    def put(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def manage(self, ssh="user: root", **hosts):
        """Writes a site.yaml for the hosts, all in the group `gpu`, and pins their keys."""
        nodes = "".join(f"  {name}: {{address: {host.address}, groups: [gpu]}}\n" for name, host in hosts.items())
        login = f"{ssh}, port: {PORT}, key: keys/id_ed25519, known_hosts: keys/known_hosts"
        self.put("keys/known_hosts", "".join(host.known_as() for host in hosts.values()))
        return self.write(site=f"name: pod1\nssh: {{{login}}}\nnodes:\n{nodes}")


class Network:
    def __init__(self, folder, first_subnet=1):
        self.key = make_key(folder / "id_ed25519")
        self._holder = _hold("unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && read -r _")
        self.pid = self._holder.pid
        self.enter = ["nsenter", "-t", str(self.pid), "-n"]
        self._hosts = []
        self._subnets = itertools.count(first_subnet)

    def loopback_host(self):
        """Answers on every address in 127.0.0.0/8. A network can have one."""
        self._hosts.append(Host(self, "127.0.0.1", own_network=False))
        return self._hosts[-1]

    def host(self, behind=None):
        """A host with a cable to the command's namespace, or only to the host that it is `behind`."""
        number = next(self._subnets)
        host = Host(self, f"10.77.{number}.2", own_network=True)
        self._hosts.append(host)
        cable = (
            f"ip link add to{number} type veth peer name eth0 netns {host.pid}; "
            f"ip address add 10.77.{number}.1/24 dev to{number}; ip link set to{number} up"
        )
        run("nsenter", "-t", (behind or self).pid, "-n", "sh", "-ec", cable)
        host.sh(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        return host

    def inside(self, make, host=None):
        """Calls `make` in the network, or on a host, so that the sockets it opens belong there."""

        def entered():
            with open(f"/proc/{(host or self).pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
            return make()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(entered).result()

    def close(self):
        for host in self._hosts:
            host.stop()
        _release(self._holder)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    made = Network(tmp_path_factory.mktemp("network"))
    yield made
    made.close()


@pytest.fixture(scope="module")
def host(network):
    return network.host()


@pytest.fixture
def site(network, tmp_path):
    return Site(network, tmp_path)
