"""How a change of modules reaches the next boot: the initramfs, and the trial boot."""

import subprocess

import pytest

from lifecycle.node.boot.trial import EARLIER_MODULES_UNIT, FALLBACK_FILE
from tests.kinds.kernel import give_grub, give_kernel, reboots

pytestmark = pytest.mark.sshd
KERNELS = """
for release in $(uname -r) 1.0; do
    mkdir -p /lib/modules/$release; touch /boot/vmlinuz-$release; echo "# of $release" > /boot/initrd.img-$release
done
"""
RUNNING = "/boot/initrd.img-$(uname -r)"
LOOK = f"""
cat /proc/cmdline; grep -r . /boot/initrd* /etc/modprobe.d /etc/modules-load.d 2> /dev/null || true
ls -R /boot; ls {EARLIER_MODULES_UNIT} /run/kernel/boot-loop 2> /dev/null || true
"""


@pytest.fixture
def node(network, site, request):
    host = give_kernel(network.host())
    host.write("/etc/modules-load.d/theirs.conf", "nvidia_peermem\n")
    site.manage(gpu01=give_grub(host, request, KERNELS))
    return host


def declare(site, secret, more=""):
    return site.write(day2=f"all: {{modules: {{nvidia_peermem: {{options: {{secret: {secret}}}}}}}, {more}}}")


def test_only_the_kernel_in_use_gets_a_new_initramfs_and_a_rollback_returns_the_earlier_one(node, site):
    before, running = node.sh(LOOK), node.sh(f"echo {RUNNING}")
    plan = declare(site, "a").run("apply", "--yes", code=0).out
    assert f"rebuilds {running}; the earlier initramfs stays in /boot/lifecycle-earlier" in plan
    assert "trial boot: if it fails" in plan
    assert node.sh(f"cat {RUNNING}") == "options nvidia_peermem secret=a"
    assert node.sh("cat /boot/initrd.img-1.0") == "# of 1.0"
    assert node.sh("cat /boot/lifecycle-earlier/initrd.img-$(uname -r)") == node.sh("echo \\# of $(uname -r)")
    assert (node.exists(FALLBACK_FILE), node.exists(EARLIER_MODULES_UNIT), reboots(node)) == (False, False, 1)
    site.run("rollback", "--yes", code=0)
    assert node.sh(LOOK) == before


@pytest.mark.parametrize("more", ["", pytest.param("kernel_args: {iommu: pt}", marks=pytest.mark.soak)])
def test_an_option_that_does_not_boot_is_tried_once_and_rolled_back(node, site, more):
    before = node.sh(LOOK)
    assert "fell back" in declare(site, "crash", more).run("apply", "--yes", code=3).text
    assert node.sh(LOOK) == before


@pytest.mark.soak
def test_a_rebuild_that_fails_is_rolled_back_without_another(node, site):
    before = node.sh(LOOK)
    node.write("/run/kernel/broken-hook", "")
    assert "hooks/broken failed" in declare(site, "a").run("apply", "--yes", code=3).text
    assert node.sh(LOOK) == before


@pytest.mark.soak
def test_an_unconfirmed_trial_is_drift_and_the_next_apply_finishes_it(node, site):
    node.write(
        "/opt/spy", f'#!/bin/sh\ncp {EARLIER_MODULES_UNIT} {FALLBACK_FILE} /srv\nexec /usr/bin/systemd-run "$@"\n'
    )
    node.sh("install /opt/spy /usr/local/sbin/systemd-run; ln -s /usr/local/sbin/systemd-run /usr/local/bin")
    declare(site, "a").run("apply", "--yes", code=0)
    node.sh(f"cp /srv/*.service {EARLIER_MODULES_UNIT}; cp /srv/custom.cfg {FALLBACK_FILE}")
    assert "a change is unfinished" in site.run("drift", code=2).out
    site.run("apply", "--yes", "--overwrite-drift", code=0)
    assert (node.exists(FALLBACK_FILE), node.exists(EARLIER_MODULES_UNIT), reboots(node)) == (False, False, 2)


@pytest.mark.soak
def test_systemd_accepts_the_unit_that_puts_the_files_back(node, site, tmp_path):
    declare(site, "a").run("apply", "--yes", code=0)
    node.sh("rm /usr/bin/systemd-run; ln -s /bin/false /usr/bin/systemd-run")
    declare(site, "b").run("apply", "--yes", code=5)
    (unit := tmp_path / "earlier.service").write_bytes(node.read(EARLIER_MODULES_UNIT))
    done = subprocess.run(["systemd-analyze", "verify", unit, "sysinit.target"], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "earlier" in line]) == (0, [])


def test_the_plan_names_the_next_kernel_and_refuses_what_cannot_hold(network, site):
    nodes = {name: give_kernel(network.host()) for name in ("upgraded", "full", "locked", "barred", "installed")}
    for node in nodes.values():
        node.sh(KERNELS)
    nodes["upgraded"].sh("touch /boot/vmlinuz-999.0 /boot/initrd.img-999.0; sed -i s/-2/-999.0/ /boot/entries.json")
    nodes["full"].sh(f"mount -o remount,size=3m /boot; truncate -s 2M {RUNNING}")
    nodes["locked"].sh("mount -o remount,ro /boot")
    nodes["barred"].write("/etc/modprobe.d/theirs.conf", "blacklist nvidia-peermem\n")
    nodes["installed"].write("/etc/modprobe.d/theirs.conf", "install nouveau modprobe --ignore-install nouveau\n")
    site.manage(**nodes).write(day2="all: {modules: {nouveau: blocked, nvidia_peermem: loaded}}")
    said = site.run("plan", code=1).text
    for cause in (
        ", /boot/initrd.img-999.0;",
        "no trial boot, since grubby",
        "/boot needs 2 MiB more room",
        "/boot is mounted read-only",
        "theirs.conf keeps it from being loaded at boot",
        "theirs.conf has an `install` line",
    ):
        assert cause in said
    assert "initrd.img-1.0" not in said
