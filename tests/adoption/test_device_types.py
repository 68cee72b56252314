"""What becomes a node, a switch or neither: by what the source states, and only then by a guess."""

import json

import pytest

from lifecycle.stages.fabric.topology import build_topology

STATED = {
    "node": (
        *("Server", "GPU Node", "storage-server", "k8s-worker", "leaf server", "DGX H100", "controller", "host"),
        *("Rack Server", "control-plane", "Compute Tray", "DGX GB200 NVL72", "slurm-controller"),
    ),
    "leaf": ("leaf", "l3leaf", "ToR Switch", "gpu-leaf", "Server Leaf"),
    "spine": ("Spine Switch",),
    "other": (
        *("PDU", "GPU PDU", "ConsoleServer", "terminal-server", "patch-panel", "Firewall", "storage", "NAS", "BMC"),
        *("storage appliance", "load-balancer", "iDRAC", "CDU", "tape library", "wireless-controller", "chiller"),
        *("core-switch", "super-spine", "FanoutLeaf", "oob-leaf", "windows-server"),
        *("Server Rack Cooler", "Server Rack", "Server Lift", "GPU Liquid Loop", "Chiller, east #2"),
    ),
}
ROLES = {f"d{number}": role for number, role in enumerate(role for roles in STATED.values() for role in roles)}


def types_in(site):
    switches = {name: each.role for name, each in site.switches.items()}
    return dict.fromkeys(site.nodes, "node") | switches | dict.fromkeys(site.others, "other")


def saved(importer, source, devices):
    """`devices` has a role and a platform by name."""
    if source == "csv":
        rows = "".join(f'{name},"{role}",{system}\n' for name, (role, system) in devices.items())
        return importer.put("devices.csv", f"name,role,platform\n{rows}")
    if source == "nornir":
        hosts = {name: {"platform": system, "data": {"role": role}} for name, (role, system) in devices.items()}
        return importer.put("hosts.yaml", json.dumps(hosts))
    results = [
        {"id": name, "name": name, "device_type": {}, "role": {"slug": role}, "platform": {"slug": system}}
        for name, (role, system) in devices.items()
    ]
    return importer.put("devices.json", json.dumps({"count": len(results), "results": results}))


@pytest.mark.parametrize("source", ["csv", "nornir", "netbox"])
def test_only_a_server_becomes_a_node(importer, source):
    cases = {
        name: (role, "", next(section for section in STATED if role in STATED[section])) for name, role in ROLES.items()
    }
    cases |= {
        "a-leaf1-server1": ("server", "", "node"),
        "spine9": ("compute", "", "node"),
        "gpu9": ("leaf", "cumulus-linux", "leaf"),
        "ceph1": ("storage", "Rocky Linux 9", "node"),
        "kiosk1": ("server", "kiosk-bios", "node"),
        "fw1": ("firewall", "linux", "other"),
        "ad1": ("server", "Windows Server 2022", "other"),
        "vm1": ("compute", "vmware-esxi", "other"),
        "x1": ("", "acme_switchware", "other"),
        "x2": ("", "paloalto_panos", "other"),
        "leaf7": ("switch", "eos", "leaf"),
        "leaf8": ("core-switch", "eos", "other"),
        "gpu01-bmc": ("", "", "other"),
        "leaf1-gpu01": ("", "", "node"),
    }
    site = importer(saved(importer, source, {name: case[:2] for name, case in cases.items()}))
    assert types_in(site) == {name: case[2] for name, case in cases.items()}
    assert "leaf7: taken for a leaf, which is a guess from its name" in importer.notes
    assert "gpu01-bmc: listed under `others`, which nothing reaches, as its name suggests" in importer.notes
    assert "a-leaf1-server1" not in importer.notes


def test_a_status_and_a_second_type_in_a_list_count(importer):
    rows = "a,Active,compute,PowerEdge R760\nb,Decommissioning,compute,\nc,Active,compute,PDU\nd,,leaf,server"
    site = importer(importer.put("devices.csv", f"Name,Status,Role,Device Type\n{rows}"))
    assert types_in(site) == {"a": "node", "b": "other", "c": "other", "d": "other"}


def test_nornirs_platform_of_a_connection_counts(importer):
    site = importer(
        importer.put("hosts.yaml", "a: {connection_options: {netmiko: {platform: cisco_asa}}}\nb: {port: 22}")
    )
    assert types_in(site) == {"a": "other", "b": "node"}


ANSIBLE = """\
web1 role=frontend type=kvm
win1 ansible_shell_type=powershell
win2 ansible_connection=winrm
x1 ansible_connection=ansible.netcommon.network_cli
x2 ansible_connection="{{ lookup('env', 'HOW') }}"
x3 ansible_network_os="{{ unknown }}"
x4 device_type=pdu
x5 os=sonic
x6 ansible_network_os=eos role=firewall
a-leaf1-server1 type=server
leaf1 ansible_network_os=eos
[pdus]
x7
[DC1_SPINES]
x8
[gpu]
gpu1
[firewall]
gpu1
[servers]
win3
[windows]
win3
[gpu_pod1]
x8
[leaf1_nodes]
n1
"""


