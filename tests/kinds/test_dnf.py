"""Packages on real dnf and rpm. The hosts have apt too, and their os-release decides."""

import platform

import pytest

from lifecycle.kinds.packages.kind import KIND
from lifecycle.sdk.document import Resource
from tests.kinds.rpms import installed, publish, withdraw
from tests.on_device import write

pytestmark = pytest.mark.sshd

WRITTEN = "cd /run/layers; find etc var -type f -printf '%p %s %T@\\n' | grep -v 'rpmdb.sqlite-' | sort"


@pytest.fixture
def node(network, site):
    host = network.host()
    site.manage(gpu01=host)
    return host


def declare(site, packages):
    return site.write(day2=f"all: {{packages: {{{packages}}}}}")


def test_a_change_of_every_sort_goes_back_without_the_repository(node, site):
    publish(
        node,
        *("lib 1-1", "lib 2-1", "My_App 3:1.0-1.el9 Requires: lib = 1", "My_App 3:2.0-1.el9 Requires: lib = 2"),
        *("tool 1.0-1", "tool 1.0-2", "old-clock 1-1", "base 1-1"),
        "new-clock 1-1 Conflicts: old-clock; Requires: base; Recommends: extra",
        "extra 1-1",
    )
    node.sh("dnf install -y My_App-1.0 tool old-clock")
    before, files = installed(node), node.sh(WRITTEN)
    declare(site, "My_App: 2.0, tool: '0:1.0-1', old-clock: absent, new-clock: present").run("plan", code=2)
    assert node.sh(WRITTEN) == files

    site.run("apply", "--yes", code=0)
    assert installed(node) == ["My_App-3:2.0-1.el9", "base-1-1", "lib-2-1", "new-clock-1-1", "tool-1.0-1"]
    node.sh("rm -r /opt/repository /var/cache/dnf")
    assert "would change nothing" in site.run("verify", code=0).text
    site.run("rollback", "--yes", code=0)
    assert installed(node) == before


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs two architectures that can be installed together")
@pytest.mark.soak
def test_several_versions_and_architectures(node, site):
    kernels = (f"module {number}-1 Provides: installonlypkg(kernel)" for number in (1, 2, 3))
    publish(node, *kernels, *(f"lib.{arch} {number}-1" for arch in ("i686", "x86_64") for number in (1, 2)))
    node.sh("dnf install -y module-1 module-2 lib-1-1.i686 lib-1-1.x86_64")
    withdraw(node, "module-[12]*")
    before = installed(node)
    declare(site, "module: 3, lib: 2").run("apply", "--yes", code=0)
    assert installed(node) == ["lib-2-1.i686", "lib-2-1.x86_64", "module-1-1", "module-2-1", "module-3-1"]
    node.sh("rm -r /opt/repository")
    assert "no repository offers module 3-1" in declare(site, "").run("plan", code=2).text
    site.run("apply", "--yes", "--allow-irreversible", "gpu01", code=0)
    assert installed(node) == before


def test_what_cannot_be_done_or_undone_is_said_in_the_plan(node, site):
    publish(
        node, "base 1-1", "app 1-1 Requires: base", "mailer 1-1 Provides: mail", "vital 1-1", "local 1-1", "kept 1-1"
    )
    node.sh("dnf install -y app vital local kept; mkdir -p /etc/dnf/protected.d /var/cache/dnf/old-1/packages")
    node.sh("echo vital > /etc/dnf/protected.d/vital.conf; cp /opt/repository/*/kept* /var/cache/dnf/old-1/packages")
    withdraw(node, "[lk]*")
    text = (
        declare(site, "base: absent, mail: present, vital: absent, local: absent, kept: absent")
        .run("plan", code=1)
        .text
    )
    assert "would also remove app" in text
    assert "virtual package; name mailer" in text
    assert "it is protected" in text
    assert "no repository offers local 1-1" in text
    assert "offers kept" not in text


def test_dnf_may_not_take_a_package_along_unasked(node, site):
    publish(node, "old 1-1", "new 1-1 Obsoletes: old")
    node.sh("rpm --install /opt/repository/*/old*")
    assert "would also remove old" in declare(site, "new: present").run("apply", "--yes", code=1).text
    assert installed(node) == ["old-1-1"]


