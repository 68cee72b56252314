"""What the module makes of a disk, from the deploy image. Files stand for the disks."""

import hashlib
import importlib
import os
import subprocess
from types import SimpleNamespace

import pytest

from lifecycle.node.slots.status import slurm_state_on_root
from tests.stages.imaging.flaky_server import flaky_server

MIB = 2**20
DATA = (1 + 512 + 2 * 16) * MIB


def image_of(folder, *files, size="8M"):
    for name in ("etc/ssh", "boot"):
        (folder / "root" / name).mkdir(parents=True)
    (folder / "root/etc/passwd").write_text("nobody:x:65534:65534::/nonexistent:/bin/sh\n")
    for name in files:
        (folder / "root" / name).write_text(name)
    subprocess.run(["mkfs.ext4", "-q", "-d", folder / "root", folder / "image", size], check=True)
    return (folder / "image").read_bytes()


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")
    slot = importlib.import_module("lifecycle.node.slots.write")
    boot = importlib.import_module("lifecycle.node.slots.boot")
    monkeypatch.setattr(boot, "_CONTAINER_MARK", "/not/a/container")
    monkeypatch.setattr(boot, "_LOADER_FOLDER", str(tmp_path))
    (tmp_path / "systemd-bootx64.efi").write_text("the loader")
    (path := tmp_path / "disk").touch()
    os.truncate(path, 620 * MIB)
    sound = image_of(tmp_path / "sound", "boot/vmlinuz-6.1.0-1")

    def write(image=sound, **more):
        with flaky_server(image, ()) as (url, _):
            parameters = {"url": url, "direct": True, "mib_per_second": None, "slot_size_mib": 16, "wipe": False}
            parameters |= {"name": "v1", "digest": f"sha256:{hashlib.sha256(image).hexdigest()}"}
            slot.write(slot.Disk(str(path)), parameters | {"hostname": "n1", "user": "nobody"} | more)
        return slot.Disk(str(path))

    def data():
        with path.open("rb") as stream:
            stream.seek(DATA)
            return stream.read(MIB)

    return SimpleNamespace(write=write, path=path, data=data, boot=boot)


@pytest.mark.parametrize("change", [["--part-label", "4", "scratch"], ["--delete", "4"]])
def test_a_reinstall_keeps_what_follows_the_slots_whatever_it_is_called(node, change):
    node.boot.put_first(node.write(), "a", "")
    subprocess.run(["sfdisk", "-q", change[0], node.path, *change[1:]], check=True)
    data = node.data()
    with pytest.raises(OSError, match="already holds an installed image"):
        node.write()
    assert node.write(wipe=True).identity("b")["hostname"] == "n1"
    assert node.data() == data


def test_a_table_that_cannot_be_listed_is_not_erased(node, tmp_path, monkeypatch):
    node.write()
    data = node.data()
    (tmp_path / "sfdisk").symlink_to("/bin/false")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(OSError, match="may be ours"):
        node.write(wipe=True)
    assert node.data() == data


def test_another_nodes_system_needs_consent_even_if_it_was_never_committed(node):
    key = node.write().read("a", "/etc/ssh/ssh_host_ed25519_key.pub")
    with pytest.raises(OSError, match=r"holds the system of n1.*`--wipe n2`"):
        node.write(hostname="n2")
    assert node.write(hostname="n2", wipe=True).read("a", "/etc/ssh/ssh_host_ed25519_key.pub") not in (key, b"")


def test_a_damaged_boot_partition_is_made_anew_with_consent(node):
    key, data = node.write().read("a", "/etc/ssh/ssh_host_ed25519_key.pub"), node.data()
    with node.path.open("r+b") as stream:
        stream.seek(MIB)
        stream.write(bytes(MIB))
    with pytest.raises(OSError, match="boot partition that cannot be read"):
        node.write()
    assert (node.write(wipe=True).read("a", "/etc/ssh/ssh_host_ed25519_key.pub"), node.data()) == (key, data)


def test_no_disk_is_partitioned_for_an_image_that_does_not_fit(node, tmp_path):
    large = image_of(tmp_path / "large", "boot/vmlinuz-6.1.0-1", size="18M")
    with pytest.raises(OSError, match="larger than the slot's 16 MiB"):
        node.write(large)
    assert node.write(large, slot_size_mib=20).slot("a").size == 20 * MIB


def test_an_image_that_cannot_boot_is_refused_before_any_reboot(node, tmp_path):
    with pytest.raises(OSError, match="no /boot/vmlinuz"):
        node.write(image_of(tmp_path / "bare"))
    (tmp_path / "systemd-bootx64.efi").unlink()
    with pytest.raises(OSError, match="no boot loader"):
        node.write()


def test_slurms_queue_counts_only_where_it_is_and_on_the_root_filesystem(tmp_path):
    (config := tmp_path / "slurm.conf").write_text(f"#StateSaveLocation=/old\nstatesavelocation={tmp_path} # here\n")
    assert slurm_state_on_root(str(config), str(tmp_path)) is None
    (tmp_path / "job_state").touch()
    assert slurm_state_on_root(str(config), str(tmp_path)) == str(tmp_path)
    assert slurm_state_on_root(str(config), "/proc") is None
