import json

import pytest

from lifecycle.kinds.modules.resource import plain_value
from lifecycle.kinds.probe import probe_program, probe_request
from tests.kinds.declared import complaint_about, document_of
from tests.kinds.kernel import boot, debian_package, give_kernel, reboots, unpack
from tests.on_device import ask

sshd = pytest.mark.sshd


@pytest.fixture
def node(network, site):
    host = give_kernel(network.host())
    site.manage(gpu01=host)
    return host


def declare(site, modules):
    return site.write(day2=f"all: {{modules: {{{modules}}}}}")


@sshd
def test_loading_needs_no_reboot_and_a_hidden_option_of_a_loaded_module_does(node, site):
    declare(site, "loop: loaded, nvidia-peermem: {options: {secret: a b}}").run("apply", "--yes", code=0)
    assert (json.loads(node.read("/run/loaded-with/nvidia_peermem"))["secret"], reboots(node)) == ("a b", 0)
    plan = declare(site, "loop: loaded, nvidia-peermem: {options: {secret: c}}").run("plan", code=2)
    assert "modules nvidia_peermem/secret  (reboot)" in plan.out


@sshd
@pytest.mark.soak
def test_a_hidden_option_differs_until_the_reboot_has_happened(node, site):
    node.sh("modprobe nvidia_peermem; rm /usr/bin/systemd-run; ln -s /bin/false /usr/bin/systemd-run")
    declare(site, "nvidia-peermem: {options: {secret: c}}").run("apply", "--yes", code=5)
    node.write("/etc/modprobe.d/zz-lifecycle-nvidia_peermem.conf", "options nvidia_peermem secret=c\n")
    paths = [path for _, _, path, _ in site.run("drift", "--json").differences()]
    assert ("modules", "nvidia_peermem/secret", "running") in paths


@sshd
@pytest.mark.soak
def test_nvidia_takes_the_place_of_nouveau_in_one_reboot_and_gives_it_back(node, site):
    options = "NVreg_EnableGpuFirmware: 0x1, NVreg_RestrictProfilingToAdminUsers: 0"
    declare(site, f"nouveau: blocked, nvidia: {{options: {{{options}}}}}").run("apply", "--yes", code=0)
    assert (node.sh("ls /sys/module"), reboots(node)) == ("nvidia", 1)
    node.write("/proc/driver/nvidia/params", "EnableGpuFirmware: 1\nRmProfilingAdminOnly: 1\n")
    assert site.run("drift", "--json", code=2).differences() == [
        ("day2", "gpu01", ("modules", "nvidia/NVreg_RestrictProfilingToAdminUsers", "running"), "drift")
    ]
    site.run("rollback", "--yes", code=0)
    assert (node.sh("ls /sys/module; cat /boot/initramfs-config"), reboots(node)) == ("nouveau", 2)


@sshd
@pytest.mark.soak
def test_dropping_brings_back_a_blocked_module_and_a_default_and_leaves_a_used_module(node, site):
    node.write("/etc/modules-load.d/theirs.conf", "nvidia_peermem\n")
    boot(node)
    declare(site, "nouveau: blocked, nvidia_peermem: {options: {verbose: y, secret: c}}").run("apply", "--yes", code=0)
    declare(site, "nouveau: blocked, nvidia: loaded").run("apply", "--yes", code=0)
    assert (node.sh("cat /sys/module/nvidia_peermem/parameters/verbose"), reboots(node)) == ("N", 2)
    declare(site, "nouveau: blocked, nvidia: loaded, loop: loaded").run("apply", "--yes", code=0)
    node.write("/sys/module/nvidia/refcnt", "3\n")
    declare(site, "nouveau: blocked").run("apply", "--yes", code=0)
    assert (node.sh("ls /sys/module").split(), reboots(node)) == (["nvidia", "nvidia_peermem"], 2)
    declare(site, "").run("apply", "--yes", code=0)
    assert node.sh("ls /sys/module").split() == ["nouveau", "nvidia_peermem"]
    site.run("rollback", "--yes", code=0)
    assert (node.sh("ls /sys/module"), reboots(node)) == ("nvidia_peermem", 4)


