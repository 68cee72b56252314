"""What apt does besides what it is asked: dependencies, data, configuration files, services and locks."""

import json
import platform
import re

import pytest

from tests.hosts import wait_until
from tests.kinds.repository import publish

pytestmark = pytest.mark.sshd
APPLY, ROLLBACK = ("apply", "--yes"), ("rollback", "--yes")
PACKAGES = "dpkg-query -W -f '${db:Status-Abbrev}${binary:Package} ${Version}\\n' | grep -v '^un'; apt-mark showauto"
DISK = "find /etc /usr/local /srv -printf '%p %y %m\\n' | sort; cat /etc/*.conf"
# As redis-server's scripts do.
DATABASE = {
    "postinst": {"database": "mkdir -p /var/lib/records"},
    "postrm": {"database": 'if [ "$1" = purge ]; then rm -rf /var/lib/records /etc/database; fi'},
}
# A test host has no systemd. This answers `show` as systemctl does.
SYSTEMCTL = """#!/bin/sh
[ "$1" = show ] || exec echo running
for unit; do case $unit in *.service)
    echo Id=$unit; if [ -e /run/$unit ]; then echo ActiveState=active; else echo ActiveState=inactive; fi; echo
esac; done
"""


@pytest.fixture
def nodes(network, site):
    def make(count):
        hosts = [network.host() for _ in range(count)]
        site.manage(**{f"gpu0{number}": host for number, host in enumerate(hosts, 1)})
        return hosts

    return make


def declare(site, *packages, **files):
    """The packages and files of gpu01, gpu02 and so on."""
    entries = {f"gpu0{number}": {"packages": package} for number, package in enumerate(packages, 1)}
    for node, of_node in files.items():
        entries[node]["files"] = {
            path: "absent" if text is None else {"content": text} for path, text in of_node.items()
        }
    return site.write(day2=json.dumps(entries))


def said(ran):
    return " ".join(ran.text.split())


def test_dependencies_are_shown_saved_and_restored_unless_something_has_come_to_need_them(nodes, site):
    plain, busy = nodes(2)
    for node in (plain, busy):
        publish(
            node,
            *("a-tool 1", "lib 1", "lib 2", "helper 1", "spare 1", "old-clock 1", "user 1 Depends: helper, lib (>= 2)"),
            "app 1 Depends: lib (>= 2), helper, spare; Conflicts: old-clock",
            files={"app": {"/usr/local/bin/app": "shipped"}, "lib 2": {"/etc/lib.conf": "newer\n"}},
        )
        node.sh("apt-get install -y lib=1 old-clock; apt-mark auto lib old-clock; echo mine > /usr/local/bin/app")
    before = plain.sh(PACKAGES), plain.sh(DISK)

    declare(site, {"a-tool": "present", "app": "present"}, {"app": "present"}, gpu01={"/etc/helper.conf": None})
    applied = said(site.run(*APPLY, code=0))
    assert (plain.exists("/etc/helper.conf"), busy.exists("/etc/helper.conf")) == (False, True)
    assert "packages app (no drain) state: present also" in applied
    assert "also changes packages lib version: 1 -> 2" in applied
    assert "also adds packages helper (version 1)" in applied
    assert "also removes packages old-clock" in applied
    assert plain.sh("apt-mark showauto").split() == ["helper", "lib", "spare"]

    busy.sh("apt-get install -y user")
    for node in (plain, busy):
        node.sh("rm -r /opt/repository; apt-get clean")
    undone = said(site.run(*ROLLBACK, code=0))
    assert (plain.sh(PACKAGES), plain.sh(DISK)) == before
    assert plain.read("/usr/local/bin/app") == b"mine\n"
    assert busy.sh("dpkg-query -W -f '${Package}=${Version} '") == "helper=1 lib=2 old-clock=1 skeleton=1 user=1"
    assert "packages helper: 1, since another package needs it" in undone
    assert "packages lib: 2, since another package needs it" in undone
    assert "as it was before" not in undone


