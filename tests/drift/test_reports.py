import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.drift.fleet import metric
from tests.stages.hardware.in_band_outputs import gpu, install, report, smi

pytestmark = pytest.mark.sshd
DEAD = "  dead: {address: 127.0.0.1, ssh: {port: 1}}\n"
HOSTILE = "/srv/<b>&\"'```]]>"


def test_one_scan_gives_the_same_findings_in_every_format(fleet, tmp_path):
    fleet.host.write(HOSTILE, "x")
    day2 = {"all": {"files": {HOSTILE: {"mode": "0600"}}}}
    fleet.declare(more_nodes=DEAD).write(day2=json.dumps(day2))
    files = {ending: tmp_path / f"report.{ending}" for ending in ("json", "xml", "md", "prom", "html", "txt")}
    ran = fleet.run("drift", *(word for path in files.values() for word in ("--out", str(path))), code=2)
    text = {ending: path.read_text() for ending, path in files.items()}

    assert text["txt"] == ran.out
    assert ran.out.count(HOSTILE) == 1
    assert "day2  n[1-3]\n" in ran.out
    (group,) = json.loads(text["json"])["groups"]
    assert (group["folded"], group["path"], group["cause"]) == ("n[1-3]", ["files", HOSTILE], "drift")
    suites = ElementTree.fromstring(text["xml"])
    assert [suites.get(name) for name in ("tests", "failures", "errors")] == ["4", "3", "1"]
    assert HOSTILE in suites.find(".//failure").text
    assert "| day2 | drift | `n[1-3]` |" in text["md"]
    assert text["md"].endswith("\n````\n")
    assert [metric(text["prom"], "targets", state=state) for state in ("drift", "unknown", "in_sync")] == [3, 1, 0]
    assert metric(text["prom"], "last_good_scan_timestamp_seconds") > 0
    assert "<b>" not in text["html"]
    assert fleet.run("drift", "--format", "junit", "--limit", "n1", code=2).out.count("<failure") == 1


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--format", "xml"], "there is no format 'xml'"),
        (["--out", "report.pdf"], "tells no format"),
        (["--out", "/no/such/folder/report.json"], "in a folder that exists"),
    ],
)
def test_a_report_that_could_not_be_written_is_refused_before_the_scan(fleet, options, said):
    assert said in fleet.declare().run("drift", *options, code=1).err
    assert not (fleet.root / ".lifecycle").exists()


def test_history_ignore_rules_and_notifications_under_cron(fleet, inbox):
    notify = f"notify: {{ops: {{webhook: 'http://{inbox.address}/hook'}}}}\n"
    fleet.in_sync(drift=notify + "ignore: [{path: '/srv/n3/*', reason: a trial}]").edit(1, 3)
    inbox.status = 302
    ran = fleet.run("drift", "--json", code=2)
    assert "notify ops: the answer was HTTP 302" in ran.err
    assert ran.statuses() == {"n1": "differs", "n2": "in_sync", "n3": "in_sync"}
    assert ran.json["results"][2]["ignored"][0]["reason"] == "a trial"

    inbox.status = 200
    fleet.edit(1, content="the declared content")
    fleet.write(drift=notify + "ignore: [{path: '/srv/n3/*', reason: a trial, until: 2020-01-01}]")
    said = fleet.run("drift", code=2).out
    assert "Resolved since the last scan: day2  n1  files /srv/n1/file" in said
    assert "The rule that ignored /srv/n3/* has expired" in said
    assert inbox.events() == [("appeared", "n1"), ("appeared", "n3"), ("cleared", "n1")]
    history = fleet.run("drift", "--history", "--json", code=0).json["history"]
    assert [(row["target"], row["outcome"]) for row in history] == [("n3", None), ("n1", "resolved")]
    assert history[1]["first_seen"] == ran.json["results"][0]["history"][0]["first_seen"]


def test_outliers_need_no_stage_file(network, site):
    hosts = {f"gpu0{number}": network.host() for number in (1, 2, 3)}
    for name, host in hosts.items():
        install(host, "nvidia-smi", smi(report(gpu(0, vbios_version="96.00.61" if name == "gpu01" else "96.00.99"))))
    hosts["gpu03"].sh("sed -i '/^Package: sed$/,/^$/s/^Version: .*/Version: 0.1/' /var/lib/dpkg/status")
    outliers = site.manage(**hosts).run("drift", "--outliers", "--json", code=2).json["outliers"]
    assert sorted((outlier["folded"], *outlier["path"], outlier["value"]) for outlier in outliers) == [
        ("gpu01", "gpu", "vbios", "96.00.61"),
        ("gpu03", "packages", "sed", "0.1"),
    ]
    assert "Outliers: none, of 1 node compared." in site.run("drift", "--outliers", "--limit", "gpu02", code=0).out


def test_a_scan_writes_nothing_on_the_target(network, site):
    host = network.host()
    files = "files: {/etc/passwd: {mode: '0600'}, /srv/x: {content: x}}"
    day2 = f"all: {{{files}, packages: {{sed: absent}}, sysctl: {{vm.swappiness: 1}}}}"
    site.manage(gpu01=host, gpu02=network.host()).write(day2=day2)
    everything = "find /run /tmp /root /home /dev/shm -printf '%p %s %T@ %C@\\n' | sort"
    before = host.sh(everything)
    assert len(site.run("drift", "--outliers", "--json", code=2).differences()) == 10
    assert host.sh(everything) == before


def test_more_hosts_than_open_files(fleet):
    fleet.host.sh("mkdir -p /srv/n0; printf x > /srv/n0/file")
    fleet.declare(100).write(day2="all: {files: {/srv/n0/file: {content: x}}}")
    limited = f"import os, resource; resource.setrlimit(7, (80, 80)); os.execvp('nsenter', {fleet.argv('drift')})"
    done = subprocess.run([sys.executable, "-c", limited], capture_output=True, text=True, env={"PATH": "/usr/bin"})
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert "100 resources on 100 targets" in done.stdout
