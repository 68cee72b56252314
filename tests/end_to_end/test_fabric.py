import contextlib
import json
import re
import shlex
import subprocess

import pytest

from tests.end_to_end.lab_site import GPU_NODES
from tests.end_to_end.small_fabric import GATEWAY, SmallFabric
from tests.lab.driving import eventually
from tests.stages.fabric.logs import assert_in_order, log_of_last_run

pytestmark = pytest.mark.lab
STATE = (
    "vtysh -c 'show running-config'; cat /etc/frr/frr.conf /etc/frr/lifecycle-ports.sh; "
    "ip -o link | grep -o 'mtu [0-9]*'"
)
SESSIONS = "; vtysh -c 'show bgp neighbors' | grep 'Connections established'"
SPINES = ("spine1", "spine2")
# A new AS number resets every session of a spine, and takes all its routes away.
RENUMBER_THE_SPINES = ("apply", "--yes", "--limit", "spine[1-2]")
WITHOUT_DIVERSION = (
    "from lifecycle.stages.fabric.diversion import Diversion; Diversion.begin = lambda *_: None; "
    "import lifecycle.__main__"
)


@pytest.fixture(scope="module")
def running_fabric(tmp_path_factory):
    site = SmallFabric(tmp_path_factory.mktemp("fabric"))
    site.reset_files()
    with site.up():
        site.address_the_rails()
        site.reset_files(leaves=2)
        site.run("apply", "--yes", code=0)
        site.before_the_third_leaf = {leaf: site.on(leaf, STATE + SESSIONS) for leaf in ("leaf1", "leaf2")}
        site.reset_files()
        site.adding_the_third_leaf = site.run("plan", "--json", code=2)
        site.run("apply", "--yes", code=0)
        site.after_the_third_leaf = {leaf: site.on(leaf, STATE + SESSIONS) for leaf in ("leaf1", "leaf2")}
        yield site


@pytest.fixture
def fabric(running_fabric):
    """A test must leave it in sync."""
    yield running_fabric
    running_fabric.reset_files()
    left = running_fabric.run("plan")
    if left.code or running_fabric.latest_run().status.unfinished:
        running_fabric.run("rollback", "--yes", "--abandon")
        running_fabric.run("apply", "--yes", "--overwrite-drift")
        pytest.fail(left.text)


def failures(ran):
    return {
        (each["check"], each["target"]): each["detail"] for each in ran.json["checks"] if each["verdict"] != "passed"
    }


@pytest.mark.soak
def test_a_change_goes_one_switch_at_a_time_spares_other_config_and_rolls_back(lab):
    lab.on("leaf1", "vtysh -c configure -c 'ip route 192.0.2.0/24 blackhole'")
    before = lab.on("leaf1", STATE)
    lab.append("fabric", "asn: 64700")
    assert [(wave["targets"], wave["drains"]) for wave in lab.run("plan", "--json", code=2).json["waves"]] == [
        (["spine1"], {}),
        (["spine2"], {}),
        (["leaf1"], {"leaf1": GPU_NODES}),
        (["leaf2"], {"leaf2": GPU_NODES}),
    ]
    lab.run("apply", "--yes", code=0)
    running, saved = lab.on("leaf1", "vtysh -c 'show running-config'"), lab.on("leaf1", "cat /etc/frr/frr.conf")
    assert "router bgp 64701" in running
    assert "router bgp 64701" in saved
    assert ("192.0.2.0/24" in running, "192.0.2.0/24" in saved) == (True, False)
    lab.run("rollback", "--yes", code=0)
    assert sorted(lab.on("leaf1", STATE).splitlines()) == sorted(before.splitlines())
    lab.on("leaf1", "vtysh -c configure -c 'no ip route 192.0.2.0/24 blackhole'")


def test_an_edit_of_the_saved_config_is_drift_and_a_password_is_never_shown(lab):
    lab.on("spine1", "sed -i '/multipath-relax/d' /etc/frr/frr.conf")
    lab.on("spine2", "vtysh -c configure -c 'router bgp' -c 'neighbor swp1 password hunter2'")
    ran = lab.run("drift", "--stage", "fabric", "--json", code=2)
    assert [(target, path[2]) for _, target, path, _ in ran.differences()] == [
        ("spine1", "saved"),
        ("spine2", "neighbor swp1 password (hidden)"),
    ]
    assert "hunter2" not in ran.text + lab.run("apply", "--yes", "--overwrite-drift", code=0).text


