"""Which disk, which server, and whose turn it is."""

import json
import os
from types import SimpleNamespace

import pytest

from lifecycle.node.slots.hints import choose, disk_by_hints, drives_in
from lifecycle.stages.imaging.slots import pacing
from lifecycle.stages.imaging.slots.proof import ServerIdentity, mismatches

COLUMNS = ("name", "type", "size", "model", "serial", "ro", "rm", "tran")
ROWS = [
    ("/dev/nvme0n1", "disk", 480103981056, "Boot [M.2] 480  ", "S1 ", False, False, "nvme"),
    ("/dev/nvme1n1", "disk", "3840755982336", "Data 3840", "S2", "0", "0", "nvme"),
    ("/dev/nvme2n1", "disk", 3840755982336, "Data 3840", "S3", False, False, "nvme"),
    ("/dev/sda", "disk", 32 * 2**30, "Stick", "U1", False, False, "usb"),
    ("/dev/sdb", "disk", 0, "Virtual Floppy", None, False, True, "usb"),
    ("/dev/sr0", "rom", 2**29, "Virtual CD", None, True, True, "usb"),
    ("/dev/zram0", "disk", 2**33, None, None, False, False, None),
]
DRIVES = drives_in(json.dumps({"blockdevices": [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]}))


@pytest.mark.parametrize(
    ("hints", "path"),
    [
        ({"serial": "s1"}, "/dev/nvme0n1"),
        ({"model": "boot [m.2]*"}, "/dev/nvme0n1"),
        ({"max_gib": 500}, "/dev/nvme0n1"),
        ({"min_gib": 1000, "serial": "S3"}, "/dev/nvme2n1"),
        ({"path": "/dev/nvme1n1"}, "/dev/nvme1n1"),
        ({"serial": "U1"}, "/dev/sda"),
    ],
)
def test_hints_find_one_disk(hints, path):
    assert choose(DRIVES, hints) == path


@pytest.mark.parametrize(
    ("hints", "message"),
    [
        ({"model": "Data*"}, r"2 disks meet the hints \(model Data\*\).*serial S2, 3577.0 GiB.*serial S3"),
        ({"max_gib": 100}, r"no disk meets the hints \(max_gib 100\). Its disks: /dev/nvme0n1 \(Boot"),
        ({"serial": "S"}, "no disk meets"),
        ({"path": "/dev/nvme1n1", "serial": "S1"}, "no disk meets"),
        ({"path": "/dev/sr0"}, "no disk meets"),
    ],
)
def test_hints_that_find_none_or_several_are_refused(hints, message):
    with pytest.raises(OSError, match=message):
        choose(DRIVES, hints)


@pytest.mark.parametrize(("settles", "message"), [("cp all found", "2 disks meet"), ("exit 1", "still finding")])
def test_no_disk_is_chosen_before_all_have_shown(tmp_path, monkeypatch, settles, message):
    for name, rows in {"found": ROWS[:2], "all": ROWS}.items():
        listing = {"blockdevices": [dict(zip(COLUMNS, row, strict=True)) for row in rows]}
        (tmp_path / name).write_text(json.dumps(listing))
    for name, script in {"lsblk": "cat found", "udevadm": settles}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(OSError, match=message):
        disk_by_hints({"model": "Data*"})


UUID, SWAPPED = "4c4c4544-0042-3510-8051-b4c04f564433", "44454C4C-4200-1035-8051-B4C04F564433"
UNSET = "03000200-0400-0500-0006-000700080009"


@pytest.mark.parametrize(
    ("by_bmc", "inside", "is_proved"),
    [
        ((["CN1234", "45QVD33"], None), (["45qvd33 "], None), True),
        (([None], UUID), (["Not Specified"], SWAPPED), True),
        ((["A1"], UUID), (["A2"], "4c4c4544-0042-3510-8051-b4c04f564434"), False),
        ((["To be filled by O.E.M."], UNSET), (["To be filled by O.E.M."], UNSET), False),
        ((["0123456789"], "0" * 32), (["0123456789"], "0" * 32), False),
        (([None], None), ([None], None), False),
    ],
)
def test_a_server_is_known_by_a_real_serial_or_uuid(by_bmc, inside, is_proved):
    problems = mismatches({"n": ServerIdentity.of(*by_bmc)}, {"n": ServerIdentity.of(*inside)})
    assert list(problems) == ([] if is_proved else ["n"])


def test_the_serial_of_a_shared_chassis_proves_nothing():
    first, second = ServerIdentity.of(["CHASSIS"], UUID), ServerIdentity.of(["CHASSIS"], UNSET.replace("9", "a"))
    assert mismatches({"a": first, "b": second}, {"a": first, "b": second}) == {}
    assert list(mismatches({"a": first, "b": second}, {"a": second, "b": first})) == ["a", "b"]


def test_a_uuid_that_differs_forbids_a_wipe():
    by_bmc = {"a": ServerIdentity.of(["CHASSIS"], UUID)}
    sibling = {"a": ServerIdentity.of(["CHASSIS"], UNSET.replace("9", "a"))}
    assert (list(mismatches(by_bmc, sibling, ["a"])), mismatches(by_bmc, sibling)) == (["a"], {})
    assert mismatches(by_bmc, {"a": ServerIdentity.of(["CHASSIS"], SWAPPED)}, ["a"]) == {}


def test_one_node_of_a_rack_is_switched_on_at_a_time(monkeypatch):
    clock = [50.0]
    monkeypatch.setattr(pacing, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(pacing, "pause", lambda seconds: clock.append(clock.pop() + max(0, seconds)))
    racks = {"a1": "a", "a2": "a", "a3": "a", "b1": "b", "x": None, "y": None}
    pace = pacing.Pace(racks, 5)
    assert [(clock[0], turn) for turn in pace.turns(racks, 4)] == [(50, ["a1", "b1", "x"]), (55, ["a2"])]
    assert [(clock[0], turn) for turn in pace.turns(["a3", "y"], 9)] == [(55, ["y"]), (60, ["a3"])]
    assert list(pace.turns(racks, 0)) == []
