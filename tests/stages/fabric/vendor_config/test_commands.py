"""The plan is the whole change, and a rollback spares others' work: the real commands, on EOS and NX-OS."""

import os

import pytest

from tests.stages.fabric.vendor_config.vlans import allowed_by

IN_USE = """\
vlan 1,10
interface {e}1
  no switchport
  mtu 9000
  ip address 10.1.0.0/31
  shutdown
interface {e}2
  no switchport
  mtu 9000
  ip address 10.1.0.2/31
  no shutdown
interface {e}3
  switchport
  switchport mode trunk
  switchport trunk allowed vlan 10,20
  switchport trunk allowed vlan add 30,40
"""
DESCRIPTION = ("interface {e}1", "  description mine")


def told(ran):
    return " ".join(ran.text.split())


def test_the_commands_that_the_plan_prints_are_all_that_is_sent(leaf_with):
    leaf = leaf_with(IN_USE)
    before, secret = leaf.running(), "ntp authentication-key 1 md5 7 hunter2"
    trunk = ("interface {e}3", "  switchport trunk allowed vlan 10,25", "  switchport trunk allowed vlan add 30,40")
    site = leaf.declare("interface {e}1-2", "  description mine", *trunk, "vlan 10-12", secret)
    plan = site.run("plan", "--commands", "--json", code=2)
    assert leaf.sent() == []
    site.run("apply", "--yes", code=0)

    (shown,) = (each["commands"] for each in plan.json["results"])
    received = leaf.sent_in_the_timers_test() + leaf.sent()
    assert [each.strip() for each in shown if not each.startswith("!")] == [
        each.replace("md5 7 hunter2", "md5 (hidden)") for each in received
    ]
    assert "hunter2" not in plan.text
    changed = {line for line in before ^ leaf.running() if "allowed vlan" not in line[-1]}
    described = {(f"interface {leaf.port}{number}", "description mine") for number in (1, 2)}
    assert changed == described | {("vlan 11",), ("vlan 12",), (secret,)}
    assert allowed_by(sorted(leaf.under("interface {e}3"))) == {10, 25, 30, 40}


@pytest.mark.soak
def test_a_range_and_a_long_list_of_vlans_are_applied_and_rolled_back(leaf_with):
    leaf = leaf_with(IN_USE)
    before = {line for line in leaf.running() if "allowed vlan" not in line[-1]}
    trunk = ("interface {e}3", "  switchport trunk allowed vlan 10,25", "  switchport trunk allowed vlan add 30,40")
    site = leaf.declare("interface {e}1-2", "  description mine", *trunk)
    site.run("apply", "--yes", code=0)
    assert not {"switchport", "mtu 1500", "no shutdown"} & set(leaf.sent())
    assert allowed_by(sorted(leaf.under("interface {e}3"))) == {10, 25, 30, 40}
    site.run("plan", code=0)
    site.run("rollback", "--yes", code=0)
    assert allowed_by(sorted(leaf.under("interface {e}3"))) == {10, 20, 30, 40}
    assert {line for line in leaf.running() if "allowed vlan" not in line[-1]} == before


@pytest.mark.soak
@pytest.mark.parametrize("undo", ["rollback", "apply"])
def test_ports_change_their_layer_and_vlans_go_and_all_comes_back(leaf_with, undo):
    leaf = leaf_with(IN_USE + "vlan 20\n  name red\ninterface {e}4\n  switchport\n  switchport mode trunk\n")
    before = {line for line in leaf.running() if "allowed vlan" not in line[-1]}
    site = leaf.declare(
        *("no vlan 15-25", "interface {e}1", "  switchport", "  switchport access vlan 10"),
        *("interface {e}3", "  no switchport", "  ip address 10.7.0.1/31"),
        *("interface {e}4", "  switchport trunk allowed vlan none"),
    )
    said = told(site.run("apply", "--yes", code=0))
    assert [
        each for each in ("- vlan 20 - name red", "10.1.0.0/31", "10,20,30,40", "all -> none") if each not in said
    ] == []
    assert not leaf.has("vlan 20")
    site.run("plan", code=0)
    leaf.declare("vlan 10").run(undo, "--yes", code=0)
    assert {line for line in leaf.running() if "allowed vlan" not in line[-1]} == before
    assert allowed_by(sorted(leaf.under("interface {e}3"))) == {10, 20, 30, 40}
    assert len(allowed_by(leaf.under("interface {e}4"))) == 4094


