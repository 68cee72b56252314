"""The runtime outside a scan, where a call may change things and must never be made twice."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lifecycle.access import runtime
from lifecycle.access.programs import Program
from lifecycle.access.transport import Transport
from lifecycle.compile.catalog import open_site
from lifecycle.errors import TargetError
from lifecycle.node.leftovers import activity
from tests.access import functions
from tests.hosts import wait_until

pytestmark = pytest.mark.sshd
CHANGE = Program.of(functions.shell, effect="changes")


@pytest.fixture
def transport(network, host, site):
    host.sh("rm -rf /srv/*")
    root = site.manage("user: root, timeout: 3s", gpu01=host).root
    with contextlib.closing(network.inside(lambda: Transport(open_site(root)))) as opened:
        yield opened


def pid_of_runtime(transport):
    return transport.ask("gpu01", Program.of(functions.echo, effect="reads"), {"echo": ""})["pid"]


def test_one_python_serves_until_what_it_has_loaded_changes(transport, host):
    first = pid_of_runtime(transport)
    transport.ask("gpu01", CHANGE, "echo x >> /srv/calls")
    assert pid_of_runtime(transport) == first
    host.sh("echo >> /etc/nsswitch.conf")
    transport.ask("gpu01", CHANGE, "echo y >> /srv/calls")
    assert pid_of_runtime(transport) != first
    assert host.sh("cat /srv/calls").split() == ["x", "y"]


def test_a_change_is_not_sent_again_when_the_connection_is_lost(transport, host):
    sshd = host.sh(f"ps -o ppid= -p {pid_of_runtime(transport)}")
    with pytest.raises(TargetError, match="the connection was lost"):
        transport.ask("gpu01", CHANGE, f"echo x >> /srv/calls; kill -9 {sshd}; sleep 1")
    assert host.sh("cat /srv/calls") == "x"


def test_a_change_is_not_sent_into_a_connection_that_has_died_unseen(transport, host, monkeypatch):
    monkeypatch.setattr(runtime, "_FRESH_SECONDS", 0)
    sshd = host.sh(f"ps -o ppid= -p {pid_of_runtime(transport)}")
    host.sh(f"kill -STOP {sshd}")
    transport.ask("gpu01", CHANGE, "echo x >> /srv/calls")
    host.sh(f"kill -CONT {sshd}")
    wait_until(lambda: not host.exists(f"/proc/{sshd}/exe"), "the old session has ended")
    assert host.sh("cat /srv/calls") == "x"


def test_a_long_change_counts_as_work_and_holds_up_no_other_call(transport, host):
    def work():
        return [process.split()[0] for process in transport.ask("gpu01", Program.of(activity), None)["processes"]]

    assert work() == []
    with ThreadPoolExecutor(1) as thread:
        thread.submit(transport.ask, "gpu01", CHANGE, "touch /srv/begun; until test -e /srv/go; do sleep 0.05; done")
        try:
            wait_until(lambda: host.exists("/srv/begun"), "the change has begun")
            assert {"lifecycle-work", "sh"} <= set(work())
        finally:
            host.sh("touch /srv/go")
    assert work() == []


@pytest.mark.parametrize("has_our_python", [True, False])
def test_only_a_device_with_our_python_is_sent_bytecode(transport, host, monkeypatch, has_our_python):
    if not has_our_python:
        monkeypatch.setattr(runtime, "_OUR_BYTECODE", b"00000d0a")
    elif host.sh("python3 -V").split(".")[1] != str(sys.version_info.minor):
        pytest.skip("the test hosts have another Python than the tests")
    compiled_from = transport.ask("gpu01", Program.of(functions.compiled_from), None)
    assert compiled_from == ("tests.access.functions" if has_our_python else "<string>")
