"""The log shows what was sent to a device and how it answered, and never a secret."""

import base64
import contextlib
import logging
import os
import subprocess

import pytest

from lifecycle.access.programs import lean_program, program_name, read_program
from lifecycle.access.relay import ask_for_change, relay, write_ssh_stand_in
from lifecycle.access.transport import Transport
from lifecycle.compile.catalog import open_site
from lifecycle.errors import TargetError
from tests.hosts import PORT
from tests.stages.hardware.bmcs import PASSWORD, ROOT, USER, on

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
def test_a_program_is_logged_by_name_and_without_its_request_and_answer(transport, tmp_path, caplog, is_scan):
    (path := tmp_path / "echo_agent.py").write_text("def answer(request):\n    return request['echo']\n")
    with transport.scanning() if is_scan else contextlib.nullcontext():
        assert transport.ask("gpu01", read_program(path), {"echo": SECRET}) == SECRET
        assert ask_for_change(transport, "gpu01", read_program(path), {"echo": SECRET}) == SECRET
        with pytest.raises(TargetError):
            transport.ask("gpu01", read_program(path), {"other": SECRET})
    results = [line.partition(" -> ")[2] for line in lines_at(caplog, logging.INFO).splitlines() if path.name in line]
    assert [result.split(" (")[0].split(",")[0] for result in results] == ["done", "exit 0", "failed: KeyError: 'echo'"]
    assert SECRET not in caplog.text


@pytest.mark.sshd
def test_a_program_that_fails_after_its_answer_does_not_have_it_quoted(transport, caplog):
    program = "import atexit, os, sys\natexit.register(lambda: (sys.stdout.flush(), os._exit(3)))\nanswer = str"
    with pytest.raises(TargetError, match=r"^exit status 3$"):
        transport.ask("gpu01", program, SECRET)
    assert SECRET not in caplog.text


def test_a_program_keeps_its_name_when_lines_are_added(tmp_path):
    (path := tmp_path / "probe.py").write_text("def one(_):\n    return 1\ndef two(_):\n    return one(_) + 1\n")
    programs = [lean_program((path,), (function,)) + f"\nanswer = {function}" for function in ("one", "two")]
    assert list(map(program_name, programs)) == [f"{tmp_path.name}/probe.py ({name})" for name in ("one", "two")]


@pytest.mark.sshd
@pytest.mark.parametrize(
    ("command", "shown"),
    [
        (f"/bin/sh -c 'TOKEN={SECRET} cat - && echo {SECRET} >&2; exit 3'", "cat ..."),
        (f"TOKEN=$(echo {SECRET} x) cat; echo {SECRET} >&2; exit 3", "a shell command"),
    ],
)
def test_a_relayed_command_is_logged_without_its_arguments(transport, tmp_path_factory, caplog, command, shown):
    folder = tmp_path_factory.mktemp("relay")
    with relay(transport, folder, frozenset({"gpu01"})) as environment:
        argv = [write_ssh_stand_in(folder), "gpu01", command]
        done = subprocess.run(argv, input=SECRET, env=os.environ | environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, SECRET, f"{SECRET}\n")
    assert f"gpu01: relay {shown} -> exit 3, 9 bytes in, 9 out, 10 on stderr" in caplog.text
    assert SECRET not in caplog.text


def test_a_redfish_session_is_logged_without_its_password_and_token(bmc, access, caplog):
    on(access, lambda redfish: redfish.host())
    (token,) = bmc.sessions
    access.close()
    summary = lines_at(caplog, logging.INFO)
    for line in (f"POST {ROOT}/Sessions -> HTTP 201", f"GET {SYSTEM} -> HTTP 200", "DELETE its session -> HTTP 2"):
        assert f"n1 BMC: {line}" in summary
    assert PASSWORD not in caplog.text
    assert token not in caplog.text


def test_errors_that_quote_the_login_are_logged_without_it(bmc, access, caplog):
    basic = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    no_session = {"error": {"@Message.ExtendedInfo": [{"MessageId": "Base.1.0.SessionLimit", "Message": PASSWORD}]}}
    answers = {f"{ROOT}/Sessions": (503, no_session, {}), SYSTEM: (400, f"Bad header: Basic {basic}".encode(), {})}
    bmc.intercept = lambda _, path: answers.get(path)
    on(access, lambda redfish: redfish.request("GET", SYSTEM))
    assert "received Base.1.0.SessionLimit" in caplog.text
    assert "Bad header: Basic ***" in caplog.text
    assert PASSWORD not in caplog.text
    assert basic not in caplog.text


def test_a_refused_write_is_logged_with_both_bodies_and_without_their_secrets(bmc, access, caplog):
    image = f"https://user:{SECRET}1@192.0.2.1:8443/{SECRET}2/deploy.iso"
    body = {"Attributes": {"SriovEnable": "Maybe", "AdminPassword": f'{SECRET}"3'}, "Image": image}
    error = {"error": {"message": f'Maybe is no value. Nor are {SECRET}"3, {SECRET}2/deploy.iso and {image}'}}
    bmc.intercept = lambda method, _: (400, error, {}) if method == "PATCH" else None
    on(access, lambda redfish: redfish.request("PATCH", SYSTEM, body))
    detail = lines_at(caplog, logging.DEBUG)
    assert '{"SriovEnable": "Maybe", "AdminPassword": "***"}, "Image": "https://192.0.2.1:8443/***"}' in detail
    assert "Maybe is no value. Nor are ***, *** and https://192.0.2.1:8443/***" in detail
    assert SECRET not in caplog.text