@pytest.mark.soak
def test_a_change_that_is_never_confirmed_reverts_by_itself(lab):
    before = lab.on("spine1", STATE)
    # With this session down the gate cannot pass, so the apply is still waiting when it is killed.
    lab.on("leaf1", "ip link set swp33 down")
    eventually(lambda: not lab.succeeds("spine1", "vtysh -c 'show bgp neighbors swp1' | grep -q 'state = Established'"))
    lab.edit("fabric", "mtu: 9000", "mtu: 4000\nconfirm_within: 10s")
    lab.kill_apply_when(lambda: lab.succeeds("spine1", "ip link show swp1 | grep -q 'mtu 4000'"), "--limit", "spine1")
    assert "4000" not in lab.on("spine1", "cat /etc/frr/lifecycle-ports.sh")
    eventually(lambda: lab.on("spine1", STATE) == before)
    lab.on("leaf1", "ip link set swp33 up")
    assert lab.run("runs", "--json").json["runs"][0]["status"] == "interrupted"
    assert "lifecycle rollback" in lab.run("apply", "--yes", code=1).err
    lab.run("rollback", "--yes", code=0)


@pytest.mark.soak
def test_a_small_mtu_on_a_node_fails_the_jumbo_pings(lab):
    eventually(lambda: lab.run("verify", "--stage", "fabric").code == 0)
    lab.on("gpu03", "ip link set rail1 mtu 1500")
    ran = lab.run("verify", "--stage", "fabric", "--json", code=2)
    lab.on("gpu03", "ip link set rail1 mtu 9000")
    assert set(failures(ran)) == {("rails", "gpu02"), ("rails", "gpu03"), ("mtu", "leaf2")}
    assert "do not reach gpu03 rail1" in failures(ran)["rails", "gpu02"]


def test_adding_a_leaf_changes_nothing_on_the_other_leaves(fabric):
    differing = {target for target, status in fabric.adding_the_third_leaf.statuses().items() if status != "in_sync"}
    assert differing == {"leaf3", *SPINES}
    assert fabric.after_the_third_leaf == fabric.before_the_third_leaf
    assert fabric.reaches("gpu1", "gpu3")


def test_spines_are_changed_and_rolled_back_one_by_one_and_no_ping_is_lost(fabric):
    fabric.append("fabric", "asn: 64700")
    fabric.write(rollout="gates: [{name: paths, check: fabric.ecmp}]")
    with fabric.under_pings() as pings:
        forwarded = [fabric.packets_through(spine) for spine in SPINES]
        applied = fabric.run(*RENUMBER_THE_SPINES, code=0)
        saved = [fabric.on(spine, STATE) for spine in SPINES]
        rolled_back = fabric.run("rollback", "--yes", code=0)
    print(pings)
    assert pings["lost"] == 0 < pings["sent"]
    assert all(fabric.packets_through(spine) > before for spine, before in zip(SPINES, forwarded, strict=True))
    assert [(each.count("router bgp 64700"), "graceful" in each) for each in saved] == [(2, False)] * 2
    assert "note" not in applied.err + rolled_back.err
    assert fabric.spines_between_the_leaves() == 2


@pytest.mark.soak
def test_without_the_diversion_the_same_change_loses_pings(fabric):
    fabric.append("fabric", "asn: 64700")
    argv = fabric.argv(*RENUMBER_THE_SPINES)
    argv[1:3] = ["-c", WITHOUT_DIVERSION]
    with fabric.under_pings() as pings:
        subprocess.run(argv, stdin=subprocess.DEVNULL, check=True)
    print(pings)
    fabric.run("rollback", "--yes", code=0)
    assert pings["lost"] > 0


@pytest.mark.soak
def test_a_gate_may_outlast_confirm_within_and_a_reboot_during_it_undoes_the_change(fabric):
    before = fabric.on("leaf3", STATE)
    fabric.append("fabric", "confirm_within: 8s\nlines: {leaf3: ['ip route 192.0.2.0/24 blackhole']}")
    wait = "sleep 9; touch /run/late; while test -e /run/late; do sleep 0.2; done"
    fabric.write(rollout=f"gates: [{{name: nccl, stages: fabric, run: '{wait}', timeout: 2m}}]")
    with fabric.started("apply", "--yes") as apply:
        eventually(lambda: fabric.succeeds("gpu3", "test -e /run/late"))
        assert fabric.on("leaf3", STATE).count("192.0.2.0/24") == 1
        fabric.reboot("leaf3")
        assert sorted(fabric.on("leaf3", STATE).splitlines()) == sorted(before.splitlines())
        fabric.on("gpu3", "rm /run/late")
        said = " ".join(apply.communicate()[0].split())
    assert (apply.returncode, "the switch has restarted, so" in said) == (3, True), said


