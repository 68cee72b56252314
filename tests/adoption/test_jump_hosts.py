"""The ssh arguments in an Ansible inventory, against what OpenSSH makes of them."""

import json
import random
import shlex
import subprocess

import pytest

from lifecycle.adoption.export import for_ansible
from tests.hosts import PORT, host, make_key, network, site  # noqa: F401

GATE = "ops@gate.example.com"
KEPT = {
    f"ssh -o ConnectTimeout=5 -W %h:%p {GATE}": GATE,
    f"/usr/bin/ssh -qW[%h]:%p -oStrictHostKeyChecking=no -p2200 {GATE}": f"{GATE}:2200",
    "ssh gate-p22 -l ops -W '%h:%p' -p 2200": "ops@gate-p22:2200",
    "ssh -l first -o 'Port 2200' -p 2300 -W %h:%p second@gate": "first@gate:2200",
    "ssh -W %h:%p ssh://ops@gate:2200": "ops@gate:2200",
    "ssh -W %h:%p -o HostName=2001:db8::1 ops@alias": "ops@[2001:db8::1]",
    "ssh -W %h:22 %r@gate 2>/dev/null": "admin@gate",
    f"ssh -J a,b@c:2200 -W %h:%p {GATE}": f"a,b@c:2200,{GATE}",
    f"ssh -o ProxyCommand='ssh -W %%h:%%p outer' -W %h:%p {GATE}": f"outer,{GATE}",
    f"ssh -q {GATE} nc -w 120 %h %p": GATE,
    f"ssh {GATE} 'exec /bin/ncat %h %p 2> /dev/null'": GATE,
    f"ssh {GATE} socat - TCP:%h:%p": GATE,
    f"sshpass -p hunter2 ssh -W %h:%p {GATE}": GATE,
    "none": "none",
}
LOST = (
    "nc -X 5 -x socks:1080 %h %p",
    "connect --token hunter2 %h %p",
    "ssh gate nc -x socks:1080 %h %p",
    "ssh -W %h.internal:%p gate",
    "ssh -W %h:%p $GATE",
    "ssh -W %h:%p",
    "ssh -W %h:%p ops:hunter2@gate",
    "ssh -o ProxyCommand='corkscrew proxy 80 %%h %%p' -W %h:%p gate",
    "ssh -W %h:%p 'gate",
)


def inventory(importer, hosts, **shared):
    return importer.put("hosts.json", json.dumps({"all": {"hosts": hosts, "vars": shared}}))


def through(command, **more):
    return {"ansible_ssh_common_args": shlex.join(["-o", f"ProxyCommand={command}"]), **more}


def login(site, name):  # noqa: F811
    return site.ssh.model_copy(update=site.devices[name].ssh.model_dump(exclude_none=True))


def test_a_proxy_command_is_kept_as_a_jump_host_or_said_to_be_lost(importer):
    hosts = {f"kept{n}": through(it) for n, it in enumerate(KEPT)} | {
        f"lost{n}": through(it) for n, it in enumerate(LOST)
    }
    imported = importer(inventory(importer, hosts, ansible_user="admin"))
    assert [login(imported, name).jump for name in hosts] == [*KEPT.values(), *[None] * len(LOST)]
    assert f"lost[0-{len(LOST) - 1}]: its ProxyCommand is not carried over" in importer.notes
    assert "kept0: these SSH options of its jump host are not carried over: ConnectTimeout" in importer.notes
    assert "hunter2" not in importer.notes + importer.written()


