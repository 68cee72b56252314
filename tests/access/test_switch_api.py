import base64
import contextlib
import logging
import ssl
import subprocess
import sys
import threading
from unittest.mock import Mock

import pytest

from lifecycle.access import switch_api
from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.errors import TargetError
from lifecycle.owners.napalm import napalm_of
from lifecycle.owners.nornir import on_switches
from lifecycle.sdk.events import Events
from lifecycle.site.diagnostics import SiteError
from tests.access.https import PASSWORD, USER, ApiServer
from tests.commands import SiteFolder
from tests.hosts import PORT

LOGIN = f'user: {USER}, password: "env:SWITCH_PASSWORD"'
LOW_LAYERS = ("lifecycle.access", "lifecycle.host")


def echo(path, request):
    if path == "/ins":
        if request[0]["params"]["cmd"] != "show hostname":
            return 500, {"error": {"data": {"msg": "Invalid command"}}}
        return 200, {"result": {"body": {"hostname": "nexus"}}}
    commands = request["params"]["cmds"]
    if "nonsense" in commands:
        data = [{}, {"output": "snmp-server community hush"}, {"errors": [f"Invalid input {PASSWORD}"]}]
        return 200, {"error": {"code": 1002, "message": "CLI command 3 of 3 'nonsense' failed", "data": data}}
    return 200, {"result": [{"version": "4.30.1F", "output": "hello"} for _ in commands]}


@pytest.fixture(autouse=True)
def _password(monkeypatch):
    monkeypatch.setenv("SWITCH_PASSWORD", PASSWORD)


@pytest.fixture
def server(tmp_path):
    with ApiServer(tmp_path, echo, ssl.TLSVersion.TLSv1_3) as started:
        yield started


def describe(site, *servers, ca="ca: ca.pem", ssh="timeout: 10s"):
    (site.root / "ca.pem").write_bytes(b"".join(server.certificate for server in servers))
    switches = "".join(
        f"  leaf{number}: {{address: 127.0.0.1, role: leaf, api: {{{LOGIN}, port: {server.server_port}, {ca}}}}}\n"
        for number, server in enumerate(servers, 1)
    )
    return site.write(site=f"name: pod1\nssh: {{{ssh}}}\nnodes: {{gpu01: }}\nswitches:\n{switches}")


@contextlib.contextmanager
def opened(site, platform="eos"):
    with open_workspace(site.root, installed_stages(), Events()) as workspace:
        for name, switch in workspace.site.switches.items():
            workspace.site.switches[name] = switch.model_copy(update={"platform": platform})
        yield workspace


def ask(workspace, command="show hostname"):
    def work(task):
        napalm = napalm_of(task)
        with napalm.translating_errors():
            if task.host.platform == "nxos":
                return napalm.driver.device.show(command)["hostname"]
            return napalm.driver.device.run_commands(["show running-config", command])[1]["output"]

    return [str(result) for result in on_switches(workspace.env, workspace.site.switches, work).values()]


def ask_once(site):
    with opened(site) as workspace:
        return ask(workspace)[0]


def test_nothing_is_sent_until_the_certificate_is_pinned_or_after_it_changes(tmp_path, server):
    site = describe(SiteFolder(tmp_path), server, ca="")
    assert "not signed or pinned yet" in ask_once(site)
    shown = site.run("trust", "--yes", "--json", "--limit", "leaf1", code=0).json["identities"]
    assert [(found["kind"], found["standing"]) for found in shown] == [("API certificate", "pinned")]
    assert server.logins == []
    assert ask_once(site) == "hello"

    server.renew_certificate()
    server.logins.clear()
    assert "not the pinned one" in ask_once(site)
    site.run("trust", "--yes", "--limit", "leaf1", code=2)
    assert server.logins == []


