"""Images that the product builds, under real firmware, boot loader and kernel. `make test-qemu` runs this."""

import contextlib
import hashlib
import json
import os
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from tests.commands import SiteFolder
from tests.lab.driving import eventually
from tests.qemu import bmc
from tests.qemu.machine import TARGET_SERIAL, Machine
from tests.qemu.network import CONTROLLER, NODE, management_network

pytestmark = pytest.mark.timeout(7200)
LOGIN = "admin"
SITE = f"""
name: qemu
ssh: {{user: {LOGIN}, key: KEYS/login, known_hosts: known_hosts, config: ssh_config, timeout: 60s}}
nodes:
  n1:
    address: {NODE}
    bmc: {{url: "{bmc.URL}", user: {bmc.USER}, password: "env:BMC_PASSWORD"}}
"""
HANGING = "lifecycle-test: hanging"
HANGING_UNIT = f"""\
[Unit]
DefaultDependencies=no
Before=sysinit.target

[Service]
Type=oneshot
ExecStart=sh -c 'echo {HANGING} >/dev/console; sleep infinity'

[Install]
RequiredBy=sysinit.target
"""
RECIPES = {
    "v1": {"release": "bookworm"},
    "v2": {"release": "trixie"},
    "hangs": {
        "release": "bookworm",
        "kernel": "linux-image-cloud-amd64",
        "files": {"/etc/systemd/system/hang.service": {"content": HANGING_UNIT}},
        "commands": ["systemctl enable hang.service"],
    },
}
IDENTITY = "cat /etc/hostname /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub"
FIRST_IMAGE = ("apply", "--yes", "--allow-irreversible", "n1")
SLOT_MIB = 2048


@pytest.fixture(scope="module")
def built(tmp_path_factory, step):
    """The folder, and what the builds printed for imaging.yaml."""
    folder = Path(os.environ.get("LIFECYCLE_QEMU_IMAGES") or tmp_path_factory.mktemp("images")).absolute()
    workshop, config = SiteFolder(folder / "workshop"), {"images": {}}
    for key in (folder / "login", folder / "signer"):
        if not key.exists():
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name, own in RECIPES.items():
        recipe, printed = folder / f"{name}.yaml", folder / f"{name}.printed"
        if not printed.exists():
            login = {"user": LOGIN, "authorized_key": "login.pub"}
            shared = {"distribution": "debian", "kernel_args": "console=ttyS0", "login": login, "signing_key": "signer"}
            recipe.write_text(json.dumps({"name": name} | shared | own))
            with step(f"build {name}" + ("" if (folder / "deploy.iso").exists() else " and the deploy ISO")):
                printed.write_text(workshop.run("image", "build", recipe, "--out", folder, code=0, within=None).out)
        entry = yaml.safe_load(printed.read_text())
        config |= {"deploy": entry["deploy"], "images": config["images"] | entry["images"]}
    return folder, config


