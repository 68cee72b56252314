"""First images, upgrades and what goes wrong in them, on two nodes whose images we serve ourselves."""

import hashlib
import itertools
import json
import os
import subprocess

import pytest

from tests.end_to_end.lab_site import LabSite
from tests.lab.driving import eventually, on_the_gateways_network
from tests.stages.imaging.flaky_server import flaky_server

pytestmark = pytest.mark.lab
SITE = """
name: two
ssh: {config: .lifecycle/lab/ssh_config, key: .lifecycle/lab/id_ed25519, jump: lab-gateway, user: root, timeout: 4s}
nodes:
  n[1-2]:
    address: 10.77.0.[11-12]
    bmc: {url: "https://10.77.1.[11-12]", user: admin, password: "file:.lifecycle/lab/bmc-password"}
"""
HARDWARE = "profiles: {p: {nodes: all, gpus: 1, drives: 2}}"
DAY2 = "all: {files: {/etc/release: {content: %s}}}"
IDENTITY = "cat /etc/hostname /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub"
ESP = "-i /dev/vda@@1M"
FIRST_IMAGE = ("apply", "--yes", "--allow-irreversible", "all")
DATA_OFFSET = (1 + 512 + 2 * 1024) * 2**20


class TwoNodes(LabSite):
    def declare(self, n1="v1", **settings):
        """Each image is a file of the lab's, with its checksum file beside it."""
        images = {
            path.stem: {"file": str(next(path.parent.glob(f"{path.stem}.ext4*"))), "sha256": f"file:{path}"}
            for path in (self.root / "images").glob("*.sha256")
        } or {"v1": {"url": "http://lab-gateway/unused", "sha256": "0" * 64}}
        for name, more in settings.pop("images", {}).items():
            images[name] = images.get(name, {}) | more
        config = {
            "serve": "10.77.0.1",
            "deploy": {
                "file": ".lifecycle/lab/images/deploy.img",
                "host_key": "file:.lifecycle/lab/deploy_host_key.pub",
            },
            "images": images,
            "nodes": {"all": "v1", "n1": n1},
            "disk": {"max_gib": 8},
            "slot_size_mib": 1024,
            "boot_within": "2m",
            "power_on_every": "0.1s",
        }
        self.write(imaging=json.dumps(config | settings))

    def make_image(self, name, *debugfs_commands):
        image = self.root / f"images/{name}.ext4"
        image.parent.mkdir(exist_ok=True)
        packed = self.root / ".lifecycle/lab/images/node-v1.ext4.zst"
        subprocess.run(["zstd", "-qdf", "--sparse", packed, "-o", image], check=True)
        for command in debugfs_commands:
            subprocess.run(["/usr/sbin/debugfs", "-w", "-R", command, image], check=True, capture_output=True)
        with image.open("rb") as stream:
            image.with_suffix(".sha256").write_text(hashlib.file_digest(stream, "sha256").hexdigest())

    def running(self, node="n1"):
        identity = json.loads(self.on(node, "cat /etc/lifecycle/image.json"))
        return identity["name"], identity["slot"]

    def data_partition(self, node="n1"):
        with (self.root / ".lifecycle/lab/disks" / node).open("rb") as stream:
            stream.seek(DATA_OFFSET)
            return hashlib.sha256(stream.read(64 * 2**20)).hexdigest()

    def changed_by_apply(self):
        results = self.run("apply", "--yes", "--limit", "n1", "--json", code=0).json["results"]
        return [change for result in results for change in result["changed"]]

    def still_boots(self, expected):
        self.reboot("n1")
        assert self.running() == expected


@pytest.fixture(scope="module")
def blank(tmp_path_factory):
    site = TwoNodes(tmp_path_factory.mktemp("two")).write(site=SITE, hardware=HARDWARE, day2=DAY2 % "one")
    site.declare()
    # The commands run on the management network, as they must to serve images.
    with site.up(), on_the_gateways_network(site._site):
        site.make_image("v1")
        site.make_image("v2", "mkdir /opt/v2")
        site.declare()
        yield site


@pytest.fixture
def two(blank):
    """Both nodes run v1 from slot a. The data partition and the node's identity must outlast every test."""
    if not blank.succeeds("n1", "true"):
        blank.run(*FIRST_IMAGE, "--limit", "n1", code=0)
    before = blank.on("n1", IDENTITY), blank.data_partition()
    yield blank
    blank.write(day2=DAY2 % "one").declare()
    assert (blank.on("n1", IDENTITY), blank.data_partition()) == before
    blank.run("plan", "--limit", "n1", code=0)


