"""Driver packages on real apt and dnf, through the real commands. The hosts' reboots and kernels are stand-ins."""

import json
from functools import partial

import pytest

from tests.hosts import network, site, wait_until  # noqa: F401
from tests.kinds.rpms import withdraw
from tests.stages.imaging import stand_in_drivers as drivers
from tests.stages.imaging.stand_in_drivers import BROKEN, NEW, NEWER, OLD, OTHERS, Package, debs, rpms_of

pytestmark = pytest.mark.sshd
APPLY = ("apply", "--yes")
STATE = {
    "debian": "dpkg-query -W -f '${db:Status-Abbrev} ${Package} ${Version}\\n' | grep -v '^un'; apt-mark showauto",
    "rhel": "rpm -qa | sort; cat /etc/dnf/dnf.conf; "
    "dnf -q --disablerepo=* --disableexcludes=all repoquery --userinstalled",
}


class Node:
    def __init__(self, host, folder, family):
        self.sh, self.host, self.family = host.sh, host, family
        self.site = folder.manage(gpu01=host)
        self.run = self.site.run
        drivers.make_bootable(host, family)

    def publish(self, *packages):
        script = drivers.apt_repository if self.family == "debian" else drivers.dnf_repository
        self.sh("sh", script(*packages).encode())

    def declare(self, driver, *more, **settings):
        names = {
            "debian": [f"nvidia-driver-{driver[:3]}", f"nvidia-fabricmanager-{driver[:3]}"],
            "rhel": ["nvidia-driver-cuda", "nvidia-fabric-manager"],
        }
        stack = {"driver": driver, "fabric_manager": driver, "install": [*names[self.family], *more]} | settings
        return self.site.write(imaging=json.dumps({"packages": {"s": stack}, "nodes": {"all": "s"}}))

    def fails(self, code, driver, *more, **settings):
        return " ".join(self.declare(driver, *more, **settings).run(*APPLY, code=code).text.split())

    def state(self):
        return self.sh(f"{STATE[self.family]}; cat /etc/fabric-manager; ls /etc/modules-load.d /sys/module")

    def loaded(self):
        return self.sh("cat /sys/module/nvidia/version")

    def boots(self):
        return int(self.sh("wc -l < /var/log/boots")) - 1

    def drift(self):
        (result,) = self.run("drift", "--json").json["results"]
        return {
            difference["path"][-1]: (difference["observed"], difference["cause"])
            for difference in result["differences"]
        }


@pytest.fixture
def apt(network, site):  # noqa: F811
    node = Node(network.host(), site, "debian")
    node.publish(*debs(OLD), *debs(NEW), *debs(NEWER), *OTHERS)
    node.sh("apt-get install -y nvidia-driver-550 nvidia-fabricmanager-550 libnvidia-nscq-550 libnvidia-container1")
    node.sh("systemctl enable nvidia-fabricmanager.service; systemd-run")
    return node


@pytest.fixture
def dnf(network, site):  # noqa: F811
    node = Node(network.host(), site, "rhel")
    node.publish(*rpms_of(OLD), *OTHERS)
    node.sh("dnf install -y nvidia-driver-cuda nvidia-fabric-manager libnvidia-nscq-550 libnvidia-container1")
    node.sh("echo 'excludepkgs = kernel*' >> /etc/dnf/dnf.conf")
    node.sh("systemctl enable nvidia-fabricmanager.service; systemd-run")
    node.publish(*rpms_of(NEW), *rpms_of(NEWER))
    return node


def test_dnf_moves_the_stack_in_one_transaction_pins_it_and_goes_back_without_a_repository(dnf):
    before = dnf.state()
    dnf.declare(NEW, peer_memory=True).run(*APPLY, code=0)
    moved = [
        "egl-helper-1.1-1",
        f"kmod-nvidia-{NEW}-5.14.0-{NEW}-1.el9",
        "libnvidia-container1-1.17.0-1",
        f"libnvidia-nscq-570-{NEW}-1",
        f"nvidia-driver-cuda-{NEW}-1.el9",
        f"nvidia-driver-cuda-libs-{NEW}-1.el9",
        f"nvidia-fabric-manager-{NEW}-1",
    ]
    assert sorted(dnf.sh("dnf upgrade -y --refresh > /dev/null; rpm -qa --qf '%{NVR} '").split()) == moved
    assert (
        len(dnf.sh("rpm -qa --qf '%{INSTALLTID} %{NAME}\\n' | grep -v container | cut -d ' ' -f 1 | sort -u").split())
        == 1
    )
    assert (dnf.loaded(), dnf.boots(), dnf.drift()) == (NEW, 1, {})

    dnf.sh("rm -r /opt/repository /var/cache/dnf; mv /var/lib/lifecycle/gpu-stack /var/lib/aside")
    refusal = " ".join(dnf.run("rollback", "--yes", code=1).text.split())
    assert "nothing was changed" in refusal
    assert f"nvidia-fabric-manager {OLD}-1 is gone or damaged" in refusal

    dnf.sh("mv /var/lib/aside /var/lib/lifecycle/gpu-stack")
    dnf.run("rollback", "--yes", code=0)
    assert (dnf.state(), dnf.loaded(), dnf.boots()) == (before, OLD, 2)


