"""A site's own playbook, on real hosts."""

import json

import pytest
import yaml
from ansible.parsing.vault import VaultLib, VaultSecret

from tests.hosts import network, site  # noqa: F401

pytestmark = pytest.mark.sshd
WRITE = {"name": "Write it", "copy": {"dest": "/etc/app.conf", "content": "{{ text }}"}}
APPEND = {"name": "Append a line", "shell": "echo line >> /etc/app.log"}


@pytest.fixture
def host(network, site):  # noqa: F811
    made = network.host()
    site.manage(gpu01=made)
    return made


def encrypted(text):
    return VaultLib().encrypt(text, VaultSecret(b"open sesame")).decode()


def inline(text):
    return f"!vault {json.dumps(encrypted(text))}"


def declare(site, tasks, hosts="gpu", **manifest):  # noqa: F811
    site.put("playbooks/app.yaml", json.dumps([{"hosts": hosts, "gather_facts": False, "tasks": tasks}]))
    keys = {"playbook": "playbooks/app.yaml", "owns": {"files": ["/etc/app.conf"]}, "vars": {"text": "one"}}
    site.put("stages/app.yaml", yaml.safe_dump(keys | manifest))


def test_without_check_mode_nothing_runs_in_a_scan_and_without_a_way_back_the_plan_says_so(site, host):  # noqa: F811
    site.environment["TOKEN"] = "hunter2 {{ 1 + 1 }}"
    site.put("inventory/group_vars/gpu.yaml", "greeting: \"{{ lookup('env', 'HOME') | basename }}\"")
    write = WRITE | {"copy": WRITE["copy"] | {"content": "{{ greeting }} {{ token }}"}, "check_mode": False}
    declare(site, [write], secrets={"token": "env:TOKEN"})
    assert "no way back: its manifest declares none" in site.run("plan", code=2).out
    assert not host.exists("/etc/app.conf")
    ran = site.run("apply", "--yes", "--allow-irreversible", "all", code=0)
    assert (host.read("/etc/app.conf"), "hunter2" in ran.text) == (b"home hunter2 {{ 1 + 1 }}", False)

    host.write("/etc/app.conf", "edited")
    (result,) = site.run("drift", "--json", code=2).json["results"]
    assert (result["status"], result["differences"][0]["path"]) == ("unknown", ["run", "app", "files /etc/app.conf"])
    assert host.read("/etc/app.conf") == b"edited"


def test_a_task_that_changes_something_twice_fails_the_proof_and_is_rolled_back(site, host):  # noqa: F811
    host.write("/etc/app.conf", "before")
    declare(site, [WRITE, APPEND], way_back="restore", owns={"files": ["/etc/app.conf", "/etc/app.log"]})
    assert "not idempotent: a second run changed Append a line\n" in site.run("apply", "--yes", code=3).out
    assert (host.read("/etc/app.conf"), host.exists("/etc/app.log")) == (b"before", False)


@pytest.mark.parametrize(
    ("victim", "reason"), [("os.getpid()", "A worker was found in a dead state"), ("os.getppid()", "status was 137")]
)
def test_a_death_of_ansible_is_unknown_and_says_how_it_died(site, host, victim, reason):  # noqa: F811
    lookup = "import os, ansible.plugins.lookup as base\nclass LookupModule(base.LookupBase):\n"
    dying = f"    def run(self, *_, **__):\n        os.kill({victim}, 9)\n        os._exit(1)\n"
    site.put("playbooks/lookup_plugins/die.py", lookup + dying)
    declare(site, [{"debug": {"msg": "{{ lookup('die') }}"}}], drift="check_mode")
    (result,) = site.run("drift", "--json", code=2).json["results"]
    assert (result["status"], reason in result["reason"]) == ("unknown", True), result


