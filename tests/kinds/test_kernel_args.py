import subprocess

import pytest

from lifecycle.node.boot.fallback import fallback_config
from lifecycle.node.boot.trial import (
    FALLBACK_FILE,
    FALLBACK_HEADING,
    FELL_BACK,
)
from tests.kinds.declared import complaint_about, document_of
from tests.kinds.kernel import give_grub, give_kernel, reboots

sshd = pytest.mark.sshd


@pytest.fixture
def node(network, site):
    host = give_kernel(network.host())
    site.manage(gpu01=host)
    return host


@pytest.fixture
def grub_node(node, request):
    return give_grub(node, request)


def declare(site, arguments):
    return site.write(day2=f"all: {{kernel_args: {{{arguments}}}}}")


@sshd
def test_grub_replaces_repeats_quotes_and_removes_and_a_rollback_is_exact(grub_node, site):
    look = "cat /proc/cmdline /boot/grub/grub.cfg /etc/default/grub; find /etc/default -name 'zz-*'; ls /boot/grub"
    before = grub_node.sh(look)
    arguments = 'iommu: pt, quiet: absent, console: [tty0, "ttyS0,115200"], intel_iommu: on, cloud-init: a b;c, nosmt: '
    declare(site, arguments).run("apply", "--yes", code=0)
    assert grub_node.sh("cat /proc/cmdline").partition(" ro ")[2] == (
        '"dyndbg=file a.c quiet +p" "cloud-init=a b;c" console=tty0 console=ttyS0,115200 intel_iommu=on iommu=pt nosmt'
    )
    assert "iommu=pt" not in grub_node.sh("grep single /boot/grub/grub.cfg")
    site.run("rollback", "--yes", code=0)
    assert (grub_node.sh(look), reboots(grub_node)) == (before, 2)


@sshd
@pytest.mark.soak
def test_only_the_running_kernel_needs_a_reboot_and_a_drop_follows_the_distribution(grub_node, site):
    declare(site, "iommu: off").run("apply", "--yes", code=0)
    site.run("verify", code=0)
    grub_node.sh("sed -i s/iommu=off/iommu=on/ /etc/default/grub.d/zz-*")
    assert site.run("drift", "--json", code=2).differences() == [
        ("day2", "gpu01", ("kernel_args", "iommu", "at_boot"), "drift")
    ]
    site.run("apply", "--yes", "--overwrite-drift", code=0)
    assert reboots(grub_node) == 0
    declare(site, "iommu: pt").run("apply", "--yes", code=0)
    grub_node.sh("sed -i 's/ iommu=off/ iommu=soft/' /etc/default/grub")
    declare(site, "").run("apply", "--yes", code=0)
    assert " iommu=soft " in grub_node.sh("cat /proc/cmdline")


@sshd
def test_an_argument_that_does_not_boot_is_tried_once_and_rolled_back(grub_node, site):
    look = "cat /proc/cmdline /boot/grub/grub.cfg; ls /boot/grub"
    before = grub_node.sh(look)
    assert "fell back to its earlier arguments" in declare(site, "crash: present").run("apply", "--yes", code=3).text
    assert grub_node.sh(look) == before


@sshd
@pytest.mark.soak
def test_a_trial_that_nobody_confirmed_is_drift(grub_node, site):
    declare(site, "iommu: off").run("apply", "--yes", code=0)
    grub_node.write(FALLBACK_FILE, FALLBACK_HEADING)
    assert "iommu=off (on trial)" in site.run("drift", code=2).out
    site.run("apply", "--yes", "--overwrite-drift", code=0)
    assert (grub_node.exists(FALLBACK_FILE), reboots(grub_node)) == (False, 0)


@sshd
def test_a_rollback_overwrites_no_later_work_on_the_boot_loader(network, site, request):
    drop_in = "/etc/default/grub.d/zz-lifecycle-iommu.cfg"
    edits = {
        "added": f"echo GRUB_TIMEOUT=30 >> {drop_in}",
        "value": f"sed -i s/iommu=pt/iommu=soft/ {drop_in}",
        "menu": "sed -i 's/ iommu=pt/& mem=1G/' /boot/grub/grub.cfg",
        "entry": "grubby --update-kernel /boot/vmlinuz-1 --args iommu=force",
    }
    nodes = {name: give_kernel(network.host()) for name in edits}
    for name in ("added", "value", "menu"):
        give_grub(nodes[name], request)
    site.manage(**nodes).write(rollout="waves: [100%]")
    declare(site, "iommu: {value: pt, trial_boot: false}").run("apply", "--yes", code=0)
    for name, edit in edits.items():
        nodes[name].sh(edit)
    lines = site.run("rollback", "--yes", code=1).text.splitlines()
    refused = " ".join(line.partition(":")[0] for line in lines if "changed after run 1" in line)
    assert [name for name in edits if name not in refused] == []
    assert f"{drop_in} is edited" in site.run("drift", "--limit", "added", code=2).out