def test_options_count_in_the_order_that_ssh_gives_them(importer):
    chance, hosts, expected = random.Random(1), {}, {}
    options = [
        *("-p 2201", "-p2202", "-o Port=2203", "-o 'port 2204'", "-l one", "-oUser=two", "-o 'User = \"three\"'"),
        *("-o ProxyJump=a@b:2200,c", "-o 'proxyjump d'", "-o ProxyJump=none", "-4qC", "-o ServerAliveInterval=9"),
        *("-c aes128-ctr", "-o HostName=192.0.2.7", "-o 'ProxyCommand ssh -W %h:%p e'"),
    ]
    for name in (f"n{number}" for number in range(40)):
        first, common, extra = (" ".join(chance.sample(options, chance.randrange(3))) for _ in range(3))
        hosts[name] = {"ansible_ssh_args": first, "ansible_ssh_common_args": common, "ansible_ssh_extra_args": extra}
        stated = {key: value for key, value in (("port", 2205), ("user", "four")) if chance.random() < 0.5}
        hosts[name] |= {f"ansible_{key}": value for key, value in stated.items()}
        # As Ansible's ssh plugin puts them together. With -G, ssh connects nowhere.
        line = " ".join([first, *(f"-o {key}={value}" for key, value in stated.items()), common, extra, "-l nobody"])
        said = subprocess.check_output(["ssh", "-GT", "-F", "/dev/null", *shlex.split(line), name], text=True)
        its = dict(setting.split(" ", 1) for setting in said.splitlines())
        expected[name] = (
            its["hostname"],
            its["user"],
            int(its["port"]),
            its.get("proxyjump") or "e" * ("proxycommand" in its),
        )
    imported = importer(inventory(importer, hosts))
    for name, node in imported.nodes.items():
        ours = login(imported, name)
        jump = (ours.jump or "").removeprefix("none")
        assert (node.address or name, ours.user or "nobody", ours.port or 22, jump) == expected[name], hosts[name]


def test_a_jump_host_that_is_named_through_hostvars(importer):
    command = "ssh -W %h:%p {{ hostvars['gate'].ansible_user }}@{{ hostvars['gate']['ansible_host'] }}"
    hosts = {"gate": {"ansible_host": "192.0.2.1", "ansible_user": "ops"}}
    hosts["a"] = {"ansible_ssh_common_args": f'-o ProxyCommand="{command}"'}
    assert importer(inventory(importer, hosts)).nodes["a"].ssh.jump == "ops@192.0.2.1"


def test_a_shared_jump_host_goes_to_those_that_have_it_and_to_no_other(importer):
    jump = {"ansible_ssh_common_args": "-J gate", "ansible_user": "ops"}
    hosts = {"gpu1": jump, "pdu1": jump | {"type": "pdu"}, "leaf1": {"ansible_network_os": "eos", "role": "leaf"}}
    imported = importer(inventory(importer, hosts))
    assert (login(imported, "gpu1").jump, login(imported, "leaf1").jump) == ("gate", None)
    exported = for_ansible(imported).inventory["all"]["hosts"]["pdu1"]
    assert (exported["ansible_user"], exported["ansible_ssh_common_args"]) == ("ops", "-o ProxyJump=gate")


def test_settings_beside_the_inventory_are_said_to_be_unread(importer):
    importer.put("ansible.cfg", "[defaults]\nforks = 9\n[ssh_connection]\nssh_args = -J gate")
    importer.put("group_vars/all.yml", "ansible_user: ops")
    importer(importer.put("inventory/hosts.ini", "a"))
    assert "ansible.cfg is not read, and it sets ssh_args" in importer.notes
    assert "group_vars is not read" in importer.notes


def test_a_live_inventory_keeps_the_jump_host_and_validate_names_what_is_lost(importer):
    source = inventory(importer, {"a": through(next(iter(KEPT)))})
    importer.site.run("import", str(source), "--link", code=0)
    inventory(importer, {"a": through(next(iter(KEPT))), "b": through(LOST[1])})
    assert importer.site.load().nodes["a"].ssh.jump == GATE
    said = importer.site.run("validate", code=0).text
    assert ("b: its ProxyCommand is not carried over" in said, "hunter2" in said) == (True, False)


@pytest.mark.sshd
def test_an_imported_site_logs_in_through_a_jump_host_that_has_a_key_of_its_own(site, host, network, tmp_path):  # noqa: F811
    inner, key = network.host(behind=host), make_key(tmp_path / "gate_key")
    host.write("/etc/ssh/authorized", key.with_suffix(".pub").read_text())
    command = f"ssh -o ConnectTimeout=5 -i {key} -p {PORT} -W %h:%p root@{host.address}"
    own = {"ansible_host": inner.address, "ansible_port": PORT, "ansible_user": "root"}
    hosts = {"gpu01": through(command, ansible_private_key_file=str(network.key), **own)}
    site.run("import", str(site.put("hosts.json", json.dumps({"all": {"hosts": hosts}}))), code=0)
    site.run("trust", "--yes", code=0)
    site.write(day2="all: {files: {/etc/passwd: {mode: '0644'}}}")
    assert site.run("drift", "--json", code=0).statuses() == {"gpu01": "in_sync"}
