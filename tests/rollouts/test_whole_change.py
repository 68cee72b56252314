"""A change that does more than its plan showed fails its wave, through the real command on real hosts."""

import pytest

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