def test_a_first_image_needs_one_clear_disk_and_consent_to_wipe_a_used_one(blank):
    disk = blank.root / ".lifecycle/lab/disks/n2"
    subprocess.run(["/usr/sbin/mkfs.ext4", "-qF", disk, "16M"], check=True)
    with disk.open("rb") as stream:
        held = stream.read(2**24)
        blank.declare(disks={"n1": {"model": "Lab*"}})
        ran = blank.run(*FIRST_IMAGE, "--wipe", "n1", code=5)
        assert "on n1: write the image: 2 disks meet the hints (model Lab*)" in ran.out
        assert "on n2: write the image: /dev/vda is not blank (it holds ext4)" in ran.out
        assert "`--wipe n2` erases it" in ran.out
        stream.seek(0)
        assert stream.read(2**24) == held
    blank.declare()
    blank.run(*FIRST_IMAGE, "--wipe", "n2", code=0)
    assert blank.running("n1") == blank.running("n2") == ("v1", "a")
    assert set(blank.on("n1", IDENTITY).split("\n")).isdisjoint(blank.on("n2", IDENTITY).split("\n"))


def test_a_run_that_changed_image_and_day2_goes_back_with_one_reboot(two):
    two.write(day2=DAY2 % "two").declare("v2")
    two.run("apply", "--yes", "--limit", "n1", code=0)
    assert (two.running(), two.on("n1", "cat /etc/release")) == (("v2", "b"), "two")
    identity = two.on("n1", IDENTITY)
    assert two.run("apply", "--yes", "--limit", "n1", "--json", code=0).json["run"] is None

    log = two.root / ".lifecycle/lab/supervisor.log"
    boots = log.read_text().count("n1: booting")
    two.run("rollback", "--yes", code=0)
    assert log.read_text().count("n1: booting") == boots + 1
    assert (two.running(), two.on("n1", "cat /etc/release"), two.on("n1", IDENTITY)) == (("v1", "a"), "one", identity)
    assert {difference[3] for difference in two.run("drift", "--limit", "n1", "--json", code=0).differences()} == {
        "pending"
    }
    two.still_boots(("v1", "a"))


def test_data_is_not_left_behind_or_erased_without_consent_and_a_rollback_lists_what_it_leaves(two):
    def refusal():
        return two.run("apply", "--yes", "--limit", "n1", code=1).err

    files = "/home/ada/thesis /var/lib/etcd/member/snap/db /etc/kubernetes/pki/ca.key /scratch/job"
    two.on("n1", f"useradd -m bob; for file in {files}; do mkdir -p ${{file%/*}}; echo data > $file; done")
    day2 = "all: {files: {/etc/release: {content: one}, /srv/%s: {content: ours}}}"
    two.write(day2=day2 % "before").run("apply", "--yes", "--limit", "n1", code=0)
    two.declare("v2", disposable=["/scratch"])
    data = "etcd's data in /var/lib/etcd, the Kubernetes CA in /etc/kubernetes/pki, /home/ada"
    assert f"loses {data}, left behind on the running slot (to go ahead, add --wipe 'n1')" in refusal()
    two.write(day2=day2 % "after").run("apply", "--yes", "--limit", "n1", "--wipe", "n1", code=0)

    two.declare("v1", disposable=["/scratch", "/srv/before"])
    assert f"loses {data}, erased from the idle slot" in refusal()
    two.on("n1", "echo data > /root/notes")
    told = two.run("rollback", "--yes", code=0).text
    assert ("/root on the idle slot" in told, "as it was before" in told) == (True, False)
    assert two.on("n1", f"cat {files}").split() == ["data"] * 4

    two.on("n1", "userdel -r bob; rm -r /home/ada /var/lib/etcd /etc/kubernetes/pki /scratch")
    idle = f"/dev/vda?offset={(1 + 512 + 1024) * 2**20}"
    two.on("n1", f"printf 'rm %s\\n' /root/notes /srv/after | debugfs -w -f - '{idle}'")
    two.write(day2=DAY2 % "one").declare()
    two.run("apply", "--yes", "--limit", "n1", code=0)


def test_an_image_that_hangs_is_left_by_a_power_cycle(two):
    two.make_image("hangs", "rm /usr/sbin/sshd")
    two.declare("hangs", boot_within="12s")
    ran = two.run("apply", "--yes", "--limit", "n1", code=3)
    assert "did not come up within 12 s" in ran.out
    assert "it was power-cycled, and it runs v1" in ran.out
    two.still_boots(("v1", "a"))


@pytest.mark.soak
def test_a_wrong_digest_is_never_booted(two):
    boot_id = two.boot_id("n1")
    two.declare("v2", images={"v2": {"sha256": "ab" * 32}})
    assert f"not sha256:{'ab' * 32}" in two.run("apply", "--yes", "--limit", "n1", code=3).out
    assert two.boot_id("n1") == boot_id
    two.still_boots(("v1", "a"))


@pytest.mark.soak
def test_a_cut_transfer_leaves_a_node_that_boots(two):
    content = (two.root / ".lifecycle/lab/images/node-v1.ext4.zst").read_bytes()
    cuts = itertools.chain([2**23, 2**23], itertools.repeat(0))
    with flaky_server(content, cuts, address="10.77.0.1") as (url, starts):
        two.declare("cut", images={"cut": {"url": url, "sha256": "ab" * 32}})
        assert f"was cut after {2**24} bytes" in two.run("apply", "--yes", "--limit", "n1", code=3).out
    assert starts[:3] == [0, 2**23, 2**24]
    two.still_boots(("v1", "a"))


