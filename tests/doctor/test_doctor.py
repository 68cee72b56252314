"""`doctor`, against a real sshd and stand-ins for BMCs and switches."""

import json
import socket

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.doctor.devices import Login, judge_login
from lifecycle.doctor.examine import examine
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.diagnosis import THIS_MACHINE
from lifecycle.sdk.events import Events
from tests.commands import SiteFolder
from tests.engine.fakes import Cluster, Crash, crash
from tests.hosts import PORT, make_key
from tests.stages.fabric.nxos.intents import carry_out
from tests.stages.fabric.nxos.stand_in import cabled_fabric, serving
from tests.stages.fabric.nxos.test_commands import FABRIC
from tests.stages.hardware.bmcs import PASSWORD, USER, LoopbackBmc, site_with, small_server


def examined(site, limit=None):
    with open_workspace(site.root, installed_stages(), Events()) as workspace:
        found = examine(workspace, limit)
    assert all(bool(each.remedy) == (each.level != "ok") for each in found)
    return found


def said(found, check, target=THIS_MACHINE):
    return "\n".join(
        f"{each.level}: {each.detail} | {each.remedy}" for each in found if (each.check, each.target) == (check, target)
    )


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """A site whose one node refuses SSH."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BMC_PASSWORD", PASSWORD)
    with LoopbackBmc(small_server(PowerState="Off")) as bmc:
        site = site_with(tmp_path / "site", bmc)
        site.bmc = bmc
        yield site


@pytest.mark.sshd
def test_each_fault_of_a_login_has_its_remedy_and_nothing_is_written(network, host, site):
    unpinned, locked = network.host(), network.host()
    locked.write("/etc/ssh/authorized", "")
    site.manage(good=host, unpinned=unpinned, locked=locked).write(day2="all: {files: {/srv/a: {content: a}}}")
    site.put("keys/known_hosts", host.known_as() + locked.known_as())
    before = sorted(site.root.parent.rglob("*"))

    ran = site.run("doctor", code=2)
    assert "ok       ssh on good: root logs in, and runs Python 3." in ran.out
    assert "ok       ansible: 2." in ran.out
    assert "problem  ssh on unpinned: the host key is not pinned yet\n           See `lifecycle trust`.\n" in ran.out
    assert "ssh on locked: login as root was refused\n           Check `user` and `key` under `ssh`" in ran.out
    assert ran.out.endswith("2 problems, 0 notes.\n")
    assert (sorted(site.root.parent.rglob("*")), host.exists("/srv/a")) == (before, False)

    site.write(site=f"observe_only: day2\n{(site.root / 'inventory/site.yaml').read_text()}")
    found = site.run("doctor", "--json", "--limit", "good", code=0).json["findings"]
    assert [(each["check"], each["target"], each["level"], each["remedy"]) for each in found] == [
        ("state", None, "ok", None),
        ("references", None, "ok", None),
        ("ssh", "good", "ok", None),
    ]


@pytest.mark.sshd
def test_nodes_that_run_another_system_cannot_get_a_first_image(network, site):
    own, other = network.host(), network.host()
    own.share_boot_id()
    site.manage(own=own, other=other).put("password", PASSWORD)
    site.put("deploy.pub", make_key(site.home / "deploy").with_suffix(".pub").read_bytes())
    image = {"url": "http://images.invalid/a", "sha256": "a" * 64}
    imaging = {"nodes": {"all": "a"}, "images": {"a": image}, "deploy": {"host_key": "file:deploy.pub"}}
    with network.inside(lambda: LoopbackBmc(small_server())) as one, network.inside(lambda: LoopbackBmc({})) as two:
        nodes = {
            name: {"address": host.address, "bmc": {"url": bmc.url, "user": USER, "password": "file:password"}}
            for name, host, bmc in (("own", own, one), ("other", other, two))
        }
        two.stop()
        ssh = {"user": "root", "port": PORT, "key": "keys/id_ed25519", "known_hosts": "keys/known_hosts"}
        site.write(site=json.dumps({"name": "x", "ssh": ssh, "nodes": nodes}))
        site.write(imaging=json.dumps(imaging | {"disk": "/dev/vda"}))
        found = network.inside(lambda: examined(site))
        planned = site.run("plan", "--limit", "own", code=2)
    assert said(found, "controller", "own").startswith("problem: it is this machine, which cannot give itself a first")
    assert not said(found, "controller", "other")
    assert "Power it off to have it imaged" in said(found, "image", "other")
    assert "Power it off" not in said(found, "image", "own")
    assert "cannot get a first image; leave it out of imaging.yaml" in planned.out


def test_bmcs_are_logged_in_to_once_and_only_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("BMC_PASSWORD", PASSWORD)
    servers = (LoopbackBmc(small_server(PowerState="Off")), LoopbackBmc(small_server(), password="other"))
    with servers[0] as good, servers[1] as refusing, LoopbackBmc({}) as dead, LoopbackBmc({}) as untried:
        dead.stop()
        site = site_with(tmp_path, good, refusing, dead, untried)
        config = json.loads((tmp_path / "inventory/site.yaml").read_text())
        config["nodes"]["n4"]["bmc"]["password"] = "file:missing"
        found = examined(site.write(site=json.dumps(config)))
    assert said(found, "bmc", "n1").startswith("ok: admin logs in; the power is Off")
    assert said(found, "ssh", "n1").startswith("problem: it is powered off | Switch it on")
    assert said(found, "bmc", "n2").startswith("problem: the login was refused | Check `url`, `user` and `password`")
    assert said(found, "ssh", "n2").startswith("problem: cannot connect: Connection refused | Check its `address`")
    assert said(found, "bmc", "n3").startswith("problem: cannot connect: Connection refused | Check its `url`")
    assert said(found, "bmc", "n4").startswith("problem: no password: cannot read missing")
    assert (refusing.refusals, untried.requests, good.logins, good.sessions) == (1, [], 1, set())
    assert all(method == "GET" or "sessions" in path.lower() for method, path in good.requests)


def test_a_switch_is_reached_through_its_driver(tmp_path, monkeypatch):
    switches = cabled_fabric()
    with serving(tmp_path, switches.values()) as site:
        monkeypatch.setenv("SWITCH_PASSWORD", site.environment["SWITCH_PASSWORD"])
        found = said(examined(site, "leaf1"), "switch", "leaf1")
        assert found.startswith("note: it accepts the login, but not all can be read: neighbours: it has no `feature")
        with open_workspace(site.write(fabric=FABRIC).root, installed_stages(), Events()) as workspace:
            carry_out(switches["leaf1"].running, workspace.desired["fabric"]["leaf1"])
        assert said(examined(site, "leaf1"), "switch", "leaf1").startswith("ok: ")
        monkeypatch.setenv("SWITCH_PASSWORD", "wrong")
        assert said(examined(site, "leaf1"), "switch", "leaf1").startswith("problem: API: the login was refused")


def test_every_missing_reference_is_named_with_its_file(offline):
    offline.write(
        site=(offline.root / "inventory/site.yaml").read_text()[:-1] + ', "observe_only": "day2"}',
        day2="all: {files: {/a: {secret: 'env:UNSET_A'}, /b: {secret: 'file:b'}}}",
        drift="notify: {ops: {webhook: 'env:UNSET_HOOK'}}",
    )
    found = said(examined(offline), "references")
    assert "problem: inventory/day2.yaml:1: /a: the variable UNSET_A is not set" in found
    assert "problem: inventory/day2.yaml:1: /b: cannot read b" in found
    assert "problem: inventory/drift.yaml: the variable UNSET_HOOK is not set" in found


def test_a_secret_that_the_state_will_derive_is_not_missed(offline, monkeypatch):
    monkeypatch.setattr("lifecycle.doctor.examine.check_tools", lambda _: [])
    offline.write(bootstrap="slurm: {controller: n1, nodes: {all: {cpus: 1, memory_mib: 512}}}")
    assert said(examined(offline), "references").startswith("ok: ")
    assert not (offline.root / ".lifecycle").exists()


def test_a_missing_key_file_is_a_finding_and_a_bad_site_an_error(tmp_path):
    site = SiteFolder(tmp_path).write(site="name: x\nssh: {key: missing}\nnodes: {n1: {address: 127.0.0.1}}")
    assert "no device was tried: inventory/site.yaml:2: ssh > key names missing" in said(examined(site), "ssh")
    assert site.write(day2="gpus:\n").run("doctor", "--json", code=1).json["errors"]


def test_the_state_says_what_keeps_a_run_from_starting(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path)
    cluster.declare(config={"all": {"motd": "v1"}})
    cluster.when("confirm", "n1", crash)
    with pytest.raises(Crash):
        cluster.apply()
    cluster.hold("n1")
    found = examined(cluster, "n1")
    assert "problem: run 1 is unfinished, so no other can start | Finish it with" in said(found, "state")
    assert (said(found, "hold", "n1")[:5], said(found, "ssh", "n1")) == ("note:", "")

    cluster.declare(site={"name": "x", "state": {"key": "env:STATE_KEY"}, "ssh": {"key": "none"}, "nodes": {"n1": {}}})
    assert "problem: its key: the variable STATE_KEY is not set" in said(examined(cluster), "state")
    monkeypatch.setenv("STATE_KEY", "another")
    assert "problem: the state was encrypted with another key | Check `key`" in said(examined(cluster), "state")


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (None, "note: it is not installed"),
        ("echo v3.130.0", "ok: 3.130.0"),
        ("echo v3.99.1", "problem: its version is 3.99.1"),
        ("echo broken >&2; exit 1", "problem: it does not start: broken"),
    ],
)
def test_pulumi_is_started_and_never_fetched(offline, tmp_path, monkeypatch, program, expected):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LIFECYCLE_CACHE", str(tmp_path / "cache"))
    if program:
        (tmp_path / "pulumi").write_text(f"#!/bin/sh\n{program}\n")
        (tmp_path / "pulumi").chmod(0o755)
    assert said(examined(offline.write(scheduling="controller: n1")), "pulumi").startswith(expected)
    assert not (tmp_path / "cache").exists()


def test_a_login_that_works_can_still_fall_short(offline):
    with open_workspace(offline.root, installed_stages(), Events()) as workspace:
        short = judge_login(workspace, "n1", Login([3, 6], is_root=False, skew=400), "On")
        assert [each.check for each in short if each.level == "note"] == ["rights", "python", "clock"]
        assert [each.level for each in judge_login(workspace, "n1", Login([3, 10], True, 5), "On")] == ["ok"]


def test_imaging_misses_its_files_its_address_and_virtual_media(offline, monkeypatch):
    def with_serve(serve):
        config = {"nodes": {"all": "a"}, "images": {"a": {"file": "a.ext4", "sha256": "a" * 64}}, "disk": "/dev/vda"}
        deploy = {"file": "deploy.iso", "host_key": "file:deploy.pub"}
        return examined(offline.write(imaging=json.dumps(config | {"deploy": deploy, "serve": serve})))

    monkeypatch.setattr("lifecycle.doctor.examine.check_tools", lambda _: [])
    (offline.root / "deploy.iso").touch()
    # Only ever bound, to see whether it is ours.
    found = with_serve("2001:db8::1")
    assert said(found, "image file").startswith(
        "problem: there is no file a.ext4 | Make it with `lifecycle image build`"
    )
    assert "ok: deploy.iso can be read" in said(found, "image file")
    assert "which is not an address of this machine" in said(found, "image server")
    assert "cannot read deploy.pub" in said(found, "imaging")
    assert said(found, "ssh", "n1").startswith("ok: it is off, and waits for its first image")

    make_key(offline.root / "deploy")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve = {"address": "127.0.0.1", "port": taken.getsockname()[1]}
        assert "Address already in use | Give another `port`" in said(with_serve(serve), "image server")
    found = with_serve(serve)
    assert said(found, "image server").startswith("ok: it can listen")
    assert said(found, "virtual media", "n1").startswith(
        "problem: its BMC has no virtual media | Write the deploy image to a USB"
    )
    assert (offline.bmc.resets, (offline.root / ".lifecycle").exists()) == ([], False)