@pytest.mark.soak
def test_apt_takes_the_declared_release_and_not_the_newest_and_drift_shows_what_is_done_by_hand(apt):
    apt.declare(NEW).run(*APPLY, code=0)
    apt.sh("apt-get dist-upgrade -y")
    versions = apt.sh("dpkg-query -W -f '${db:Status-Abbrev}${Version}\\n' '*nvidia*-5*' | grep -v '^[ru]' | sort -u")
    assert versions.split("\n") == [f"hi {NEW}-0ubuntu1", f"hi {NEW}-1"]

    apt.sh("apt-mark unhold libnvidia-nscq-570")
    assert apt.drift() == {"pins": ("none on libnvidia-nscq-570", "drift")}
    apt.run(*APPLY, "--overwrite-drift", code=0)
    assert apt.boots() == 1

    apt.sh("apt-mark unhold $(apt-mark showhold); apt-get upgrade -y")
    apt.sh("apt-mark hold $(dpkg-query -W -f '${Package} ' '*-570')")
    moved = ("package nvidia-driver-570", "package nvidia-fabricmanager-570", "installed driver", "fabric manager")
    assert apt.drift() == dict.fromkeys(moved, (NEWER, "drift"))
    apt.sh("systemd-run")
    assert apt.drift()["loaded driver"] == (NEWER, "drift")


def test_an_upgrade_with_no_way_back_is_refused_in_the_plan(apt):
    before = apt.state()
    apt.sh(drivers.withdraw_debs("nvidia-dkms-550*"))
    assert f"no way back, as no repository offers nvidia-dkms-550 {OLD}-0ubuntu1" in apt.fails(1, NEW)
    assert (apt.state(), apt.boots(), apt.host.exists("/var/lib/lifecycle")) == (before, 0, False)


@pytest.mark.soak
def test_what_cannot_be_done_is_refused_in_the_plan(apt):
    refusal = partial(apt.fails, 1, NEW)
    apt.publish(
        Package("app", "1", ["libnvidia-compute-550"]),
        Package("linux-modules-nvidia-570-generic", "6.8.0-55.57", ["linux-image-6.8.0-55"]),
        Package("linux-image-6.8.0-55", "6.8.0-55.57"),
        Package("nvidia-peer-memory-dkms", "1.3-0", ["dkms >= 4"]),
        Package("dkms", "4.0-1"),
    )
    assert f"no repository offers libnvidia-nscq-550 {NEW} (there is {OLD})" in refusal("libnvidia-nscq-550")
    assert "the node runs Fabric Manager" in refusal(fabric_manager=None)
    assert "it needs another kernel" in refusal("linux-modules-nvidia-570-generic=6.8.0-55.57")
    apt.sh("apt-mark hold dkms")
    assert "dkms 3.0-1, which somebody else has pinned" in refusal("nvidia-peer-memory-dkms=1.3")
    apt.sh("apt-get install -y app")
    assert "it would also remove app 1" in refusal()
    apt.sh("apt-get purge -y '*nvidia*'")
    assert f"the loaded driver, {OLD}, is from no package" in refusal()
    apt.sh("systemd-run; rm -r /sys/bus/pci/devices/*")
    assert "the node has no NVIDIA GPU" in refusal()


@pytest.mark.soak
def test_an_old_package_that_turns_out_not_to_be_there_stops_the_run_before_any_change(apt):
    before = apt.state()
    apt.sh("truncate -s 9 /opt/repository/nvidia-dkms-550*.deb")
    assert "the old packages could not be saved" in apt.fails(3, NEW)
    assert (apt.state(), apt.boots()) == (before, 0)


