"""The revert timer across a reboot, on a lab of one node."""

import pytest

from tests.end_to_end.lab_site import LabSite
from tests.hosts import wait_until

pytestmark = [pytest.mark.lab, pytest.mark.soak]
SITE = """
name: lab
ssh: {config: .lifecycle/lab/ssh_config, key: .lifecycle/lab/id_ed25519, jump: lab-gateway, user: root}
nodes: {n1: {address: 10.77.0.11}}
"""
DROP_IN = "/etc/ssh/sshd_config.d/50-site.conf"
GATE = "{name: g, timeout: 5m, run: 'touch /srv/in-gate; until test -e /srv/go; do sleep 0.1; done'}"


def test_a_timer_outlasts_the_reboot_of_its_change_and_reboots_to_revert_it(tmp_path):
    site = LabSite(tmp_path / "site").write(
        site=SITE,
        day2=f"all: {{files: {{{DROP_IN}: {{content: 'MaxAuthTries 5', disruption: reboot}}}}}}",
        rollout=f"revert_within: 30s\ngates: [{GATE}]",
    )
    with site.up():
        first = site.boot_id("n1")
        with site.started("apply", "--yes") as apply:
            wait_until(lambda: apply.poll() is not None or site.succeeds("n1", "test -e /srv/in-gate"), "the gate runs")
            assert apply.poll() is None, apply.communicate()[0]
            second = site.boot_id("n1")
        assert second != first
        is_reverted = f"test ! -e {DROP_IN} && ! grep -q {second} /proc/sys/kernel/random/boot_id"
        wait_until(lambda: site.succeeds("n1", is_reverted), "the node has reverted and rebooted")
        site.on("n1", "touch /srv/go")
        site.run("resume", "--yes", code=0)
        assert site.succeeds("n1", f"test -e {DROP_IN} && test ! -e /var/lib/lifecycle-revert")
