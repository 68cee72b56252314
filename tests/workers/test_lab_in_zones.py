"""All six stages through two workers."""

import pytest

from tests.end_to_end.lab_site import GPU_NODES, LabSite
from tests.hosts import wait_until
from tests.workers.labs import in_zones

pytestmark = [pytest.mark.lab, pytest.mark.postgres, pytest.mark.soak]
ZONES = "{east: [head, gpu01, gpu02, spine1, leaf1], west: [gpu03, gpu04, spine2, leaf2]}"


@pytest.fixture(scope="module")
def running(tmp_path_factory, postgres_server):
    folder = tmp_path_factory.mktemp("lab")
    lab = LabSite(folder / "lab")
    lab.reset_files()
    with lab.up(), in_zones(lab, folder, postgres_server.new_database(), ZONES) as zoned:
        zoned.run("trust", "--yes", code=2)  # The nodes are blank and off.
        zoned.run("apply", "--yes", "--allow-irreversible", "all", code=0)
        zoned.hand_host_keys_to_the_lab()
        yield zoned


@pytest.fixture
def zoned(running):
    yield running
    running.lab.reset_files()
    running.run("plan", code=0)


def test_a_cluster_comes_up_from_blank_nodes_and_is_read(zoned):
    assert zoned.lab.on("head", "srun --chdir=/ -N4 --gres=gpu:8 hostname | sort").split() == GPU_NODES
    for command in ("verify", "drift", "doctor"):
        zoned.run(command, code=0)
    facts = zoned.run("facts", "--json", "--stage", "hardware", "--limit", "gpu", code=0).json["results"]
    assert [len(result["facts"]["gpus"]) for result in facts] == [8] * 4
    assert zoned.run("learn", "gpu03", "--json", code=0).json["profiles"]["gpu03"]["bios"]["sriov"] == "enabled"
    zoned.run("replace", "gpu04", "--yes", code=0)


def test_the_fabric_and_a_layout_that_another_zone_keeps_change_and_roll_back(zoned):
    lab = zoned.lab
    lab.append("fabric", "asn: 64700")
    lab.append("day2", "gpu03: {gpus: {mig: {0: [3g.40gb, 3g.40gb]}}}")
    zoned.run("apply", "--yes", code=0)
    assert "router bgp 64702" in lab.on("leaf2", "cat /etc/frr/frr.conf")
    assert "3g.40gb:2" in lab.on("head", "sinfo -h -N -n gpu03 -o %G")
    zoned.run("rollback", "--yes", code=0)
    assert "router bgp 6470" not in lab.on("leaf2", "cat /etc/frr/frr.conf")
    assert "3g.40gb" not in lab.on("head", "sinfo -h -N -n gpu03 -o %G")


def test_an_image_on_trial_is_committed_by_a_worker_that_has_been_restarted_since_its_boot(zoned):
    lab, west = zoned.lab, zoned.workers["west"]
    earlier = len(west.log)

    def is_booted():
        return "imaging observe" in west.log[earlier:].partition("imaging apply")[2]

    lab.add_image("node-v3", "mkdir /opt/v3")
    lab.edit("imaging", "  all: node-v1", "  all: node-v1\n  gpu03: node-v3")
    zoned.publish()
    with zoned.office.started("apply", "--yes") as apply:
        wait_until(lambda: apply.poll() is not None or is_booted(), "the image has booted")
        west.kill()
        west.start()
        output = apply.communicate()[0]
    assert apply.returncode == 0, output
    assert ("imaging apply on" in west.log, "imaging confirm" in west.log) == (False, True)
    lab.reboot("gpu03")
    assert lab.on("gpu03", "ls /opt") == "v3"
    zoned.run("rollback", "--yes", code=0)
    assert lab.on("gpu03", "ls /opt") == ""
