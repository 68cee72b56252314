"""Accounts on nodes that have a user directory."""

import pytest

from tests.kinds.directory import PACKAGES, join_directory

pytestmark = [pytest.mark.sshd, pytest.mark.skipif(not PACKAGES.is_dir(), reason="`make test` unpacks sssd and slapd")]
NODES = {
    "sssd-offline": ("sss", {"server": False}),
    "sssd-stopped": ("sss", {"server": False, "client": False}),
    "ldap-down": ("ldap", {"server": False}),
    "sssd-online": ("sss", {}),
    "ldap-up": ("ldap", {}),
    "never-joined": ("sss", {"configured": False, "server": False, "client": False}),
}
DOWN = list(NODES)[:3]


def test_no_local_twin_is_made_while_the_directory_is_down(network, site):
    hosts = {name: network.host() for name in NODES}
    for name, (source, state) in NODES.items():
        join_directory(hosts[name], source, **state)
    for name in DOWN:
        assert hosts[name].sh("getent passwd ada || echo $?") == "2", "to the C library it is no such user"
    site.manage(**hosts).write(rollout="waves: [100%]\nmax_left_out: 3")

    down = "".join(f"{name}: {{users: {{ada: present}}}}\n" for name in DOWN)
    up = "".join(f"{name}: {{users: {{carol: present}}}}\n" for name in NODES if name not in DOWN)
    ran = site.write(day2=down + up).run("apply", "--yes", "--json", code=2)
    assert [name for name in NODES if ran.statuses()[name] == "unknown"] == DOWN
    assert "sssd is offline from the directory my-site.test" in ran.out
    assert "the directory `ldap` in /etc/nsswitch.conf does not answer" in ran.out
    made = [host.sh("cut -d: -f1 /etc/passwd | grep -x -e ada -e carol || true") for host in hosts.values()]
    assert made == ["", "", "", "carol", "carol", "carol"]

    drift = site.write(day2=up + "all: {groups: {ml: 7000}}").run("drift", "--json", code=2)
    assert [drift.statuses()[name] for name in NODES] == ["unknown"] * 3 + ["in_sync"] * 2 + ["differs"]

    hosts["ldap-up"].sh("kill $(cat /run/nslcd/nslcd.pid); while test -e /run/nslcd/nslcd.pid; do sleep 0.1; done")
    site.run("rollback", "--yes", code=0)
    assert not any(host.sh("grep ^carol: /etc/passwd || true") for host in hosts.values())
