"""The runtime that stays on a device, and what a scan does about hosts that are silent."""

import contextlib
import socket

import asyncssh
import pytest

from lifecycle.access.programs import Program
from lifecycle.access.transport import Transport
from lifecycle.compile.catalog import open_site
from lifecycle.errors import TargetError
from tests.access import functions
from tests.hosts import wait_until

pytestmark = pytest.mark.sshd
ECHO = Program.of(functions.echo, effect="reads")


@contextlib.contextmanager
def scanning(network, site):
    with contextlib.closing(network.inside(lambda: Transport(open_site(site.root)))) as transport, transport.scanning():
        yield transport


def test_any_answer_comes_back_whole_from_one_process(network, host, site):
    with scanning(network, site.manage(gpu01=host)) as transport:
        odd = [None, True, 1.5, -7, "\"'\\\n\0é\udc80😀", {"": []}]
        first = transport.ask("gpu01", ECHO, {"echo": odd})
        assert first["echo"] == odd
        with pytest.raises(TargetError, match="KeyError: 'echo'"):
            transport.ask("gpu01", ECHO, {})
        assert transport.ask("gpu01", ECHO, {"echo": "x", "times": 2**23}) == {"pid": first["pid"], "echo": "x" * 2**23}


def test_a_probe_that_hangs_is_waited_for_once_and_its_late_answer_is_never_used(network, host, site):
    with scanning(network, site.manage(gpu01=host)) as transport:
        for request in ({"echo": "late", "sleep": 1}, {"echo": "another stage's"}):
            with pytest.raises(TargetError, match=r"did not finish within 0\.2 s"):
                transport.ask("gpu01", ECHO, request, timeout=0.2)
        with transport.scanning():
            assert transport.ask("gpu01", ECHO, {"echo": "next scan"})["echo"] == "next scan"


def test_a_probe_that_hangs_ends_by_itself(network, site):
    host = network.host()
    with scanning(network, site.manage(gpu01=host)) as transport, pytest.raises(TargetError):
        transport.ask("gpu01", ECHO, {"echo": "", "sleep": 3600}, timeout=0.2)
    wait_until(lambda: "python3 -I" not in host.sh("ps -e -o args="), "it has ended")


def test_a_silent_host_is_dialled_once_in_a_scan(network, site):
    with network.inside(lambda: socket.create_server(("127.0.0.1", 0))) as mute:
        login = f"port: {mute.getsockname()[1]}, timeout: 0.2s, key: keys/id_ed25519"
        with scanning(network, site.write(site=f"{{name: x, ssh: {{{login}}}, nodes: {{127.0.0.1: }}}}")) as transport:
            for _ in range(3):
                with pytest.raises(TargetError, match=r"no answer within 0\.2 s"):
                    transport.ask("127.0.0.1", ECHO, {})
        mute.setblocking(False)
        mute.accept()[0].close()
        with pytest.raises(BlockingIOError):
            mute.accept()


def test_a_key_that_one_stage_trusts_for_a_while_counts_for_no_other(network, host, site):
    site.manage(gpu01=host).put("keys/known_hosts", "")
    with scanning(network, site) as transport, transport.also_trusting(["gpu01"], asyncssh.import_public_key(host.key)):
        assert transport.wait(transport.answer_of("gpu01", ECHO, {"echo": "x"}, any_system=True))["echo"] == "x"
        with pytest.raises(TargetError, match="deploy image"):
            transport.ask("gpu01", ECHO, {"echo": "x"})


def test_a_thread_that_outlives_the_command_is_turned_away(network, host, site):
    with scanning(network, site.manage(gpu01=host)) as transport:
        pass
    with pytest.raises(TargetError, match="the command is ending"):
        transport.ask("gpu01", ECHO, {"echo": "x"})
