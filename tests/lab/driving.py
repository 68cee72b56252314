"""Driving a running lab from a test."""

import ctypes
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lifecycle.lab import api, launcher
from lifecycle.lab.layout import LabFolder
from lifecycle.lab.spec import GATEWAY
from lifecycle.site.site import Site

_CLONE_NEWNET = 0x40000000


@contextmanager
def running(site: Site) -> Iterator[Site]:
    try:
        api.up(site, lambda _: None)
        yield site
    finally:
        api.down(site.root)


def attempt(site: Site, name: str, script: str) -> subprocess.CompletedProcess[str]:
    if name in site.devices:
        # From the gateway's network, which saves the login to the gateway.
        ssh = ["ssh", "-F", str(LabFolder.of_site(site.root).ssh_config), "--", site.devices[name].address, script]
        argv = ["nsenter", f"--net={_gateways_network(site)}", *ssh]
    else:
        argv = api.ssh_command(site, name, [script])
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)


def shell(site: Site, name: str, script: str) -> str:
    result = attempt(site, name, script)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def eventually(condition: Callable[[], object], within_s: float = 60) -> None:
    deadline = time.monotonic() + within_s
    while not condition():
        assert time.monotonic() < deadline, f"not so within {within_s} s"
        time.sleep(0.2)


def _each_process(site: Site) -> Iterator[int]:
    for group, _, _ in os.walk(launcher.cgroup_of(LabFolder.of_site(site.root)).path):
        with suppress(OSError):  # systemd removes a unit's group when the unit ends.
            yield from map(int, Path(group, "cgroup.procs").read_text().split())


def processes(site: Site) -> list[int]:
    return list(_each_process(site))


def supervisor(site: Site) -> int:
    expected = b"python3\0-m\0lifecycle.lab.inside.supervisor\0"
    for pid in _each_process(site):
        with suppress(FileNotFoundError, ProcessLookupError):
            if Path(f"/proc/{pid}/cmdline").read_bytes() == expected:
                return pid
    raise AssertionError("the lab has no supervisor")


def _gateways_network(site: Site) -> str:
    return f"/proc/{supervisor(site)}/root/run/netns/{GATEWAY}"


@contextmanager
def on_the_gateways_network(site: Site) -> Iterator[None]:
    """Move this thread into the gateway's network, so that an unmodified client can talk to the BMCs."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home, open(_gateways_network(site)) as lab:
        assert libc.setns(lab.fileno(), _CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert libc.setns(home.fileno(), _CLONE_NEWNET) == 0