def test_the_fallback_is_the_running_kernel_with_the_running_arguments():
    menu = (
        "menuentry 'New' {\n\tlinux\t/new bad\n\tinitrd /new.img\n}\nsubmenu 'More' {\n"
        "\tmenuentry 'Old' {\n\t\tsavedefault\n\t\tlinux\t/old bad\n\t\tinitrd /old.img\n\t}\n}\n"
    )
    config = fallback_config(menu, f'BOOT_IMAGE=/old {FELL_BACK} ro "a=b $c;d"\n')
    assert f"{{\n\t\tlinux\t/old {FELL_BACK} ro 'a=b $c;d'\n\t\tinitrd /old.img\n}}" in config
    assert f"linux\t/new {FELL_BACK} ro\n" in fallback_config(menu, "BOOT_IMAGE=/removed ro")


@sshd
def test_without_a_trial_boot_only_a_change_that_says_so_is_made(grub_node, site):
    grub_node.write(FALLBACK_FILE, "# Theirs.\n")
    assert "custom.cfg is in use" in declare(site, "iommu: pt").run("plan", code=1).text
    grub_node.sh(f"rm {FALLBACK_FILE}; sed -i 's/ in / in *=abstraction*) echo lvm;; /' /usr/sbin/grub-probe")
    assert "cannot count a try on lvm" in site.run("plan", code=1).text
    declare(site, "iommu: {value: pt, trial_boot: false}").run("plan", code=2)


@sshd
def test_an_edit_that_waits_for_update_grub_is_not_carried_along(grub_node, site):
    grub_node.write("/etc/default/grub.d/theirs.cfg", 'GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX mem=1G"\n')
    assert "disagree on mem" in declare(site, "iommu: pt").run("plan", code=1).text


@sshd
@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("mkdir -p /etc/lifecycle; echo {} > /etc/lifecycle/image.json", "imaging writes"),
        ("echo 'initrd=/initrd ro' > /run/kernel/cmdline", "not started by a boot loader that we know"),
        ("mount -o remount,ro /boot", "/boot is mounted read-only"),
        ("true", "grubby does not keep"),
        ("true", "grubby changes every entry for good"),
    ],
)
def test_what_cannot_be_done_safely_is_refused_in_the_plan(node, site, setting, cause):
    node.sh(setting)
    assert cause in declare(site, "iommu: {value: a b, trial_boot: false}, nosmt: present").run("plan", code=1).text


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("a.b a.b a.b=1 aXb a.bc=2 x=a.b", "aXb a.bc=2 x=a.b"),
        ('a.b="1 2" "a.b=3 4" c="5 a.b 6"\n\ta.b', 'c="5 a.b 6"'),
    ],
)
def test_the_drop_in_removes_only_its_argument(tmp_path, line, left):
    drop_in = document_of(tmp_path, "all: {kernel_args: {a.b: absent}}")["kernel_args", "a.b"].payload["drop_in"]
    script = f'GRUB_CMDLINE_LINUX="$1"\n{drop_in}\necho $GRUB_CMDLINE_LINUX'
    assert subprocess.check_output(["sh", "-ec", script, "sh", line], text=True).strip() == left


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        *((f"{name}: x", "finds and starts its system") for name in ("root", "init", "rd.lvm.lv", "BOOT-IMAGE")),
        ("iommu=pt: present", "argument's name"),
        ("a: $(date)", "argument's value"),
        ('a: "b\\nc"', "argument's value"),
        ("a: [absent, b]", "excludes other values"),
        ("a-b: 1, a_b: 2", "also declared"),
    ],
)
def test_bad_input_is_named(tmp_path, declared, cause):
    assert cause in complaint_about(tmp_path, f"all: {{kernel_args: {{{declared}}}}}")
