"""examples/own-stages on a lab: a playbook, a Nornir task and a Pulumi program, through the real command."""

import shutil
from pathlib import Path

import pytest

from tests.end_to_end.lab_site import LabSite
from tests.schedulers.slurm.test_tenants_lab import STATE, blank_cluster

pytestmark = pytest.mark.lab
EXAMPLE = Path(__file__).parents[2] / "examples/own-stages"


def state(lab):
    return (
        lab.on("gpu02", "cat /etc/nccl.conf || true"),
        lab.on("leaf1", "cat /etc/issue.net"),
        lab.on("head", "find /srv -mindepth 2 -printf '%f %m\n' | sort"),
    )


def change(lab, stage, old, new):
    path = lab.root / f"stages/{stage}.yaml"
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def lab(tmp_path):
    with LabSite(shutil.copytree(EXAMPLE, tmp_path / "a site")).up() as site:
        yield site


APPLIED = ("# For gpu02 at 10.77.0.12\nNCCL_IB_TC=106", "leaf1: Authorised use only", "speech 750\nvision 750")


def test_each_goes_in_waves_past_gates_shows_drift_and_rolls_back(lab):
    blank = state(lab)
    lab.write(rollout="gates: [{name: written, run: grep NCCL /etc/nccl.conf, stages: nccl}]")
    ran = lab.run("apply", "--yes", code=0)
    assert ("gpu01 (nccl), canary" in ran.out, "written" in ran.out, state(lab)) == (True, True, APPLIED)

    lab.on("gpu02", "chmod 600 /etc/nccl.conf")
    lab.on("leaf1", "echo edited > /etc/issue.net")
    lab.on("head", "chmod 777 /srv/projects/vision")
    found = {(target, path[2], cause) for _, target, path, cause in lab.run("drift", "--json", code=2).differences()}
    assert {difference for difference in found if difference[1].startswith("task")} == {
        ("gpu02", "task Write nccl.conf", "drift"),
        ("leaf1", "task configure", "drift"),
        ("head", "task update vision", "drift"),
    }
    lab.run("rollback", "--yes", "--force", code=0)
    assert state(lab) == blank


@pytest.mark.soak
def test_a_change_is_pending_and_goes_back_to_the_earlier_program(lab):
    lab.run("apply", "--yes", code=0)
    assert lab.run("apply", "--yes", "--json", code=0).json["run"] is None
    lab.run("verify", code=0)
    for stage, old, new in (("nccl", "106", "98"), ("banner", "only", "alone"), ("projects", "speech", "legal")):
        change(lab, stage, old, new)
    assert {cause for *_, cause in lab.run("drift", "--json", code=0).differences()} == {"pending"}
    lab.run("apply", "--yes", code=0)
    assert state(lab)[2] == "legal 750\nvision 750"
    lab.run("rollback", "--yes", code=0)
    assert state(lab) == APPLIED
    lab.on("gpu02", "chmod 600 /etc/nccl.conf")
    assert "changed after run 1" in lab.run("rollback", "1", "--yes", code=1).err


@pytest.mark.soak
def test_a_program_declares_slurms_resources_and_ends_no_job_unasked(tmp_path):
    with blank_cluster(tmp_path) as lab:
        lab.run("apply", "--yes", code=0)
        before = lab.on("head", STATE)
        shutil.copytree(EXAMPLE.with_name("slurm-program"), lab.root, dirs_exist_ok=True)
        lab.run("apply", "--yes", code=0)
        applied = lab.on("head", STATE)
        for line in ("course|0|gres/gpu=2|", "course|cy|", "PartitionName=course ", "ReservationName=exam "):
            assert line in applied

        lab.on("head", "scontrol update PartitionName=course State=DOWN")
        drifted = {path[2] for _, _, path, _ in lab.run("drift", "--stage", "course", "--json", code=2).differences()}
        assert drifted == {"task update course"}
        lab.on("head", "scontrol update PartitionName=course State=UP")
        change(lab, "course", "1h", "2h")
        lab.run("apply", "--yes", code=0)
        assert lab.on("head", "sinfo -h -p course -o %l") == "2:00:00"
        lab.run("rollback", "--yes", code=0)
        assert lab.on("head", "sinfo -h -p course -o %l") == "1:00:00"

        job = lab.submit("cy", "-A course -p course")
        lab.await_job(job, "RUNNING")
        assert "1 job running or pending" in " ".join(lab.run("rollback", "2", "--yes", code=5).text.split())
        assert lab.job(job).startswith("RUNNING")
        lab.run("rollback", "2", "--yes", "--force-delete", code=0)
        assert lab.on("head", STATE) == before
