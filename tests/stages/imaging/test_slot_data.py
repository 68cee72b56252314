"""Which files on a slot count as data. A file stands for the disk, and debugfs writes to it as a node would."""

import os
import subprocess
from types import SimpleNamespace

import pytest

from lifecycle.node.slots.data import IdleSlot, data_on
from lifecycle.node.slots.disk import IDENTITY
from lifecycle.stages.imaging.slots import data_paths

INSTALLED = 1_700_000_000
OF_THE_IMAGE = {"/etc/skel/.bashrc": "skel", "/opt/cuda/nvcc": "", "/home/ops/readme": "", "/var/lib/mysql/empty": ""}
OF_AN_ORDINARY_NODE = {
    "/home/bob/.bashrc": "skel",
    "/home/bob/.ssh/authorized_keys": "",
    "/root/.bash_history": "",
    "/root/.cache/pip/x": "",
    "/etc/slurm/slurm.conf": "",
    "/etc/kubernetes/pki/ca.crt": "",
    "/var/lib/slurm/slurmd/cred_state": "",
    "/var/lib/docker/overlay2/layer": "",
    "/var/log/syslog": "",
    "/var/mail/bob": "",
    "/var/lib/dpkg/info/tool.list": "/opt/tool\n/opt/tool/run\n",
    "/opt/tool/run": "",
    "/srv/managed": "",
    "/scratch/job1/out": "",
}


@pytest.fixture
def slot_with(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:/usr/sbin")

    def make(later):
        root, image = tmp_path / "root", tmp_path / "disk"
        for path, text in (OF_THE_IMAGE | later | {IDENTITY: "{}"}).items():
            (file := root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        subprocess.run(["mkfs.ext4", "-q", "-d", root, image, "8M"], check=True, capture_output=True)
        times = dict.fromkeys(OF_THE_IMAGE, INSTALLED - 1) | {IDENTITY: INSTALLED}
        commands = "".join(f"sif {path} ctime @{time}\n" for path, time in times.items())
        subprocess.run(["debugfs", "-w", "-f", "-", image], input=commands.encode(), check=True, capture_output=True)
        return IdleSlot(SimpleNamespace(path=image, idle_slot=str, slot=lambda _: SimpleNamespace(offset=0)))

    return make


def places_on(slot):
    request = {"of_the_system": data_paths.OF_THE_SYSTEM, "notable": list(data_paths.NOTABLE)}
    return data_on(slot, request | {"managed": ["/srv/managed"], "disposable": [*data_paths.DISPOSABLE, "/scr*/job*"]})


def test_what_the_image_the_stages_and_a_login_leave_is_no_data(slot_with):
    assert places_on(slot_with(OF_AN_ORDINARY_NODE)) == []


def test_any_other_new_file_is_named_by_its_place(slot_with):
    places = {
        "/dump.sql": "/dump.sql",
        "/etc/kubernetes/pki/ca.key": "/etc/kubernetes/pki",
        "/home/ada/.bashrc": "/home/ada",
        '/home/a "b"\n/c\udcff/d': '/home/a "b"\n',
        "/opt/tool/results": "/opt/tool",
        "/scratch/keep": "/scratch",
        "/var/lib/docker/volumes/db/_data/x": "/var/lib/docker/volumes",
        "/var/lib/mysql/slurm_acct_db/jobs.ibd": "/var/lib/mysql",
        "/var/lib/unheard-of/db": "/var/lib/unheard-of",
        "/var/mail/ada": "/var/mail",
    }
    assert places_on(slot_with(OF_AN_ORDINARY_NODE | dict.fromkeys(places, "mine"))) == sorted(places.values())


def test_a_slot_that_cannot_be_listed_is_not_taken_for_empty(slot_with, tmp_path):
    slot = slot_with({"/home/ada/thesis": "mine"})
    subprocess.run(["debugfs", "-w", "-R", "zap_block -f /home/ada 0", tmp_path / "disk"], check=True)
    with pytest.raises(OSError, match="cannot list /home/ada/"):
        places_on(slot)
