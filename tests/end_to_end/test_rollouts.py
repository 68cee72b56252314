import random
import time

import pytest

from tests.end_to_end.lab_site import GPU_NODES
from tests.lab.driving import eventually
from tests.soak import in_soak

pytestmark = pytest.mark.lab
CHANGE = """
gpu[01-04]:
  files:
    /etc/issue: {content: "new", mode: "0600", owner: ops}
    /srv/new/file: {content: "new", restart: lldpd}
  sysctl: {net.ipv4.tcp_fin_timeout: 31}
"""
STATE = (
    "stat -c '%n %F %a %u %g' /etc/issue /srv/*; sha256sum /etc/issue; cat /srv/new/file; ls /etc/sysctl.d; "
    "sysctl net.ipv4.tcp_fin_timeout; systemctl is-active lldpd"
)


def states(lab, script=STATE):
    return [lab.on(node, f"{{ {script}; }} 2>/dev/null; true") for node in GPU_NODES]


def day2(lab, command, *arguments, code):
    return lab.run(command, "--yes", "--json", *["--stage", "day2"] * (command == "apply"), *arguments, code=code).json


def test_a_bad_change_stops_at_the_canary_and_the_others_were_never_touched(lab):
    traces = "stat -c '%i %z' /etc/issue /srv; systemctl show -p MainPID lldpd"
    before, untouched = states(lab), states(lab, traces)
    lab.append("day2", CHANGE)
    lab.write(rollout="gates: [{name: readable, run: \"su nobody -s /bin/sh -c 'cat /etc/issue'\"}]")
    assert (
        "gate readable on gpu01: exit status 1: cat: /etc/issue: Permission denied"
        in day2(lab, "apply", code=3)["failure"]
    )
    assert states(lab) == before
    assert states(lab, traces)[1:] == untouched[1:]


def test_a_gate_that_fails_in_wave_3_restores_all_three_byte_for_byte(lab):
    lab.on("gpu02", r"printf '\0\377' > /etc/issue; chown 12:34 /etc/issue; chmod 2751 /etc/issue")
    lab.on("gpu03", "ln -sf /etc/hostname /etc/issue")
    before = states(lab)
    lab.append("day2", CHANGE)
    lab.write(rollout="{waves: [1, 2, 100%], approve_after: 1, gates: [{name: g, run: 'test $(hostname) != gpu04'}]}")
    assert day2(lab, "apply", code=4)["paused"]["for"] == "approval"
    assert [state == old for state, old in zip(states(lab), before, strict=True)] == [False, True, True, True]
    assert [each["target"] for each in day2(lab, "approve", code=3)["restored"]] == ["gpu03", "gpu04", "gpu02", "gpu01"]
    assert states(lab) == before


def test_a_failed_gate_rolls_back_switch_node_and_scheduler(lab):
    def everything():
        switch = lab.on("leaf1", "vtysh -c 'show running-config'; cat /etc/frr/frr.conf")
        return sorted(switch.splitlines()), lab.on("gpu01", "ls /srv"), lab.on("head", "sinfo -h -p debug -o %l")

    before = everything()
    lab.append("fabric", "asn: 64700")
    lab.append("day2", "gpu01: {files: {/srv/x: {content: x}}}")
    lab.edit("scheduling", "max_time: 30m", "max_time: 1m")
    gate = "{name: long, nodes: head, run: 'sinfo -h -p debug -o %l | grep -x 30:00'}"
    lab.write(
        rollout=f"{{rollback: run, gates: [{{name: ecmp, check: fabric.ecmp, retries: 30, interval: 1s}}, {gate}]}}"
    )
    ran = lab.run("apply", "--yes", "--json", "--limit", "leaf1,gpu01,head", code=3)
    assert [each["stage"] for each in ran.json["restored"]] == ["scheduling", "day2", "fabric"]
    assert (everything(), lab.drained()) == (before, {})


@pytest.mark.soak
def test_an_image_upgrade_rolls_through_while_a_running_job_finishes_unharmed(lab):
    lab.add_image("node-v3", "mkdir /opt/v3")
    lab.edit("imaging", "  all: node-v1", "  all: node-v1\n  gpu: node-v3")
    lab.write(rollout="{waves: [1, 100%], gates: [{name: gpus, job: 'nvidia-smi -L', gpus: 8}]}")
    job, boot_id = lab.start_job("gpu03", "until test -e /run/done; do sleep 1; done"), lab.boot_id("gpu03")
    with lab.started("apply", "--yes") as apply:
        eventually(lambda: apply.poll() is not None or lab.succeeds("gpu04", "test -d /opt/v3"), within_s=300)
        lab.run("drift", code=0)
        assert "locked by `apply` of root@" in lab.run("apply", "--yes", code=1).err
        eventually(lambda: apply.poll() is not None or list(lab.drained()) == ["gpu03"], within_s=300)
        assert (lab.job_state(job), lab.boot_id("gpu03")) == ("RUNNING", boot_id)
        lab.on("gpu03", "touch /run/done")
        eventually(lambda: lab.job_state(job) == "COMPLETED")
        output = apply.communicate()[0]
    assert apply.returncode == 0, output
    assert output.count("gate gpus passed") == 3
    assert (states(lab, "ls /opt"), lab.drained()) == (["v3"] * 4, {})
    assert "No reservations" in lab.on("head", "scontrol show reservation")
    lab.run("rollback", "--yes", code=0)
    assert (states(lab, "ls /opt"), lab.drained()) == ([""] * 4, {})