def test_dropping_a_package_keeps_its_data_and_takes_back_its_dependencies(nodes, site):
    (node,) = nodes(1)
    publish(
        node, "lib 1", "lib 2", "tool 1", "spare 1", "solo 1", "database 1 Depends: lib (>= 2), tool, spare", **DATABASE
    )
    node.sh("apt-get install -y lib=1")
    declare(site, {"database": "present", "solo": "present"}).run(*APPLY, code=0)
    node.write("/var/lib/records/dump", "precious")
    installed = node.sh(PACKAGES)

    dropped = said(declare(site, {"tool": "present"}).run(*APPLY, code=0))
    assert "its data and edited files stay; --force-delete deletes the data" in dropped
    assert "also removes packages spare" in dropped
    assert dropped.count("tool stays as it is, since the site declares it") == 1
    assert node.sh(PACKAGES).split("\n") == ["rc database 1", "ii lib 1", "ii skeleton 1", "ii tool 1", "tool"]
    assert node.read("/var/lib/records/dump") == b"precious"

    site.run(*ROLLBACK, code=0)
    assert node.sh(PACKAGES) == installed
    assert "/var/lib/records" in said(site.run("rollback", "1", "--yes", code=0))
    assert node.read("/var/lib/records/dump") == b"precious"


@pytest.mark.parametrize("flags", [["--force-delete"], pytest.param([], marks=pytest.mark.soak)])
def test_managed_earlier_and_edited_files_outlast_a_package(nodes, site, flags):
    (node,) = nodes(1)
    shipped = dict.fromkeys(("/etc/default/tuner", "/etc/same", "/etc/edited", "/etc/private"), "shipped\n")
    publish(node, "tuner 1", "database 1", files={"tuner": shipped, "database": {"/etc/database/a": ""}}, **DATABASE)
    node.write("/etc/same", "shipped\n")
    managed = {"/etc/default/tuner": "ours\n", "/etc/database/b": "ours\n"}
    declare(site, {}, gpu01=managed).run(*APPLY, code=0)
    declare(site, {"tuner": "present", "database": "present"}, gpu01=managed).run(*APPLY, code=0)
    node.sh("echo mine > /etc/edited; chmod 600 /etc/private; touch /var/lib/records/dump")

    undone = said(site.run(*ROLLBACK, *flags, code=0))
    assert "packages tuner: /etc/edited, /etc/private" in undone
    left = node.sh("cat /etc/default/tuner* /etc/database/b /etc/same /etc/edited; stat -c %a /etc/private")
    assert left.split() == ["ours", "ours", "shipped", "mine", "600"]
    assert (node.exists("/var/lib/records"), node.exists("/etc/tuner.conf")) == (not flags, False)
    declare(site, {}, gpu01=managed).run("drift", code=0)
    node.sh("apt-get install -y -o Dpkg::Options::=--force-confold tuner; test -e /etc/tuner.conf")


def test_what_is_written_during_a_transaction_is_copied_before_it_is_overwritten(nodes, site):
    (node,) = nodes(1)
    # From outside, a package's script looks like a person who edits while apt runs.
    edits = {"app": 'for path in /srv/motd /srv/new /srv/banned /etc/mine; do echo "$2 $path" > $path; done'}
    files = {f"app {version}": {"/etc/mine": "shipped", "/usr/local/bin/app": version} for version in "12"}
    publish(node, "app 1", "app 2", postinst=edits, files=files)
    node.sh("apt-get install -y app=1; rm /srv/new /srv/banned; echo mine > /etc/mine")
    ours = dict.fromkeys(("/srv/motd", "/srv/new", "/usr/local/bin/app"), "ours\n")

    applied = said(declare(site, {"app": "2"}, gpu01=ours | {"/srv/banned": None}).run(*APPLY, code=0))
    assert node.sh("cat /srv/* /usr/local/bin/app /etc/mine").split() == ["ours", "ours", "ours", "mine"]
    told = dict(re.findall(r"gpu01: (\S+) changed during the step, .*? a copy in (\S+)", applied))
    assert {path: node.sh(f"cat {copy}") for path, copy in told.items()} == {
        path: f"1 {path}" for path in ("/etc/mine", "/srv/motd")
    }
    assert node.sh("cat /var/lib/lifecycle/brought/*/srv/* | sort") == "1 /srv/banned\n1 /srv/new"
    assert node.sh("cd /var/lib/lifecycle; stat -c %a brought overwritten").split() == ["700", "700"]


