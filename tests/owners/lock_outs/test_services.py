"""The services' writer, on a real systemd."""

import pytest

from lifecycle.access.programs import Program, name_of
from lifecycle.node.changes import make_change
from lifecycle.node.services.write import start_services, stop_services
from tests.on_device import ask

pytestmark = pytest.mark.sshd
RUNS = "[Service]\nExecStart=/bin/sleep 600\nExecReload=/bin/sh -c 'echo %N >> /srv/reloaded'\n"
INSTALL = "[Install]\nWantedBy=multi-user.target\n"
UNITS = {
    "usual": RUNS + INSTALL,
    "static": RUNS,
    "indirect": RUNS + "[Install]\nAlso=usual.service\n",
    "idle": RUNS + INSTALL,
    "masked": RUNS + INSTALL,
    "dying": "[Service]\nExecStart=/bin/sh -c 'sleep 0.2; exit 1'\n",
}


def test_units_of_every_sort_change_once_and_one_that_dies_is_a_failure(boot):
    host = boot("ssh.service")
    for name, text in UNITS.items():
        host.write(f"/usr/lib/systemd/system/{name}.service", text)
    host.sh("systemctl mask masked")

    def write(writer, order, check=False):
        request = {"writer": name_of(writer), "order": order, "check": check, "remembered": {}}
        reply = ask(Program.of(make_change, writer, effect="changes"), request, python="python3", host=host)
        return reply.get("error", reply.get("changed"))

    def start(*names, reload=(), enabled=True, check=False):
        units = [{"name": name, "enabled": enabled} for name in names]
        triggered = [{"name": name, "action": "reload"} for name in reload]
        return write(start_services, {"daemon_reload": False, "triggered": triggered, "start": units}, check)

    def states(*names):
        return host.sh(f"for unit in {' '.join(names)}; do systemctl is-active $unit || :; done").split()

    three = ["usual", "static", "indirect"]
    assert (start(*three, check=True), states(*three)) == (three, ["inactive"] * 3)
    assert (start(*three), states(*three), host.sh("systemctl is-enabled usual")) == (three, ["active"] * 3, "enabled")
    assert start(*three) == []
    failure = start("dying", reload=["usual", "idle"], enabled=None)
    assert failure == "dying: it did not stay up: ActiveState=failed, NRestarts=0, Result=exit-code"
    assert (host.sh("cat /srv/reloaded"), states("idle")) == ("usual", ["inactive"])
    assert "masked" in start("masked").removeprefix("masked: ")
    assert start(reload=["missing"]) == "missing: there is no such unit"

    stopping = [{"name": name, "enabled": False} for name in (*three, "masked", "missing", "dying")]
    assert (write(stop_services, stopping), states(*three)) == (three, ["inactive"] * 3)
    assert (write(stop_services, stopping), host.sh("systemctl is-enabled usual || :")) == ([], "disabled")
