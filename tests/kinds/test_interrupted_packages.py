"""Transactions that end half way."""

import pytest

from tests.hosts import wait_until
from tests.kinds.repository import publish
from tests.kinds.test_package_transactions import APPLY, DISK, PACKAGES

pytestmark = [pytest.mark.sshd, pytest.mark.soak]
DAY2 = "all: {packages: {app: 2}, files: {/etc/motd: {content: x}}}"
HANGS_ONCE = "[ ! -e /run/trap ] || { rm /run/trap; echo $PPID $$ > /run/cut; read -r _ < /run/release; }"


@pytest.fixture
def node(network, site):
    host = network.host()
    site.manage(gpu01=host).write(day2=DAY2)
    return host


def set_up(node, postinst):
    packages = ("lib 1", "lib 2", "helper 1", "app 1", "app 2 Depends: lib (>= 2), helper")
    publish(node, *packages, postinst={"app": postinst}, files={"app 2": {"/etc/app.conf": "newer\n"}})
    node.sh("apt-get install -y app=1 lib=1; apt-mark auto lib; echo mine > /etc/app.conf")
    node.sh("touch /run/trap; mkfifo /run/release")
    return node.sh(PACKAGES), node.sh(DISK)


def test_an_upgrade_whose_script_fails_is_rolled_back(node, site):
    before = set_up(node, '[ "$2" != 1 ] || ! dpkg-query --show app | grep -q 2')
    assert "post-installation script" in site.run(*APPLY, code=3).text
    assert (node.sh(PACKAGES), node.sh(DISK)) == before


@pytest.mark.parametrize("then", ["resume", "rollback"])
def test_a_transaction_that_is_killed_on_the_node_can_go_either_way(node, site, then):
    before = set_up(node, HANGS_ONCE)
    with site.started(*APPLY) as apply:
        wait_until(lambda: node.exists("/run/cut") or apply.poll() is not None, "dpkg is at work")
    # The script, and all that runs in the process group of dpkg's parent: apt-get and our writer.
    group = "$(($(ps -o pgid= -p $(ps -o ppid= -p $dpkg))))"
    node.sh(f"read -r dpkg script < /run/cut; kill -9 -{group} $dpkg $script")
    site.run(then, "--yes", code=0)
    if then == "resume":
        assert node.sh(PACKAGES).split("\n") == [
            "ii app 2",
            "ii helper 1",
            "ii lib 2",
            "ii skeleton 1",
            "helper",
            "lib",
        ]
        site.run("rollback", "--yes", code=0)
    assert (node.sh(PACKAGES), node.sh(DISK)) == before