@pytest.mark.soak
def test_a_configuration_file_that_a_rollback_deletes_comes_with_the_next_installation(nodes, site):
    (node,) = nodes(1)
    publish(node, "database 1", **DATABASE)
    declare(site, {"database": "present"}, gpu01={"/etc/database.conf": "ours"}).run(*APPLY, code=0)
    site.run(*ROLLBACK, code=0)
    assert (node.exists("/etc/database.conf"), node.exists("/var/lib/records")) == (False, True)
    node.sh("apt-get install -y database")
    assert node.read("/etc/database.conf") == b"shipped\n"


def test_an_upgrade_is_a_restart_spares_other_daemons_and_its_rollback_waits_for_the_lock(nodes, site):
    (node,) = nodes(1)
    files = {name: {f"/usr/lib/systemd/system/{name}.service": ""} for name in ("daemon", "idle")}
    files["daemon 2"] = {"/etc/daemon.conf": "newer\n"}
    files["idle"] |= dict.fromkeys(("/etc/deleted", "/etc/edited-before", "/etc/untouched"), "shipped\n")
    files["idle 2"] = dict.fromkeys(("/etc/idle.conf", "/etc/untouched"), "newer\n")
    publish(node, "daemon 1", "daemon 2", "idle 1", "idle 2", "other 1", files=files)
    node.sh("apt-get install -y daemon=1 idle=1; mkdir -p /run/systemd/system; touch /run/daemon.service")
    node.write("/usr/local/bin/systemctl", SYSTEMCTL)
    # The test in needrestart's own hook.
    node.write("/etc/apt/apt.conf.d/99", 'DPkg::Post-Invoke {"[ $NEEDRESTART_SUSPEND ] || touch /run/restarted";};')
    node.sh("chmod 755 /usr/local/bin/systemctl; echo mine >> /etc/edited-before")
    declare(site, {"daemon": "2", "idle": "2"}, gpu01={"/etc/daemon.conf": "shipped\n"})
    applied = said(site.run(*APPLY, code=0))
    assert "packages daemon (restart) version: 1 -> 2 restarts daemon" in applied
    assert "packages idle (no drain)" in applied
    assert (node.exists("/run/restarted"), node.sh("cat /etc/daemon.conf*")) == (False, "shipped")
    node.sh("echo mine >> /etc/idle.conf; rm /etc/deleted")

    holder = "import fcntl, os; lock = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(lock, fcntl.LOCK_EX); "
    holder += "open('/run/held', 'w'); open('/run/release').read(); "
    holder += "os.system('DPKG_FRONTEND_LOCKED=1 dpkg --install /opt/repository/other_1.deb')"
    node.sh(f'mkfifo /run/release; python3 -c "{holder}" > /dev/null 2>&1 &')
    wait_until(lambda: node.exists("/run/held"), "the lock is taken")
    openers = "ls -l /proc/[0-9]*/fd 2> /dev/null | grep -c lock-frontend"
    with site.started(*ROLLBACK) as rollback:
        wait_until(lambda: node.sh(openers) == "2" or rollback.poll() is not None, "the rollback waits")
        node.sh("echo > /run/release")
        output = rollback.communicate(timeout=300)[0]
    assert rollback.returncode == 0, output
    assert "dpkg changed packages other" in output
    assert "packages idle: /etc/deleted, /etc/idle.conf Run 1 is rolled back. Apart from" in " ".join(output.split())
    assert "packages daemon:" not in output
    assert node.sh("cat /etc/idle.conf* /etc/untouched").split() == ["newer", "mine", "shipped"]
    assert node.sh("dpkg-query -W -f '${Package}=${Version} '") == "daemon=1 idle=1 other=1 skeleton=1"