@pytest.mark.soak
def test_a_spine_that_fails_a_gate_with_its_traffic_back_is_reverted_without_loss(fabric):
    fabric.append("fabric", "asn: 64700")
    fabric.write(rollout="gates: [{name: never, run: 'false', where: controller}]")
    with fabric.under_pings() as pings:
        fabric.run(*RENUMBER_THE_SPINES, code=3)
    print(pings)
    assert pings["lost"] == 0 < pings["sent"]
    assert fabric.spines_between_the_leaves() == 2


@pytest.mark.soak
def test_after_a_kill_a_diverted_spine_gets_its_traffic_back_and_the_run_goes_on_without_loss(fabric):
    fabric.append("fabric", "asn: 64700")
    with fabric.under_pings() as pings:
        fabric.kill_apply_when(lambda: "bgp 64700" in fabric.on("spine1", STATE), *RENUMBER_THE_SPINES[2:])
        assert "64700" not in fabric.on("spine1", "cat /etc/frr/frr.conf")
        fabric.run("resume", "--yes", code=0)
    print(pings)
    assert pings["lost"] == 0 < pings["sent"]
    assert fabric.spines_between_the_leaves() == 2
    fabric.run("rollback", "--yes", code=0)


def test_a_change_that_cuts_the_controller_off_reverts_by_itself(fabric):
    before = fabric.on("spine1", STATE)
    fabric.append("fabric", f"confirm_within: 8s\nlines: {{spine: ['ip route {GATEWAY}/32 blackhole']}}")
    with fabric.started("apply", "--yes") as apply:
        eventually(lambda: not fabric.succeeds("lab-gateway", "ping -c2 -i0.2 -W1 10.77.2.1"))
        said = apply.communicate()[0]
    assert apply.returncode == 3, said
    assert [fabric.on("spine1", STATE), fabric.spines_between_the_leaves()] == [before, 2]
    assert "Started lifecycle-fabric-revert.service" in fabric.on("spine1", "journalctl -u lifecycle-fabric-revert")


@pytest.mark.soak
def test_tenants_reach_their_own_and_not_each_other_also_after_a_reboot(fabric):
    def reached():
        pairs = (("gpu1", "gpu2"), ("gpu2", "gpu1"), ("gpu1", "gpu3"), ("gpu3", "gpu2"))
        return [fabric.reaches(*pair) for pair in pairs]

    fabric.append("fabric", "tenants: {red: 'gpu[1-2]', blue: gpu3}")
    fabric.run("apply", "--yes", code=0)
    assert reached() == [True, True, False, False]
    tables = fabric.on("leaf3", "nft list ruleset")
    fabric.reboot("leaf3")
    assert fabric.on("leaf3", "nft list ruleset") == tables != ""
    fabric.on("leaf3", "nft flush ruleset")
    assert [(each[1], each[2][0]) for each in fabric.run("drift", "--json", code=2).differences()] == [
        ("leaf3", "acls")
    ]
    fabric.reset_files()
    fabric.run("apply", "--yes", "--overwrite-drift", code=0)
    eventually(lambda: all(reached()))
    assert fabric.on("leaf1", "nft list ruleset; ls /etc/frr | grep nft; grep nft /etc/frr/*.sh; true") == ""


@pytest.mark.soak
def test_own_lines_come_and_go_and_those_that_frr_spells_otherwise_are_named(fabric):
    def with_lines(*lines):
        fabric.reset_files()
        fabric.append("fabric", f"lines: {{leaf: {json.dumps(lines)}}}")
        return ("apply", "--yes", "--limit", "leaf3")

    before = fabric.on("leaf3", STATE)
    assert "FRR does not know the line `ip rout3 x`" in fabric.run(*with_lines("ip rout3 x"), code=1).text
    said = fabric.run(*with_lines("ip route 192.0.2.0/24 black"), code=3).text
    assert "It prints `ip route 192.0.2.0/24 blackhole`" in " ".join(said.split())
    lines = (
        "route-map X permit 10",
        "  set metric 5",
        "router bgp",
        "  maximum-paths 8",
        "interface mgmt0",
        " description oob",
    )
    fabric.run(*with_lines(*lines, "ip route 192.0.2.0 255.255.255.0 blackhole"), code=0)
    state = fabric.on("leaf3", STATE)
    assert [state.count(each) for each in ("set metric 5", "maximum-paths 8", "oob", "192.0.2.0/24")] == [2] * 4
    fabric.reset_files()
    fabric.run("apply", "--yes", code=0)
    assert sorted(fabric.on("leaf3", STATE).splitlines()) == sorted(before.splitlines())