def test_check_mode_finds_drift_and_names_what_it_cannot_check(site, host):  # noqa: F811
    skipped = APPEND | {"name": "Not here", "when": "false"}
    looped = {"name": "Each", "command": "true", "loop": [1, 2], "when": "item == 2"}
    avoided = WRITE | {"name": "Avoided", "when": "not ansible_check_mode"}
    declare(site, [WRITE, APPEND, skipped, looped, avoided], drift="check_mode")
    site.write(site=(site.root / "inventory/site.yaml").read_text() + "observe_only: all")
    (result,) = site.run("drift", "--json", code=2).json["results"]
    assert (result["status"], result["reason"]) == ("unknown", "cannot be checked: Append a line, Each, Avoided")
    assert [(difference["path"][2], difference["cause"]) for difference in result["differences"]] == [
        ("task Write it", "drift")
    ]
    assert not host.exists("/etc/app.conf")


@pytest.mark.parametrize(
    ("hosts", "task", "reason"),
    [
        ("others", WRITE, "no play of the playbook has it"),
        pytest.param("gpu", {"no_such_module": ""}, "no_such_module", marks=pytest.mark.soak),
    ],
)
def test_a_playbook_that_never_gets_to_a_node_is_no_success(site, host, hosts, task, reason):  # noqa: F811
    declare(site, [task], hosts, drift="check_mode")
    (result,) = site.run("drift", "--json", code=2).json["results"]
    assert (result["status"], reason in result["reason"]) == ("unknown", True), result


@pytest.mark.soak
def test_a_check_that_fails_until_an_earlier_stage_has_run_holds_up_no_node(site, host, network):  # noqa: F811
    other = network.host()
    site.manage(gpu01=host, gpu02=other).write(day2="gpu01: {files: {/etc/app.d/a: {content: a}}}")
    other.write("/etc/app.d/a", "a")
    needs_it = {"name": "Needs it", "file": {"path": "/etc/app.d/a", "state": "file"}}
    declare(site, [], way_back="restore", drift="check_mode")
    site.put("playbooks/app.yaml", json.dumps([{"hosts": "gpu", "serial": 1, "roles": ["app"]}]))
    site.put("playbooks/roles/app/tasks/main.yml", json.dumps([needs_it, WRITE]))
    assert "the check stopped at the failure on gpu01, which ended the playbook" in site.run("drift", code=2).out
    site.run("apply", "--yes", code=0)
    assert (host.read("/etc/app.conf"), other.read("/etc/app.conf")) == (b"one", b"one")


@pytest.mark.soak
def test_a_play_on_localhost_runs_and_is_proved_too(site, host):  # noqa: F811
    declare(site, [], way_back="restore")
    here = {"name": "Note it", "shell": f"echo line >> {site.root}/notes"}
    plays = [
        {"hosts": hosts, "gather_facts": False, "tasks": [task]}
        for hosts, task in (("localhost", here), ("gpu", WRITE))
    ]
    site.put("playbooks/app.yaml", json.dumps(plays))
    assert "not idempotent: a second run changed Note it\n" in site.run("apply", "--yes", code=3).out
    assert (site.root / "notes").read_text() == "line\nline\n"


@pytest.mark.soak
def test_a_playbook_that_undoes_it_counts_only_if_what_it_owns_is_back(site, host):  # noqa: F811
    def undo_with(task):
        site.put("undo.yaml", json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [task]}]))

    undo_with({"debug": {"msg": "nothing"}})
    declare(site, [WRITE], way_back="undo.yaml", drift="owns")
    site.run("apply", "--yes", code=0)
    site.run("drift", code=0)
    assert "files /etc/app.conf is not as it was before" in site.run("rollback", "--yes", code=5).out
    undo_with({"file": {"path": "/etc/app.conf", "state": "absent"}})
    manifest = (site.root / "stages/app.yaml").rename(site.root / "away")
    assert "no longer has a manifest" in site.run("rollback", "--yes", code=1).err
    manifest.rename(site.root / "stages/app.yaml")
    site.run("rollback", "--yes", code=0)
    assert not host.exists("/etc/app.conf")