@pytest.mark.soak
def test_a_node_that_dies_mid_wave_is_named_and_restored_once_it_is_back(lab):
    before = states(lab)
    lab.append("day2", CHANGE)
    with lab.started("apply", "--yes", "--stage", "day2") as apply:
        eventually(lambda: apply.poll() is not None or lab.succeeds("gpu03", "test -e /srv/new/file"), within_s=120)
        lab.on("gpu03", "sync")
        lab.power("gpu03", "ForceOff")
        output = apply.communicate()[0]
    try:
        assert apply.returncode == 5, output
        assert (
            "day2 on gpu03: files /etc/issue, files /srv/new/file, sysctl net.ipv4.tcp_fin_timeout not restored"
            in output
        )
        assert "lifecycle rollback" in lab.run("apply", "--yes", code=1).err
    finally:
        lab.power("gpu03", "On")
        eventually(lambda: lab.succeeds("gpu03", "systemctl is-system-running --wait"))
    assert [each["target"] for each in day2(lab, "rollback", code=0)["restored"]] == ["gpu03"]
    assert states(lab) == before


@pytest.mark.soak
def test_on_a_slurm_that_we_did_not_install_a_busy_node_is_deferred_and_a_reboot_is_confirmed(lab):
    for stage in ("bootstrap", "scheduling", "imaging", "fabric", "hardware"):
        (lab.root / f"inventory/{stage}.yaml").unlink()
    lab.append("site", "scheduler: {controller: head}")
    lab.append("day2", "gpu[01-03]: {files: {/etc/modprobe.d/x.conf: {content: '# x', disruption: reboot}}}")
    lab.write(rollout="drain: {timeout: 2s}")
    job = lab.start_job("gpu02", "sleep 600")
    lab.on("head", "scontrol update NodeName=gpu03 State=DRAIN Reason='bad fan'")
    try:
        boot_ids = list(map(lab.boot_id, GPU_NODES))
        assert day2(lab, "apply", code=4)["deferred"] == {"gpu02": f"busy with job {job} of root"}
        assert [lab.boot_id(node) in boot_ids for node in GPU_NODES] == [False, True, False, True]
        assert (lab.job_state(job), lab.drained()) == ("RUNNING", {"gpu03": "bad fan"})
        lab.on("head", f"scancel {job}")
        eventually(lambda: lab.job_state(job) == "CANCELLED")
        day2(lab, "resume", code=0)
        assert lab.boot_id("gpu02") not in boot_ids
        day2(lab, "rollback", code=0)
        assert lab.drained() == {"gpu03": "bad fan"}
    finally:
        lab.on("head", f"scancel {job}; scontrol update NodeName=gpu03 State=RESUME")


@pytest.mark.soak
def test_a_node_that_fails_its_canary_job_is_tolerated_and_a_job_is_requeued_when_the_policy_says_so(lab):
    lab.append("day2", "gpu[01-03]: {files: {/srv/x: {content: x, disruption: drain}}}")
    gate = "{name: g, job: 'test $SLURMD_NODENAME != gpu02'}"
    lab.write(rollout=f"{{tolerate: 1, drain: {{timeout: 1s, on_timeout: requeue}}, gates: [{gate}]}}")
    job = lab.start_job("gpu01", "sleep 600")
    try:
        assert list(day2(lab, "apply", code=2)["tolerated"]) == ["gpu02"]
        assert "Restarts=1" in lab.on("head", f"scontrol show job {job}; scancel {job}")
        assert states(lab, "cat /srv/x") == ["x", "", "x", ""]
        assert "failed here: gate g: exit status 1" in lab.drained()["gpu02"]
        day2(lab, "rollback", code=0)
    finally:
        lab.on("head", f"scancel {job}; scontrol update NodeName=gpu02 State=RESUME")


@pytest.mark.soak
def test_a_change_that_cuts_the_network_is_taken_back_by_the_node(lab):
    before = lab.on("gpu01", "ls /etc/systemd/network /etc/systemd/system /var/lib")
    network = r"[Match]\nName=mgmt0\n[Link]\nActivationPolicy=always-down\n"
    entry = f'/etc/systemd/network/00-off.network: {{content: "{network}", reload: systemd-networkd}}'
    lab.append("day2", f"gpu01: {{files: {{{entry}}}}}")
    lab.write(rollout="revert_within: 10s")
    assert day2(lab, "apply", code=3)["failure"].startswith("day2 on gpu01")
    assert lab.on("gpu01", "ls /etc/systemd/network /etc/systemd/system /var/lib") == before


@pytest.mark.parametrize("seed", [0, *in_soak(range(1, 23))])
def test_kill_9_at_a_random_moment_loses_nothing(lab, seed):
    before, earlier = states(lab), lab.latest_run().id
    lab.append("day2", CHANGE.replace("restart: lldpd", "restart: lldpd, disruption: drain"))
    lab.write(rollout="gates: [{name: g, job: 'true'}]")
    with lab.started("apply", "--yes", "--stage", "day2") as apply:
        eventually(lambda: apply.poll() is not None or lab.latest_run().id > earlier)
        time.sleep(random.Random(seed).uniform(0, 10))  # About as long as the run takes.
    if seed % 2 == 0 and lab.latest_run().status.unfinished:
        day2(lab, "resume", code=0)
        assert (states(lab, "cat /srv/new/file"), lab.drained()) == (["new"] * 4, {})
        assert set(lab.run("drift", "--stage", "day2", "--json", code=0).statuses().values()) == {"in_sync"}
    day2(lab, "rollback", code=0)
    assert (states(lab), lab.drained()) == (before, {})
    assert "No reservations" in lab.on("head", "scontrol show reservation")
