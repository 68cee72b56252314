"""The files that a change of packages leaves on the node as its way back."""

from types import SimpleNamespace

import pytest

from lifecycle.kinds.packages.kind import KIND
from lifecycle.kinds.probe import probe_program, probe_request
from lifecycle.node.packages.builds import SAVED_PACKAGES, Build
from lifecycle.node.packages.saving import PackageStore
from lifecycle.sdk.document import Resource
from tests.hosts import wait_until
from tests.kinds.repository import publish
from tests.on_device import ask, write

VERSIONS = ("lib 1", "lib 2", "app 1:1 Depends: lib (= 1)", "app 1:2 Depends: lib (= 2)", "other 1")
INSTALLED = "dpkg-query --show --showformat '${Package}=${Version} ' app lib"


@pytest.fixture
def node(network, site):
    host = network.host()
    site.manage(gpu01=host).write(day2="all: {packages: {app: '1:2'}, files: {/etc/later: {content: x}}}")
    publish(host, *VERSIONS)
    host.sh("apt-get install -y app=1:1 lib=1; apt-mark auto lib")
    return host


@pytest.mark.sshd
def test_saved_files_are_a_way_back_when_the_repository_is_gone(node, site):
    # The node's lists do not know the new versions yet, and the plan must still see that lib moves too.
    node.sh("""cd /var/lib/apt/lists; for list in *Packages; do rm $list
               awk -v RS= -v ORS='\\n\\n' '!/Version: (1:)?2/' /opt/repository/Packages > $list
               touch -d 2001-01-01 $list; done""")
    written = "cd /run/layers; find etc var -type f -printf '%p %T@\\n' | sort"
    before = node.sh(written)
    site.run("plan", code=2)
    assert node.sh(written) == before

    site.run("apply", "--yes", code=0)
    assert node.sh(INSTALLED) == "app=1:2 lib=2"
    assert node.sh(f"stat -c %a {SAVED_PACKAGES}") == "700"
    node.sh("mv /opt/repository /opt/gone")
    site.run("rollback", "--yes", code=0)
    assert (node.sh(INSTALLED), node.sh("apt-mark showauto")) == ("app=1:1 lib=1", "lib")

    node.sh("mv /opt/gone /opt/repository; cd /opt/repository; cp Packages /tmp/all")
    node.sh("awk -v RS= -v ORS='\\n\\n' '/Version: (1:)?2/' /tmp/all > /opt/repository/Packages")
    assert "no way back" not in site.run("plan", code=2).text
    node.sh(f"cp {SAVED_PACKAGES}/app/*/all.deb /var/cache/apt/archives/app_1%3a1_all.deb")
    node.sh(f"for file in {SAVED_PACKAGES}/*/*/all.deb; do echo damage >> $file; done")
    assert "no repository offers lib 1, and the node has no copy" in site.run("plan", code=2).text


@pytest.mark.sshd
def test_nothing_changes_if_a_file_cannot_be_saved(node, site):
    node.sh("echo damaged > /opt/repository/lib_1.deb")
    assert "lib 1 could not be saved" in site.run("apply", "--yes", code=3).text
    assert node.sh(INSTALLED) == "app=1:1 lib=1"
    assert not node.exists("/etc/later")


@pytest.mark.sshd
def test_the_old_list_of_a_repository_that_is_down_is_no_way_back(node, site):
    node.write("/etc/apt/sources.list", "deb [trusted=yes] http://127.0.0.1:8000 ./\n")
    node.sh("cd /opt/repository; python3 -m http.server -b 127.0.0.1 8000 > /dev/null 2>&1 & echo $! > /run/http.pid")
    wait_until(lambda: node.sh("ss -Hltn sport = 8000"), "the repository answers")
    node.sh("apt-get update")
    assert "no way back" not in site.run("plan", code=2).text
    node.sh("kill $(cat /run/http.pid)")
    assert "no repository offers app 1:1, lib 1" in site.run("plan", code=2).text


def test_the_first_version_and_the_three_last_used_are_kept(tmp_path):
    store = PackageStore(SimpleNamespace(suffix=".deb"), str(tmp_path))

    def use(version, needed=()):
        (tmp_path / "app" / version).mkdir(parents=True, exist_ok=True)
        store.note_use(Build("app", version, "all"), {Build("app", build, "all") for build in needed})
        return "".join(sorted(path.name for path in (tmp_path / "app").iterdir() if path.is_dir()))

    assert [use(version) for version in "1234215"] == ["1", "12", "123", "1234", "1234", "1234", "1245"]
    assert (use("6", needed="4"), use("7")) == ("12456", "1567")


@pytest.mark.sshd
def test_snapshots_and_files_that_the_first_release_saved_roll_back(network):
    node = network.host()
    publish(node, *VERSIONS, "helper 1", "tool 1 Depends: helper", files={"tool": {"/usr/bin/tool": ""}})
    node.sh("apt-get install -y app tool other; apt-mark auto other; mkdir /var/lib/tool")
    for name, version in (("app", "1:1"), ("lib", "1")):
        saved = f"{SAVED_PACKAGES}/{name}/{version.replace(':', '@')}/all.deb"
        node.sh(f"install -D /opt/repository/{name}_{version}.deb {saved}")
        node.sh(f"sha256sum < {saved} | head -c 64 > {saved}.sha256")
    node.sh("rm -r /opt/repository")
    builds = [["app", "1:1", "all"], ["lib", "1", "all"]]
    snapshots = {
        ("packages", "app"): Resource({"state": "present", "version": "1:1"}, {"earlier": builds, "to_keep": builds}),
        ("packages", "tool"): Resource(None, {"purge": True}),
    }
    assert [write(node, KIND, snapshots)["changed"] for _ in range(2)] == [["app", "tool"], []]
    assert node.sh("dpkg-query -W -f '${Package}=${Version} '") == "app=1:1 lib=1 other=1 skeleton=1"
    assert node.sh("apt-mark showauto").split() == ["lib", "other"]

    questions = {key: KIND.scan_request(resource) for (_, key), resource in snapshots.items()}
    request = probe_request({"packages": questions})
    readings = ask(probe_program(["packages"]), request, python="python3", host=node)["kinds"]["packages"]
    app, tool = (KIND.data_left(resource, readings[key]) for (_, key), resource in snapshots.items())
    assert "did not record them" in app
    assert tool == f"/var/lib/tool, {app}"