@pytest.mark.soak
def test_a_failed_proof_without_a_way_back_is_not_in_sync_afterwards(site, host):  # noqa: F811
    declare(site, [APPEND], drift="owns")
    site.run("apply", "--yes", "--allow-irreversible", "all", code=5)
    assert "not applied to its end" in site.run("plan", code=2).out


@pytest.mark.soak
def test_a_task_is_delegated_only_where_the_manifest_says(site, host, network):  # noqa: F811
    head = network.host()
    site.manage(gpu01=host, head=head)
    keys = {"nodes": "gpu01", "way_back": "restore"}
    declare(site, [WRITE | {"delegate_to": "head"}], **keys)
    assert "head is not among the targets" in site.run("apply", "--yes", code=3).out
    declare(site, [WRITE | {"delegate_to": "head"}], delegates_to="head", **keys)
    site.run("apply", "--yes", code=0)
    assert (head.exists("/etc/app.conf"), host.exists("/etc/app.conf")) == (True, False)


@pytest.mark.soak
def test_a_live_inventorys_variables_and_vault_reach_the_playbook_and_a_dropped_node_is_restored(site, host):  # noqa: F811
    site.environment["VAULT"] = "open sesame"
    site.put("theirs/hosts.ini", "[gpu]\ngpu01 greeting=hello\ngpu02 ansible_host=127.0.0.1 ansible_port=1")
    site.put("theirs/group_vars/gpu.yml", encrypted("who: world"))
    live = "ansible: {inventory: theirs/hosts.ini, vault_password: 'env:VAULT'}"
    site.write(site=(site.root / "inventory/site.yaml").read_text() + live)
    write = WRITE | {"copy": WRITE["copy"] | {"content": "{{ greeting }} {{ who }}"}}
    declare(site, [write], nodes="gpu01", way_back="restore")
    site.run("apply", "--yes", code=0)
    assert host.read("/etc/app.conf") == b"hello world"
    declare(site, [write], nodes="gpu02", way_back="restore")
    site.run("apply", "--yes", "--limit", "gpu01", code=0)
    assert not host.exists("/etc/app.conf")


@pytest.mark.parametrize("password_from", ["site.yaml", pytest.param("ansible.cfg", marks=pytest.mark.soak)])
def test_what_ansible_vault_holds_is_neither_shown_nor_stored(site, host, password_from):  # noqa: F811
    site.environment |= {"VAULT": "open sesame", "LOGIN": '{"token": "planted-part"}'}
    if password_from == "site.yaml":
        site.write(site=(site.root / "inventory/site.yaml").read_text() + "ansible: {vault_password: 'env:VAULT'}")
    else:
        site.put("password", "open sesame")
        site.put("ansible.cfg", "[defaults]\nvault_password_file = password")
    site.put("inventory/group_vars/gpu.yaml", f"a: {inline('planted-inline')}\nunused: {inline('planted-unused')}")
    site.put("inventory/host_vars/gpu01.yaml", encrypted("b: {c: [planted-nested]}"))
    site.put("playbooks/key", encrypted("planted-first\nplanted-second"))
    host.write("/etc/old.conf", "planted-unused")
    words = "{{ a }} {{ b.c[0] }} {{ lookup('file', 'key').split()[1] }} {{ (login | from_json).token }}"
    tasks = [{"name": "Log in with {{ a }}", "shell": f"echo said {words} $(cat /etc/old.conf) >&2; false"}]
    declare(site, tasks, way_back="restore", secrets={"login": "env:LOGIN"})
    applied = site.run("apply", "--yes", "-vv", code=3).text
    log = site.run("runs", "1", "--log", code=0).out
    assert f"Log in with (secret): said{' (secret)' * 5}" in applied
    assert 'task "Log in with (secret)" -> failed' in log
    assert "planted" not in applied + log
    assert [path for path in site.root.glob(".lifecycle/state.db*") if b"planted" in path.read_bytes()] == []
