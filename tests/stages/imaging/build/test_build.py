"""All of a build but the installation itself, which `make test-qemu` covers."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from lifecycle.errors import LifecycleError
from lifecycle.site.diagnostics import SiteError
from lifecycle.stages.imaging.build import builder, manifest, tree
from lifecycle.stages.imaging.build.builder import Builder
from lifecycle.stages.imaging.build.contents import Command, File, deploy_contents, root_contents
from lifecycle.stages.imaging.build.recipe import read_recipe
from tests.commands import SiteFolder

EXAMPLE = Path(__file__).parents[4] / "examples/images/gpu-v1.yaml"
RECIPE = {
    "name": "v1",
    "distribution": "debian",
    "release": "bookworm",
    "mirror": "http://mirror.example/u",
    "updates": False,
    "login": {"authorized_key": "key.pub"},
}
SITE = "{name: s, nodes: {n1: {address: 192.0.2.1, bmc: {url: 'https://192.0.2.2', user: a, password: 'env:P'}}}}"
DRIVER = {"nvidia-kernel-dkms": "570.124.06-1"}


@pytest.fixture
def recipe(tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)

    def write(**more):
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(RECIPE | more))
        return tmp_path / "recipe.yaml"

    return write


@pytest.fixture
def installed(monkeypatch):
    """The packages of a tiny system that stands in for mmdebstrap's."""
    packages = {"bash": "5.2-1"}

    def install(contents, folder, purpose):
        status = "Package: {}\nStatus: install ok installed\nMaintainer: m\nArchitecture: all\nVersion: {}\n\n"
        files = {f"usr/bin/{name}": "" for name in tree._NEEDED} | {
            tree.boot_loader(): "loader",
            "boot/vmlinuz-6.1.0-9-amd64": "old",
            "boot/vmlinuz-6.1.0-10-amd64": "new",
            "usr/lib/os-release": 'ID=debian\nVERSION_ID="12"\n',
            "var/lib/dpkg/status": "".join(status.format(*package) for package in packages.items()),
        }
        for name, text in files.items():
            (folder / "root" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "root" / name).write_text(text)
        return folder / "root"

    monkeypatch.setattr(tree, "install", install)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return packages


def build(path, only=None, force=False):
    return Builder(read_recipe(path), path.parent, path.parent / "images", lambda _: None).build(only, force=force)


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_what_a_build_prints_is_a_valid_and_signed_entry(recipe, installed, tmp_path):
    installed |= DRIVER
    built = build(recipe(signing_key="key"))
    image = built.entry["images"]["v1"]
    assert (image["os"], image["kernel"], image["driver"]) == ("debian 12", "6.1.0-10-amd64", "570.124.06")
    assert "has no module for kernel 6.1.0-10-amd64" in built.warnings[0]
    assert (tmp_path / "images/v1.manifest").read_text() == "bash\t5.2-1\nnvidia-kernel-dkms\t570.124.06-1\n"
    check = "zstd -qd v1.ext4.zst && sha256sum -c v1.sha256 && /usr/sbin/e2fsck -fn v1.ext4"
    subprocess.run(check, shell=True, cwd=tmp_path / "images", check=True, capture_output=True)

    rest = {"nodes": {"all": "v1"}, "disk": {"min_gib": 1}, "serve": "192.0.2.9", "signed_by": "key.pub"}
    site = SiteFolder(tmp_path).write(site=SITE, imaging=json.dumps(built.entry | rest))
    site.run("validate", code=0)
    (tmp_path / "images/v1.sha256").write_text("0" * 64)
    assert "is not a signature of" in site.run("validate", code=1).err


def test_the_iso_is_a_cd_and_a_disk_with_one_boot_partition(recipe, installed, tmp_path):
    build(recipe(kernel_args=["console=ttyS0"]), "deploy")
    iso = tmp_path / "images/deploy.iso"
    table = json.loads(subprocess.check_output(["/usr/sbin/sfdisk", "--json", iso]))["partitiontable"]
    (start,) = (partition["start"] for partition in table["partitions"] if partition["type"].startswith("C12A7328"))
    as_cd = subprocess.check_output(["xorriso", "-indev", iso, "-report_el_torito"], text=True, stderr=subprocess.PIPE)
    (line,) = (row.split() for row in as_cd.splitlines() if row.startswith("El Torito boot img"))
    assert ("UEFI" in line, int(line[-1]) * 4) == (True, start)
    read = ("mtype", "-i", f"{iso}@@{start * 512}")
    assert subprocess.check_output([*read, "::/linux"]) == b"new"
    assert subprocess.check_output([*read, "::/loader/entries/deploy.conf"]).endswith(b" console=ttyS0\n")
    assert iso.stat().st_mode & 0o077 == 0


