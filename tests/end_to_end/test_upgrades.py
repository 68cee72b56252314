import json

import pytest

pytestmark = pytest.mark.lab
IDENTITY = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub"


def running(lab, node):
    identity = json.loads(lab.on(node, "cat /etc/lifecycle/image.json"))
    return identity["name"], identity["slot"]


@pytest.mark.soak
def test_a_resumed_upgrade_gets_every_later_stage_and_one_reboot_takes_it_back(lab):
    before = lab.on("gpu04", IDENTITY).splitlines()
    lab.add_image("node-v2", "mkdir /opt/v2")
    lab.edit("imaging", "  all: node-v1", "  all: node-v1\n  gpu04: node-v2")
    assert lab.run("drift", "--json", code=0).differences()[0][3] == "pending"
    # Killed while the node is on trial in its new slot.
    lab.kill_apply_when(lambda: lab.succeeds("gpu04", "test -d /opt/v2"))
    lab.run("resume", "--yes", code=0)
    assert running(lab, "gpu04") == ("node-v2", "b")
    assert lab.on("gpu04", IDENTITY).splitlines() == before
    lab.reboot("gpu04")
    assert lab.on("gpu04", "test -d /opt/v2 && systemctl is-active slurmd") == "active"

    lab.run("rollback", "--yes", code=0)
    lab.reboot("gpu04")
    assert running(lab, "gpu04") == ("node-v1", "a")
    assert lab.on("gpu04", IDENTITY).splitlines() == before


def test_the_controller_is_not_given_an_image_without_its_queue_and_compute_nodes_need_no_consent(lab):
    lab.edit("imaging", "  all: node-v1", "  all: other")
    lab.edit("imaging", "images:\n", f"images:\n  other: {{url: 'http://10.77.0.1/other', sha256: {'ab' * 32}}}\n")
    refusal = lab.run("apply", "--yes", code=1).err
    assert "loses Slurm's queue" in refusal
    assert "--wipe 'head'" in refusal
    assert refusal.count(" loses ") == 1, refusal


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (["rm /usr/lib/systemd/systemd"], "fell back to its other slot"),
        (["rm /usr/sbin/lldpd"], "lldpd.service failed"),
    ],
)
@pytest.mark.soak
def test_a_node_comes_back_from_a_bad_image_by_itself(lab, damage, message):
    lab.add_image("bad", *damage)
    lab.edit("imaging", "  all: node-v1", "  all: node-v1\n  gpu03: bad")
    lab.edit("imaging", "boot_within: 2m", "boot_within: 20s")
    assert message in lab.run("apply", "--yes", code=3).out
    lab.reboot("gpu03")
    assert running(lab, "gpu03") == ("node-v1", "a")
