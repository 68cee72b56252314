"""A file that is declared absent is not in effect either, although a package brings it and starts its service."""

import json

import pytest

from tests.kinds.repository import publish

pytestmark = pytest.mark.sshd
# Each start or reload notes the sites that it found.
UNIT = """[Unit]
DefaultDependencies=no
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/sh -c 'echo start $(ls /etc/sites) >> /run/%N.log'
ExecReload=/bin/sh -c 'echo reload $(ls /etc/sites) >> /run/%N.log'
"""


def test_a_service_that_has_read_the_file_forgets_it_and_no_other_is_restarted(boot, site):
    node = boot("ssh.service")
    node.write("/etc/systemd/system/bystander.service", UNIT)
    node.sh("mkdir /etc/sites; systemctl daemon-reload; systemctl start bystander")
    units = {f"/usr/lib/systemd/system/{name}.service": UNIT for name in ("web", "proxy", "idle")}
    postinst = {"web": "systemctl daemon-reload; systemctl start web proxy"}
    publish(node, "web 1", files={"web": units | {"/etc/sites/default": ""}}, postinst=postinst)
    unwanted = {"state": "absent", "restart": ["web", "bystander", "idle"], "reload": "proxy"}
    day2 = {"all": {"packages": {"web": "present"}, "files": {"/etc/sites/default": unwanted}}}

    site.manage(gpu01=node).write(day2=json.dumps(day2)).run("apply", "--yes", code=0)
    logs = {name: node.sh(f"cat /run/{name}.log").splitlines() for name in ("web", "proxy", "bystander")}
    assert logs == {"web": ["start default", "start"], "proxy": ["start default", "reload"], "bystander": ["start"]}
    assert not node.exists("/run/idle.log")
