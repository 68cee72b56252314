"""`doctor --bundle`, with secrets planted wherever a user may have one."""

import logging
import tarfile

import pytest

from lifecycle import api
from lifecycle.doctor.scrubbing import scrub_yaml
from tests.api.conftest import cluster  # noqa: F401
from tests.commands import SiteFolder


def files_in(path):
    with tarfile.open(path) as archive:
        return {member.name.partition("/")[2]: archive.extractfile(member).read().decode() for member in archive}


@pytest.mark.parametrize(
    "text",
    [
        "a: b  # the password is PLANTED",
        "files: {/etc/x: {content: PLANTED}}",
        "files:\n  /etc/x:\n    content: | # PLANTED\n      PLANTED\n      PLANTED\n    mode: '0600'\n",
        "bmc: {password: PLANTED}",
        "bmc: {password:PLANTED}",
        "bmc:\n  password:PLANTED",
        "bmc: {password: 'cmd:echo PLANTED'}",
        "url: https://me:PLANTED@example.org/repo",
        "url: https://example.org/hooks/PLANTED?t=PLANTED",
        "url: postgresql://me:PLAN/TED@PLANTED@db/x",
        "a: &shared PLANTED\nb: {token: *shared}",
        "a: &shared {x: PLANTED}\nb: {vars: {<<: *shared}}",
        "extra:\n  - snmp-server community PLANTED ro",
        "users: {ann: {password_hash: $6$PLANTED}}",
        "a: !vault |\n  PLANTED",
        "a: [b\npassword: 'PLANTED",
        "PLANTED",
    ],
)
def test_a_secret_in_a_site_file_is_removed(text):
    assert "PLAN" not in scrub_yaml(text)


def test_names_references_and_line_numbers_stay():
    text = "nodes:\n  gpu[1-4]: {address: 10.0.0.1}  # rack 1\nx: |\n  a b\n  c\nbmc: {password: 'env:BMC'}\n"
    assert scrub_yaml(text).splitlines() == [
        *("nodes:", "  gpu[1-4]: {address: 10.0.0.1}", 'x: "(removed)"', "", ""),
        "bmc: {password: 'env:BMC'}",
    ]


def test_a_bundle_has_the_runs_and_their_logs_and_no_secret(cluster, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("STATE_KEY", "PLANTED-key")
    monkeypatch.setenv("HOME", str(tmp_path))
    nodes = {name: {"address": "127.0.0.1", "shares_address": True} for name in cluster.nodes}
    cluster.declare(site={"name": "x", "state": {"key": "env:STATE_KEY"}, "ssh": {"port": 1}, "nodes": nodes})
    cluster.declare(passwords={"bmc": "PLANTED"})
    said = (
        "PLANTED-key, http://me:PLANTED@mirror/a?sig=PLANTED -----BEGIN EC PRIVATE KEY-----\nPLANTED\n-----END EC-----"
    )
    cluster.when("apply", "n1", lambda: logging.getLogger("lifecycle.device").debug("it said %s", said))
    site = api.open_site(cluster.root, catalog=cluster.catalog())
    site.apply(message="from https://me:PLANTED@git/x")

    bundle = site.write_bundle(tmp_path / "bundle.tar.gz")
    files = files_in(bundle.file)
    assert files.keys() == bundle.contents.keys() >= {"doctor.txt", "runs/1.json", "site/inventory/site.yaml"}
    assert "it said (secret), http://(removed)@mirror/a?sig=(removed) (removed)" in files["runs/1.log"]
    assert all(name in files["versions.txt"] for name in ("Python 3.", "ansible: 2.", "lifecycle.stages day2", "sushy"))
    assert "inventory/passwords.yaml" in files["left-out.txt"]
    assert [name for name, text in files.items() if "PLANTED" in text] == []
    assert bundle.file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(api.LifecycleError, match="must be a new file"):
        site.write_bundle(bundle.file)


def test_a_bundle_is_written_for_a_broken_site_and_needs_no_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = SiteFolder(tmp_path / "site").write(site="name: x\nnodes: [n1\nbmc: {password: PLANTED}")
    ran = folder.run("doctor", "--bundle", code=2)
    (path,) = tmp_path.glob("lifecycle-bundle-*.tar.gz")
    files = files_in(path)
    assert f"Wrote {path.name}, with:" in ran.out
    assert "Left out: the runs" in ran.out
    assert "inventory/site.yaml:" in files["doctor.txt"]
    assert files["site/inventory/site.yaml"].startswith("name: x\n")
    assert [name for name, text in files.items() if "PLANTED" in text] == []
    assert not (folder.root / ".lifecycle").exists()
