"""Ansible's inventories, against what `ansible-inventory` makes of them."""

import os
from pathlib import Path

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from lifecycle.adoption.export import for_ansible
from lifecycle.adoption.sources import NetBoxAccess, read_sources
from lifecycle.errors import LifecycleError
from lifecycle.site.inventories.variables import dump
from lifecycle.site.references import References

DATA = os.environ.get("LIFECYCLE_DEVICE_DATA")
SAMPLES = sorted(sample.name for sample in Path(DATA, "inventory/ansible").iterdir()) if DATA else ["none"]
INI = """\
head ansible_host=192.0.2.10 ansible_port=2222
[gpu]
gpu[01:03] bmc_host=bmc-{{inventory_hostname}} rack=r1
[storage]
nas-[a:b] ansible_host="{{ ip }}"
[spare]
[cluster:children]
gpu
storage
spare
[gpu:vars]
ansible_user=ops
cuda=12.4
[all:vars]
ansible_ssh_common_args='-o ProxyCommand="ssh -W %h:%p -q ops@bastion"'
"""


def encrypted(text):
    return VaultLib().encrypt(text, VaultSecret(b"open sesame")).decode()


def groups_of(site):
    devices = site.devices | site.others
    groups = {group: {name for name, each in devices.items() if group in each.groups} for group in site.groups}
    return groups | {"all": set(devices)}


def exported(importer):
    return importer.ansible_inventory(importer.put("out/hosts.yaml", dump(for_ansible(importer.site.load()).inventory)))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_real_inventory_has_the_hosts_and_groups_that_ansible_gives(importer, samples, name):
    groups, variables = importer.ansible_inventory(samples / "ansible" / name)
    site = importer(samples / "ansible" / name)
    assert groups_of(site) == groups
    addresses = {host: its["ansible_host"] for host, its in variables.items() if "ansible_host" in its}
    assert {host: (site.devices | site.others)[host].address for host in addresses} == addresses
    assert exported(importer)[0] == groups
    assert "REDACTED" not in importer.written()


def test_logins_ranges_and_variables_arrive_and_what_does_not_is_said(importer):
    importer.put("host_vars/nas-a.yml", "ip: 192.0.2.20\nmode: '0644'")
    importer.put("group_vars/all.yml", "cuda: 13.0\nsnmp: {community: hunter2, port: 161}\nlabel: !unsafe '{{ x }}'")
    importer.put("group_vars/gpu/bmc", "bmc_user: root\nbmc_password: hunter3\nansible_become_password: hunter4")
    source = importer.put("hosts", INI)
    site = importer(source, keep=["snmp", "mode"])

    assert (site.observe_only >= {"day2", "fabric"}, site.ssh.jump) == (True, "ops@bastion")
    assert (site.nodes["head"].ssh.port, site.nodes["gpu02"].ssh.user, site.nodes["gpu02"].rack) == (2222, "ops", "r1")
    assert site.nodes["gpu03"].bmc.model_dump(exclude_defaults=True) == {
        "url": "https://bmc-gpu03",
        "user": "root",
        "password": "env:BMC_PASSWORD",
    }
    assert (site.nodes["nas-a"].address, site.nodes["nas-b"].address) == ("192.0.2.20", None)
    assert site.select("cluster") == ["gpu01", "gpu02", "gpu03", "nas-a", "nas-b"]
    assert "gpu[01-03]: {" in importer.written()
    assert "hunter" not in importer.written() + importer.notes
    for said in ("nas-b: ansible_host is left out", "gpu[01-03]: sudo is given no password", "COMMUNITY"):
        assert said in importer.notes

    (groups, theirs), (our_groups, ours) = importer.ansible_inventory(source), exported(importer)
    assert our_groups == groups
    for host, name in (("gpu01", "cuda"), ("nas-a", "mode"), ("head", "label"), ("head", "ansible_port")):
        assert ours[host][name] == theirs[host][name]
    assert ours["head"]["snmp"] == {"community": "{{ lookup('ansible.builtin.env', 'COMMUNITY') }}", "port": 161}


def test_encrypted_values_stay_encrypted_and_become_references(importer):
    inline = "".join(f"\n  {line}" for line in encrypted("first").splitlines())
    importer.put("host_vars/a.yml", f"bmc_host: 192.0.2.1\nbmc_password: !vault |{inline}")
    importer.put("host_vars/b.yml", "bmc_host: 192.0.2.2\nbmc_password: '{{ vault_bmc }}'")
    importer.put("group_vars/all.yml", encrypted("vault_bmc: 0123"))
    site = importer(importer.put("hosts.ini", "a\nb"))
    references = References(site.root, vault_password=f"file:{importer.put('password', 'open sesame')}")
    assert [references.text(site.nodes[name].bmc.password) for name in "ab"] == ["first", "0123"]