@pytest.mark.soak
def test_cables_can_be_swapped_and_unplugged_and_the_last_working_spine_is_not_taken(fabric):
    try:
        fabric.run("lab", "cable", "swap", "leaf1:swp1", "leaf2:swp1", code=0)
        listed = fabric.run("lab", "cable", "unplug", "leaf3:swp3", "--json", code=0).json["misplaced"]
        assert {each["port"]: each["holds"] for each in listed} == {
            "leaf1:swp1": "leaf2:swp1",
            "leaf2:swp1": "leaf1:swp1",
            "leaf3:swp3": None,
        }
        assert "NO-CARRIER" in fabric.on("spine2", "ip link show swp3")
        assert not fabric.reaches("gpu1", "gpu2")
        fabric.append("fabric", "asn: 64700")
        said = " ".join(fabric.run(*RENUMBER_THE_SPINES, code=3).text.split())
        assert "it is the last working spine for traffic from leaf[1-3]" in said
        assert "64700" not in fabric.on("spine1", STATE)
    finally:
        fabric.reset_files()
        fabric.run("lab", "cable", "mend", code=0)
    eventually(lambda: fabric.reaches("gpu1", "gpu2") and "swp3" in fabric.on("leaf3", "ip route show 10.128.0.0/31"))


def said_by(ran):
    return " ".join(ran.text.split())


@contextlib.contextmanager
def adding_a_line_of_its_own(fabric, switch, line):
    """Whenever it loads a new config."""
    reload = "/usr/lib/frr/frr-reload.py"
    extra = f'case "$*" in --reload*/new*) vtysh -c configure -c "{line}";; esac'
    script = shlex.quote(f'#!/bin/sh\n{reload}.real "$@" || exit\n{extra}')
    fabric.on(switch, f"mv {reload} {reload}.real; echo {script} > {reload}; chmod +x {reload}")
    try:
        yield
    finally:
        fabric.on(switch, f"mv {reload}.real {reload}")


def test_one_extra_change_by_a_switch_fails_the_wave_by_name_and_is_never_saved(fabric):
    before = fabric.on("leaf3", STATE)
    fabric.append("fabric", "lines: {leaf3: ['ip route 192.0.2.0/24 blackhole']}")
    with adding_a_line_of_its_own(fabric, "leaf3", "ip route 198.51.100.0/24 blackhole"):
        said = said_by(fabric.run("apply", "--yes", "--limit", "leaf3", code=3))
    assert "changed outside the plan: running-config ip route 198.51.100.0/24 blackhole is present" in said
    assert fabric.on("leaf3", STATE) == before
    assert_in_order(
        log_of_last_run(fabric),
        "leaf3: ...$ systemd-run --unit=lifecycle-fabric-revert ...--on-active=180 ... -> exit 0",
        "leaf3>   ip route 192.0.2.0/24 blackhole",
        "leaf3: ...$ /usr/lib/frr/frr-reload.py --reload ... -> exit 0",
        "leaf3: read back the running config -> the change is in place",
        "running-config ip route 198.51.100.0/24 blackhole is present",
        "leaf3: FRR agent: revert -> ran the revert script",
        "leaf3: compare the running config with the snapshot -> it is as it was before the change",
    )


def test_a_commit_that_frr_rejects_can_be_diagnosed_from_its_log(fabric):
    fabric.append("fabric", "lines: {spine1: [router bgp, ' neighbor 192.0.2.9 password planted77']}")
    fabric.run("apply", "--yes", "--limit", "spine1", code=3)
    log = log_of_last_run(fabric)
    assert_in_order(
        log,
        "spine1: divert its traffic, for 255 s at most -> done",
        "spine1: wait until the leaves route around it -> done",
        "spine1: ...$ systemd-run --unit=lifecycle-fabric-revert ...--on-active=180 ... -> exit 0",
        "spine1>    neighbor 192.0.2.9 password (hidden)",
        "spine1: ...$ /usr/lib/frr/frr-reload.py --reload ... -> exit 1",
        "spine1: ...% Specify remote-as or peer-group commands first",
        "spine1: ...line:  neighbor 192.0.2.9 password (hidden)",
        "spine1: ...$ sh -x /run/lifecycle-fabric/revert.sh -> exit 0",
        "spine1: revert any unconfirmed change -> done",
        "spine1: wait until the leaves route through it again -> done",
        "spine1: compare the running config with the snapshot -> it is as it was before the change",
    )
    assert "planted77" not in log


