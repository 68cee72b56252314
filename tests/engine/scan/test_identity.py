"""Which differences make another machine, and whose state a name gets."""

import pytest

from lifecycle.engine import renames
from lifecycle.engine.locks import follow_renames, lock_state
from lifecycle.engine.records.undo import UndoRecord
from lifecycle.node.identity import disk_ids
from lifecycle.sdk import machines
from lifecycle.sdk.machines import Machine, MachineRecord
from lifecycle.state.lock import LockedError

PARTS = {"disks": ["d"], "board": ["b"], "nics": ["usb", "m"], "host keys": ["k"]}


def machine(name):
    return Machine("id", {"disks": [name], "board": [name]})


@pytest.mark.parametrize(
    ("new", "is_same"),
    [
        ({"nics": ["usb", "new"]}, True),
        ({"board": ["new"], "nics": ["usb", "new"]}, True),
        ({"disks": ["new"]}, True),
        ({"host keys": ["new"], "board": [], "disks": []}, True),
        ({"disks": ["new"], "board": ["new"], "nics": ["new"]}, False),
        ({"disks": ["new"], "nics": ["usb", "new"]}, False),
        ({"disks": [], "host keys": ["new"], "board": ["new"]}, False),
    ],
)
def test_one_repair_keeps_the_incarnation_and_a_clone_gets_its_own(new, is_same):
    first = MachineRecord().with_machine(Machine("id", PARTS))
    second = first.with_machine(Machine("id", PARTS | new))
    assert (first.incarnation, second.incarnation == "id") == ("id", is_same)
    assert second.with_machine(Machine("id", PARTS)).incarnation == "id"


def test_disks_are_found_under_a_logical_volume_on_partitions(tmp_path):
    """Laid out as the kernel's Documentation/ABI/stable/sysfs-block has it."""
    (tmp_path / "dm-0/slaves").mkdir(parents=True)
    for disk, partition, file in (("nvme0n1", "nvme0n1p2", "wwid"), ("sda", "sda2", "device/wwid")):
        for name, text in ((f"{partition}/partition", "2"), (file, f"id of {disk}")):
            (path := tmp_path / disk / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
        (tmp_path / "dm-0/slaves" / partition).symlink_to(f"../../{disk}/{partition}")
    assert disk_ids(str(tmp_path / "dm-0")) == ["id of nvme0n1", "id of sda"]
    assert disk_ids(str(tmp_path / "none")) == []


@pytest.fixture
def answering(applied, monkeypatch):
    """By address, the machines that answer. Node nN is at address aN, and has been seen there."""
    found = {f"a{number}": machine(str(number)) for number in range(1, 5)}

    def read_machines(workspace, nodes):
        return {node: found[at] for node in nodes if (at := workspace.site.nodes[node].address) in found}

    monkeypatch.setattr(renames, "read_machines", read_machines)
    place(applied, n1="a1", n2="a2", n3="a3", n4="a4")
    with applied.open() as workspace:
        workspace.store.holds()  # Opens the state.
        machines.identify(
            workspace.env, {node: vars(machine) for node, machine in read_machines(workspace, applied.nodes).items()}
        )
    return found


def place(cluster, **addresses):
    cluster.declare(site={"name": "fake", "nodes": {name: {"address": address} for name, address in addresses.items()}})


def names_after(cluster, **addresses):
    place(cluster, **addresses)
    with cluster.open() as workspace:
        names = renames.find(workspace).names
        follow_renames(workspace)
        assert renames.find(workspace).names == {}
    return names


def test_a_machine_is_followed_to_a_new_name_and_address_and_a_clone_in_its_place_is_not(applied, answering):
    answering |= {"b1": answering["a1"], "a2": machine("clone")}
    assert names_after(applied, x="b1", y="a2", n3="a3", n4="a4") == {"n1": "x"}


def test_a_node_that_is_down_is_followed_by_its_address(applied, answering):
    applied.hold("n1")
    del answering["a1"], answering["a3"]
    assert names_after(applied, x="a1", n2="a3", n3="a2", n4="a4") == {"n1": "x", "n2": "n3", "n3": "n2"}
    with applied.open() as workspace:
        assert [hold.target for hold in workspace.store.holds()] == ["x"]


def test_the_state_of_a_machine_whose_name_is_taken_waits_for_its_return(applied, answering):
    assert names_after(applied, n1="a2", n3="a3") == {"n2": "n1", "n1": "n1.earlier1"}
    assert names_after(applied, n1="a2", n3="a3", back="a1") == {"n1.earlier1": "back"}
    with applied.open() as workspace:
        assert workspace.store.baselines("config").keys() == {"n1", "back", "n3", "n4"}


def test_a_rollback_drains_a_renamed_node_under_its_new_name(scheduled, answering):
    scheduled.declare(config={"all": {"motd": "v1", "driver": "new"}})
    run = scheduled.apply(limit="n1").run
    names_after(scheduled, x="a1", n2="a2")
    with scheduled.open() as workspace:
        (step,) = workspace.store.steps(run)
        assert (step.target, UndoRecord.load(workspace.store.vault, step.undo_record).disturbs) == ("x", ("n1", "x"))


def test_no_state_moves_under_a_command_that_has_the_lock(applied, answering):
    place(applied, x="a1", n2="a2")
    with applied.open() as other, lock_state(other, "apply"), pytest.raises(LockedError, match="n1 is now called x"):
        applied.scan()
