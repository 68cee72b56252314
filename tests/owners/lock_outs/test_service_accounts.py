"""Accounts that services run as, under the real systemd."""

import pytest

pytestmark = [pytest.mark.sshd, pytest.mark.soak]
UNIT = r'"[Service]\nUser=svc\nExecStart=/bin/sleep 1d\n[Install]\nWantedBy=multi-user.target\n"'
SERVICE = f"files: {{/etc/systemd/system/mine.service: {{content: {UNIT}}}}}, services: {{mine: running}}"


def test_a_user_can_be_dropped_with_its_service_and_not_without_it(boot, site):
    host = boot("ssh.service")
    site.manage(gpu01=host).write(day2=f"all: {{users: {{svc: present}}, {SERVICE}}}").run("apply", "--yes", code=0)
    said = " ".join(site.write(day2=f"all: {{{SERVICE}}}").run("plan", code=1).text.split())
    assert "of the service mine; end them first, or declare their service `stopped`" in said
    site.write(day2="all: {}").run("apply", "--yes", code=0)
    assert host.sh("getent passwd svc || systemctl is-active mine || true") == "inactive"
