"""RoCE, tenants, the site's own lines and single parts, as they reach each switch and NIC."""

from ipaddress import IPv4Address, IPv4Network
from itertools import product

import pytest

NICS = "gpu: {nics: {rails: from_fabric}}"
BOOTSTRAP = "slurm: {controller: head, nodes: {gpu: {cpus: 1, memory_mib: 1024}}}"


def test_switches_and_nics_get_the_one_statement_of_roce(site):
    roce = "roce: {dscp: 24, priority: 4, cnp_dscp: 46, ecn: {min: 200KB, max: 1.5MB}, watchdog: 0.2s}"
    site.declare(f"nodes: gpu\nmtu: 4200\nports: {{nodes: ens1np0}}\n{roce}").write(day2=NICS)
    nic = site.desired()["day2"]["gpu01"]["nics", "ens1np0"].fields
    assert (nic["mtu"], nic["pfc"], nic["traffic_class"] >> 2, nic["cnp_dscp"]) == (4200, [4], 24, 46)
    for intent in site.intents().values():
        qos = intent.lossless
        assert (qos.mtu, qos.priority, qos.dscp, qos.cnp_dscp, qos.watchdog_ms) == (4200, 4, 24, 46, 200)
        assert (qos.ecn.min_bytes, qos.ecn.max_bytes) == (204_800, 1_572_864)
        assert qos.ports == [link.a.port for link in intent.links] != []


def test_a_running_fabric_hands_over_two_thresholds_and_describes_nothing_else(site):
    fabric = "manage: [qos]\nroce: {ecn: {min: 950KB, max: 3000KB}, names: {queuing: OUR-QUEUES}}"
    site.declare(fabric, leaves=["tor-a", "tor-b"], spines=[])
    for intent in site.intents().values():
        assert (intent.links, intent.mtu, intent.routing, intent.behind) == ([], None, None, ())
        assert intent.lossless.stated == {"ecn.min", "ecn.max"}
        assert intent.lossless.names == {"queuing": "OUR-QUEUES"}


def test_nics_get_no_default_that_a_running_fabric_may_not_have(site):
    site.declare("manage: [qos]\nroce: {dscp: 24}").write(day2=NICS, bootstrap=BOOTSTRAP)
    site.expect(("day2.yaml:1", "keeps its own mtu, priority, cnp_dscp"))
    site.declare("manage: [qos]\nnodes: gpu\nmtu: 9000\nroce: {dscp: 24, priority: 3, cnp_dscp: 48}")
    documents = site.desired()
    assert documents["day2"]["gpu01"]["nics", "rail0"].fields["mtu"] == 9000
    assert not any("systemd/network" in key for _, key in documents["bootstrap"]["gpu01"])
    assert {link.a.ip for link in site.topology().links} == {None}


def passes(intents, link, destination):
    def holds(networks, address):
        return any(IPv4Address(address) in IPv4Network(each) for each in networks)

    acls = [acl for acl in intents[link.a.device].acls if link.a.port in acl.ports]
    assert len(acls) <= 1
    return all(
        (holds(acl.sources, link.b.ip) and holds(acl.permit, destination)) or not holds(acl.deny, destination)
        for acl in acls
    )


def test_acls_let_through_exactly_what_the_tenancy_allows(site):
    tenants = 'tenants: {red: "gpu[1-2,5]", blue: "gpu[3,6]"}\nshared: gpu4'
    site.declare(f"nodes: gpu\nrails: 2\nnodes_per_leaf: 4\n{tenants}", "gpu[1-8]", "leaf[1-4]")
    topology, intents = site.topology(), site.intents()
    together = [set("1254"), set("364"), set("784")]
    for one, other in product([link for link in topology.links if link.rail is not None], repeat=2):
        allowed = any({one.b.device[-1], other.b.device[-1]} <= each for each in together)
        assert passes(intents, one, other.b.ip) == allowed == topology.tenancy.may_reach(one.b.device, other.b.device)
    assert intents["spine1"].acls == ()
    assert intents["leaf1"].acls[0].sources == ("10.128.0.0/30",)


