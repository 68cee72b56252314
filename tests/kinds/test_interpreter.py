"""Which Python runs Ansible's modules on a node."""

import pytest

from tests.kinds.repository import publish

pytestmark = pytest.mark.sshd
_VENV_FIRST = """
python3 -m venv --copies --without-pip /opt/venv
echo 'Defaults secure_path=/opt/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin' > /etc/sudoers.d/path
"""


def with_venv(network):
    node = network.host()
    publish(node, "tool 1")
    node.add_user("ops", sudo=True)
    node.sh(_VENV_FIRST)
    assert node.sh("sudo sh -c 'command -v python3'") == "/opt/venv/bin/python3"
    return node


def test_a_venv_first_on_the_path_does_not_stop_an_install_or_its_rollback(network, site):
    node, without_system_python = with_venv(network), with_venv(network)
    without_system_python.sh("rm /usr/bin/python3")
    site.manage("user: ops", gpu01=node, gpu02=without_system_python).write(rollout="waves: [100%]")
    site.write(day2="gpu01: {packages: {tool: present}}\nall: {files: {/etc/motd: {content: ours}}}")
    site.run("apply", "--yes", code=0)
    assert (node.read("/etc/tool.conf"), without_system_python.read("/etc/motd")) == (b"shipped\n", b"ours")
    site.run("rollback", "--yes", code=0)
    assert "install ok installed" not in node.sh("dpkg --status tool 2>&1 || true")


@pytest.mark.soak
def test_a_venv_that_the_site_names_installs_and_rolls_back(network, site):
    node = with_venv(network)
    site.manage("user: ops, python: /opt/venv/bin/python3", gpu01=node)
    site.write(day2="all: {packages: {tool: present}}").run("apply", "--yes", code=0)
    assert node.read("/etc/tool.conf") == b"shipped\n"
    site.run("rollback", "--yes", code=0)
    assert "install ok installed" not in node.sh("dpkg --status tool 2>&1 || true")