@pytest.mark.soak
def test_a_module_that_fails_to_build_is_rolled_back(apt):
    apt.publish(*debs(BROKEN, "echo 'Error! Bad return status for module build'; exit 10"))
    before = apt.state()
    assert "Bad return status for module build" in apt.fails(3, BROKEN)
    assert (apt.state(), apt.loaded()) == (before, OLD)


@pytest.mark.parametrize("then", ["resume", "rollback"])
@pytest.mark.soak
def test_a_run_that_a_power_cut_ends_in_the_transaction_can_go_either_way(apt, then):
    apt.publish(*debs(NEW, "[ -e /var/cut ] || { echo $PPID $$ > /var/cut; exec sleep 600; }"))
    before = apt.state()
    with apt.declare(NEW).started(*APPLY) as apply:
        wait_until(lambda: apt.host.exists("/var/cut") or apply.poll() is not None, "dpkg is at work")
    apt.sh("kill -9 $(cat /var/cut); rm -r /opt/repository; systemd-run")
    apt.run(then, "--yes", code=0)
    if then == "resume":
        assert (apt.loaded(), apt.drift(), apt.boots()) == (NEW, {}, 2)
    else:
        assert (apt.loaded(), apt.state()) == (OLD, before)


@pytest.mark.soak
@pytest.mark.parametrize("family", ["apt", "dnf"])
def test_runs_go_back_one_after_another_and_a_saved_release_needs_no_repository_to_be_left(request, family):
    node = request.getfixturevalue(family)
    before = node.state()
    node.declare(OLD).run(*APPLY, code=0)
    assert node.boots() == 0
    node.declare(NEWER).run(*APPLY, code=0)
    assert "would change nothing" in node.run("verify", code=0).text
    if family == "apt":
        node.sh(drivers.withdraw_debs(f"*{NEWER}*"))
    else:
        withdraw(node.host, f"*{NEWER}*")
    node.declare(NEW)
    assert {cause for _, cause in node.drift().values()} == {"pending"}
    node.run(*APPLY, code=0)
    assert node.loaded() == NEW
    node.sh("rm -r /opt/repository")
    for run, driver in (("3", NEWER), ("2", OLD), ("1", OLD)):
        node.run("rollback", run, "--yes", code=0)
        assert node.loaded() == driver
    assert (node.state(), node.boots()) == (before, 4)


@pytest.mark.soak
def test_dnf_refuses_what_it_could_not_undo_and_rolls_back_a_driver_that_does_not_load(dnf):
    dnf.publish(*rpms_of(BROKEN))
    before = dnf.state()
    assert "loaded driver is not loaded" in dnf.fails(3, BROKEN)
    assert (dnf.state(), dnf.loaded()) == (before, OLD)
    dnf.sh("rm -r /var/lib/lifecycle")
    withdraw(dnf.host, f"nvidia-fabric-manager-{OLD}*")
    assert f"offers nvidia-fabric-manager {OLD}-1" in dnf.fails(1, NEW)


@pytest.mark.soak
def test_a_first_driver_is_installed_and_taken_away_again(apt):
    apt.sh("apt-get autoremove -y --purge '*nvidia*'; systemctl disable nvidia-fabricmanager.service; systemd-run")
    before = apt.state()
    apt.declare(NEW, peer_memory=True).run(*APPLY, code=0)
    assert (apt.loaded(), apt.sh("cat /run/fabric-manager")) == (NEW, "active")
    apt.run("rollback", "--yes", code=0)
    assert apt.state() == before


@pytest.mark.soak
def test_a_driver_that_was_upgraded_behind_our_back_needs_consent_for_its_reboot(apt):
    apt.sh("apt-get install -y nvidia-driver-570 nvidia-fabricmanager-570 libnvidia-nscq-570 libnvidia-nscq-550-")
    assert f"the loaded driver, {OLD}, is no longer installed" in apt.fails(1, NEWER)
    apt.run(*APPLY, "--allow-irreversible", "gpu01", code=0)
    assert apt.loaded() == NEWER


@pytest.mark.soak
def test_a_driver_that_loads_and_finds_no_gpu_is_rolled_back(apt):
    apt.sh(drivers.put("/usr/bin/nvidia-smi", f"#!/bin/sh\ngrep -q {OLD} {drivers.MODULE} && echo 'GPU 0: H100'"))
    assert "lists 0 GPUs, and listed 1 before" in apt.fails(3, NEW)
    assert apt.loaded() == OLD