def test_on_ports_that_are_not_ours_an_acl_permits_only_the_stated_addresses(site):
    stated = 'devices: {"gpu[01-04]": {addresses: {rail0: "10.128.0.[10,12,14,20]"}}}'
    site.declare(f"nodes: gpu\nmanage: [acls]\ntenants: {{red: 'gpu[01,03]', blue: gpu02}}\n{stated}")
    assert site.intents()["leaf1"].acls[0].permit == ("10.128.0.10/32", "10.128.0.14/32")


def test_lines_go_to_a_role_or_to_some_switches(site):
    site.declare("""
        nodes: gpu
        lines:
          leaf: |
            interface Ethernet1/60
              description spare

          leaf2: [ntp server 192.0.2.9]
        """)
    spare = ["interface Ethernet1/60", "  description spare"]
    lines = {name: intent.lines for name, intent in site.intents().items()}
    assert lines == {"spine1": (), "spine2": (), "leaf1": spare, "leaf2": [*spare, "ntp server 192.0.2.9"]}


@pytest.mark.parametrize(
    ("platform", "lines", "cause"),
    [
        ("frr", "roce: true", "frr has no PFC, so RoCE cannot be lossless on leaf[1-2],spine[1-2]"),
        ("nxos", "roce: {watchdog: 9s}", "(nxos) cannot apply this"),
        ("nxos", "roce: {names: {queueing: X}}", "Did you mean 'queuing'?"),
        ("nxos", "lines: {leaf: [username ada password x]}", "leaf[1-2] (nxos) cannot apply this"),
        ("nxos", "lines: {leaves: [feature bfd]}", "Write `leaf`, `spine`"),
        ("nxos", "lines: {gpu: [feature bfd]}", "matches no switch"),
        ("nxos", "lines: {leaf: [feature bfd]}\nmanage: [ports]", "`manage` lacks lines"),
        ("nxos", "tenants: {red: gpu}\nmanage: [ports]", "`manage` lacks acls"),
        ("nxos", "tenants: {red: gpu}\nmanage: [acls]", "ACLs need the addresses of gpu[01-04]"),
        ("nxos", "tenants: {red: gpu, blue: gpu02}", "gpu02 already belongs to red"),
        ("nxos", "tenants: {red: head}", "head is not on the fabric"),
        ("nxos", "tenants: {red: gpu01, RED: gpu02}", "differ only in case"),
        ("nxos", "tenants: {'a; reload': gpu}", "a tenant's name"),
        ("nxos", "shared: gpu01", "no tenants"),
        ("nxos", "manage: [qos]", "there is no `roce`"),
        ("infiniband", "roce: true", "`roce` is for Ethernet"),
    ],
)
def test_what_no_switch_would_or_could_do_is_refused_at_its_line(site, platform, lines, cause):
    site.declare(f"nodes: gpu\n{lines}", platform=platform).expect(("fabric.yaml:2", cause))


def test_one_fabric_has_one_medium_and_one_set_of_lines_one_syntax(site):
    site.declare("nodes: gpu\nlines: {all: [ntp server 192.0.2.9]}").edit("site", "nxos", "eos")
    site.expect(("fabric.yaml:2", "both eos and nxos"))
    site.edit("site", "eos", "infiniband").expect(("fabric.yaml:1", "spine[1-2] is InfiniBand and leaf[1-2] is not"))


def test_infiniband_has_a_plan_for_cables_and_for_slurm_and_nothing_to_configure(site):
    site.declare("nodes: gpu\nports: {nodes: 'mlx5_[0,3]'}", "gpu1", spines="spine1", platform="infiniband")
    assert "nothing was read" in site.run("drift", code=0).out
    documents = site.write(bootstrap=BOOTSTRAP).desired()
    assert site.cables() == ["leaf1 1 gpu1 mlx5_0", "leaf2 1 gpu1 mlx5_3", "leaf1 33 spine1 1", "leaf2 33 spine1 2"]
    assert not any(resource.writable for each in documents["fabric"].values() for resource in each.values())
    files = [key for kind, key in documents["bootstrap"]["gpu1"] if kind == "files"]
    assert "/etc/slurm/topology.conf" in files
    assert not any("systemd/network" in each for each in files)
    assert "matches no" in site.run("trust", "--limit", "leaf1", code=1).err
