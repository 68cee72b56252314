"""The revert timer lasts through the gates, and spares what somebody has changed since."""

import json

import pytest

from lifecycle.kinds.files.resource import file_resource
from lifecycle.node.revert.guard import without_the_runs_lines
from lifecycle.owners.revert_timer import may_lock_out
from tests.hosts import wait_until
from tests.soak import in_soak

pytestmark = pytest.mark.sshd
TIMER = "/var/lib/lifecycle-revert"
# It waits for the test, so nothing depends on how fast the machine is.
GATE = "gates: [{name: g, timeout: 5m, run: 'touch /tmp/in-gate; until test -e /tmp/go; do sleep 0.1; done'}]"


def timed_files(*names):
    return {f"/srv/{name}": {"content": "new", "revert_timer": True} for name in names}


def await_gate(apply, host):
    wait_until(lambda: apply.poll() is not None or host.exists("/tmp/in-gate"), "the gate runs")
    assert apply.poll() is None, apply.communicate()[0]


def test_the_timer_is_prolonged_through_a_gate_and_a_lock_out_during_it_is_not_confirmed(network, site):
    host = network.host()
    host.write("/srv/a", keys := host.read("/etc/ssh/authorized"))
    site.manage(gpu01=host).write(
        day2=json.dumps({"all": {"files": timed_files("a")}}), rollout=f"revert_within: 10s\n{GATE}"
    )
    with site.started("apply", "--yes") as apply:
        await_gate(apply, host)
        renewals = set()
        wait_until(lambda: renewals.add(host.read(f"{TIMER}/prolonged")) or len(renewals) > 5, "its first time is up")
        assert host.read("/srv/a") == b"new"
        host.sh("ln -sf /srv/a /etc/ssh/authorized; touch /tmp/go")
        output = apply.communicate()[0]
    assert (apply.returncode, "the change locks us out" in output) == (3, True), output
    assert (host.read("/srv/a"), host.exists(TIMER)) == (keys, False)


@pytest.mark.parametrize("ending", ["timer", *in_soak(["rollback"])])
def test_a_revert_after_kill_9_in_a_gate_spares_hand_fixes(network, site, ending):
    host = network.host()
    host.sh("for name in plain edited chmodded deleted; do echo old > /srv/$name; done")
    day2 = {"files": timed_files("plain", "edited", "chmodded", "deleted", "made", "filled"), "users": {"ours": {}}}
    seconds = 10 if ending == "timer" else 600
    site.manage(gpu01=host).write(day2=json.dumps({"all": day2}), rollout=f"revert_within: {seconds}s\n{GATE}")
    with site.started("apply", "--yes") as apply:
        await_gate(apply, host)
        host.sh("cd /srv; echo fix > edited; echo fix > filled; chmod 600 chmodded; rm deleted; useradd theirs")
    host.sh("touch /tmp/go")
    if ending == "timer":
        wait_until(lambda: host.exists(f"{TIMER}/reverted"), "the timer has fired")
    else:
        # Held, they are no obstacle to the rollback, which first has the node revert.
        assert "/srv/edited" in site.run("rollback", "--yes", code=1).err
        for name in ("edited", "filled", "chmodded", "deleted"):
            site.run("hold", "gpu01", f"/srv/{name}", "--reason", "a fix", code=0)
        site.run("rollback", "--yes", code=5)
    assert host.sh("cd /srv; cat edited filled; stat -c %a chmodded; test ! -e deleted") == "fix\nfix\n600"
    assert (host.read("/srv/plain"), host.exists("/srv/made")) == (b"old\n", False)
    names = host.sh("cut -d: -f1 /etc/passwd /etc/shadow /etc/group").split()
    assert (names.count("ours"), names.count("theirs")) == (0, 3)
    assert "theirs:" in host.sh("cat /var/lib/lifecycle/overwritten/*/etc/passwd")


@pytest.mark.soak
def test_a_failed_gate_ends_the_timer_and_undoes_the_change(network, site):
    host = network.host()
    site.manage(gpu01=host).write(
        day2=json.dumps({"all": {"files": timed_files("a")}}),
        rollout=f"gates: [{{name: g, run: 'test ! -e {TIMER}/order.json'}}]",
    )
    assert "gate g on gpu01" in site.run("apply", "--yes", code=3).out
    assert (host.exists("/srv/a"), host.exists(TIMER)) == (False, False)


@pytest.mark.soak
def test_a_resumed_run_makes_the_change_again_and_confirms_it(network, site):
    host = network.host()
    site.manage(gpu01=host).write(day2=json.dumps({"all": {"files": timed_files("a")}}), rollout=GATE)
    with site.started("apply", "--yes") as apply:
        await_gate(apply, host)
    host.sh(f"test -e {TIMER}/order.json; touch /tmp/go")
    site.run("resume", "--yes", code=0)
    assert (host.read("/srv/a"), host.exists(TIMER)) == (b"new", False)


@pytest.mark.soak
def test_a_timer_that_the_release_armed_is_still_reverted(network, site):
    host = network.host()
    host.write("/srv/a", "old")
    site.manage(gpu01=host).write(day2=json.dumps({"all": {"files": timed_files("a")}}), rollout=GATE)
    with site.started("apply", "--yes") as apply:
        await_gate(apply, host)
    order = json.loads(host.read(f"{TIMER}/order.json"))
    had = ("action", "seconds", "files", "values", "units", "triggers", "boot_id", "token", "keys", "traces")
    host.write(f"{TIMER}/order.new", json.dumps({name: order[name] for name in had}))
    host.sh(f"touch /tmp/go; cd {TIMER}; flock .. sh -c 'mv order.new order.json; rm writes.json prolonged'")
    site.run("rollback", "--yes", code=0)
    assert (host.read("/srv/a"), host.sh("cat /var/lib/lifecycle/overwritten/*/srv/a")) == (b"old", "new")


@pytest.mark.parametrize(
    ("before", "written", "now", "is_table", "after"),
    [
        ("a:1 b:1", "a:2 c:1", "a:2 c:1 d:1", True, "a:1 d:1 b:1"),
        ("a:1", "a:2", "a:3", True, "a:3"),
        ("a:1 b:1", "a:2 b:1", "b:1", True, "b:1"),
        ("k1 k2", "k3", "k3 k4 k2", False, "k4 k2 k1"),
    ],
)
def test_only_the_lines_of_the_run_are_taken_back(before, written, now, is_table, after):
    texts = (text.replace(" ", "\n") for text in (before, written, now))
    assert without_the_runs_lines(*texts, is_table).split() == after.split()


def test_the_files_of_logins_directories_and_firewalls_get_a_timer():
    paths = (
        *("authselect/system-auth", "crypto-policies/config", "sysconfig/sshd", "sysconfig/iptables", "default/ufw"),
        *("sysconfig/nftables.conf", "sysconfig/firewalld", "krb5.conf", "krb5.conf.d/site", "krb5.keytab"),
        *("openldap/ldap.conf", "ldap/ldap.conf", "nslcd.conf", "pam_ldap.conf", "motd", "chrony/chrony.conf"),
    )
    untimed = [name for name in paths if not may_lock_out({("files", f"/etc/{name}"): file_resource(f"/etc/{name}")})]
    assert untimed == ["motd", "chrony/chrony.conf"]