@pytest.mark.soak
def test_a_change_of_pins_has_no_drain_and_so_never_reboots_whatever_happens_meanwhile(apt):
    apt.sh("mv /usr/bin/apt-mark /usr/bin/real-apt-mark")
    apt.sh(drivers.put("/usr/bin/apt-mark", '#!/bin/sh\necho failed > /run/fabric-manager; exec real-apt-mark "$@"'))
    assert "fabric manager is not running" in apt.fails(3, OLD)
    assert (apt.boots(), apt.sh("real-apt-mark showhold")) == (0, "")


@pytest.fixture
def ubuntu(network, site):  # noqa: F811
    """A B200 with prebuilt modules. A newer kernel is on offer, for which only the newest driver is built."""
    node = Node(network.host(), site, "debian")
    node.sh("mount -t tmpfs tmpfs /boot; " + drivers.put("/usr/bin/stand-in-kernel", drivers.NEWEST_KERNEL))
    fabric = [package for driver in (OLD, NEW) for package in (*debs(driver)[3:], drivers.nvlink5(driver))]
    node.publish(
        *drivers.ubuntu_kernel(55), *drivers.ubuntu_driver(OLD, 55), *fabric, Package("nvlsm", "2025.1.5"), *OTHERS
    )
    node.sh(
        "apt-get install -y linux-generic linux-modules-nvidia-550-server-generic nvidia-driver-550-server nvlink5-550"
    )
    node.sh("systemctl enable nvidia-fabricmanager.service; systemd-run")
    node.publish(*drivers.ubuntu_kernel(60), *drivers.ubuntu_driver(NEW, 55), *drivers.ubuntu_driver(NEWER, 60))
    return node


def server_stack(driver, *more):
    return {"install": [f"nvidia-driver-{driver[:3]}-server", f"nvidia-fabricmanager-{driver[:3]}", *more]}


def test_prebuilt_modules_and_nvlink_follow_the_driver_and_the_kernel_is_pinned_with_them(ubuntu):
    before = ubuntu.state()
    applied = ubuntu.fails(0, NEW, **server_stack(NEW))
    assert "also adds packages linux-modules-nvidia-570-server-6.8.0-55-generic" in applied
    assert "also removes packages nvlink5-550" in applied
    assert "also adds packages nvlink5-570" in applied
    ubuntu.sh("apt-get dist-upgrade -y")
    assert (ubuntu.loaded(), ubuntu.sh("ls /boot")) == (NEW, "vmlinuz-6.8.0-55-generic")
    assert "dkms" not in ubuntu.state()
    ubuntu.run("rollback", "--yes", code=0)
    assert (ubuntu.state(), ubuntu.loaded()) == (before, OLD)


def test_no_reboot_goes_to_a_kernel_without_the_module(ubuntu):
    ubuntu.sh("apt-get install -y linux-generic")
    assert f"offers those of {NEW} for the next kernel, 6.8.0-60-generic" in ubuntu.fails(1, NEW, **server_stack(NEW))
    lacking = "the next kernel, 6.8.0-60-generic, has no NVIDIA module"
    with_dkms = server_stack(NEW, "nvidia-dkms-570-server")
    assert f"it was not rebooted, since {lacking}" in ubuntu.fails(3, NEW, **with_dkms)
    assert (ubuntu.loaded(), ubuntu.boots()) == (OLD, 0)

    (ubuntu.site.root / "inventory/imaging.yaml").unlink()
    ubuntu.site.write(day2="all: {files: {/etc/motd: {content: x, disruption: reboot}}}")
    assert f"a reboot would load no GPU driver: {lacking}" in " ".join(ubuntu.run(*APPLY, code=1).text.split())


@pytest.mark.soak
def test_a_dependency_of_the_driver_that_another_package_has_come_to_need_stays_and_is_listed(apt):
    apt.publish(Package("viewer", "1", ["egl-helper"]))
    apt.declare(NEW).run(*APPLY, code=0)
    apt.sh("apt-get install -y viewer")
    assert "packages egl-helper: 1.1-1, since another package needs it" in apt.run("rollback", "--yes", code=0).text
    assert apt.loaded() == OLD


@pytest.mark.soak
def test_a_kernel_that_day2_installs_is_not_booted_without_the_module(ubuntu):
    ubuntu.site.write(day2="all: {packages: {linux-image-6.8.0-60-generic: {state: present, disruption: reboot}}}")
    assert "not rebooted: a reboot would load no GPU driver" in " ".join(ubuntu.run(*APPLY, code=3).text.split())
    assert (ubuntu.loaded(), ubuntu.sh("ls /boot")) == (OLD, "vmlinuz-6.8.0-55-generic")
