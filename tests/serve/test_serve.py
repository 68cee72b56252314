import base64
import json
import shutil
import subprocess

import pytest

from tests.drift.fleet import CONTENT
from tests.hosts import wait_until

pytestmark = pytest.mark.sshd
PROBES = "pgrep -f '^python3 -I -S -B -c' || true"
TOKEN = "0123456789abcdef"


def settings(inbox, more=""):
    return f"schedule: '* * * * * *'\nnotify:\n  ops: {{webhook: 'http://{inbox.address}/hook'}}\n{more}"


def test_drift_is_told_when_it_appears_and_clears_and_an_outage_or_restart_loses_nothing(fleet, inbox):
    fleet.environment["CHAT"] = f"json://{inbox.address}/chat"
    fleet.in_sync(drift=settings(inbox, "  chat: {apprise: 'env:CHAT'}"))
    inbox.status = 503
    with fleet.serving() as server:
        server.scans(1)
        probes = fleet.host.sh(PROBES).split()
        fleet.edit(2)
        server.scans()
        assert (len(probes), fleet.host.sh(PROBES).split()) == (3, probes)
        assert server.metric("targets", state="drift") == server.metric("drifted_resources", target="n2") == 1
        assert server.metric("last_good_scan_age_seconds", stage="day2") >= 0
        fleet.host.sh(f"kill {probes[0]}; pkill -f '^sshd: root' -n")
        fleet.edit(2, content=CONTENT)
        server.scans()
        assert server.metric("targets", state="in_sync") == 3
        wait_until(lambda: inbox.refused > 2, "deliveries are tried again")
        assert server.metric("notifications_undelivered") == 4
        assert "is served by `serve` of" in fleet.run("serve", code=1).err
    wait_until(lambda: not fleet.host.sh(PROBES), "the probes have ended")

    inbox.status = 200
    with fleet.serving() as server:
        wait_until(lambda: server.metric("notifications_undelivered") == 0, "all is delivered")
        server.scans()
    assert inbox.events() == [("appeared", "n2"), ("cleared", "n2")]
    assert [each["title"] for each in inbox.bodies("/chat")] == ["pod1: drift appeared", "pod1: drift cleared"]
    sent = json.dumps([body for _, body, _ in inbox.received])
    assert "/srv/n2/file" in sent
    assert not any(content in sent for content in (CONTENT, "a hand edit", "sha256"))


def test_a_changed_site_is_loaded_and_a_broken_one_is_not(fleet, inbox):
    fleet.in_sync(drift=settings(inbox, "connections: 1"))
    fleet.put("body", CONTENT)
    with fleet.serving() as server:
        fleet.write(day2="n1: {files: {/srv/n1/file: {source: body}}")
        wait_until(lambda: server.metric("site_valid") == 0, "it has noticed")
        fleet.edit(3)
        server.scans()
        assert server.metric("drifted_resources", target="n3") == 1
        assert "inventory/day2.yaml:" in server.overview()["notices"][0]["text"]

        fleet.write(day2="n1: {files: {/srv/n1/file: {source: body}}}")
        wait_until(lambda: server.metric("site_valid") == 1, "it has loaded the files")
        fleet.put("body", "another content")
        wait_until(lambda: ("n1", "pending") in [(e["name"], e["state"]) for e in server.overview()["devices"]], "then")
        wait_until(lambda: server.metric("notifications_undelivered") == 0, "all is delivered")
    notices = [body["notice"] for body in inbox.bodies("/hook") if body["notice"]]
    assert [("broken" in each, "valid again" in each) for each in notices] == [(True, False), (False, True)]


def test_a_stage_that_cannot_be_scanned_is_said_to_be_so_and_stops_no_other(fleet):
    bmc = "  n9: {address: 127.0.0.1, bmc: {url: 'http://127.0.0.1:1', user: a, password: 'env:NOT_SET'}}\n"
    fleet.in_sync().declare(more_nodes=bmc, hardware="profiles: {p: {nodes: n9}}", drift="schedule: 1s")
    with fleet.serving() as server:
        server.scans(1)
        assert [server.metric("scan_failed", stage=stage) for stage in ("hardware", "day2")] == [1, 0]
        assert server.metric("last_good_scan_age_seconds", stage="hardware") == float("inf")
        assert "NOT_SET" in server.overview()["stages"][0]["error"]


def test_automatic_repair_returns_to_what_was_applied_and_respects_a_hold(fleet, inbox):
    fleet.in_sync(drift=settings(inbox, "repair: {kinds: [files]}")).declare(content="pending")
    fleet.write(rollout="gates: [{name: looked, run: 'touch /tmp/gate'}]")
    fleet.run("hold", "n3", "--reason", "mine", code=0)
    fleet.edit(2, 3)
    with fleet.serving() as server:
        wait_until(lambda: len(inbox.events()) == 2, "it is repaired")
        server.scans()
        assert server.overview()["history"][0]["repair"] == "repaired by run 2"
    assert inbox.events() == [("appeared", "n2"), ("repaired", "n2")]
    assert [fleet.host.read(fleet.path(each)).decode() for each in (1, 2, 3)] == [CONTENT, CONTENT, "a hand edit"]
    assert fleet.host.exists("/tmp/gate")


def test_without_a_token_it_answers_only_for_loopback_and_only_reads(fleet):
    with fleet.declare(drift="schedule: never").serving() as server:
        status, _, headers = server.ask("/overview.json")
        assert (status, server.ask("/overview.json", If_None_Match=headers["ETag"])[0]) == (200, 304)
        assert server.ask("/", Host="example.org")[0] == 403
        assert server.ask("/", "POST")[0] == 405
        assert server.ask("/../inventory/site.yaml")[0] == 404
        assert {each["state"] for each in server.overview()["devices"]} == {"unscanned"}


def test_any_other_address_needs_a_token_for_everything(fleet):
    fleet.declare(drift="schedule: never").environment |= {"TOKEN": TOKEN, "SHORT": "abc"}
    assert "needs a token" in fleet.run("serve", "--listen", "0.0.0.0:9753", code=1).err
    assert TOKEN not in fleet.run("serve", "--token", TOKEN, code=1).err
    assert "16 characters" in fleet.run("serve", "--token", "env:SHORT", code=1).err
    with fleet.serving("--listen", "0.0.0.0:0", "--token", "env:TOKEN") as server:
        basic = base64.b64encode(f"me:{TOKEN}".encode()).decode()
        for path in ("/", "/metrics", "/overview.json"):
            given = ("", "Bearer ", f"Bearer {TOKEN}x", "Basic é", f"Bearer {TOKEN}", f"Basic {basic}")
            assert [server.ask(path, Authorization=each)[0] for each in given] == [401] * 4 + [200] * 2


def test_systemd_reads_the_unit_as_it_is_meant(fleet, tmp_path):
    unit = fleet.declare().run("serve", "--systemd-unit", "--token", 'file:a "b" 100%$x\\', code=0).out
    assert unit.count(r'--token "file:a \x22b\x22 100%%$$x\x5c"') == 1
    if analyze := shutil.which("systemd-analyze"):
        (path := tmp_path / "lifecycle-pod1.service").write_text(unit)
        done = subprocess.run([analyze, "verify", "--man=no", path], capture_output=True, text=True)
        assert (done.returncode, path.name in done.stderr) == (0, False), done.stderr
