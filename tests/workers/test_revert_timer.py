"""A worker keeps a node's revert timer waiting through the gates, but only for a command that is alive."""

import pytest

from tests.hosts import wait_until

pytestmark = [pytest.mark.sshd, pytest.mark.postgres, pytest.mark.soak]
TIMER = "/var/lib/lifecycle-revert"


def test_a_worker_prolongs_and_confirms_a_timer_and_lets_it_fire_once_the_command_is_killed(cluster):
    host = cluster.hosts["w1"]
    gate = "{name: g, timeout: 5m, run: 'touch /tmp/in-gate; until test -e /tmp/pass; do sleep 0.1; done'}"
    cluster.write(
        day2="w1: {files: {/etc/sudoers.d/ops: {content: 'nobody ALL=(ALL) /bin/true'}}}",
        rollout=f"revert_within: 10s\ngates: [{gate}]",
    )
    with cluster.controller.started("apply", "--yes") as apply:
        wait_until(lambda: apply.poll() is not None or host.exists("/tmp/in-gate"), "the gate runs")
        renewals = set()
        wait_until(lambda: renewals.add(host.read(f"{TIMER}/prolonged")) or len(renewals) > 5, "its first time is up")
        assert host.exists("/etc/sudoers.d/ops")
    wait_until(lambda: not host.exists("/etc/sudoers.d/ops"), "the timer has fired")
    host.sh("touch /tmp/pass")
    cluster.run("resume", "--yes", code=0)
    assert (host.exists("/etc/sudoers.d/ops"), host.exists(TIMER)) == (True, False)
    cluster.run("rollback", "--yes", code=0)