class OneNode(SiteFolder):
    def __init__(self, root, built):
        super().__init__(root, BMC_PASSWORD=bmc.PASSWORD)
        self.folder, self.config = built
        (root / "ssh_config").touch()
        self.write(site=SITE.replace("KEYS", str(self.folder)))

    def declare(self, image, **settings):
        always = {"serve": CONTROLLER, "signed_by": str(self.folder / "signer.pub"), "slot_size_mib": SLOT_MIB}
        chosen = {"nodes": {"n1": image}, "disk": {"serial": TARGET_SERIAL}}
        self.write(imaging=json.dumps(self.config | always | chosen | settings))

    def run(self, *arguments, code):
        return super().run(*arguments, code=code, within=None)

    def attempt(self, script, known_hosts=None):
        """Through OpenSSH, which accepts only the host key that the product pinned."""
        options = (f"UserKnownHostsFile={known_hosts or self.root / 'known_hosts'}", "BatchMode=yes")
        argv = [
            "ssh",
            "-F",
            "none",
            "-i",
            self.folder / "login",
            *(f"-o{option}" for option in options),
            f"{LOGIN}@{NODE}",
        ]
        return subprocess.run([*argv, "sudo sh -e"], input=script, capture_output=True, text=True, timeout=300)

    def on(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def assert_runs(self, name, slot):
        """By the kernel's own word, and then by the product's."""
        image = self.config["images"][name]
        assert self.on("uname -r; . /etc/os-release; echo $ID $VERSION_ID") == f"{image['kernel']}\n{image['os']}"
        assert self.on("findmnt -no PARTLABEL /") == f"slot-{slot}"
        assert self.on("systemctl is-system-running --wait") == "running"
        assert json.loads(self.on("cat /etc/lifecycle/image.json"))["name"] == name

    def causes(self):
        return {cause for *_, cause in self.run("drift", "--json", code=0).differences()}


def digest_of(path):
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextlib.contextmanager
def racked(machine, folder, *, on=False):
    decoy = digest_of(machine.decoy)
    try:
        with management_network(folder), bmc.bmc_of(machine, folder, on=on):
            yield
    except BaseException:
        print(f"\nThe consoles' and the BMC's logs are in {folder}")
        raise
    assert digest_of(machine.decoy) == decoy


def test_from_a_blank_disk_through_an_upgrade_a_rollback_and_an_image_that_hangs(built, tmp_path, step):
    site, machine = OneNode(tmp_path / "site", built), Machine(tmp_path, sector_size=4096)
    with racked(machine, tmp_path):
        with step("blank disk to v1"):
            site.declare("v1")
            site.run("trust", "--yes", code=2)  # It pins the BMC, and gets no answer from a node that is off.
            site.run(*FIRST_IMAGE, code=0)
        site.assert_runs("v1", "a")
        assert (machine.boots, machine.cd) == (2, None)
        assert "console=ttyS0" in site.on("cat /proc/cmdline").split()
        assert int(site.on("df -m --output=size / | tail -1")) > SLOT_MIB * 0.9
        assert site.on("findmnt -no SOURCE /data") == "/dev/nvme0n1p4"
        identity = site.on(f"echo checkpoint >/data/kept; sync; {IDENTITY}")
        lasting = (f"{IDENTITY} /data/kept", f"{identity}\ncheckpoint")

        with step("a second apply, and drift"):
            assert site.run("apply", "--yes", "--json", code=0).json["run"] is None
            assert site.causes() == set()
        assert machine.boots == 2

        with step("upgrade to v2"):
            site.declare("v2")
            site.run("apply", "--yes", code=0)
        site.assert_runs("v2", "b")
        assert (machine.boots, site.on(lasting[0]), site.causes()) == (3, lasting[1], set())
        assert int(site.on("df -m --output=size / | tail -1")) > SLOT_MIB * 0.9

        with step("rollback"):
            began = time.monotonic()
            site.run("rollback", "--yes", code=0)
            more_than_a_boot = time.monotonic() - began
        site.assert_runs("v1", "a")
        assert (machine.boots, site.on(lasting[0]), site.causes()) == (4, lasting[1], {"pending"})

        with step("an image that hangs, and back"):
            site.declare("hangs", boot_within=f"{max(60, round(2 * more_than_a_boot))}s")
            assert "it was power-cycled, and it runs v1" in site.run("apply", "--yes", code=3).out
        assert HANGING in machine.console.read_text(errors="replace")
        site.assert_runs("v1", "a")
        site.declare("v1")
        assert (machine.boots, machine.power_cuts, site.on(lasting[0]), site.causes()) == (6, 1, lasting[1], set())


@pytest.mark.soak
def test_the_deploy_iso_also_boots_from_a_usb_stick_and_images_a_disk_with_small_sectors(built, tmp_path, step):
    site, machine = OneNode(tmp_path / "site", built), Machine(tmp_path, sector_size=512)
    machine.stick = site.folder / "deploy.iso"
    (deploy_key := tmp_path / "deploy_key").write_text(f"{NODE} {(site.folder / 'deploy_host_key.pub').read_text()}")
    with racked(machine, tmp_path, on=True):
        site.declare("v2", deploy={"host_key": site.config["deploy"]["host_key"]}, disk={"min_gib": 1})
        with step("boot from the stick"):
            eventually(lambda: site.attempt("true", deploy_key).returncode == 0, within_s=1200)
        machine.stick = None
        with step("blank disk to v2"):
            site.run("trust", "--yes", code=None)
            site.run(*FIRST_IMAGE, code=0)
        site.assert_runs("v2", "a")
        assert (machine.boots, site.causes()) == (2, set())
