"""Rollouts through the real command, on hosts that have nothing but sshd and Python."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.hosts import run, wait_until
from tests.kinds.repository import publish
from tests.soak import in_soak

pytestmark = pytest.mark.sshd
DAY2 = "all: {files: {/srv/motd: {content: new}}}"
CONTRACT = """
waves: [1, 25%, 100%]
approve_after: [1]
gates:
  - {name: scratch, run: "test -w /tmp", timeout: 30s}
"""


@pytest.fixture
def pair(network, site):
    hosts = network.host(), network.host()
    site.manage(gpu01=hosts[0], gpu02=hosts[1]).write(day2=DAY2)
    return hosts


def changed(hosts):
    return [host.exists("/srv/motd") for host in hosts]


def test_a_saved_plan_is_reviewed_applied_and_approved(pair, site, tmp_path):
    site.write(rollout=CONTRACT)
    site.run("plan", "--out", tmp_path / "plan.md", code=2)
    review = (tmp_path / "plan.md").read_text()
    assert "| 1 | `gpu01` | canary | day2 | no drain |  | approval |" in review
    assert review.startswith(site.run("plan", "--markdown", code=2).out)

    site.write(day2=DAY2.replace("new", "newer"))
    assert "files /srv/motd on gpu[01-02]" in site.run("apply", tmp_path / "plan.md", "--yes", code=1).err
    site.write(day2=DAY2)
    assert "lifecycle approve 1" in site.run("apply", tmp_path / "plan.md", "--yes", code=4).out
    site.run("resume", "--yes", code=4)
    site.run("approve", code=1)
    assert changed(pair) == [True, False]

    site.environment["SUDO_USER"] = "approver"
    assert "gate scratch passed on gpu02" in site.run("approve", "--yes", code=0).out
    assert changed(pair) == [True, True]
    assert "wave 1: approved by approver@" in site.run("runs", "1", code=0).out


def test_a_gate_that_hangs_on_a_node_fails_and_is_ended_there(pair, site):
    site.write(rollout="gates: [{name: g, run: 'echo $$ > /tmp/gate; exec sleep 600', timeout: 1s, when: before}]")
    assert "on gpu01: did not finish within 1 s" in site.run("apply", "--yes", code=3).out
    assert not pair[0].exists(f"/proc/{pair[0].sh('cat /tmp/gate')}/cwd/.")


def test_ctrl_c_finishes_the_wave_in_hand_and_starts_no_other(pair, site):
    with site.started("apply", "--yes") as apply:
        wait_until(lambda: apply.poll() is not None or changed(pair)[0], "the canary is changed")
        os.killpg(apply.pid, signal.SIGINT)
        output = apply.communicate()[0]
    assert (apply.returncode, changed(pair)) == (5, [True, False])
    assert "has stopped at a safe point" in output
    assert [step["status"] for step in site.run("runs", "--json").json["runs"][0]["steps"]] == ["applied"]
    site.run("resume", "--yes", code=0)
    assert changed(pair) == [True, True]


@pytest.mark.parametrize("command", ["resume", *in_soak(["rollback"])])
def test_after_kill_9_no_tool_goes_on_and_work_on_the_node_is_waited_for(network, site, command):
    host = network.host()
    publish(host, "slow 1", postinst={"slow": "touch /tmp/began; until test -e /tmp/go; do sleep 0.1; done"})
    site.manage(gpu01=host).write(day2="all: {packages: {slow: present}, files: {/srv/motd: {content: new}}}")
    with site.started("apply", "--yes") as apply:
        wait_until(lambda: apply.poll() is not None or host.exists("/tmp/began"), "the package is being configured")
        tools = descendants(apply.pid)
    assert tools
    wait_until(lambda: not any(Path(f"/proc/{pid}/cwd").exists() for pid in tools), "Ansible is gone")
    with site.started(command, "--yes") as finishing:
        assert any("earlier work still runs" in line for line in finishing.stdout)
        assert not host.exists("/srv/motd")
        host.sh("touch /tmp/go")
        output = finishing.communicate()[0]
    assert finishing.returncode == 0, output
    assert [host.exists("/srv/motd"), host.exists("/etc/slow.conf")] == [command == "resume"] * 2


def descendants(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()
    return [*children, *(each for child in children for each in descendants(child))]


def test_a_change_that_refuses_new_logins_is_undone_over_the_open_one(network, site):
    host = network.host()
    keys = host.read("/etc/ssh/authorized")
    site.manage(gpu01=host).write(day2="all: {files: {/etc/ssh/authorized: {content: ''}}}")
    ran = site.run("apply", "--yes", code=3)
    assert "changed under a revert timer" in ran.out
    assert "the change locks us out: login as root was refused" in ran.out
    assert (host.read("/etc/ssh/authorized"), host.exists("/var/lib/lifecycle-revert")) == (keys, False)


def test_with_the_controller_gone_the_node_lets_us_in_again_by_itself(network, site):
    host = network.host()
    keys = host.read("/etc/ssh/authorized")
    site.manage(gpu01=host).write(
        day2="all: {files: {/etc/ssh/authorized: {content: ''}}}", rollout="revert_within: 2s"
    )
    with site.started("apply", "--yes") as apply:
        wait_until(lambda: apply.poll() is not None or not host.read("/etc/ssh/authorized"), "we are locked out")
    assert host.read("/etc/ssh/authorized") == b""
    wait_until(lambda: host.read("/etc/ssh/authorized") == keys, "the timer has fired")
    site.run("rollback", "--yes", code=0)
    assert host.read("/etc/ssh/authorized") == keys


@pytest.mark.xdist_group("lab")  # It mounts on the host, whose mounts a test of the lab compares.
def test_a_full_disk_under_the_journal_stops_the_run_before_its_next_change(pair, site):
    (state := site.root / ".lifecycle").mkdir()
    site.write(rollout="gates: [{name: fill, where: controller, when: before, run: 'sh fill'}]")
    site.put(
        "fill", 'test "$LIFECYCLE_WAVE" = 1 || test -e filled || { cat /dev/zero > .lifecycle/ballast; touch filled; }'
    )
    run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", state)
    try:
        assert "disk is full" in site.run("apply", "--yes", code=5).err
        assert changed(pair) == [True, False]
        (state / "ballast").unlink()
        site.run("resume", "--yes", code=0)
        assert changed(pair) == [True, True]
    finally:
        run("umount", state)