@pytest.mark.parametrize("options", [(), ("--link",)])
def test_an_ansible_host_is_a_node_unless_something_says_otherwise(importer, options):
    said = importer.site.run("import", str(importer.put("hosts.ini", ANSIBLE)), *options, code=0).text
    others = dict.fromkeys(("win1", "win2", "win3", *(f"x{number}" for number in range(1, 9))), "other")
    nodes = dict.fromkeys(("web1", "a-leaf1-server1", "gpu1", "n1"), "node")
    assert types_in(importer.site.load()) == others | nodes | {"leaf1": "leaf"}
    assert "x7: listed under `others`, which nothing reaches, as its group pdus suggests" in said
    assert "gpu1: taken for a node by its group gpu, though its group firewall" in said


def test_the_user_has_the_last_word(importer):
    source = importer.put("devices.csv", "name,role,bmc\na,render farm,192.0.2.1\nb,chiller,\npdu-test,,")
    assert "--node: 'c'" in importer.site.run("import", str(source), "--node", "c", code=1).err
    importer.site.run("import", str(source), "--node", "render farm", "--node", "pdu-*", code=0)
    site = importer.site.load()
    assert (types_in(site), site.nodes["a"].bmc.url) == (
        {"a": "node", "b": "other", "pdu-test": "node"},
        "https://192.0.2.1",
    )


def test_a_live_host_that_site_yaml_lists_as_a_node_is_one_with_its_bmc(importer):
    source = importer.put("hosts.ini", "[routers]\na bmc_host=192.0.2.1\nb")
    site = importer.site.write(site=f"name: pod\nansible: {{inventory: {source}}}\nnodes: {{a: }}").load()
    assert (types_in(site), site.nodes["a"].bmc.url) == ({"a": "node", "b": "other"}, "https://192.0.2.1")


CABLES = [
    ("l3leaf", "a1", "Ethernet1", "spine", "a2", "Ethernet1"),
    ("l3leaf", "a1", "Ethernet5", "server", "a-spine1-x", "PCI1"),
    ("l3leaf", "a1", "Ethernet6", "server", "a-leaf1-server1", "PCI1"),
    ("l3leaf", "a1", "Ethernet7", "firewall", "gpu-edge", "e1"),
    ("l3leaf", "a1", "Ethernet8", "other", "box", "e1"),
    ("spine", "a2", "Ethernet2", "mlag_peer", "a1", "Ethernet2"),
]


@pytest.mark.parametrize(
    "header",
    [
        "Node Type,Node,Node Interface,Peer Type,Peer Node,Peer Interface",
        "Type,Node,Node Interface,Peer Type,Peer Node,Peer Interface",
        "a_role,a_device,a_port,b_device_role,b_device,b_port",
        "type,device,port,type,device,port",
    ],
)
def test_the_types_in_a_cabling_file_beat_the_names(importer, header):
    site = importer(importer.put("cables.csv", "\n".join([header, *map(",".join, CABLES)])))
    servers = {"a-spine1-x": "node", "a-leaf1-server1": "node"}
    assert types_in(site) == {"a1": "leaf", "a2": "spine", "gpu-edge": "other", "box": "other"} | servers
    assert "guess" not in importer.notes


def test_without_types_each_guess_is_said_and_a_cables_own_type_is_not_a_devices(importer):
    rows = "leaf1,swp1,a-leaf1-server1,ens1,DAC\nleaf1,swp2,thing,ens1,console\n"
    rows += "leaf1,swp3,box,Ethernet1/1,\nleaf1,swp4,pdu1,net,"
    site = importer(importer.put("cables.csv", f"device,port,peer,peer_port,type\n{rows}"))
    assert types_in(site) == {
        "leaf1": "leaf",
        "a-leaf1-server1": "node",
        "thing": "node",
        "box": "other",
        "pdu1": "other",
    }
    for said in (
        "leaf1: taken for a leaf, which is a guess",
        "a-leaf1-server1: taken for a node",
        "thing: taken for a node",
    ):
        assert said in importer.notes
    assert "these columns of cables.csv are not carried over: type" in importer.notes


def test_a_columns_title_says_what_is_in_it(importer):
    site = importer(importer.put("cables.csv", "Leaf,Leaf Port,Server,Server Port\nr1a,swp1,leaf1-x,ens1"))
    assert types_in(site) == {"r1a": "leaf", "leaf1-x": "node"}


def test_a_statement_in_one_source_beats_a_guess_in_another(importer):
    hosts = importer.put("hosts.ini", "pdu-room-a\nx1\nx2 ansible_network_os=cumulus")
    rows = "x2,swp1,leaf,PDU-room-a,ens1,server\nx2,swp2,leaf,x1,net,pdu\nx2,swp3,leaf,pdu-room-a,iLO,server"
    site = importer(hosts, importer.put("cables.csv", f"a_device,a_port,a_type,b_device,b_port,b_type\n{rows}"))
    assert types_in(site) == {"pdu-room-a": "node", "x1": "other", "x2": "leaf"}
    assert [link.b.port for link in build_topology(site).links] == ["ens1"]


