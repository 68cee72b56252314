"""Drains, checks and defaults on a Slurm that has work, and whose controller has a login of its own making."""

import subprocess

import pytest

from lifecycle.compile.catalog import open_site
from lifecycle.lab import api
from tests.lab.driving import eventually
from tests.soak import in_soak

pytestmark = pytest.mark.lab
DRAINING_CHANGE = "gpu01: {files: {/srv/x: {content: x, disruption: drain}}}"
LOGIN = 'SLURM_TIME_FORMAT="%Y-%m-%d %H:%M"\nSQUEUE_USERS=nobody\nSLURM_PARTITION=none\nSLURM_ACCOUNT=none\n'


@pytest.fixture
def lab(lab):
    yield lab
    lab.on("head", "scancel --user=root")
    eventually(lambda: lab.on("head", "sinfo -h -p train -o %T") == "idle")


def submit(lab, options):
    return lab.on("head", f"sbatch --parsable --chdir=/tmp -o /dev/null {options} --wrap 'sleep 600'")


def running(lab):
    return lab.on("head", "squeue -h -t RUNNING -o %i").split()


def apply(lab, code):
    return lab.run("apply", "--yes", "--json", "--stage", "day2", code=code).json


def test_jobs_that_name_no_memory_share_a_node_and_fail_no_check(lab):
    for options in (*["-w gpu01 --gres=gpu:1"] * 3, "-w gpu01 -c2", "-w gpu02 --gres=gpu:8"):
        submit(lab, options)
    eventually(lambda: len(running(lab)) == 5, within_s=20)
    assert lab.on("head", "sinfo -h -N -p debug -O AllocMem").split() == [str(3 * 8192 + 2 * 4096), "65536"]

    said = lab.run("verify", "--stage", "bootstrap", code=0).out
    assert "busy    bootstrap job  gpu[01-02]" in said
    assert "passed  bootstrap job  gpu[03-04]" in said
    assert "2 checks did not run, as gpu[01-02] is busy." in said


def test_the_variables_of_the_controllers_login_change_nothing(lab, request):
    lab.on("head", f"cp /etc/environment /root/environment; printf %s '{LOGIN}' >> /etc/environment")
    request.addfinalizer(lambda: lab.on("head", "mv /root/environment /etc/environment"))
    assert lab.on("head", "echo $SLURM_TIME_FORMAT") == "%Y-%m-%d %H:%M"
    lab.append("day2", DRAINING_CHANGE)
    lab.write(rollout="gates: [{name: g, job: 'test -z $SLURM_TIME_FORMAT'}]")
    apply(lab, code=0)
    assert (lab.on("gpu01", "cat /srv/x"), lab.drained()) == ("x", {})
    lab.run("rollback", "--yes", code=0)
    assert lab.drained() == {}


# A heterogeneous job waits up to 30 s for the backfill scheduler.
@pytest.mark.parametrize("movable", ["-w gpu01", *in_soak(["-w gpu04 : -w gpu01"])])
def test_a_job_that_cannot_be_requeued_defers_its_node_and_no_other(lab, movable):
    fixed, beside = submit(lab, "-w gpu02 --no-requeue"), submit(lab, "-w gpu02")
    lab.on("head", "systemd-run --quiet --collect srun --chdir=/ -w gpu03 --job-name=shell sleep 600")
    moved = submit(lab, movable)
    eventually(lambda: len(running(lab)) == 3 + movable.count("-w"))
    shell = lab.on("head", "squeue -h -n shell -o %i")
    lab.append("day2", DRAINING_CHANGE.replace("gpu01", "gpu[01-03]"))
    lab.write(rollout="{waves: [1, 100%], drain: {timeout: 1s, on_timeout: requeue}}")
    deferred = apply(lab, code=4)["deferred"]
    assert {node: why.rpartition("; ")[2] for node, why in deferred.items()} == {
        "gpu02": f"job {fixed} of root cannot be requeued",
        "gpu03": f"busy with job {shell} of root, which cannot be requeued",
    }
    assert (sorted(running(lab)), lab.drained()) == (sorted([fixed, beside, shell]), {})
    assert "Restarts=1" in lab.on("head", f"scontrol show job {moved}")
    assert lab.on("gpu01", "cat /srv/x") == "x"
    lab.run("rollback", "--yes", code=0)


@pytest.mark.soak
def test_scheduling_works_on_a_controller_with_python_3_6(lab, old_python, request):
    request.addfinalizer(lambda: lab.on("head", "rm -r /opt/old"))
    parts = ["--exclude=__pycache__", "--exclude=site-packages", "bin/python3.6", "lib/python3.6"]
    libraries = [
        f"lib/{each.name}" for name in ("z", "crypto") for each in old_python.parents[1].glob(f"lib/lib{name}.so*")
    ]
    archive = subprocess.check_output(["tar", "-c", *parts, *libraries], cwd=old_python.parents[1])
    subprocess.run(
        api.ssh_command(open_site(lab.root), "head", ["mkdir /opt/old; tar -xC /opt/old"]), input=archive, check=True
    )
    lab.edit("site", "    groups: [control]", "    groups: [control]\n    ssh: {python: /opt/old/bin/python3.6}")
    lab.edit("scheduling", "max_time: 30m", "max_time: 20m")
    lab.run("apply", "--yes", "--stage", "scheduling", code=0)
    assert lab.on("head", "sinfo -h -p debug -o %l") == "20:00"
    lab.run("rollback", "--yes", code=0)


@pytest.mark.soak
def test_an_apply_beside_a_running_job_has_no_findings(lab):
    lab.start_job("gpu02", "sleep 600")
    lab.edit("bootstrap", "    TaskPlugin:", "    MinJobAge: 200\n    TaskPlugin:")
    assert "1 check did not run, as gpu02 is busy." in lab.run("apply", "--yes", "--stage", "bootstrap", code=0).out
    lab.run("rollback", "--yes", code=0)


@pytest.mark.soak
def test_a_job_that_does_not_start_on_an_idle_cluster_is_not_put_down_to_other_work(lab, request):
    lab.on("head", "scontrol update PartitionName=lifecycle-check State=DOWN")
    request.addfinalizer(lambda: lab.on("head", "scontrol update PartitionName=lifecycle-check State=UP"))
    checks = lab.run("verify", "--stage", "bootstrap", "--json", code=2).json["checks"]
    assert {each["verdict"] for each in checks if each["check"] == "job"} == {"failed"}


@pytest.mark.soak
def test_every_mig_instance_can_have_a_job_that_names_no_memory(lab):
    lab.append("day2", "gpu01: {gpus: {mig: {0-1: [" + ", ".join(["1g.10gb"] * 7) + "]}}}")
    apply(lab, code=0)
    submit(lab, "-w gpu01 --gres=gpu:1g.10gb:1 --array=1-14")
    eventually(lambda: len(running(lab)) == 14)
    lab.on("head", "scancel --user=root")
    eventually(lambda: lab.on("head", "sinfo -h -p train -o %T") == "idle")
    assert "passed  bootstrap job  gpu01" in lab.run("verify", "--stage", "bootstrap", code=0).out
    lab.run("rollback", "--yes", code=0)
    assert "DefMemPerGPU=8192" in lab.on("head", "scontrol show config")