@pytest.mark.soak
def test_a_misspelt_package_is_named_and_a_drop_can_be_rolled_back(node, site):
    publish(node, "base 1-1", "tool 1-1 Requires: base")
    assert "offers tol" in declare(site, "tool: present, tol: present").run("apply", "--yes", code=1).text
    declare(site, "tool: present").run("apply", "--yes", code=0)
    declare(site, "").run("apply", "--yes", code=0)
    assert installed(node) == []
    node.sh("rm -r /opt/repository")
    site.run("rollback", "--yes", code=0)
    assert installed(node) == ["base-1-1", "tool-1-1"]
    site.run("apply", "--yes", code=0)
    assert installed(node) == []


def test_dnf_restores_dependencies_keeps_settings_and_takes_a_name_for_a_name(node, site):
    packages = (
        "lib 1-1",
        "lib 1:0.5-1",
        "helper 1-1",
        "app 1-1 Requires: lib >= 1:0.5, helper",
        "user 1-1 Requires: helper",
    )
    publish(node, *packages, "tool 2-1", "tool-2 1-1", with_settings=("lib", "app"))
    node.sh("dnf install -y lib-1-1; dnf mark remove lib; echo mine | tee /etc/lib.conf /etc/app.conf")
    applied = declare(site, "app: present, tool: 2").run("apply", "--yes", code=0).text
    assert "also changes packages lib version: 1-1 -> 1:0.5-1" in applied
    assert installed(node) == ["app-1-1", "helper-1-1", "lib-1:0.5-1", "tool-2-1"]
    assert node.sh("cat /etc/lib.conf* /etc/app.conf*").split() == ["mine", "mine"]

    node.sh("dnf install -y user; rm -r /opt/repository")
    assert "packages helper: 1-1, since another package needs it" in site.run("rollback", "--yes", code=0).text
    assert installed(node) == ["helper-1-1", "lib-1-1", "user-1-1"]
    assert node.sh("cat /etc/lib.conf* /etc/app.conf*").split() == ["mine", "mine"]
    assert node.sh("dnf -q --disablerepo=* repoquery --userinstalled --queryformat '%{name}'") == "user"


@pytest.mark.soak
def test_what_dnf_would_refuse_or_read_otherwise_is_refused_in_the_plan(node, site):
    packages = ("barred 1-1", "lib 1-1", "lib 2-1", "app 1-1 Requires: lib = 2", "needy 1-1 Requires: nothing")
    publish(node, *packages, "tool 1-1", "old 1-1", "new 1-1 Obsoletes: old", "fine 1-1")
    node.sh("dnf install -y lib-1; echo excludepkgs=barred,lib >> /etc/dnf/dnf.conf")
    reasons = {
        "barred": "barred is excluded",
        "app": "lib is excluded",
        "needy": "nothing provides nothing",
        "tool-1": "name tool instead",
        "old": "in its place comes new 1-1",
    }
    text = (
        declare(site, ", ".join(f"{name}: present" for name in (*reasons, "fine"))).run("apply", "--yes", code=1).text
    )
    refusals = dict(part.split(" is refused: ") for part in " ".join(text.split()).split("gpu01: day2 packages ")[1:])
    assert refusals.keys() == reasons.keys()
    assert all(reason in refusals[name] for name, reason in reasons.items()), refusals


@pytest.mark.soak
def test_a_listing_tells_our_transactions_from_those_of_dnf_and_rpm(node, site):
    publish(node, "ours 1-1", "theirs 1-1", "by-hand 1-1")
    node.sh("dnf makecache")
    # Both get their turn between our transaction and the listing after it.
    others = "/usr/bin/dnf install -y theirs; rpm --install /opt/repository/*/by-hand*"
    wrapper = f'#!/bin/sh\n/usr/bin/dnf "$@" || exit\ncase "$*" in *--assumeyes*shell*) {others};; esac\n'
    node.sh("cat > /usr/local/bin/dnf; chmod 755 /usr/local/bin/dnf", wrapper.encode())
    text = declare(site, "ours: present").run("apply", "--yes", code=0).text
    assert "dnf install -y theirs changed packages theirs" in text
    assert "rpm changed packages by-hand" in text
    assert "changed packages ours" not in text


@pytest.mark.soak
def test_a_snapshot_of_the_first_release_takes_along_what_the_package_brought(node):
    publish(node, "base 1-1", "tool 1-1 Requires: base", "orphan 1-1")
    node.sh("dnf install -y tool orphan; dnf mark remove orphan")
    assert write(node, KIND, {("packages", "tool"): Resource(None, {"purge": True})})["changed"] == ["tool"]
    assert installed(node) == ["orphan-1-1"]