@pytest.mark.parametrize(("name", "groups"), [("avd-dual-dc.yml", ()), ("sonic-lab.yml", ("server", "ptf"))])
def test_a_real_inventory_of_switches_gives_only_its_servers_as_nodes(importer, samples, name, groups):
    theirs = importer.ansible_inventory(samples / "ansible" / name)[0]
    assert set(importer(samples / "ansible" / name).nodes) == {host for group in groups for host in theirs[group]}


IN_USE = ("Active", "in service", "In-Use", "production", "staged", "")
NOT_IN_USE = ("decommissioned", "RMA", "spare", "not active", "inactive", "RMA: hunter@vendor")


@pytest.mark.parametrize("source", ["csv", "nornir", "ansible", "netbox"])
def test_a_status_that_is_not_known_to_mean_in_use_makes_no_node(importer, source):
    stated = {f"d{number}": status for number, status in enumerate((*IN_USE, *NOT_IN_USE))}
    its = {name: {"role": "server", "status": status} for name, status in stated.items()}
    pages = [{"id": name, "name": name, "device_type": {}} | each for name, each in its.items()]
    file, text = {
        "csv": ("d.csv", "name,role,status\n" + "".join(f"{name},server,{it}\n" for name, it in stated.items())),
        "nornir": ("hosts.yaml", {name: {"platform": "linux", "data": each} for name, each in its.items()}),
        "ansible": ("hosts.yaml", {"all": {"hosts": its}}),
        "netbox": ("d.json", {"count": len(pages), "results": pages}),
    }[source]
    site = importer(importer.put(file, text if source == "csv" else json.dumps(text)))
    assert types_in(site) == {name: "node" if it in IN_USE else "other" for name, it in stated.items()}
    assert "d7: listed under `others`, which nothing reaches, as its status is RMA" in importer.notes
    assert "hunter" not in importer.notes + importer.written()
    if source in ("nornir", "ansible"):
        assert "status: decommissioned" in importer.written()


def test_other_ways_to_say_that_a_host_is_out_of_use(importer):
    nodes = {"a": {"status": {"value": "active"}}, "b": {"state": "MASTER"}, "c": {"enabled": True, "retired": "no"}}
    nodes |= {"l": {"status": "maintenance"}, "m": {"status": "canary"}}
    others = {
        "d": {"status": {"value": "offline", "label": "Offline"}},
        "e": {"state": "retired"},
        "f": {"enabled": False},
        "g": {"decommissioned": "yes"},
        "h": {"status": "{{ lookup('env', 'S') }}"},
        "i": {"role": "server"},
    }
    data = {"all": {"hosts": nodes | others, "children": {"decommissioned_hosts": {"hosts": {"i": None}}}}}
    table = importer.put("d.csv", "name,role,Status,In Service\nj,server,,yes\nk,server,active,no\na,server,active,")
    site = importer(importer.put("hosts.yaml", json.dumps(data)), table)
    assert types_in(site) == dict.fromkeys([*nodes, "j"], "node") | dict.fromkeys([*others, "k"], "other")


def test_a_pattern_that_makes_a_node_of_an_inactive_device_says_so(importer):
    source = importer.put("d.csv", "name,role,status\na,storage,active\nb,storage,RMA")
    said = importer.site.run("import", str(source), "--node", "storage", code=0).text
    assert "note: b: is a node as you asked, though its status is RMA" in said


FACILITY = ("chiller", "CRAC", "rear_door_heat_exchanger", "Server Rack Cooler", "generator", "power-meter", "pump")


@pytest.mark.parametrize("options", [(), ("--link",)])
def test_ansibles_free_word_is_a_noted_guess_unless_it_names_equipment(importer, options):
    lines = ["a role=gpu_worker", "b type=dgx", "c role=db", "d role=load_generator", "e1", "e2", "f os=gentoo"]
    lines += [f"x{number} type='{word}' os=linux" for number, word in enumerate(FACILITY)]
    said = importer.site.run("import", str(importer.put("hosts.ini", "\n".join(lines))), *options, code=0).text
    assert list(importer.site.load().nodes) == ["a", "b", "c", "d", "e1", "e2", "f"]
    assert [line for line in said.splitlines() if "taken for a node" in line] == [
        "note: c: taken for a node, which is a guess, as db is not known to mean a server",
        "note: d: taken for a node, which is a guess, as load_generator is not known to mean a server",
        "note: e[1-2]: taken for a node, which is a guess, as no role or system is stated",
        "note: f: taken for a node, which is a guess, as gentoo is not known to mean a server",
    ]


def test_an_unknown_role_on_linux_is_a_noted_guess(importer):
    assert list(importer(saved(importer, "csv", {"a": ("storage", "linux")})).nodes) == ["a"]
    assert "a: taken for a node, which is a guess, as storage is not known to mean a server" in importer.notes
