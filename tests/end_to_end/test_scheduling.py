import json

import pytest

pytestmark = pytest.mark.lab
STATE = "scontrol -o show partition | sort; sort /etc/slurm/partitions.conf"


def in_the_stack(lab):
    stack = lab.root / ".lifecycle/lab/state/pulumi/.pulumi/stacks/lifecycle-lab-scheduling/head.json"
    return sorted(
        each["id"].removeprefix("partitions ")
        for each in json.loads(stack.read_text())["checkpoint"]["latest"]["resources"]
        if each["type"] == "lifecycle:slurm:Partition"
    )


def test_partitions_are_added_changed_and_dropped_through_pulumi_and_roll_back(lab):
    before = lab.on("head", STATE)
    lab.write(
        scheduling="partitions: {train: {nodes: gpu, max_time: 1h, max_nodes: 3}, "
        "new: {nodes: 'gpu01,gpu03', default: yes}}"
    )
    lab.run("apply", "--yes", code=0)
    assert in_the_stack(lab) == ["new", "train"]
    lab.on("head", "scontrol reconfigure")
    assert lab.on("head", "sinfo -h -p new,train,debug -o '%P %l %N' | sort").splitlines() == [
        "new* infinite gpu[01,03]",
        "train 1:00:00 gpu[01-04]",
    ]
    assert not lab.succeeds("head", "srun --immediate=2 -p train -N4 true")
    lab.run("rollback", "--yes", code=0)
    assert lab.on("head", STATE) == before
    assert in_the_stack(lab) == ["debug", "train"]


def test_a_deleted_partition_is_drift_and_one_that_is_not_ours_is_left_alone(lab):
    lab.on("head", "scontrol delete PartitionName=debug; scontrol create PartitionName=theirs Nodes=gpu04")
    lab.on("head", "sed -i 's/2-00:00:00/3-00:00:00/' /etc/slurm/partitions.conf")
    assert [path for _, _, path, _ in lab.run("drift", "--json", code=2).differences()] == [
        ("partitions", "debug"),
        ("partitions", "train", "saved"),
    ]
    lab.run("apply", "--yes", "--overwrite-drift", code=0)
    lab.on("head", "scontrol delete PartitionName=theirs")


@pytest.mark.soak
def test_a_change_that_slurm_rejects_is_rolled_back_with_its_reason(lab):
    before = lab.on("head", STATE)
    job = lab.on("head", "sbatch --parsable --hold --chdir=/tmp -p debug --wrap true")
    lab.write(scheduling="partitions: {train: {nodes: gpu, default: true}}")
    ran = lab.run("apply", "--yes", code=3)
    lab.on("head", f"scancel {job}")
    assert "in use" in ran.out
    assert lab.on("head", STATE) == before


def test_an_update_that_is_killed_half_way_can_be_rolled_back(lab):
    before = lab.on("head", STATE)
    lab.append("scheduling", "\n".join(f"  extra{number}: {{nodes: gpu}}" for number in range(25)))
    lab.kill_apply_when(lambda: lab.succeeds("head", "grep -q extra /etc/slurm/partitions.conf"))
    lab.run("rollback", "--yes", code=0)
    assert lab.on("head", STATE) == before
    assert in_the_stack(lab) == ["debug", "train"]
