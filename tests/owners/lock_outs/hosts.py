"""Test hosts on which systemd is the first process, with the real netplan, NetworkManager and firewall tools."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lifecycle.lab.cgroup import Cgroup, unified_hierarchy
from tests.hosts import PORT, run, wait_until

_TOOLS = Path(sys.prefix, "network-tools")
# systemd starts only what a test enables, and sees neither this machine's devices nor its writable kernel settings.
_PREPARE = f"""
kill $(cat /run/sshd.pid)
rm -rf /etc/systemd/system/* /usr/lib/systemd/system/*.wants /usr/lib/systemd/system-generators/* /etc/fstab
rm -rf /etc/systemd/network/* /usr/lib/systemd/network/* /etc/netplan /etc/NetworkManager/system-connections/*
rm -rf /etc/init.d/* /usr/lib/udev/rules.d/* /etc/udev/rules.d/*
mkdir -p /etc/systemd/system/ssh.socket.d /etc/systemd/system/multi-user.target.wants
printf '[Socket]\\nListenStream=\\nListenStream={PORT}\\n' > /etc/systemd/system/ssh.socket.d/10-port.conf
ln -s /usr/lib/systemd/system/dbus.socket /etc/systemd/system/multi-user.target.wants/
ln -s /dev/null /etc/systemd/system/systemd-tmpfiles-setup.service
tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id
"""
_BOOT = """
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
mount --bind /run/boot_id /proc/sys/kernel/random/boot_id
mkdir /run/dev
mount -t tmpfs -o mode=755 tmpfs /run/dev
for name in null zero random urandom; do touch /run/dev/$name; mount --bind /dev/$name /run/dev/$name; done
mount --move /run/dev /dev
exec setpriv --bounding-set=-sys_boot,-sys_time,-sys_module,-sys_rawio,-mknod,-syslog,-sys_tty_config \
    env container=test /usr/lib/systemd/systemd --unit=multi-user.target
"""


def add_network_tools(host):
    if not _TOOLS.exists():
        pytest.skip(f"{_TOOLS} is missing; `make test` makes it")
    archive = run("tar", "-c", "-C", _TOOLS, *(tool.name for tool in _TOOLS.iterdir()))
    host.sh("tar -x --keep-directory-symlink -C /; ldconfig", stdin=archive)


def with_drop_ins(host):
    host.sh("mkdir -p /etc/ssh/sshd_config.d; sed -i '1i Include sshd_config.d/*.conf' /etc/ssh/sshd_config")
    return host


@contextlib.contextmanager
def running_systemd(host, *units):
    """Starts systemd on a host, with some units enabled."""
    host.sh(f"{_PREPARE}\nsystemctl --root=/ enable {' '.join(units)}")
    group = Cgroup(unified_hierarchy() / f"lifecycle-test-{os.getpid()}-{host.pid}")
    group.path.mkdir()
    namespaces = ("--mount", "--pid", "--cgroup", "--uts", "--ipc", "--fork", "--mount-proc")
    command = ("nsenter", "-t", str(host.pid), "-m", "-n", "-p", "unshare", *namespaces, "sh", "-ec", _BOOT)
    silent = dict.fromkeys(("stdin", "stdout"), subprocess.DEVNULL)
    process = subprocess.Popen(group.command(*command), env={"PATH": "/usr/sbin:/usr/bin"}, cwd="/", **silent)
    try:
        first = group.path / "init.scope/cgroup.procs"
        wait_until(lambda: process.poll() is not None or host.exists("/run/systemd/private"), "systemd answers")
        unshare = int(run("pgrep", "-P", process.pid))
        host.pid = int(run("pgrep", "-P", unshare))
        assert str(host.pid) in first.read_text().split()
        host.sh("systemctl start multi-user.target dbus")
        yield host
    finally:
        group.remove()
        process.wait()


@pytest.fixture
def boot(network):
    """Returns a function that makes a host, and starts systemd on it with some units enabled."""
    if unified_hierarchy() is None:
        pytest.skip("this machine has no cgroup2 hierarchy")

    def make(*units, prepare=lambda _: None):
        host = with_drop_ins(network.host())
        prepare(host)
        return started.enter_context(running_systemd(host, *units))

    with contextlib.ExitStack() as started:
        yield make
