import contextlib
import json
import socket

import pytest

from lifecycle.node.frr.actions import parse_config, with_sections
from lifecycle.site.diagnostics import SiteError
from lifecycle.stages.fabric.frr.sections import section_fields
from tests.commands import SiteFolder

INTENT = "{nodes: gpu, rails: 2, nodes_per_leaf: 4}"
RUNNING = """Building configuration...

Current configuration:
!
frr defaults datacenter
hostname leaf1
!
router bgp 65001
 neighbor swp5 interface peer-group fabric
 !
 address-family ipv4 unicast
  network 10.128.0.0/31
 exit-address-family
exit
!
router bgp 65001 vrf mgmt
 neighbor 192.0.2.1 password hunter2
exit
!
end
"""


def addresses(documents):
    sections = (each.fields for document in documents.values() for each in document.values())
    return [line for fields in sections for line in fields if line.startswith("ip address")]


def test_each_rail_of_a_node_goes_to_its_own_leaf_and_no_address_is_used_twice(compiled):
    switches = compiled(nodes=6, leaves=4, fabric=INTENT)["fabric"]
    assert switches["leaf2"]["config", "interface swp3"].fields == {
        "description": "gpu03 rail1",
        "ip address 10.129.0.4/31": True,
    }
    assert switches["leaf3"]["config", "interface swp1"].fields["description"] == "gpu05 rail0"
    assert switches["spine2"]["config", "interface swp4"].fields["description"] == "leaf4 swp6"
    assert [each["config", "router bgp"].fields["asn"] for each in switches.values()] == [
        "65000",
        "65000",
        "65001",
        "65002",
        "65003",
        "65004",
    ]
    assert len(set(addresses(switches))) == len(addresses(switches)) == 6 + 6 * 2


def test_more_nodes_and_leaves_change_nothing_on_the_leaves_that_were_there(compiled):
    before = compiled(fabric=INTENT)["fabric"]
    after = compiled(nodes=8, leaves=4, fabric=INTENT)["fabric"]
    assert (after["leaf1"], after["leaf2"]) == (before["leaf1"], before["leaf2"])


@pytest.mark.parametrize(
    ("intent", "cause"),
    [
        ("{nodes: gpu, rails: 4}", "need 4 leaves"),
        ("{nodes: gpu, rail_network: 10.0.0.0/28}", "too small for 4 nodes"),
        ("{nodes: gpu, loopbacks: 10.128.0.0/24}", "overlap"),
    ],
)
def test_an_intent_that_does_not_fit_is_refused(compiled, intent, cause):
    with pytest.raises(SiteError, match=cause):
        compiled(fabric=intent)


def test_replacing_our_section_keeps_all_others():
    changed = parse_config(with_sections(RUNNING, {"router bgp": ["router bgp 65009", " bgp router-id 10.255.0.1"]}))
    assert changed == parse_config(RUNNING) | {"router bgp": ["router bgp 65009", " bgp router-id 10.255.0.1"]}
    assert list(parse_config(with_sections(RUNNING, {"router bgp": None}))) == [
        "frr defaults datacenter",
        "hostname leaf1",
        "router bgp 65001 vrf mgmt",
    ]


def test_lines_are_fields_with_their_address_family_and_without_their_passwords():
    sections = parse_config(RUNNING)
    assert list(section_fields(sections["router bgp"])) == [
        "asn",
        "neighbor swp5 interface peer-group fabric",
        "ipv4 unicast: network 10.128.0.0/31",
    ]
    assert "hunter2" not in str(section_fields(sections["router bgp 65001 vrf mgmt"]))


def test_more_silent_switches_than_nornir_has_workers_are_all_dialled_before_any_is_given_up(tmp_path):
    with socket.create_server(("127.0.0.1", 0), backlog=200) as mute:
        mute.settimeout(120)
        (config := tmp_path / "ssh_config").write_text("Host *\n  HostName 127.0.0.1\n")
        leaves = {f"leaf{n}": {"role": "leaf", "ssh": {"user": f"u{n}"}} for n in range(1, 80)}
        ssh = {"port": mute.getsockname()[1], "config": str(config), "timeout": "20s"}
        switches = leaves | {"spine": {"role": "spine"}}
        site = SiteFolder(tmp_path, HOME=str(tmp_path), SSH_AUTH_SOCK="").write(
            site=json.dumps({"name": "x", "ssh": ssh, "nodes": {"n1": None}, "switches": switches}),
            fabric="{nodes: all, rails: 1}",
        )
        with site.started("drift"), contextlib.ExitStack() as accepted:
            first, *_ = (accepted.enter_context(mute.accept()[0]) for _ in switches)
            assert first.recv(1024).startswith(b"SSH-2.0")
            with pytest.raises(BlockingIOError):
                first.recv(1, socket.MSG_DONTWAIT)
