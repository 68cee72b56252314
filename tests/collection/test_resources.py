"""The task `lifecycle.node.resources`, under the real ansible-playbook and with no site."""

import base64
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml
from ansible.parsing.vault import VaultLib, VaultSecret

from lifecycle.collection.declared import Options
from lifecycle.paths import COLLECTIONS
from lifecycle.stages.day2.model import KEYS
from tests.hosts import PORT, network, site  # noqa: F401
from tests.kinds.repository import publish
from tests.owners.lock_outs.hosts import boot  # noqa: F401

BIN = Path(sys.executable).parent
RECORDER = """
import json
from ansible.plugins.callback import CallbackBase

class CallbackModule(CallbackBase):
    def v2_runner_on_ok(self, result, **_):
        with open("results", "a") as file:
            print(json.dumps([result.host.name, result.task.name, dict(result.result)], default=str), file=file)

    v2_runner_on_failed = v2_runner_on_unreachable = v2_runner_on_ok
"""


def ansible(folder, *argv, enter=(), **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    done = subprocess.run(
        [*enter, BIN / argv[0], *argv[1:]],
        cwd=folder,
        env=inherited | {"HOME": str(folder), "LC_ALL": "C.UTF-8"} | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    return done.stdout + done.stderr


def play(folder, hosts, tasks, *flags, **options):
    """The output, and each task's result by host. A failure does not end the play."""
    (folder / "callback_plugins").mkdir()
    (folder / "callback_plugins/recorder.py").write_text(RECORDER)
    (folder / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    head = "- hosts: all\n  gather_facts: false\n  ignore_errors: true\n  tasks:\n"
    (folder / "play.yaml").write_text(head + textwrap.indent(textwrap.dedent(tasks), "    "))
    said = ansible(folder, "ansible-playbook", "-i", "hosts.json", "play.yaml", *flags, **options)
    results = {host: {} for host in hosts}
    for host, task, result in map(json.loads, (folder / "results").read_text().splitlines()):
        results[host][task] = result
    return said, results


def over_ssh(folder, network, logins, tasks, *flags, **environment):  # noqa: F811
    """`logins` has each name's host and further variables."""
    (folder / "known_hosts").write_text("".join(host.known_as() for host, _ in logins.values()))
    common = {"ansible_port": PORT, "ansible_ssh_private_key_file": str(network.key), "ansible_user": "root"}
    hosts = {name: common | {"ansible_host": host.address} | more for name, (host, more) in logins.items()}
    settings = {
        "ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS),
        "ANSIBLE_SSH_ARGS": f"-F none -o UserKnownHostsFile={folder}/known_hosts "
        "-o ControlMaster=auto -o ControlPersist=3s",
        "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder),
        "ANSIBLE_SSH_TRANSFER_METHOD": "piped",
    }
    return play(folder, hosts, tasks, *flags, enter=network.enter, **settings, **environment)


@pytest.mark.sshd
def test_it_checks_changes_and_reads_back_through_sudo_with_a_password_and_shows_no_secret(network, tmp_path):  # noqa: F811
    hosts = {"piped": network.host(), "on-a-terminal": network.host()}
    for host in hosts.values():
        host.add_user("ops")
        host.sh("echo ops:sesame | chpasswd; echo 'printf Welcome' > /home/ops/.bashrc")
        host.write("/etc/sudoers.d/ops", "ops ALL=(ALL) ALL\nDefaults logfile=/var/log/sudo.log\n")
        host.sh("echo before > /srv/motd; printf planted-old > /srv/key; chmod 600 /srv/key")
    hosts["on-a-terminal"].write("/etc/sudoers.d/tty", "Defaults requiretty\n")
    hosts["on-a-terminal"].sh("echo 'echo Welcome' > /home/ops/.bashrc")
    (tmp_path / "motd").write_text("{{ not a template }}\n")
    tasks = """
    - name: check
      check_mode: true
      lifecycle.node.resources: &entries
        files:
          /srv/motd: {source: motd, mode: 0640, owner: alice}
          /srv/open: {content: "{{ inventory_hostname }}\\n"}
          /srv/key: {secret: "env:KEY"}
        users: {alice: {uid: 4001}}
        sysctl: {net.ipv4.tcp_fin_timeout: "{{ 40 + 2 }}"}
    - {name: change, lifecycle.node.resources: *entries}
    - {name: again, lifecycle.node.resources: *entries}
    """
    ops = {"ansible_user": "ops", "ansible_become": True, "ansible_become_password": "sesame"}
    logins = {name: (host, ops | {"ansible_pipelining": name == "piped"}) for name, host in hosts.items()}
    said, results = over_ssh(tmp_path, network, logins, tasks, "--diff", "-vvv", KEY="planted-new")

    names = ["files /srv/key", "files /srv/motd", "files /srv/open", "sysctl net.ipv4.tcp_fin_timeout", "users alice"]
    for name, host in hosts.items():
        outcomes = [
            (each.get("msg"), each["changed"], sorted(each["changed_names"])) for each in results[name].values()
        ]
        assert outcomes == [(None, True, names), (None, True, names), (None, False, [])]
        assert f"+{name}\n" in results[name]["check"]["diff"]["prepared"]
        assert host.sh("stat -c '%a %U' /srv/motd /srv/key").split() == ["640", "alice", "600", "root"]
        assert host.sh("cat /srv/motd /srv/open /srv/key") == f"{{{{ not a template }}}}\n{name}\nplanted-new"
        assert host.sh("cat /proc/sys/net/ipv4/tcp_fin_timeout") == "42"
        assert host.sh("find /home/ops /tmp -name call") == ""
        said += host.read("/var/log/sudo.log").decode()
    assert "value: 60 -> 42" in said
    secrets = ["planted", "-before", *(base64.b64encode(text).decode() for text in (b"planted-old", b"planted-new"))]
    assert [secret for secret in secrets if secret in said] == []


@pytest.mark.sshd
def test_what_is_refused_changes_nothing_and_what_fails_says_how_far_it_got(network, tmp_path):  # noqa: F811
    host = network.host()
    publish(host, "base 1", "app 1.10 Depends: base", "broken 1", postinst={"broken": "exit 1"})
    host.sh("mkdir /srv/folder")
    host.after_each_write("[ ! -e /srv/undone ] || echo other > /srv/undone")
    tasks = """
    - name: refused
      lifecycle.node.resources:
        files:
          /srv/harmless: {content: x}
          /srv/folder: {content: x}
          /srv/drained: {content: x, disruption: drain}
          /srv/rebooted: {content: x, disruption: reboot}
          /etc/hosts.deny: {content: "# nobody\\n"}
        groups: {root: 0, ml: 5000}
        users: {root: {comment: new}}
    - name: invalid
      lifecycle.node.resources: {files: {/etc/sudoers.d/x: {content: "nonsense\\n"}}, skip_revert_timer: true}
    - name: early
      check_mode: true
      lifecycle.node.resources: {files: {/srv/later: {content: x, owner: bob}}}
    - name: allowed
      lifecycle.node.resources:
        files: {/srv/allowed: {content: x, disruption: drain, revert_timer: true}, /etc/app.conf: {content: ours}}
        packages: {app: 1.10}
        skip_drain: true
        skip_revert_timer: true
    - {name: undone, lifecycle.node.resources: {files: {/srv/undone: {content: x}}}}
    - name: broken
      lifecycle.node.resources: {packages: {broken: present}, files: {/srv/after: {content: x}}}
    - name: no python
      lifecycle.node.resources: {files: {/srv/harmless: {content: x}}}
      vars: {ansible_python_interpreter: /no/python}
    """
    said, results = over_ssh(tmp_path, network, {"gpu01": (host, {"ansible_pipelining": True})}, tasks)
    results = results["gpu01"]

    refused = dict(line.split(" is refused: ") for line in results["refused"]["msg"].splitlines())
    reasons = {
        "files /srv/folder": "a directory is in its place",
        "files /srv/drained": "skip_drain",
        "files /srv/rebooted": "reboot",
        "files /etc/hosts.deny": "skip_revert_timer",
        "groups ml": "ansible.builtin.group",
        "users root": "skip_revert_timer",
    }
    assert refused.keys() == reasons.keys()
    assert [why for name, why in refused.items() if reasons[name] not in why] == []
    assert "/etc/sudoers.d/x is refused: visudo" in results["invalid"]["msg"]
    assert "files /srv/later needs an earlier task: there is no user bob" in said
    assert "still differs after the change: files /srv/undone content" in results["undone"]["msg"]
    assert "post-installation script" in results["broken"]["msg"]
    assert "not run: write files. Nothing is rolled back" in results["broken"]["msg"]
    assert "/no/python is not installed" in results["no python"]["msg"]
    assert [name for name, result in results.items() if result["changed"]] == ["early", "allowed", "undone", "broken"]
    assert [name for name, result in results.items() if "msg" not in result] == ["early", "allowed"]
    assert host.sh("cd /srv; ls -d allowed after harmless drained rebooted later 2> /dev/null || true") == "allowed"
    assert (host.exists("/etc/sudoers.d/x"), host.read("/etc/app.conf")) == (False, b"ours")
    assert host.sh("dpkg-query --show app base").split() == ["app", "1.10", "base", "1"]


@pytest.mark.sshd
def test_a_roles_file_restarts_its_service_once_and_a_host_that_is_down_is_unreachable(network, boot, tmp_path):  # noqa: F811
    host, down = boot("ssh.service"), network.host()
    down.sh("kill $(cat /run/sshd.pid)")
    unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c 'cat /etc/app.conf >> /srv/starts'\n"
    files = {
        "/etc/systemd/system/app.service": {"source": "files/app.service"},
        "/etc/app.conf": {"content": "{{ item }}", "restart": "app"},
    }
    entries = {"files": files, "services": {"app": "running"}}
    task = {"name": "app", "loop": ["a", "a", "b"], "lifecycle.node.resources": entries}
    for name, text in {"files/app.service": unit, "tasks/main.yaml": json.dumps([task])}.items():
        (path := tmp_path / "roles/app" / name).parent.mkdir(parents=True)
        path.write_text(text)
    tasks = """
    - name: delegated
      delegate_to: gpu01
      lifecycle.node.resources: {files: {"/srv/for-{{ inventory_hostname }}": {content: x}}}
    - {import_role: {name: app}, ignore_unreachable: true}
    """
    logins = {"gpu01": (host, {"ansible_pipelining": True}), "gpu02": (down, {"ansible_pipelining": True})}
    results = over_ssh(tmp_path, network, logins, tasks)[1]
    assert [item["changed"] for item in results["gpu01"]["app"]["results"]] == [True, False, True]
    assert host.sh("cat /srv/starts /srv/for-gpu01 /srv/for-gpu02") == "abxx"
    lost = results["gpu02"]["app"]["results"][0]
    assert (lost["unreachable"], lost["changed"], "Connection refused" in lost["msg"]) == (True, False, True)


def test_once_installed_it_is_documented_and_takes_values_as_they_are_typed(tmp_path):
    folder = subprocess.check_output([sys.executable, "-m", "lifecycle.collection"], text=True).strip()
    ansible(tmp_path, "ansible-galaxy", "collection", "install", "--offline", "--force", folder)
    said = ansible(tmp_path, "ansible-doc", "--json", "lifecycle.node.resources")
    documented = json.JSONDecoder().raw_decode(said)[0]["lifecycle.node.resources"]
    assert set(documented["doc"]["options"]) == {*KEYS, *Options.model_fields} - {"nics"}
    assert set(yaml.safe_load(documented["examples"])[0]["lifecycle.node.resources"]) < set(KEYS)

    (tmp_path / "password").write_text("sesame")
    encrypted = json.dumps(VaultLib().encrypt("from the vault", VaultSecret(b"sesame")).decode())
    out = tmp_path / "out"
    tasks = f"""
    - name: typed
      loop: [b]
      lifecycle.node.resources:
        files:
          {out}/a: {{content: 550.90, mode: 0600}}
          "{out}/{{{{ item }}}}": {{content: off, mode: 640}}
          {out}/c: {{content: !vault {encrypted}}}
    - name: lost
      vars: {{mode: "{{{{ 0o644 }}}}", word: off}}
      lifecycle.node.resources:
        files: {{{out}/d: {{mode: "{{{{ mode }}}}"}}, {out}/e: {{content: "{{{{ word }}}}"}}}}
    - name: wrong
      lifecycle.node.resources:
        fiels: {{}}
        files: {{{out}/f: {{template: f.j2}}, relative: {{content: x}}}}
        nics: {{rails: from_fabric}}
    - name: twice
      lifecycle.node.resources: {{files: {{{out}/h: {{content: x}}, "{out}/{{{{ 'h' }}}}": absent}}}}
    - name: missing
      lifecycle.node.resources: {{files: {{{out}/g: {{source: lost}}}}}}
    """
    hosts = {"here": {"ansible_connection": "local", "ansible_python_interpreter": "{{ ansible_playbook_python }}"}}
    results = play(tmp_path, hosts, tasks, "--vault-password-file=password")[1]["here"]
    assert results["typed"]["msg"] == "All items completed"
    assert {path.name: path.read_text() for path in out.iterdir()} == {"a": "550.90", "b": "off", "c": "from the vault"}
    assert [(out / name).stat().st_mode & 0o777 for name in "ab"] == [0o600, 0o640]
    assert f"has not kept the spelling of files > {out}/d > mode, files > {out}/e > content" in results["lost"]["msg"]
    for problem in ("'fiels'", "the path is not absolute", "ansible.builtin.template", "a site's fabric.yaml"):
        assert problem in results["wrong"]["msg"]
    assert "two keys under files come to the same text" in results["twice"]["msg"]
    assert "cannot read lost" in results["missing"]["msg"]


def test_a_number_is_written_as_it_was_typed_wherever_that_was_or_is_refused(tmp_path):
    (tmp_path / "password").write_text("sesame")
    (tmp_path / "vault.yaml").write_bytes(VaultLib().encrypt("vaulted: 0027", VaultSecret(b"sesame")))
    (tmp_path / "included.yaml").write_text("included: &a 0027\nalias: *a\nday: 2026-1-2 03:04:05\nversion: 550.90")
    (tmp_path / "extra.json").write_text('{"from_json": 27}')
    (tmp_path / "more.ini").write_text("here ini=1_000")
    variables = dict.fromkeys(("included", "alias", "vaulted", "fact", "item"), "0027") | {
        "day": "2026-1-2 03:04:05",
        "version": "550.90",
        "from_json": "27",
        "ini": "1_000",
        "computed": "42",
    }
    (tmp_path / "parsed.yaml").write_text("a: 0027")
    files = {f"OUT/{name}": {"content": f"{{{{ {name} }}}}"} for name in variables}
    tasks = """
    - include_vars: included.yaml
    - set_fact: {fact: 0027, computed: "{{ 40 + 2 }}"}
    - name: variables
      loop: [0027]
      vars: {skip: on}
      lifecycle.node.resources: {files: FILES, skip_drain: "{{ skip }}"}
    - name: parsed
      lifecycle.node.resources: {files: {OUT/parsed: {content: "{{ (lookup('file', 'parsed.yaml') | from_yaml).a }}"}}}
    - {name: false uid, check_mode: true, lifecycle.node.resources: , args: {users: {ann: {uid: off}}}}
    - {lifecycle.node.resources: , args: {files: {OUT/args: {content: 0027, mode: 0640}}}}
    - lifecycle.node.resources:
      module_defaults: {lifecycle.node.resources: {files: {OUT/defaults: {content: 0027}}}}
    - local_action: {module: lifecycle.node.resources, files: {OUT/action: {content: 1:30}}}
    - {name: key, lifecycle.node.resources: {files: {0027: absent}}}
    - {name: word, lifecycle.node.resources: , args: {files: {OUT/word: {content: off}}}}
    - {name: text, lifecycle.node.resources: {files: {OUT/text: {content: "{{ flag }}"}}}}
    - {name: uid, check_mode: true, lifecycle.node.resources: {users: {ann: {uid: "{{ flag }}"}}}}
    - name: inline
      lifecycle.node.resources: {files: {OUT/inline: {content: "{{ ('a: 0027' | from_yaml).a }}"}}}
    """.replace("FILES", json.dumps(files)).replace("OUT", str(out := tmp_path / "out"))
    hosts = {"here": {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}}
    flags = ("--vault-password-file=password", "-imore.ini", "-e@vault.yaml", "-e@extra.json", "-e{flag: 0027}")
    results = play(tmp_path, hosts, tasks, *flags, ANSIBLE_COLLECTIONS_PATH=str(COLLECTIONS))[1]["here"]
    assert [item.get("msg") for item in results["variables"]["results"]] == [None]
    written = {path.name: path.read_text() for path in out.iterdir()}
    assert written == variables | {"args": "0027", "defaults": "0027", "action": "1:30"}
    assert (out / "args").stat().st_mode & 0o777 == 0o640
    assert "0027" in results["key"]["msg"]
    for name in ("word", "text", "uid", "false uid", "parsed", "inline"):
        assert "put the value in quotes" in results[name]["msg"]


@pytest.mark.sshd
def test_a_sites_own_playbook_finds_it_beside_the_users_collections(network, site):  # noqa: F811
    site.manage(gpu01=(host := network.host()))
    site.put("ansible.cfg", "[defaults]\ncollections_path = theirs\ncollections_scan_sys_path = false")
    task = {"lifecycle.node.resources": {"files": {"/etc/app.conf": {"content": "from a role"}}}}
    site.put("theirs/ansible_collections/acme/tools/roles/app/tasks/main.yaml", json.dumps([task]))
    site.put("playbooks/app.yaml", "[{hosts: gpu, gather_facts: false, roles: [acme.tools.app]}]")
    site.put("stages/app.yaml", "{playbook: playbooks/app.yaml, owns: {files: /etc/app.conf}, way_back: restore}")
    site.run("apply", "--yes", code=0)
    assert host.read("/etc/app.conf") == b"from a role"
