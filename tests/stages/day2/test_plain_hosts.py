"""site.yaml and day2.yaml alone, against hosts that have nothing but sshd and Python."""

import socket

import pytest

from tests.hosts import PORT

pytestmark = pytest.mark.sshd

DAY2 = """
all:
  files:
    /etc/motd: {content: "Managed by lifecycle\\n", mode: "0644"}
gpu:
  sysctl: {net.ipv4.tcp_ecn: 1}
"""


def test_plan_apply_drift_verify_and_rollback(network, site, tmp_path):
    host = network.host()
    host.sh("rm -f /etc/motd; echo 2 > /proc/sys/net/ipv4/tcp_ecn")
    site.environment |= {"LIFECYCLE_CACHE": str(tmp_path / "cache")}
    site.manage(gpu01=host).write(day2=DAY2)

    plan = site.run("plan", "--json", code=2)
    assert (plan.json["schema"], plan.statuses()) == (1, {"gpu01": "differs"})
    site.run("apply", code=1)
    assert not host.exists("/etc/motd")

    assert site.run("apply", "--yes", "--json", code=0).statuses() == {"gpu01": "in_sync"}
    assert host.sh("cat /etc/motd /proc/sys/net/ipv4/tcp_ecn") == "Managed by lifecycle\n1"
    assert [check["verdict"] for check in site.run("verify", "--json", code=0).json["checks"]] == ["passed"]

    host.sh("chmod 600 /etc/motd")
    assert site.run("drift", "--json", code=2).json["results"][0]["differences"] == [
        {"path": ["files", "/etc/motd", "mode"], "cause": "drift", "desired": "0644", "observed": "0600"}
    ]
    assert "--overwrite-drift" in site.run("apply", "--yes", code=1).text
    host.sh("chmod 644 /etc/motd")

    assert site.run("rollback", "--yes", "--json", code=0).json["run"] == {"id": 1, "status": "rolled_back"}
    assert not host.exists("/etc/motd")
    assert host.sh("cat /proc/sys/net/ipv4/tcp_ecn") == "2"
    assert [run["status"] for run in site.run("runs", "--json", code=0).json["runs"]] == ["rolled_back"]
    assert not (tmp_path / "cache").exists(), "nothing, such as Pulumi, is installed"


def test_hosts_that_do_not_answer_are_unknown_and_the_rest_is_applied(network, site):
    good, stuck = network.host(), network.host()
    stuck.write("/root/.bashrc", "sleep 600\n")
    site.put("keys/known_hosts", good.known_as() + stuck.known_as())
    site.write(
        site=f"""
        name: pod1
        ssh: {{user: root, port: {PORT}, key: keys/id_ed25519, known_hosts: keys/known_hosts, timeout: 3s}}
        nodes:
          refusing: {{address: 127.0.0.2}}
          silent: {{address: 127.0.0.3}}
          stuck: {{address: {stuck.address}}}
          "007": {{address: {good.address}}}
        """,
        day2="all: {files: {/etc/motd: {content: hello}}}",
        rollout="max_left_out: 3",
    )
    with network.inside(lambda: socket.create_server(("127.0.0.3", PORT))):
        ran = site.run("apply", "--yes", "--json", code=2)
    assert ran.statuses() == {"refusing": "unknown", "silent": "unknown", "stuck": "unknown", "007": "in_sync"}
    reasons = {result["target"]: result["reason"] for result in ran.json["results"]}
    assert "refused" in reasons["refusing"]
    assert "no answer within 3 s" in reasons["silent"]
    assert "login script" in reasons["stuck"]
    assert good.read("/etc/motd") == b"hello"


def test_one_sshd_with_default_limits_serves_many_addresses(network, site):
    server = network.loopback_host()
    server.write("/etc/motd", "old")
    site.write(
        site=f"""
        name: pod1
        ssh: {{user: root, port: {PORT}, key: keys/id_ed25519, known_hosts: keys/known_hosts, timeout: 60s}}
        nodes:
          gpu[01-48]: {{address: "127.0.1.[1-48]"}}
        """,
        day2="all: {files: {/etc/motd: {content: old}}}\ngpu[01-03]: {files: {/srv/shared: {mode: '0644'}}}",
    )
    standings = [item["standing"] for item in site.run("trust", "--yes", "--json", code=0).json["identities"]]
    assert standings == ["pinned"] * 48
    assert list(site.run("apply", "--yes", "--json", code=0).statuses().values()) == ["in_sync"] * 48
    assert server.exists("/srv/shared")


def test_a_failed_change_is_rolled_back_on_every_node(network, site):
    first, second = network.host(), network.host()
    for host in (first, second):
        host.add_user("slurm1")
    second.after_each_write("/usr/sbin/userdel slurm1")
    files = "/srv/new/a: {content: a}, /srv/new/b: {content: b, owner: slurm1}"
    site.manage(gpu01=first, gpu02=second).write(day2=f"all: {{files: {{{files}}}}}")
    ran = site.run("apply", "--yes", "--json", code=3)
    assert "there is no user slurm1" in ran.json["failure"]
    assert {item["target"] for item in ran.json["restored"]} == {"gpu01", "gpu02"}
    assert (first.exists("/srv/new"), second.exists("/srv/new")) == (False, False)


def test_a_service_is_unknown_without_systemd(host, site):
    ran = site.manage(gpu01=host).write(day2="all: {services: {cron: running}}").run("plan", "--json", code=2)
    assert ran.statuses() == {"gpu01": "unknown"}
    assert "systemd is not running" in ran.json["results"][0]["reason"]