def test_a_power_cut_during_the_write_leaves_a_node_that_boots_and_takes_the_image_later(two):
    two.declare("v2", transfers={"mib_per_second": 4})
    with two.started("apply", "--yes", "--limit", "n1") as apply:
        has_begun = "test $(sed -n 's/^wchar: //p' /proc/$(pgrep -x zstd)/io) -gt 10000000"
        eventually(lambda: two.succeeds("n1", has_begun))
        two.power("n1", "ForceOff")
        two.power("n1", "On")
        output = apply.communicate(timeout=300)[0]
    assert apply.returncode == 3, output
    eventually(lambda: two.succeeds("n1", "systemctl is-system-running --wait"))
    assert two.running() == ("v1", "a")
    assert "-b" not in two.on("n1", f"mdir -b {ESP} ::/loader/entries")

    two.declare("v2")
    two.run("apply", "--yes", "--limit", "n1", code=0)
    assert two.running() == ("v2", "b")
    two.run("rollback", "--yes", code=0)


@pytest.mark.soak
def test_a_rollback_to_a_slot_that_was_written_since_is_refused_at_once(two):
    two.declare("v2")
    run = two.run("apply", "--yes", "--limit", "n1", "--json", code=0).json["run"]["id"]
    two.declare("v1", images={"v1": {"sha256": "ab" * 32}})
    two.run("apply", "--yes", "--limit", "n1", code=3)
    boot_id = two.boot_id("n1")
    assert "the other slot no longer holds v1" in two.run("rollback", str(run), "--yes", code=1).err
    assert two.boot_id("n1") == boot_id
    two.declare()
    two.run("apply", "--yes", "--limit", "n1", code=0)


def test_drift_shows_the_slot_the_kernel_and_the_driver_and_an_uncommitted_slot_blocks_writes(two):
    def drift():
        (result,) = two.run("drift", "--stage", "imaging", "--limit", "n1", "--json").json["results"]
        return {
            difference["path"][-1]: (difference["observed"], difference["cause"])
            for difference in result["differences"]
        }

    versions = {"v1": {"kernel": os.uname().release, "driver": "550.90.07"}}
    two.declare(images=versions)
    assert two.changed_by_apply() == []
    hardware = two.root / ".lifecycle/lab/machines/n1/hardware.json"
    sound = hardware.read_text()
    hardware.write_text(sound.replace("550.90.07", "550.54.15"))
    eventually(lambda: drift() == {"driver": ("550.54.15", "drift")})
    hardware.write_text(sound)
    two.declare(images={"v1": {"kernel": "6.1.0-0-other"}})
    assert drift() == {"kernel": (os.uname().release, "pending")}

    entry, boot_id = two.on("n1", f"mdir -b {ESP} ::/loader/entries | grep -e -a"), two.boot_id("n1")
    two.on("n1", f"mren {ESP} {entry} ::/loader/entries/os-90-a+0-1.conf")
    two.declare("v2")
    assert "the running slot is not committed" in two.run("apply", "--yes", "--overwrite-drift", code=1).err
    two.declare()
    assert drift() == {"state": ("slot a is not committed", "drift")}
    two.run("apply", "--yes", "--overwrite-drift", "--limit", "n1", code=0)
    assert (drift(), two.boot_id("n1")) == ({}, boot_id)


@pytest.mark.soak
def test_a_commit_by_itself_is_rolled_back_without_a_reboot(two):
    entry, boot_id = two.on("n1", f"mdir -b {ESP} ::/loader/entries | grep -e -a"), two.boot_id("n1")
    two.on("n1", f"mren {ESP} {entry} ::/loader/entries/os-95-a+0-1.conf")
    two.run("apply", "--yes", "--overwrite-drift", "--limit", "n1", code=0)
    two.run("rollback", "--yes", code=0)
    assert "os-95-a+0-1.conf" in two.on("n1", f"mdir -b {ESP} ::/loader/entries")
    two.run("apply", "--yes", "--overwrite-drift", "--limit", "n1", code=0)
    assert two.boot_id("n1") == boot_id


@pytest.mark.soak
def test_a_reinstall_from_the_deploy_image_keeps_identity_and_data(two):
    two.power("n1", "ForceOff")
    replace = ("replace", "n1", "--blank", "--yes", "--allow-irreversible", "n1")
    assert "already holds an installed image" in two.run(*replace, code=5).out
    two.run(*replace, "--wipe", "n1", code=0)
    assert two.running() == ("v1", "b")


def test_a_node_that_is_dropped_from_imaging_is_left_as_it_is(two):
    boot_id = two.boot_id("n1")
    two.declare(nodes={"n2": "v1"})
    assert two.changed_by_apply() == []
    assert two.boot_id("n1") == boot_id