@pytest.mark.parametrize(("platform", "said"), [("eos", "hello"), ("nxos", "nexus")])
def test_both_drivers_ignore_proxies_and_name_a_refused_command(tmp_path, server, monkeypatch, platform, said):
    with ApiServer(tmp_path, echo) as proxy, opened(describe(SiteFolder(tmp_path), server), platform) as workspace:
        for name in ("https_proxy", "HTTPS_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.server_port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert ask(workspace) == [said]
        [error] = ask(workspace, "nonsense")
    assert "nonsense" in error
    assert "Invalid" in error
    assert "hush" not in error
    assert PASSWORD not in error


@pytest.mark.parametrize(("platform", "path"), [("eos", "/command-api"), ("nxos", "/ins")])
def test_requests_are_logged_without_the_login_and_the_bodies(tmp_path, server, caplog, platform, path):
    caplog.set_level(logging.DEBUG)
    with opened(describe(SiteFolder(tmp_path), server), platform) as workspace:
        ask(workspace)
        ask(workspace, "nonsense")
    lines = "\n".join(record.getMessage() for record in caplog.records if record.name.startswith(LOW_LAYERS))
    assert f"leaf1: connect to 127.0.0.1:{server.server_port} -> connected with TLS" in lines
    assert f"leaf1: POST {path} -> HTTP 200" in lines
    for secret in (PASSWORD, base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode(), "hush", "nonsense"):
        assert secret not in lines


def test_the_version_is_checked_once_and_the_authorities_are_loaded_once_for_each_change(tmp_path, server, monkeypatch):
    monkeypatch.setattr("ssl.create_default_context", load := Mock(wraps=ssl.create_default_context))
    with opened(site := describe(SiteFolder(tmp_path), server)) as workspace:
        assert ask(workspace) + ask(workspace) == ["hello", "hello"]
        assert (len(server.logins), load.call_count) == (3, 1)
        with ApiServer(tmp_path, echo) as other:
            (site.root / "ca.pem").write_bytes(other.certificate)
        assert "does not pass ca.pem" in ask(workspace)[0]


@pytest.mark.parametrize(("ca", "refusal"), [("", "not the pinned one"), ("ca: ca.pem", "does not pass ca.pem")])
def test_a_tls_session_is_resumed_only_while_the_certificate_and_the_trust_stay(tmp_path, ca, refusal):
    with ApiServer(tmp_path, echo) as server, ApiServer(tmp_path, echo) as other:
        site = describe(SiteFolder(tmp_path), server, ca=ca)
        site.run("trust", "--yes", "--limit", "leaf1", code=0)
        server.resumed.clear()
        with opened(site, "nxos") as workspace:
            assert ask(workspace) + ask(workspace) + ask(workspace) == ["nexus"] * 3
            assert server.resumed == [False, True, True]

            [trusted] = site.root.glob("ca.pem" if ca else "*/**/127.0.0.1_*.pem")
            trusted.write_bytes(other.certificate)
            assert refusal in ask(workspace)[0]
            trusted.write_bytes(server.certificate)
            assert ask(workspace) == ["nexus"]

            server.renew_certificate()
            assert refusal in ask(workspace)[0]
        assert len(server.logins) == 4


def test_a_version_that_is_too_old_is_refused_every_time(tmp_path, server):
    server.answer = lambda _, request: (200, {"result": [{"version": "4.20.1F"} for _ in request["params"]["cmds"]]})
    with opened(describe(SiteFolder(tmp_path), server)) as workspace:
        assert ask(workspace) + ask(workspace) == ["NAPALM does not support version 4.20.1F"] * 2


def test_only_requests_that_fail_are_logged_at_info(tmp_path, server, caplog):
    caplog.set_level(logging.INFO)

    def lines():
        return [record.getMessage() for record in caplog.records if record.name.startswith(LOW_LAYERS)]

    with opened(describe(SiteFolder(tmp_path), server), "eos") as workspace:
        ask(workspace)
        assert lines() == []
        server.answer = lambda *_: (503, {})
        ask(workspace)
        assert [line.partition(",")[0] for line in lines()] == ["leaf1: POST /command-api -> HTTP 503"]


def test_commands_that_nx_api_leaves_unanswered_are_an_error(tmp_path, server):
    def configure(task):
        with napalm_of(task).translating_errors():
            return napalm_of(task).driver.device.config_list(["vlan 10", "vlan 20"])

    server.answer = lambda *_: (200, [{"result": None}])
    with opened(describe(SiteFolder(tmp_path), server), "nxos") as workspace:
        assert (
            str(on_switches(workspace.env, ["leaf1"], configure)["leaf1"]) == "the switch gave 1 answer to 2 commands"
        )


def test_napalm_gets_no_ssh_login_of_its_own(tmp_path, server):
    with opened(describe(SiteFolder(tmp_path), server), "nxos") as workspace:
        found = on_switches(
            workspace, ["leaf1"], lambda task: napalm_of(task).driver.load_replace_candidate(config="!")
        )
    assert "would check no host key" in str(found["leaf1"])


def test_a_refused_password_is_tried_on_three_switches_once(tmp_path, monkeypatch):
    monkeypatch.setenv("SWITCH_PASSWORD", "a-wrong-password")
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(ApiServer(tmp_path, echo)) for _ in range(6)]
        workspace = stack.enter_context(opened(describe(SiteFolder(tmp_path), *servers)))
        errors = ask(workspace) + ask(workspace)
        assert all("the login was refused" in error and "a-wrong" not in error for error in errors)
        assert sorted(len(server.logins) for server in servers) == [0, 0, 0, 1, 1, 1]
        monkeypatch.setattr(switch_api, "REFUSAL_SECONDS", 1e-9)
        ask(workspace)
        assert sum(len(server.logins) for server in servers) == 9
        monkeypatch.setenv("SWITCH_PASSWORD", PASSWORD)
        assert ask(workspace) == ["hello"] * 6