@pytest.mark.soak
def test_a_saved_plan_with_commands_is_void_once_others_would_be_sent(leaf_with):
    leaf = leaf_with(IN_USE)
    site = leaf.declare("interface {e}2", "  vrf member red" if "/" in leaf.port else "  vrf red")
    file = str(site.root / "plan.json")
    assert "ip address 10.1.0.2/31" in site.run("plan", "--commands", "--out", file, code=2).out
    leaf.type("interface {e}2", "ip address 10.1.0.4/31")
    assert "its commands are no longer those" in told(site.run("apply", file, "--yes", code=1))
    assert leaf.sent() == []


def test_one_extra_change_by_the_switch_fails_the_wave_by_name_and_is_never_saved(leaf_with):
    leaf = leaf_with(IN_USE)
    before = leaf.running()
    leaf.along_with("description mine", "interface {e}2", "load-interval 5")
    said = told(leaf.declare(*DESCRIPTION).run("apply", "--yes", code=3))
    assert f"changed outside the plan: running-config interface {leaf.port}2 > load-interval 5 is present" in said
    assert leaf.running() == leaf.saved() == before
    assert not {"write memory", "copy run startup-config"} & set(leaf.switch.log)


@pytest.mark.soak
def test_one_extra_change_during_a_rollback_is_named_without_its_secret(leaf_with):
    leaf = leaf_with(IN_USE)
    site = leaf.declare(*DESCRIPTION)
    site.run("apply", "--yes", code=0)
    leaf.along_with("no description", "ntp authentication-key 1 md5 7 hunter2")
    undone = site.run("rollback", "--yes")
    assert undone.code != 0
    assert "during the rollback, outside its plan: running-config ntp authentication-key 1 md5 (hidden)" in told(undone)
    assert "hunter2" not in undone.text
    assert "sha256" not in undone.text
    assert not leaf.has("interface {e}1", "description mine")


@pytest.mark.soak
def test_a_rollback_spares_later_edits_of_our_lines_and_under_them(leaf_with):
    leaf = leaf_with(IN_USE)
    before, site = leaf.running(), leaf.declare("interface {e}1-2", "  description mine", "vlan 20")
    site.run("apply", "--yes", code=0)
    leaf.type("interface {e}2", "description theirs", "exit", "vlan 20", "name theirs", "exit", "ntp server 192.0.2.5")
    edited, said = leaf.running(), told(site.run("rollback", "--yes", code=1))
    assert f"interface {leaf.port}2 > description changed after run 1" in said
    assert "vlan 20 changed after run 1 (name theirs" in said
    assert leaf.running() == edited
    site.run("rollback", "--yes", "--force", code=0)
    assert leaf.running() ^ before == {("ntp server 192.0.2.5",)}


@pytest.mark.parametrize("is_killed", [False, pytest.param(True, marks=pytest.mark.soak)])
def test_taking_back_an_unconfirmed_change_spares_an_edit_made_during_its_gate(leaf_with, is_killed):
    leaf = leaf_with(IN_USE)
    before, pipe = leaf.running(), leaf.site.root / "gate"
    os.mkfifo(pipe)
    gate = f"gates: [{{name: slow, run: 'cat {pipe}; false', where: controller}}]"
    site = leaf.declare(*DESCRIPTION, rollout=gate)
    with site.started("apply", "--yes") as apply:
        with pipe.open("w"):
            leaf.type("ntp server 192.0.2.5")
            if is_killed:
                apply.kill()
        said = apply.communicate()[0]
    if is_killed:
        site.run("rollback", "--yes", code=0)
    else:
        assert apply.returncode == 3, said
    assert (leaf.running() ^ before, leaf.switch.timer) == ({("ntp server 192.0.2.5",)}, None)
    assert ("interface " + leaf.port + "1", "description mine") not in leaf.saved()


@pytest.mark.soak
def test_the_snapshot_of_one_switch_is_not_put_on_its_replacement(leaf_with):
    leaf = leaf_with(IN_USE)
    site = leaf.declare(*DESCRIPTION)
    site.run("apply", "--yes", code=0)
    leaf.switch.serial = "another"
    assert "the snapshot is of the earlier installation" in told(site.run("rollback", "--yes"))
    assert leaf.has("interface {e}1", "description mine")


@pytest.mark.parametrize(("config", "role"), [("", "not in service"), (IN_USE, "canary")], ids=["blank", "in use"])
@pytest.mark.soak
def test_only_a_blank_switch_goes_without_a_canary(leaf_with, config, role):
    (wave,) = leaf_with(config).declare(*DESCRIPTION).run("plan", "--json", code=2).json["waves"]
    assert wave["role"] == role
