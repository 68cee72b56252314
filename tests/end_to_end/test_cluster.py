import pytest

from tests.end_to_end.lab_site import GPU_NODES
from tests.lab.driving import eventually

pytestmark = pytest.mark.lab


def verdicts(ran, check):
    return {each["target"]: each["verdict"] for each in ran.json["checks"] if each["check"] == check}


def test_verify_proves_every_stage_and_runs_a_job_on_all_gpus(lab):
    ran = lab.run("verify", "--json", code=0)
    rehearsed = {each["stage"] for each in ran.json["checks"] if each["check"] == "idempotent"}
    assert rehearsed == {"hardware", "fabric", "imaging", "bootstrap", "scheduling", "day2"}
    assert verdicts(ran, "job") == verdicts(ran, "rails") == dict.fromkeys(GPU_NODES, "passed")
    assert lab.on("head", "scontrol show topology | grep -c 'Nodes=gpu.01-04.'") == "2"


def test_facts_come_from_the_bmc_and_from_the_node(lab):
    (result,) = lab.run("facts", "--stage", "hardware", "--limit", "gpu02", "--json", code=0).json["results"]
    facts = result["facts"]
    assert (facts["model"], facts["bios_version"], facts["gpu_driver"]) == ("Lab G8", "2.10", "550.90.07")
    assert facts["serial"] == lab.on("gpu02", "cat /sys/class/dmi/id/product_serial")
    assert [gpu["serial"] for gpu in facts["gpus"]] == [gpu["serial"] for gpu in facts["gpu_devices"]]
    assert len(facts["gpus"]) == 8


@pytest.mark.soak
def test_a_reboot_of_a_switch_the_controller_and_a_node_loses_nothing(lab):
    for name in ("leaf1", "head", "gpu02"):
        lab.reboot(name)
    lab.run("drift", code=0)
    eventually(lambda: lab.run("verify", "--stage", "fabric").code == 0)
    eventually(lambda: lab.succeeds("head", "srun --immediate=5 --chdir=/ -p train -N4 true"))


@pytest.mark.soak
def test_a_user_with_sudo_can_scan_and_repair_switches_nodes_and_slurm(lab):
    overlay = lab.root / ".lifecycle/local.yaml"
    as_root = overlay.read_text()
    for node in ("head", *GPU_NODES):
        lab.on(node, "install -D -o ops -m 600 /root/.ssh/authorized_keys /home/ops/.ssh/authorized_keys")
    lab.on("spine2", "ip link set swp1 mtu 1500")
    lab.on("gpu04", "systemctl disable chrony")
    lab.on("head", "scontrol update PartitionName=train State=DOWN")
    try:
        overlay.write_text(as_root.replace("user: root", "user: ops"))
        assert overlay.read_text() != as_root
        assert lab.run("drift", "--json", code=2).differences() == [
            ("bootstrap", "gpu04", ("services", "chrony", "enabled"), "drift"),
            ("fabric", "spine2", ("ports", "swp1", "mtu"), "drift"),
            ("scheduling", "head", ("partitions", "train", "state"), "drift"),
        ]
        assert "--overwrite-drift" in lab.run("apply", "--yes", code=1).err
        lab.run("apply", "--yes", "--overwrite-drift", code=0)
        lab.run("drift", code=0)
    finally:
        overlay.write_text(as_root)


def test_bmcs_and_switches_behind_the_jump_host_are_refused_until_they_are_pinned(lab):
    state = lab.root / ".lifecycle/lab/state"
    (state / "certificates/10.77.1.11_443.pem").unlink()
    pins = (state / "known_hosts").read_text().splitlines(keepends=True)
    (state / "known_hosts").write_text("".join(line for line in pins if not line.startswith("10.77.2.11 ")))
    unknown = [each for each in lab.run("drift", "--json", code=2).json["results"] if each["status"] == "unknown"]
    assert [(each["stage"], each["target"]) for each in unknown] == [("hardware", "gpu01"), ("fabric", "leaf1")]
    assert all("lifecycle trust" in each["reason"] for each in unknown)
    lab.run("trust", "--yes", code=0)


def test_the_job_check_leaves_a_busy_node_alone_and_fails_a_drained_one(lab):
    job = lab.on("head", "sbatch --parsable --chdir=/tmp -w gpu01 --wrap 'sleep 600'")
    lab.on("head", "scontrol update NodeName=gpu02 State=DRAIN Reason='bad fan'")
    try:
        eventually(lambda: lab.on("head", f"squeue -h -j {job} -o %T") == "RUNNING")
        ran = lab.run("verify", "--stage", "bootstrap", "--json", code=2)
        assert verdicts(ran, "job") == {"gpu01": "busy", "gpu02": "failed", "gpu03": "passed", "gpu04": "passed"}
        assert "bad fan" in ran.out
    finally:
        lab.on("head", f"scancel {job}; scontrol update NodeName=gpu02 State=RESUME")
        eventually(lambda: lab.on("head", "sinfo -h -p train -o %T") == "idle")


def test_the_munge_key_is_never_shown_or_stored_in_clear(lab):
    key = bytes.fromhex(lab.on("head", "od -An -v -tx1 /etc/munge/munge.key"))
    lab.on("gpu03", "cp -p /etc/munge/munge.key /root/key && echo overwritten >> /etc/munge/munge.key")
    (result,) = lab.run("plan", "--stage", "bootstrap", "--limit", "gpu03", "--json", code=2).json["results"]
    lab.on("gpu03", "cp -p /root/key /etc/munge/munge.key && rm /root/key")
    assert [(each["desired"], each["observed"]) for each in result["differences"]] == [("(hidden)", "(hidden)")]
    assert not any(
        key in path.read_bytes() for path in (lab.root / ".lifecycle/lab/state").rglob("*") if path.is_file()
    )
