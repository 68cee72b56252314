"""examples/small-lab as docs/how-to/small-lab.md goes through it, with the commands running on node1."""

import shutil
from pathlib import Path

import pytest

from tests.end_to_end.lab_site import LabSite
from tests.lab import driving
from tests.site.offline import OfflineSite

EXAMPLE = Path(__file__).parents[3] / "examples/small-lab"
AS_ON_THE_NODE = 'mount --bind "$1" /proc/sys/kernel/random/boot_id && shift && exec "$@"'
FIRST_IMAGE = ("apply", "--yes", "--allow-irreversible", "node[2-4]")
# The lab's nodes are containers with stand-in GPUs.
UNCONFINED = """\
  settings: {ProctrackType: proctrack/linuxproc, TaskPlugin: task/none, SlurmdParameters: config_overrides}
  cgroup: {CgroupPlugin: cgroup/v1}"""


class SmallLab(LabSite):
    runs_on = None

    def argv(self, *arguments):
        """In that node's network and with its boot id, which is all that a command can know a machine by."""
        if not self.runs_on or arguments[0] == "lab":
            return super().argv(*arguments)
        network = f"--net=/proc/{driving.supervisor(self._site)}/root/run/netns/{self.runs_on}"
        enter = ["nsenter", network, "unshare", "--mount", "sh", "-c", AS_ON_THE_NODE, "-", self.root / "boot_id"]
        return [*enter, *super().argv(*arguments)]

    def job_runs_on(self):
        return sorted(self.on("node1", "srun --chdir=/tmp -N4 --gpus-per-node=2 hostname").split())

    def findings(self, *arguments, code):
        found = self.run("doctor", "--json", *arguments, code=code).json["findings"]
        return {(finding["check"], finding["target"]): finding for finding in found}


def trouble(findings):
    return {
        key: finding["level"] for key, finding in findings.items() if finding["level"] != "ok" and key[0] != "pulumi"
    }


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    site = SmallLab(shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("small") / "site"), BMC_PASSWORD="for the lab")
    for name in ("site", "imaging", "bootstrap"):
        site.edit(name, "192.0.2.", "10.77.0.")
    site.append("imaging", "slot_size_mib: 1536\nboot_within: 2m\npower_on_every: 0.1s")
    site.edit("imaging", "max_gib: 1000", "max_gib: 8")
    site.append("bootstrap", UNCONFINED)
    # The lab gives the address in `serve` to its gateway.
    site.edit("imaging", "serve: 10.77.0.11", "serve: 10.77.0.1")
    with site.up():
        site.edit("imaging", "serve: 10.77.0.1", "serve: 10.77.0.11")
        made, images = site.root / ".lifecycle/lab", site.root / "images"
        images.mkdir()
        for name in ("node-v1.ext4.zst", "node-v1.sha256"):
            (images / name).symlink_to(made / "images" / name)
        (images / "deploy.iso").symlink_to(made / "images/deploy.img")
        (images / "deploy_host_key.pub").symlink_to(made / "deploy_host_key.pub")
        (site.root / "boot_id").write_text(site.boot_id("node1"))
        overlay = site.root / ".lifecycle/local.yaml"
        overlay.write_text(overlay.read_text().replace("jump: lab-gateway", "timeout: 4s"))
        site.runs_on = "node1"
        yield site


def test_the_example_is_valid_without_a_switch_or_any_of_its_files(tmp_path):
    desired = OfflineSite(shutil.copytree(EXAMPLE, tmp_path / "site")).desired()
    assert list(desired) == ["hardware", "imaging", "bootstrap", "scheduling", "day2"]
    assert list(desired["imaging"]) == ["node2", "node3", "node4"]


@pytest.mark.lab
@pytest.mark.soak
def test_a_node_without_virtual_media_is_imaged_from_a_usb_stick(lab):
    only = ("--limit", "node2", "--stage", "imaging")
    lab.run("lab", "fault", "node2", "no-virtual-media", code=0)
    found = lab.findings(code=2)
    assert trouble(found) == {("virtual media", "node2"): "problem", ("controller", "node1"): "note"}
    assert "USB stick" in found["virtual media", "node2"]["remedy"]
    assert found["ssh", "node3"]["detail"] == "it is off, and waits for its first image"

    ran = lab.run(*FIRST_IMAGE, *only, code=2)
    assert "its BMC has no virtual media; boot the deploy image on it by hand, from a USB stick" in ran.out
    assert (lab.root / ".lifecycle/lab/disks/node2").stat().st_blocks == 0

    lab.run("lab", "usb", "node2", code=0)
    found = lab.findings("--limit", "node2", code=0)
    assert trouble(found) == {("virtual media", "node2"): "note"}
    assert found["identity", "node2"]["level"] == "ok"
    lab.run(*FIRST_IMAGE, *only, code=0)
    assert '"name": "node-v1"' in lab.on("node2", "test ! -e /etc/lifecycle/deploy && cat /etc/lifecycle/image.json")


@pytest.mark.lab
@pytest.mark.soak
def test_it_becomes_a_cluster_and_node1_is_rebooted_only_from_another_node(lab):
    boot_id = lab.boot_id("node1")
    lab.run(*FIRST_IMAGE, code=0)
    assert lab.job_runs_on() == ["node1", "node2", "node3", "node4"]
    found = lab.findings(code=0)
    assert found["scheduler", "node1"]["level"] == "ok"

    lab.edit("hardware", "sriov: enabled", "sriov: disabled")
    others = lab.boot_id("node2")
    ran = lab.run("apply", "--yes", "--limit", "node[1-2]", code=2)
    assert "node1 is not as declared" in ran.out
    assert (lab.boot_id("node1"), lab.boot_id("node2") == others) == (boot_id, False)

    (lab.root / "boot_id").write_text(lab.boot_id("node2"))
    lab.runs_on = "node2"
    lab.run("apply", "--yes", "--limit", "node1", code=0)
    assert lab.boot_id("node1") != boot_id

    lab.edit("imaging", "serve: 10.77.0.11", "serve: 10.77.0.12")
    lab.edit("imaging", "node[2-4]:", "all:")
    lab.run("replace", "node1", "--blank", "--allow-irreversible", "node1", "--wipe", "node1", "--yes", code=0)
    assert '"name": "node-v1"' in lab.on("node1", "cat /etc/lifecycle/image.json")
    assert lab.job_runs_on() == ["node1", "node2", "node3", "node4"]
