"""Partitions and boot entries on files that stand for disks."""

import importlib
import os

import pytest


@pytest.fixture
def utils(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    return lambda name: importlib.import_module(f"lifecycle.node.slots.{name}")


@pytest.fixture
def path(tmp_path):
    (file := tmp_path / "disk").touch()
    os.truncate(file, 700 * 2**20)
    return str(file)


def test_the_boot_partition_is_fat32_and_keeps_the_order_of_entries(utils, path):
    partitions, boot = utils("partitions"), utils("boot")
    assert partitions.contents_of(path) == []
    disk = partitions.partition(path, 16)
    assert "gpt" in partitions.contents_of(path)
    with open(path, "rb") as stream:
        stream.seek(disk.partitions["esp"].offset)
        boot_sector = stream.read(512)
    assert (int.from_bytes(boot_sector[11:13], "little"), boot_sector[82:87]) == (512, b"FAT32")

    def names():
        return [entry.name for entry in disk.entries().values()]

    assert disk.idle_slot() == "a"
    boot.put_first(disk, "a", "+1")
    assert [boot.put_first(disk, "a", ""), boot.put_first(disk, "a", "")] == [True, False]
    boot.put_first(disk, "b", "+1")
    assert (names(), disk.idle_slot()) == (["os-1-a.conf", "os-2-b+1.conf"], "b")
    boot.rename_entry(disk, "b", "os-2-b+0-1.conf")
    assert names() == ["os-2-b+0-1.conf", "os-1-a.conf"]
    boot.put_first(disk, "b", "")
    boot.put_first(disk, "a", "+1")
    assert names() == ["os-2-b.conf", "os-3-a+1.conf"]


def test_data_without_a_signature_is_not_blank_and_a_small_disk_is_left_alone(utils, path):
    partitions = utils("partitions")
    with open(path, "r+b") as stream:
        stream.write(b"a database's own format")
    with pytest.raises(OSError, match="too little for two slots"):
        partitions.partition(path, 128)
    assert partitions.contents_of(path) == ["data of an unknown kind"]


def test_the_running_disk_is_found_under_another_name(utils, path):
    disks, drive = utils("disk"), utils("hints").Drive(path, "", "", 1, False)
    identity = {"disk_path": "/dev/null", "disk_uuid": utils("partitions").partition(drive.path, 16).uuid}
    assert disks.disk_of(identity, lambda: [drive]).path == drive.path
    with pytest.raises(OSError, match="2 disks have the partition table"):
        disks.disk_of(identity, lambda: [drive, drive])