@sshd
def test_what_cannot_work_is_refused_in_the_plan(node, site):
    node.write("/etc/modprobe.d/zzz.conf", "options nvidia-peermem verbose=0\n")
    node.write("/etc/lifecycle/image.json", "{}")
    node.write("/usr/local/bin/lsinitramfs", "#!/bin/sh\necho usr/lib/modules/1/kernel/nouveau.ko\n")
    node.sh("chmod +x /usr/local/bin/lsinitramfs; touch /boot/initrd.img-$(uname -r)")
    modules = "noveau: blocked, nouveau: blocked, loop: {options: {max_part: 1}}, nvidia: {options: {NVreg_Typo: 1}}"
    said = declare(site, modules + ", nvidia_peermem: {options: {verbose: 1}}").run("plan", code=1).text
    for cause in ("no such module", "with this node's image", "built into", "no option NVreg_Typo", "zzz.conf sets"):
        assert cause in said


@sshd
def test_the_driver_of_a_disk_cannot_be_blocked(node, site):
    node.sh("mount -t tmpfs tmpfs /sys/block; mkdir -p /sys/module/nouveau/drivers/pci:x")
    node.write("/run/devices/pci1/host0/sdx/removable", "0\n")
    node.sh("ln -s /run/devices/pci1/host0/sdx /sys/block; ln -s /run/devices/pci1 /sys/module/nouveau/drivers/pci:x")
    assert "it drives sdx," in declare(site, "nouveau: blocked").run("plan", code=1).text


@sshd
def test_the_probe_reads_the_config_as_modprobe_does(node, request):
    unpack(node, debian_package(request, "kmod"), "./bin/kmod")
    node.write("/lib/modprobe.d/a.conf", "options nvidia-peermem masked=1\n")
    node.write("/etc/modprobe.d/a.conf", '# options nvidia_peermem no=1\noptions nvidia-peermem a=1 \\\n b="x y" c=1\n')
    node.write("/lib/modprobe.d/b.conf", "options\tnvidia_peermem a=2\n")
    node.write("/etc/modprobe.d/c.conf.bak", "options nvidia_peermem a=3\n")
    node.write("/run/kernel/cmdline", "ro nvidia-peermem.c=4\n")
    node.sh("mkdir /run/lifecycle-modules; ln -s /bin/kmod /run/modprobe")
    node.sh("/run/modprobe --showconfig | grep '^options nvidia_peermem ' > /run/lifecycle-modules/nvidia_peermem")
    request = probe_request({"modules": {"nvidia_peermem": 0}})
    reading = ask(probe_program(["modules"]), request, python="python3", host=node)["kinds"]["modules"][
        "nvidia_peermem"
    ]
    assert reading["configured"] == reading["given"] == {"a": "2", "b": "x y", "c": "4"}


@pytest.mark.parametrize(
    ("written", "shown"), [("1", "Y"), ("off", "N"), ("0x10", "16"), ("0660", "432"), ("y,0", "1,0")]
)
def test_a_value_equals_the_kernels_spelling_of_it(written, shown):
    assert plain_value(written) == plain_value(shown) != plain_value("7")


def test_a_node_overrides_one_option_under_either_spelling(tmp_path):
    day2 = "all: {modules: {a-b: {options: {c-d: 1, e: 2}}}}\ngpu01: {modules: {a_b: {options: {c_d: 3}}}}"
    document = document_of(tmp_path, day2)
    assert [document["modules", key].fields["running"] for key in ("a_b/c_d", "a_b/e")] == ["3", "2"]


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("../x: loaded", "module's name"),
        ('x: {options: {a: "1\\ninstall x y"}}', "option's value"),
        ("x: on", "blocked"),
    ],
)
def test_bad_input_is_named(tmp_path, declared, cause):
    assert cause in complaint_about(tmp_path, f"all: {{modules: {{{declared}}}}}")