@pytest.mark.soak
def test_frr_gets_the_commands_that_the_plan_prints_and_a_rollback_names_an_extra_one(fabric):
    fabric.on("leaf3", "vtysh -c configure -c 'log file /var/log/frr/all.log' -c 'log commands'")
    lines = ["ip route 192.0.2.0/24 blackhole", "interface swp1", " description mine", "enable password hunter2"]
    fabric.append("fabric", f"lines: {{leaf3: {lines}}}")
    plan = fabric.run("plan", "--commands", "--json", "--limit", "leaf3", code=2)
    fabric.on("leaf3", ": > /var/log/frr/all.log")
    fabric.run("apply", "--yes", "--limit", "leaf3", code=0)
    logged = re.findall(r"\(config\S*\)# +(.*\S)", fabric.on("leaf3", "cat /var/log/frr/all.log"))
    received = {each for each in logged if not re.fullmatch(r"exit|end|XFRR_\w+", each)}
    (shown,) = (each["commands"] for each in plan.json["results"])
    assert {each.replace("hunter2", "(hidden)") for each in received} == {each.strip() for each in shown[1:]}
    assert (shown[0], "hunter2" in plan.text) == ("vtysh", False)

    with adding_a_line_of_its_own(fabric, "leaf3", "password hunter3"):
        undone = fabric.run("rollback", "--yes")
    fabric.on("leaf3", "vtysh -c configure -c 'no password' -c 'no log file'")
    assert "during the rollback, outside its plan: running-config password (hidden)" in said_by(undone)
    assert (undone.code != 0, "hunter" in undone.text) == (True, False)


@pytest.mark.soak
def test_later_edits_outlast_a_failed_gate_and_a_rollback(fabric):
    theirs = "ip route 198.51.100.0/24 blackhole"
    fabric.append("fabric", "lines: {leaf3: ['route-map X permit 10']}")
    wait = "touch /run/late; while test -e /run/late; do sleep 0.2; done; false"
    fabric.write(rollout=f"gates: [{{name: nccl, stages: fabric, run: '{wait}', timeout: 2m}}]")
    with fabric.started("apply", "--yes", "--limit", "leaf3") as apply:
        eventually(lambda: fabric.succeeds("gpu3", "test -e /run/late"))
        fabric.on("leaf3", f"vtysh -c configure -c '{theirs}'")
        fabric.on("gpu3", "rm /run/late")
        said = apply.communicate()[0]
    state = fabric.on("leaf3", STATE)
    assert (apply.returncode, theirs in state, "route-map X" in state) == (3, True, False), said

    (fabric.root / "inventory/rollout.yaml").unlink()
    fabric.run("apply", "--yes", "--limit", "leaf3", code=0)
    fabric.on("leaf3", f"vtysh -c configure -c 'no {theirs}' -c 'route-map X permit 10' -c 'set metric 5'")
    assert "route-map X permit 10 changed after run" in said_by(fabric.run("rollback", "--yes", code=1))
    assert "set metric 5" in fabric.on("leaf3", STATE)
    fabric.run("rollback", "--yes", "--force", code=0)


@pytest.mark.soak
def test_the_snapshot_of_a_switch_is_not_put_on_its_clone(fabric):
    fabric.append("fabric", "lines: {leaf3: ['ip route 192.0.2.0/24 blackhole']}")
    fabric.run("apply", "--yes", "--limit", "leaf3", code=0)
    port = fabric.on("leaf3", "ip -o link | awk -F'[:@ ]+' '/link.ether/ {print $2; exit}'").strip()
    mac = fabric.on("leaf3", f"cat /sys/class/net/{port}/address").strip()
    announce = f"echo 1 > /proc/sys/net/ipv4/conf/{port}/arp_notify; ip link set {port} address"
    keys = "for key in /etc/ssh/ssh_host_*.pub; do"
    fabric.on("leaf3", f"{announce} 02:00:00:00:00:99; {keys} mv $key $key.own; echo key other > $key; done")
    try:
        assert "the snapshot is of the earlier installation" in said_by(fabric.run("rollback", "--yes"))
        assert "192.0.2.0/24" in fabric.on("leaf3", STATE)
    finally:
        fabric.on("leaf3", f"{announce} {mac}; {keys} mv $key.own $key; done")
    fabric.run("rollback", "--yes", code=0)