def test_earlier_files_are_kept_unless_forced_and_the_deploy_key_always(recipe, installed, tmp_path):
    build(recipe(signing_key="key"))
    before = contents_of(tmp_path / "images")
    with pytest.raises(LifecycleError, match=r"already has v1\.ext4\.zst.*--force"):
        build(recipe())
    installed |= DRIVER | {"nvidia-fabricmanager-570": "570.86.15-1"}
    with pytest.raises(LifecycleError, match=r"Fabric Manager 570\.86\.15 refuses"):
        build(recipe(), force=True)
    assert contents_of(tmp_path / "images") == before

    del installed["nvidia-fabricmanager-570"]
    build(recipe(), force=True)
    build(recipe(), "deploy", force=True)
    after = contents_of(tmp_path / "images")
    assert before.keys() - after.keys() == {"v1.sha256.sig"}
    assert after["v1.sha256"] != before["v1.sha256"]
    assert after["deploy_host_key.pub"] == before["deploy_host_key.pub"]


@pytest.mark.parametrize(
    ("more", "told"),
    [
        ({"distribution": "fedora"}, "debian"),
        ({"name": "deploy"}, "the deploy image's files have that name"),
        ({"name": "../up"}, "not a valid name"),
        ({"pakages": ["vim"]}, "packages"),
        ({"packages": ["vim; reboot"]}, "is not a package"),
        ({"kernel_args": ["root=/dev/sda"]}, "the boot entry says where the root"),
        ({"mirror": "http://me:secret@mirror.example/debian"}, "no login"),
        ({"files": {"/etc/machine-id": {"content": "x"}}}, "each node gets its own"),
        ({"files": {"/etc/motd": {"source": "gone"}}}, "cannot read gone"),
        ({"files": {"/etc/motd": {"mode": "0600"}}}, "either `content` or `source`"),
        ({"login": {"authorized_key": "key"}}, "key is not an SSH public key"),
        ({"login": {}}, "nobody could log in"),
        ({"signing_key": "recipe.yaml"}, "cannot sign with recipe.yaml"),
        ({"repositories": {"r": {"url": "http://mirror.example", "key": "key.pub"}}}, "not an OpenPGP public key"),
    ],
)
def test_a_bad_recipe_is_refused_before_anything_is_made(recipe, installed, tmp_path, more, told):
    with pytest.raises(SiteError) as refusal:
        build(recipe(**more))
    assert told in str(refusal.value)
    assert "recipe.yaml:" in str(refusal.value)
    assert not (tmp_path / "images").exists()


def test_the_command_names_a_recipe_that_is_missing(tmp_path):
    ran = SiteFolder(tmp_path).run("image", "build", tmp_path / "gone.yaml", "--json", code=1)
    assert "gone.yaml" in ran.json["error"]
    assert "Warning" not in ran.err


def test_missing_tools_and_rights_are_named(recipe, installed, tmp_path, monkeypatch):
    path = recipe()
    monkeypatch.setattr(builder, "search_path", lambda: str(tmp_path))
    with pytest.raises(LifecycleError, match=r"apt-get install e2fsprogs mmdebstrap zstd$"):
        build(path, "root")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    with pytest.raises(LifecycleError, match="needs root"):
        build(path)


def test_an_image_without_what_imaging_runs_is_refused(installed, tmp_path):
    root = tree.install(None, tmp_path, "")
    (root / "usr/bin/mcopy").unlink()
    with pytest.raises(LifecycleError, match="lacks mcopy"):
        tree.check(root)


@pytest.mark.parametrize(
    ("packages", "versions"),
    [
        ({"nvidia-dkms-570-server": "570.86.15-0ubuntu1", "nvidia-dkms-535": "535.1-1"}, {"driver": "570.86.15"}),
        ({"nvidia-open": "3:570.124.06-1", "cuda-toolkit-12-8": "12.8.1-1"}, {"driver": "570.124.06", "cuda": "12.8"}),
        ({"nvidia-kernel-common": "20220217+3", "rdma-core": "44.0-2"}, {"rdma": "rdma-core 44.0-2"}),
    ],
)
def test_versions_come_from_what_was_installed(packages, versions):
    assert manifest.gpu_stack(packages).model_dump(exclude_none=True) == versions


def test_ubuntu_gets_its_own_archive_and_kernel(recipe, tmp_path):
    (tmp_path / "archive.gpg").write_bytes(b"\x99key")
    path = recipe(distribution="ubuntu", release="noble", keyring="archive.gpg", updates=True)
    contents = root_contents(read_recipe(path))
    assert "linux-image-generic" in contents.packages
    assert "URIs: http://mirror.example/u\nSuites: noble-security\nComponents: main restricted" in contents.sources


def test_the_example_keeps_its_driver_and_files_out_of_the_deploy_image(recipe, tmp_path):
    (tmp_path / "keys").mkdir()
    shutil.copy(tmp_path / "key.pub", tmp_path / "keys/id_ed25519.pub")
    ingredients = read_recipe(Path(shutil.copy(EXAMPLE, tmp_path)))
    root, deploy = root_contents(ingredients), deploy_contents(ingredients, tmp_path / "key")
    assert "nvidia-kernel-dkms" in set(root.packages) - set(deploy.packages)
    assert File("/etc/kernel/cmdline", b"console=tty0 console=ttyS0,115200 iommu=pt\n") in root.steps
    assert not [step for step in root.steps if not isinstance(step, Command) and "ssh" in step.path]
