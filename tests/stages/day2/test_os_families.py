"""`os:` selectors on real hosts, whose os-release is rewritten."""

import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.plan.fingerprint import Fingerprint
from lifecycle.engine.scan.scan import scan
from lifecycle.engine.scan.selection import select_in_use
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.events import Events
from tests.kinds.rpms import ROCKY

pytestmark = pytest.mark.sshd

UBUNTU = "ID=ubuntu\nID_LIKE=debian\n"
DAY2 = """
os:debian: {files: {/srv/deb: {content: x}}}
gpu&os:rhel: {files: {/srv/rpm: {content: x}}}
"""
STOP_SSHD = "kill $(cat /run/sshd.pid)"


def hosts_with(network, site, **releases):
    hosts = {name: network.host() for name in releases}
    for name, release in releases.items():
        hosts[name].write("/etc/os-release", release)
    site.manage(**hosts).write(day2=DAY2)
    return hosts


def state(site, node, family):
    path = site.root / "inventory/site.yaml"
    path.write_text(path.read_text().replace(f"{node}: {{", f"{node}: {{os: {family}, "))


@pytest.mark.soak
def test_each_family_gets_its_own_and_a_node_of_none_is_unknown(network, site, tmp_path):
    hosts = hosts_with(network, site, deb=UBUNTU, rpm=ROCKY, suse="ID=sles\n", dead=ROCKY)
    hosts["dead"].sh(STOP_SSHD)
    limited = site.run("drift", "--limit", "os:rhel", "--json", code=2)
    assert limited.statuses() == {"rpm": "differs", "suse": "unknown", "dead": "unknown"}
    assert "may or may not match dead,suse" in site.run("hold", "os:rhel", "--reason", "x", code=1).text

    state(site, "suse", "other")
    site.run("plan", "--limit", "deb,rpm", "--out", tmp_path / "plan.json", code=2)
    site.run("apply", tmp_path / "plan.json", "--yes", code=0)
    assert [host.sh("ls /srv") for host in hosts.values()] == ["deb", "rpm", "", ""]

    # A silent node's family is remembered, so the limit passes over it. One that cannot be told releases nothing.
    hosts["deb"].sh(STOP_SSHD)
    hosts["rpm"].write("/etc/os-release", "")
    assert site.run("plan", "--limit", "os:rhel", "--json").statuses() == {"rpm": "unknown", "dead": "unknown"}
    site.run("apply", "--limit", "rpm", "--yes", code=2)
    assert hosts["rpm"].exists("/srv/rpm")


def test_a_wrongly_stated_family_is_unknown(network, site):
    hosts_with(network, site, gpu01=UBUNTU)
    state(site, "gpu01", "rhel")
    assert "says `os: rhel`, but the node runs debian" in site.run("apply", "--yes", code=2).text


def test_one_context_follows_a_reinstallation_and_its_plans_stay_valid(network, site):
    host = hosts_with(network, site, gpu01="")["gpu01"]

    def look():
        with open_workspace(site.root, installed_stages(), Events()) as workspace:
            selection, fingerprint, seen = select_in_use(workspace), Fingerprint.of(workspace, []), []
            for release in ("", UBUNTU, ROCKY):
                host.write("/etc/os-release", release)
                (result,) = scan(workspace, selection)
                seen.append((result.status, [key for _, key in result.wanted]))
            return seen, fingerprint.changed_sources(workspace)

    assert network.inside(look) == ([("unknown", []), ("differs", ["/srv/deb"]), ("differs", ["/srv/rpm"])], [])
