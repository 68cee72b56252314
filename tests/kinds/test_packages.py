import pytest

from tests.kinds.repository import publish

pytestmark = pytest.mark.sshd


@pytest.fixture
def node(network, site):
    host = network.host()
    site.manage(gpu01=host)
    return host


def installed(node):
    return node.sh("dpkg-query --show --showformat '${Package}=${Version}:${db:Status-Status} ' || true").split()


def test_a_rollback_takes_back_a_swap_and_the_dependencies_of_an_upgrade(node, site):
    versions = ["lib 1", "lib 2", "app 1 Depends: lib (= 1)", "app 2 Depends: lib (= 2)"]
    publish(node, *versions, "old-clock 1", "new-clock 1 Conflicts: old-clock", "orphan 1")
    node.sh("apt-get install -y app=1 lib=1 old-clock orphan; apt-mark auto orphan; echo mine > /etc/new-clock.conf")
    before = installed(node)
    site.write(
        day2="""
        all:
          packages: {app: 2, old-clock: absent, new-clock: present}
          files: {/etc/new-clock.conf: {content: ours}}
        """
    ).run("apply", "--yes", code=0)
    assert {"app=2:installed", "lib=2:installed", "new-clock=1:installed"} < set(installed(node))
    assert "old-clock=1:installed" not in installed(node)
    site.run("rollback", "--yes", code=0)
    assert installed(node) == before
    assert node.read("/etc/new-clock.conf") == b"mine\n"


def test_a_package_that_fails_to_configure_is_taken_out_again(node, site):
    publish(node, "base 1", "broken 1 Depends: base", postinst={"broken": "exit 1"})
    ran = site.write(day2="all: {packages: {broken: present}}").run("apply", "--yes", code=3)
    assert "post-installation script" in ran.text
    assert installed(node) == ["skeleton=1:installed"]


def test_what_cannot_be_undone_needs_consent_or_is_refused(node, site):
    publish(node, "base 1", "app 1 Depends: base", "mailer 1 Provides: mail", "local 1")
    node.sh("apt-get install -y app local; sed -i '/^Package: local/,$d' /opt/repository/Packages; apt-get update")
    plan = site.write(day2="all: {packages: {base: absent, mail: present}}").run("plan", code=1)
    assert "would also remove app" in plan.text
    assert "virtual package; name mailer" in plan.text

    site.write(day2="all: {packages: {local: absent}}")
    assert "no repository offers local 1" in site.run("apply", "--yes", code=1).text
    assert "local=1:installed" in installed(node)
    site.run("apply", "--yes", "--allow-irreversible", "gpu01", code=0)
    assert "local=1:installed" not in installed(node)
    assert "no way back" in site.run("rollback", "--yes", code=5).text