def test_a_silent_switch_is_waited_for_once_in_a_scan(tmp_path, server):
    over = threading.Event()
    server.answer = lambda *_: over.wait(60) and None
    with opened(describe(SiteFolder(tmp_path), server)) as workspace, workspace.connections.ssh.scanning():
        workspace.connections.switch_apis.timeout = 0.5
        assert ask(workspace) + ask(workspace) == ["API: no answer within 0.5 s"] * 2
    over.set()
    assert len(server.logins) <= 1


@pytest.mark.parametrize(
    ("answer", "said"), [((404, b"<html>"), "HTTP 404 and no JSON"), ((302, b""), "HTTP 302"), (None, "was lost")]
)
def test_what_is_no_answer_is_named_and_not_asked_again(tmp_path, server, answer, said):
    server.answer = lambda *_: answer
    assert said in ask_once(describe(SiteFolder(tmp_path), server))
    assert len(server.logins) == 1


def test_a_range_shares_its_login_and_the_password_must_be_a_reference(tmp_path, monkeypatch):
    text = 'name: p\nnodes: {gpu01: }\nswitches:\n  leaf[1-2]: {address: "127.0.0.[1-2]", role: leaf, api: {%s}}'
    site = SiteFolder(tmp_path).write(site=text % LOGIN)
    monkeypatch.delenv("SWITCH_PASSWORD")
    with opened(site) as workspace:
        route = workspace.connections.ssh.endpoints.route_to_service("leaf2")
        assert (route.host, route.port) == ("127.0.0.2", 443)
        with pytest.raises(TargetError, match="SWITCH_PASSWORD is not set"):
            workspace.connections.switch_apis.post("leaf2", "/ins", {}, 1)
    with pytest.raises(SiteError) as raised, opened(site.write(site=text % "user: a, password: hunter22")):
        pass
    [problem] = raised.value.diagnostics
    assert "api > password: a secret must be a reference" in problem.cause


def test_napalm_is_not_imported_until_it_is_used():
    code = "import sys, lifecycle.owners.nornir, lifecycle.stages.fabric.owner; sys.exit('napalm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.sshd
def test_through_a_jump_host(network, host, site, tmp_path):
    site.put("keys/known_hosts", host.known_as())
    ssh = f"key: keys/id_ed25519, known_hosts: keys/known_hosts, jump: 'root@{host.address}:{PORT}'"
    with network.inside(lambda: ApiServer(tmp_path, echo), host) as server:
        describe(site, server, ca="", ssh=ssh).run("trust", "--yes", "--limit", "leaf1", code=0)
        assert network.inside(lambda: ask_once(site)) == "hello"