def test_what_a_site_would_refuse_is_mended_and_said(importer):
    lines = ["[db]", "db", "one ansible_host=192.0.2.1", "twin ansible_host=192.0.2.1", "2001:db8::1", "[net]"]
    lines += ["localhost ansible_connection=local", "leaf1 ansible_network_os=arista.eos.eos ansible_user=admin"]
    site = importer(importer.put("hosts.ini", "\n".join(lines)))
    assert site.select("db_group") == ["db", "one", "twin", "2001_db8_1"]
    assert site.nodes["2001_db8_1"].address == "2001:db8::1"
    assert (list(site.others), site.switches["leaf1"].platform) == (["localhost"], "eos")
    assert site.switches["leaf1"].api.password == "env:SWITCH_PASSWORD"
    assert "twin: has the address and port of another device" in importer.notes


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("hosts.ini", "[gpu]\r\ngpu[1:2]\r\n", "utf-8-sig"),
        ("hosts", "gpu:\r\n  hosts:\r\n    gpu1: &a {rack: r1}\r\n    gpu2: {<<: *a}\r\n", "utf-16"),
    ],
)
def test_however_it_was_saved(importer, name, text, encoding):
    assert importer(importer.put(name, text.encode(encoding))).select("gpu") == ["gpu1", "gpu2"]


def test_unquoted_versions_and_modes_are_as_ansible_reads_them_and_their_lines_are_named(importer):
    importer.put("group_vars/gpu.yml", "cuda: 13.0\nmodes: [0644]\nquoted: '0644'\nnccl: 2.20")
    source = importer.put("hosts.ini", "[gpu]\na cuda=12.4\nb driver=550.90")
    found = read_sources([str(source)], None, NetBoxAccess(str))
    (places,) = found.notes.values()
    assert [Path(place).name for place in places] == ["hosts.ini:3", "gpu.yml:2", "gpu.yml:4"]
    assert (found.host_vars["b"], found.group_vars["gpu"]["modes"]) == ({"driver": 550.9}, [420])


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join([f'*{a}'] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.ini", "[gpu]\ngpu[1:99999999999]", "a.ini:2: the ranges stand for more than 65,536"),
        ("a.ini", "[gpu]\nr[1:9999]n[1:9999]", "a.ini:2: the ranges stand for more than 65,536"),
        ("a.yml", BOMB, "expands to more than"),
        ("a.yml", "all:\n  hosts:\n\ta: b", "a.yml:3: this line is indented with a tab"),
        ("a.yml", "all:\n  host:\n    a:\n", "Skipping unexpected key"),
        ("a.yml", "plugin: netbox.netbox.nb_inventory", "dynamic inventory"),
        ("a", "#!/bin/sh\necho {}", "scripts are not supported"),
        ("a.ini", "[gpu]\na ansible_password hunter2", "a.ini:2: Ansible says: .*Expected key=value"),
        ("a.ini", "[gpu:children]\nnone\n[other]\na", "a.ini:2: .*undefined group"),
        ("a.ini", "[gpu]\na\nansible_password=hunter2", "a.ini:3: ansible_password=... is where a host"),
        ("a.ini", "", "no host, group or cable"),
    ],
    ids=range(11),
)
def test_a_bad_one_is_refused_with_its_cause(importer, name, text, message):
    with pytest.raises(LifecycleError, match=message) as error:
        importer(importer.put(name, text))
    assert "hunter2" not in str(error.value)
    assert importer.written() == ""


def test_the_command_overwrites_nothing(importer):
    source = importer.put("hosts.ini", "[gpu]\ngpu1")
    importer.site.path("site.yml").write_text("mine")
    assert "already has inventory/site.yml" in importer.site.run("import", str(source), code=1).err
    assert importer.written() == "mine"


def test_a_linked_site_follows_its_inventory_and_can_add_to_it(importer):
    source = importer.put("hosts.ini", "[gpu]\ngpu1 ansible_host=192.0.2.1 ansible_user=ops")
    assert importer.site.run("import", str(source), "--link", "--json", code=0).json["nodes"] == ["gpu1"]
    importer.put("hosts.ini", source.read_text() + "\ngpu2\n[all:vars]\nansible_port=2222")
    importer.site.edit("site", "ansible:", "nodes: {gpu1: {rack: r1, groups: [big], ssh: {port: 22}}}\nansible:")
    site = importer.site.load()
    assert (site.select("gpu"), site.select("big"), site.nodes["gpu2"].ssh.port) == (["gpu1", "gpu2"], ["gpu1"], 2222)
    first = site.nodes["gpu1"]
    assert (first.address, first.rack, first.ssh.user, first.ssh.port) == ("192.0.2.1", "r1", "ops", 22)
    assert source.resolve() in {path.resolve() for path in site.files_read}
    source.unlink()
    assert "hosts.ini:1: cannot be read" in importer.site.errors()[0]