def test_what_apt_would_refuse_or_misread_is_refused_in_the_plan(nodes, site):
    node, interrupted, pinned = nodes(3)
    publish(
        node,
        *("tool 1", "held 1", "held 2", "lib 1", "lib 2", "app 1 Depends: lib (>= 2)", "needy 1 Depends: nothing"),
        *("vital 1 Essential: yes", "old 1", "new 1 Conflicts: old", "g++ 1", "fine 1"),
    )
    node.sh("apt-get install -y held=1 lib=1 vital old; apt-mark hold held lib")
    publish(interrupted, "tool 1", "stuck 1")
    interrupted.sh("dpkg --unpack /opt/repository/stuck_1.deb")
    publish(pinned, "lib 1", "lib 2", "app 1 Depends: lib (>= 2)", "huge 1 Installed-Size: 9000000000000")
    pinned.sh("apt-get install -y lib=1")
    reasons = {
        "to.l": "no repository offers to.l",
        "tool+": "no repository offers tool+",
        "tool": "no repository offers tool 7 (there is 1)",
        "held": "held is held",
        "app": "lib is held",
        "needy": "apt-get failed: The following packages have unmet dependencies: needy : Depends: nothing",
        "vital": "it would remove an essential package",
        "new": "it would also remove old 1",
    }
    wanted = dict.fromkeys((*reasons, "g++", "fine"), "present") | {"tool": "7", "held": "2", "vital": "absent"}
    declare(site, wanted, {"tool": "present"}, {"app": "present", "lib": "1", "huge": "present"})
    refusals = said(site.run(*APPLY, code=1)).partition("nothing was changed")[2]
    for name, reason in reasons.items():
        assert f"gpu01: day2 packages {name} is refused: {reason}" in refusals
    assert refusals.count("gpu01:") == len(reasons)
    assert "gpu02: day2 packages tool is refused: dpkg is not done with stuck 1" in refusals
    assert "packages app is refused: it would also change lib, which is declared as 1" in refusals
    assert "packages huge is refused: it needs" in refusals


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names the architectures")
def test_a_name_stands_for_one_architecture(nodes, site):
    (node,) = nodes(1)
    node.sh("dpkg --add-architecture i386")
    both = [f"{name}:{arch} 1 Multi-Arch: same" for name in ("liba", "libb", "libc") for arch in ("amd64", "i386")]
    publish(node, *both, "wine32:i386 1", "tool 1")
    node.sh("apt-get install -y liba:i386 libb libb:i386")
    before = node.sh(PACKAGES)
    wanted = dict.fromkeys(("liba", "libc:i386", "wine32", "tool:amd64"), "present") | {"libb": "absent"}
    declare(site, wanted).run(*APPLY, code=0)
    installed = node.sh("dpkg-query -W -f '${db:Status-Abbrev}${binary:Package}\\n' | grep ^ii | cut -c 4-").split()
    assert installed == ["liba:amd64", "liba:i386", "libb:i386", "libc:i386", "skeleton", "tool", "wine32:i386"]
    assert node.sh("apt-mark showauto") == ""
    site.run(*ROLLBACK, code=0)
    assert node.sh(PACKAGES) == before
    assert node.exists("/etc/liba.conf")


@pytest.mark.soak
def test_a_package_that_the_transaction_changes_unasked_fails_the_wave(nodes, site):
    (node,) = nodes(1)
    publish(node, "tool 1", "other 1")
    node.sh("apt-get install -y other")
    hook = "sed -i '/^Package: other/,/^$/s/^Version: 1/Version: 5/' /var/lib/dpkg/status"
    node.write("/etc/apt/apt.conf.d/99", f'DPkg::Post-Invoke {{"{hook}";}};')
    assert "packages other version is 5, and was 1" in said(declare(site, {"tool": "present"}).run(*APPLY, code=5))


@pytest.mark.soak
def test_a_package_can_come_from_a_repository_that_an_earlier_stage_of_the_run_adds(nodes, site):
    (node,) = nodes(1)
    publish(node, "lib 1", "tool 1 Depends: lib")
    node.sh("mv /etc/apt/sources.list /opt/vendor.list; apt-get update")
    copy = {"src": "/opt/vendor.list", "dest": "/etc/apt/sources.list", "remote_src": True}
    site.put("playbooks/vendor.yaml", json.dumps([{"hosts": "all", "gather_facts": False, "tasks": [{"copy": copy}]}]))
    manifest = "playbook: playbooks/vendor.yaml\nneeds: hardware\nowns: {files: /etc/apt/sources.list}\n"
    site.put("stages/vendor.yaml", manifest + "drift: owns\nway_back: restore\n")
    assert "cannot be simulated" in said(declare(site, {"tool": "present"}).run(*APPLY, code=0))
    assert node.sh(PACKAGES).split("\n") == ["ii lib 1", "ii skeleton 1", "ii tool 1", "lib"]
    site.run(*ROLLBACK, code=0)
    assert node.sh(PACKAGES) == "ii skeleton 1"
