"""What can go wrong the first time, on small labs of their own."""

import json
import subprocess

import pytest

from tests.end_to_end.lab_site import LabSite

pytestmark = pytest.mark.lab


@pytest.fixture
def small(tmp_path):
    site = LabSite(tmp_path)
    site.reset_files()
    for unused in ("fabric", "day2", "scheduling"):
        (tmp_path / "inventory" / f"{unused}.yaml").unlink()
    site.edit("site", "gpu[01-04]", "gpu[01-02]")
    site.edit("site", "[11-14]", "[11-12]")
    path = tmp_path / "inventory/site.yaml"
    path.write_text(path.read_text().partition("switches:")[0])
    return site


def power(site):
    results = site.run("facts", "--json").json["results"]
    return {each["target"]: each["facts"]["power"] for each in results}


@pytest.mark.soak
def test_a_failing_server_is_kept_out_and_a_used_disk_is_left_alone(small):
    with small.up():
        hardware = small.root / ".lifecycle/lab/machines/gpu02/hardware.json"
        healthy = hardware.read_text()
        hardware.write_text(json.dumps(json.loads(healthy) | {"gpus": json.loads(healthy)["gpus"][:7]}))
        assert "--allow-irreversible 'gpu01,head'" in small.run("apply", "--yes", code=1).err
        assert set(power(small).values()) == {"Off"}

        ran = small.run("apply", "--yes", "--allow-irreversible", "all", code=2)
        assert "gpu02  waiting: kept out by hardware: gpus count: expected 8, found 7" in ran.out
        assert "ran one job on 1 node" in ran.out
        assert power(small) == {"head": "On", "gpu01": "On", "gpu02": "Off"}

        hardware.write_text(healthy)
        disk = small.root / ".lifecycle/lab/disks/gpu02"
        subprocess.run(["/usr/sbin/mkfs.ext4", "-qF", "-L", "precious", disk, "16M"], check=True)
        with disk.open("r+b") as stream:
            held = stream.read(2**24)
            assert (
                "is not blank (it holds ext4)"
                in small.run("apply", "--yes", "--allow-irreversible", "gpu02", code=5).out
            )
            assert power(small)["gpu02"] == "Off"
            stream.seek(0)
            assert stream.read(2**24) == held
            stream.seek(0)
            stream.write(bytes(2**24))

        # Only the driver sees this one, so it shows once the node has its image.
        small.run("lab", "fault", "gpu02", "pcie", code=0)
        assert "PCIe width" in small.run("apply", "--yes", "--allow-irreversible", "gpu02", code=2).out
        assert not small.succeeds("gpu02", "test -e /etc/slurm/slurm.conf")
        small.run("lab", "fault", "gpu02", "--clear", code=0)
        assert "ran one job on 2 nodes" in small.run("apply", "--yes", code=0).out


@pytest.mark.soak
def test_an_existing_munge_key_and_slurm_conf_are_replaced_only_with_consent(small):
    (small.root / "inventory/imaging.yaml").unlink()
    theirs = "cat /etc/munge/munge.key /etc/slurm/slurm.conf; stat -c '%U %a' /etc/munge/munge.key"
    with small.up():
        small.on("head", "echo their-own-key > /etc/munge/munge.key; echo ClusterName=theirs > /etc/slurm/slurm.conf")
        before = small.on("head", theirs)
        refusal = small.run("apply", "--yes", "--overwrite-drift", code=1)
        assert refusal.err.count("--replace-existing") == 2
        assert "their-own-key" not in refusal.text
        assert small.on("head", theirs) == before

        small.run("apply", "--yes", "--replace-existing", code=0)
        small.run("rollback", "--yes", code=0)
        assert small.on("head", theirs) == before
        assert not small.succeeds("gpu01", "systemctl is-active slurmd || test -e /etc/slurm/slurm.conf")
