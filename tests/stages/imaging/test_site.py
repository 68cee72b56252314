"""What `validate` makes of imaging.yaml."""

import subprocess

import pytest

from tests.hosts import make_key
from tests.site.offline import OfflineSite

SITE = """
name: pod
nodes:
  gpu[01-02]:
    address: 192.0.2.[11-12]
    groups: [gpu]
    bmc: {url: "https://192.0.2.[21-22]", user: admin, password: "env:P"}
"""
DIGEST, OTHER = "ab" * 32, "cd" * 32
ROOT = ("image", "root")


@pytest.fixture
def site(tmp_path):
    return OfflineSite(tmp_path).write(site=SITE)


def with_image(site, extra="", rest="disk: /dev/sda", sha256=DIGEST):
    return site.write(
        imaging=f"images:\n  v1: {{url: 'http://h/v1.ext4.zst', sha256: '{sha256}', {extra}}}\n"
        f"nodes: {{all: v1}}\ndeploy: {{host_key: 'file:key.pub'}}\n{rest}\n"
    )


@pytest.mark.parametrize(
    ("versions", "gpu", "error"),
    [
        ("driver: 570.124.06, cuda: 12.8, fabric_manager: 570.124.06", "NVIDIA B200", None),
        ("driver: 535.104.05, cuda: 12.9", "NVIDIA H100 80GB HBM3", None),
        ("driver: 525.60.13, cuda: 12.0", "NVIDIA A100-SXM4-40GB", None),
        ("driver: 525.105.17, cuda: 12.0", "Some future GPU", None),
        ("driver: 450.80.02", "NVIDIA A100 80GB PCIe", None),
        ("driver: 525.60.11, cuda: 12.0", "A100", "CUDA 12.0 needs driver 525.60.13 or later"),
        ("driver: 575.57.08, cuda: 13.0.1", "A100", "CUDA 13.0.1 needs driver 580.65.06"),
        ("driver: 550.90, cuda: 14.0", "A100", "CUDA 14.0 needs driver 580.65.06"),
        ("driver: 550.90.07", "NVIDIA B200", "too old for the NVIDIA B200 in gpu[01-02]"),
        ("driver: 470.256.02", "NVIDIA H100 NVL", "branch 520 or later"),
        ("driver: 530.41.03, fabric_manager: 530.30.02", "A100", "530.30.02 refuses to start on driver 530.41.03"),
        ("fabric_manager: 530.30.02", "A100", "without a driver"),
        ("driver: 570", "A100", "in full"),
    ],
)
def test_versions_that_cannot_work_together_are_refused(site, versions, gpu, error):
    with_image(site, versions).write(hardware=f"profiles: {{p: {{nodes: gpu, gpu_model: {gpu}}}}}")
    site.expect(*([("imaging.yaml:2", error)] if error else []))


@pytest.mark.parametrize(
    ("rest", "error"),
    [
        ("", "nothing says which disk of gpu[01-02]"),
        ("disks: {gpu01: {serial: 0012}}", "nothing says which disk of gpu02"),
        ("disk: {}", "no hint says"),
        ("disk: {min_gib: 9, max_gib: 3}", "`min_gib` is above"),
        ("disk: sda", "is not a disk"),
        ("disk: /dev/sda\nserve: 0.0.0.0", "not the address of one interface"),
        ("disk: /dev/sda\nserve: {address: '::'}", "not the address of one interface"),
        ("disk: /dev/sda\nserve: head", "not an IP address"),
    ],
)
def test_a_gap_is_named(site, rest, error):
    (found,) = with_image(site, rest=rest).errors()
    assert error in found


def test_a_file_needs_an_address_to_be_served_on(site):
    with_image(site).edit("imaging", "url: 'http://h/", "file: '").expect(("imaging.yaml:2", "Add `serve`"))


def test_hints_for_a_node_beat_those_for_all_and_a_serial_keeps_its_zeros(site):
    desired = with_image(site, rest="disk: {max_gib: 500}\ndisks: {gpu02: {serial: 0012}}").desired()["imaging"]
    assert [desired[node][ROOT].payload["disk"] for node in desired] == [{"max_gib": 500}, {"serial": "0012"}]


def signed(site, checksums=f"{DIGEST}  v1.ext4\n"):
    (site.root / "sums").write_bytes(checksums.encode() if isinstance(checksums, str) else checksums)
    return with_image(site, "signature: sums.sig", "disk: /dev/sda\nsigned_by: signer.pub", "file:sums")


def sign_with_ssh(site, key="signer", namespace="lifecycle-image"):
    argv = ["ssh-keygen", "-q", "-Y", "sign", "-n", namespace, "-f", make_key(site.root / key), site.root / "sums"]
    subprocess.run(argv, check=True)


@pytest.mark.parametrize(
    "checksums",
    [
        f"{DIGEST.upper()}\r\n".encode("utf-16"),
        f"\ufeff{DIGEST}  any name\r\n",
        f"{OTHER} *v1.ext4.zst\n{DIGEST} *out/v1.ext4\n{OTHER}  old-v1.ext4\n",
        f"SHA256 (v1.ext4) = {DIGEST}\nSHA256 (v2.ext4) = {OTHER}\n",
    ],
)
def test_the_digest_comes_from_a_signed_checksum_file_in_any_usual_form(site, checksums):
    sign_with_ssh(signed(site, checksums))
    assert site.desired()["imaging"]["gpu01"][ROOT].fields["digest"] == f"sha256:{DIGEST}"


@pytest.mark.parametrize("wrong", ["digest", "key", "namespace", "signature"])
def test_a_signature_that_does_not_hold_is_refused(site, wrong):
    signed(site)
    sign_with_ssh(site, "other" if wrong == "key" else "signer", "git" if wrong == "namespace" else "file")
    if wrong == "key":
        make_key(site.root / "signer")
    elif wrong != "namespace":
        (site.root / ("sums" if wrong == "digest" else "sums.sig")).write_text(OTHER)
    site.expect(("imaging.yaml:2", "sums.sig is not a signature of sums by signer.pub"))


def test_with_a_key_every_image_needs_a_signature(site):
    with_image(site, rest="disk: /dev/sda\nsigned_by: signer.pub").expect(("imaging.yaml:2", "has no `signature`"))


@pytest.mark.parametrize("armour", [[], ["--armor"]])
def test_openpgp_signatures_are_verified(site, tmp_path_factory, armour):
    home = tmp_path_factory.mktemp("g")

    def gpg(*arguments):
        argv = ["gpg", "--homedir", home, "--batch", "--passphrase", "", *armour, *arguments]
        subprocess.run(argv, check=True, capture_output=True, cwd=site.root)

    signed(site)
    try:
        gpg("--quick-generate-key", "images", "ed25519")
        gpg("--output", "signer.pub", "--export")
        gpg("--output", "sums.sig", "--detach-sign", "sums")
    finally:
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)
    site.expect()
    (site.root / "sums").write_text(OTHER)
    site.expect(("imaging.yaml:2", "is not a signature"))


@pytest.mark.parametrize("names", ["all", "gpu", "gpu[01-03]", "gpu[2-1]"])
def test_consent_to_wipe_has_to_name_the_nodes(site, names):
    (site.root / "key.pub").write_text(make_key(site.root / "k").with_suffix(".pub").read_text())
    assert "error: --wipe: " in with_image(site).run("apply", "--yes", "--wipe", names, code=1).err
