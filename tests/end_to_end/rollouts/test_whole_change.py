"""A change that does more than its plan showed fails its wave, through the real command on real hosts."""

import pytest

from tests.hosts import wait_until
from tests.kinds.repository import publish

pytestmark = pytest.mark.sshd
AS_BEFORE = "as it was before"


def test_a_package_script_that_rewrites_a_managed_file_fails_the_wave_and_is_listed(network, site):
    hosts = network.host(), network.host()
    for host in hosts:
        publish(host, "greedy 1", postinst={"greedy": "chmod 600 /srv/motd"})
    files = "files: {/srv/motd: {content: new, mode: '0644'}}"
    site.manage(gpu01=hosts[0], gpu02=hosts[1]).write(day2=f"all: {{{files}}}").run("apply", "--yes", code=0)
    ran = site.write(day2=f"all: {{{files}, packages: {{greedy: present}}}}").run("apply", "--yes", code=5)
    assert "gpu01: files /srv/motd changed during the run, outside its plan, and stays so" in ran.out
    assert AS_BEFORE not in ran.out
    assert [host.sh("stat -c %a /srv/motd") for host in hosts] == ["600", "644"]


def test_a_rollback_that_harms_a_managed_file_does_not_report_success(network, site):
    host = network.host()
    publish(host, "greedy 1", postrm={"greedy": "rm -f /srv/motd"})
    files = "files: {/srv/motd: {content: new}}"
    site.manage(gpu01=host).write(day2=f"all: {{{files}}}").run("apply", "--yes", code=0)
    site.write(day2=f"all: {{{files}, packages: {{greedy: present}}}}").run("apply", "--yes", code=0)
    ran = site.run("rollback", "--yes", code=5)
    assert "changed during the rollback, outside its plan: files /srv/motd is absent" in ran.out
    assert AS_BEFORE not in ran.out


def test_a_side_effect_that_the_plan_did_not_show_stops_the_wave_before_it(network, site):
    host = network.host()
    publish(host, "lib 1", "app 1 Depends: lib")
    host.sh("apt-get install -y lib")
    site.manage(gpu01=host).write(
        day2="all: {packages: {app: present}}", rollout="gates: [{name: g, when: before, run: 'dpkg --purge lib'}]"
    )
    assert "would now do more than the plan showed: also packages lib" in site.run("apply", "--yes", code=3).out
    assert not host.exists("/etc/app.conf")


@pytest.mark.soak
def test_what_a_failed_restore_has_brought_in_is_not_blamed_on_a_person(network, site):
    host = network.host()
    publish(host, "db 1", postinst={"db": "test ! -e /tmp/fail"})
    site.manage(gpu01=host).write(day2='all: {packages: {db: present}, files: {/etc/db.conf: {content: "mine\\n"}}}')
    site.run("apply", "--yes", code=0)
    site.write(day2="all: {}").run("apply", "--yes", code=0)
    host.sh("dpkg --purge db; touch /tmp/fail")
    site.run("rollback", "--yes", code=5)
    assert host.read("/etc/db.conf") == b"shipped\n"
    host.sh("rm /tmp/fail")
    site.run("rollback", "--yes", code=0)
    assert host.read("/etc/db.conf") == b"mine\n"


def test_a_file_that_is_filled_after_a_kill_survives_also_beside_a_package(network, site):
    """As for a step that the earlier release stored: nothing says how the run left the file."""
    host = network.host()
    publish(host, "tool 1")
    host.after_each_write("touch /tmp/written; until test -e /tmp/go; do sleep 0.05; done")
    site.manage(gpu01=host).write(day2="all: {packages: {tool: present}, files: {/srv/jobs.log: {mode: '0640'}}}")
    with site.started("apply", "--yes") as apply:
        wait_until(lambda: apply.poll() is not None or host.exists("/tmp/written"), "the file is made")
    host.sh("touch /tmp/go; echo job > /srv/jobs.log")
    assert "files /srv/jobs.log changed after run 1 (content)" in site.run("rollback", "--yes", code=1).err
