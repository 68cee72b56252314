"""The log shows what was sent to a device and how it answered, and never a secret."""

import contextlib
import logging

import pytest

from lifecycle.access.programs import Program
from lifecycle.access.transport import Transport
from lifecycle.compile.catalog import open_site
from lifecycle.errors import TargetError
from lifecycle.kinds.probe import probe_program
from tests.access import functions
from tests.hosts import PORT
from tests.stages.hardware.bmcs import ROOT

SECRET = "hush-hush"
SYSTEM = f"{ROOT}/Systems/1"


@pytest.fixture(autouse=True)
def _log_everything(caplog):
    caplog.set_level(logging.DEBUG, "lifecycle")


def lines_at(caplog, level):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelno == level)


@pytest.fixture
def transport(network, host, site):
    with contextlib.closing(network.inside(lambda: Transport(open_site(site.manage(gpu01=host).root)))) as opened:
        yield opened


@pytest.mark.sshd
def test_a_command_is_logged_with_its_status_and_stderr_and_without_its_input_and_output(host, transport, caplog):
    done = transport.run("gpu01", ["sh", "-c", "cat; ls /nowhere"], SECRET.encode())
    assert done.stdout == SECRET
    summary = lines_at(caplog, logging.INFO)
    assert f"SSH login to root@{host.address}:{PORT} -> logged in" in summary
    assert "gpu01: sh -c 'cat; ls /nowhere' -> exit 2, 9 bytes in, 9 characters out" in summary
    assert "No such file" in lines_at(caplog, logging.DEBUG)
    assert "No such file" not in summary

    transport.run("gpu01", ["test", SECRET], log_as="test a word")
    transport.run("gpu01", ["cat"], b"harmless", log_stdout=True)
    assert "gpu01: test a word -> exit 0" in caplog.text
    assert "stdout: harmless" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.sshd
def test_a_refused_login_is_logged_with_its_route(network, host, site, caplog):
    site.manage(f"user: nobody1, jump: 'root@{host.address}:{PORT}'", gpu01=host)
    opened = network.inside(lambda: Transport(open_site(site.root)))
    with contextlib.closing(opened), pytest.raises(TargetError):
        opened.run("gpu01", ["true"])
    address = f"{host.address}:{PORT}"
    assert f"nobody1@{address} through root@{address} -> failed: login as nobody1 was refused" in caplog.text


@pytest.mark.sshd
@pytest.mark.parametrize("is_scan", [False, True])
def test_a_program_is_logged_by_name_and_without_its_request_and_answer(transport, caplog, is_scan):
    echo, change = Program.of(functions.echo), Program.of(functions.echo, effect="changes")
    with transport.scanning() if is_scan else contextlib.nullcontext():
        assert transport.ask("gpu01", echo, {"echo": SECRET})["echo"] == SECRET
        assert transport.ask("gpu01", change, {"echo": SECRET})["echo"] == SECRET
        with pytest.raises(TargetError):
            transport.ask("gpu01", echo, {"other": SECRET})
    results = [line.partition(" -> ")[2] for line in lines_at(caplog, logging.INFO).splitlines() if ":echo" in line]
    assert [result.split(" (")[0] for result in results] == ["done", "done", "failed: KeyError: 'echo'"]
    assert SECRET not in caplog.text


@pytest.mark.sshd
def test_a_program_that_dies_does_not_have_its_output_quoted(transport, caplog):
    with pytest.raises(TargetError, match=r"^our Python on the node gave no answer$"):
        transport.ask("gpu01", Program.of(functions.die_with), SECRET)
    assert SECRET not in caplog.text


def test_a_program_is_named_after_what_it_reads_or_writes():
    assert str(probe_program(["sysctl", "files"])) == "files.read:read_files, sysctl.read:read_sysctl"
