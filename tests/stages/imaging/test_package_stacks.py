"""What `validate` makes of stacks of packages, and which of a node's packages belong to one."""

import pytest

from lifecycle.node.gpu_stack.stack import is_member, is_stray
from lifecycle.node.packages import database, dnf
from lifecycle.node.packages.builds import Build
from lifecycle.stages.imaging.packages.document import STACK
from lifecycle.stages.imaging.slots.document import ROOT
from tests.site.offline import OfflineSite

SITE = "name: pod\nnodes:\n  gpu[01-02]: {address: '192.0.2.[11-12]'}\n"
R570 = "driver: 570.124.06, fabric_manager: 570.124.06, peer_memory: true, install: [nvidia-open-570, gdrdrv=2.4]"


@pytest.fixture
def site(tmp_path):
    return OfflineSite(tmp_path).write(site=SITE)


@pytest.fixture
def mixed(tmp_path):
    """gpu01 has packages, and the other nodes an image."""
    site = OfflineSite(tmp_path).with_all_stages().edit("imaging", "all: node-v1", "all: node-v1\n  gpu01: r570")
    return site.edit("imaging", "images:", f"packages:\n  r570: {{{R570}}}\nimages:")


def with_stack(site, stack=R570, chosen="r570"):
    return site.write(imaging=f"packages:\n  r570: {{{stack}}}\nnodes: {{all: {chosen}}}\n")


def test_packages_need_no_deploy_image_disk_or_bmc(site):
    assert [list(document) for document in with_stack(site).desired()["imaging"].values()] == [[STACK], [STACK]]


@pytest.mark.parametrize(
    ("stack", "error"),
    [
        ("install: nvidia-open", "driver"),
        ("driver: 570.124.06, install: []", "names no package"),
        ("driver: 570.124.06, install: [a, a=1]", "names a twice"),
        ("driver: 570.124.06, install: ['--force']", "is not a package"),
        ("driver: 570.124.06, install: [nvidia-open-]", "is not a package"),
        ("driver: 570.124.06, install: a, fabric_manager: 570.86.15", "refuses to start on driver 570.124.06"),
        ("driver: 570.124.06, install: a, cuda: 13.0", "needs driver 580.65.06"),
    ],
)
def test_a_stack_that_cannot_work_is_refused(site, stack, error):
    with_stack(site, stack).expect(("imaging.yaml:2", error))


def test_a_misspelt_choice_gets_a_suggestion(site):
    with_stack(site, chosen="r57").expect(("imaging.yaml:3", "Did you mean 'r570'?"))


def test_a_site_can_mix_both_modes_but_not_their_names(mixed):
    desired = mixed.desired()["imaging"]
    assert (STACK in desired["gpu01"], ROOT in desired["gpu01"], ROOT in desired["gpu02"]) == (True, False, True)
    (error,) = mixed.edit("imaging", "  r570: {", "  node-v1: {").edit("imaging", "  gpu01: r570", "").errors()
    assert "also the name of an image" in error


@pytest.mark.parametrize(
    "entry",
    [
        "packages: {nvidia-open-570: present}",
        "packages: {gdrdrv: absent}",
        "packages: {libnvidia-compute-550: present}",
        "packages: {nvidia-fabric-manager: 550.90.07}",
        "packages: {linux-modules-nvidia-550-server-generic: present}",
        "files: {/etc/dnf/dnf.conf: {content: x}}",
        "services: {nvidia-fabricmanager.service: stopped}",
        "modules: {nvidia_peermem: loaded}",
    ],
)
def test_day2_may_not_touch_the_stack_or_its_pins(mixed, entry):
    errors = mixed.write(day2=f"gpu01:\n  {entry}\n").errors()
    assert errors
    assert all("imaging.yaml" in error and "day2.yaml:2" in error for error in errors)


@pytest.mark.parametrize("entry", ["packages: {linux-image-amd64: present}", "files: {/etc/machine-id: {content: x}}"])
def test_what_an_image_reserves_binds_only_nodes_with_an_image(mixed, entry):
    mixed.write(day2=f"gpu01:\n  {entry}\n").expect()
    mixed.write(day2=f"gpu:\n  {entry}\n").expect(("day2.yaml:2", "reserves"))


def test_the_container_toolkit_and_cuda_are_left_to_day2(mixed):
    names = ("libnvidia-container1", "libnvidia-container-tools", "nvidia-container-toolkit", "cuda-toolkit-12-8")
    mixed.write(day2=f"gpu01: {{packages: {dict.fromkeys(names, 'present')}}}").expect()


@pytest.mark.parametrize(
    ("name", "version", "role"),
    [
        ("nvidia-driver-570-server-open", "570.124.06-0ubuntu0.22.04.1", "in step"),
        ("libnvidia-cfg1-570", "570.124.6-0ubuntu1", "in step"),
        ("nvidia-driver-cuda-libs", "3:570.124.06-1.el9", "in step"),
        ("libcuda1", "535.216.01-1~deb12u1", "stray"),
        ("libnvidia-nscq-550", "550.90.07-1", "stray"),
        ("kmod-nvidia-550.90.07-5.14.0-427.22.1", "3:550.90.07-3.el9", "stray"),
        ("nvidia-fabricmanager", "570.124.061-1", "stray"),
        ("nvidia-settings", "510.47.03-0ubuntu1", "in step"),
        ("nvidia-egl-common", "535.309.01-0+deb12u1", "in step"),
        ("nvidia-kernel-common", "20220217+3~deb12u1", "no member"),
        ("libnvidia-egl-wayland1", "1:1.1.9-1.1", "no member"),
        ("libnvidia-container1", "1.17.4-1", "no member"),
        ("gdrdrv", "1:2.4-1", "in step"),
        ("gdrdrv", "2.4.1-1", "stray"),
    ],
)
def test_which_packages_follow_the_driver(name, version, role):
    build, stack = Build(name, version, "amd64"), {"driver": "570.124.06", "install": {"gdrdrv": "2.4"}}
    assert (is_member(build, stack), is_stray(build, stack)) == (role != "no member", role == "stray")


@pytest.mark.parametrize(
    ("before", "pinned"),
    [
        ("[main]\na=1\n", "[main]\nexcludepkgs=lib,nv\na=1\n"),
        ("[main]\nexcludepkgs = k*\n  nv-x\na=1\n", "[main]\nexcludepkgs = k*\n  nv-x,lib,nv\na=1\n"),
        ("[main]\nexclude=n*\n[r]\nexcludepkgs=lib\n", "[main]\nexcludepkgs=lib\nexclude=n*\n[r]\nexcludepkgs=lib\n"),
    ],
)
def test_pins_leave_the_rest_of_dnfs_settings_as_it_is(tmp_path, monkeypatch, before, pinned):
    settings, builds = tmp_path / "dnf.conf", [Build("nv", "1-1", "noarch"), Build("lib", "1-1", "noarch")]
    settings.write_text(before)
    monkeypatch.setattr(dnf, "DNF_SETTINGS", str(settings))
    monkeypatch.setattr(database, "output_of", lambda _: "")
    dnf.Rpm().pin(builds, [])
    assert settings.read_text() == pinned
    dnf.Rpm().pin([], builds)
    assert settings.read_text() == before
