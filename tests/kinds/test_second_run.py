import pytest

from lifecycle.compile.catalog import installed_stages
from lifecycle.engine.workspace import open_workspace
from lifecycle.sdk.document import without_triggers
from lifecycle.sdk.events import Events

pytestmark = pytest.mark.sshd


def test_ansibles_second_run_tells_what_it_changed_and_owes_no_restart(network, site):
    hosts = {"calm": network.host(), "restless": network.host()}
    for host in hosts.values():
        host.write("/usr/local/bin/systemctl", '#!/bin/sh\necho "$@" >> /srv/calls')
        host.sh("chmod +x /usr/local/bin/systemctl; mkdir -p /run/systemd/system /srv/a")
    hosts["restless"].sh("ln -s a /srv/b")
    files = "/srv/a/x: {content: a}, /srv/b/x: {content: b}, /etc/systemd/system/x.service: {content: x}"
    site.manage(**hosts).write(day2=f"all: {{files: {{{files}}}}}")

    def apply_twice():
        with open_workspace(site.root, installed_stages(), Events()) as workspace:
            owner, work = workspace.owner("day2"), workspace.desired["day2"]
            assert [outcome.error for outcome in owner.apply(work).values()] == [None, None]
            return owner.apply({node: without_triggers(document) for node, document in work.items()})

    outcomes = network.inside(apply_twice)
    assert [(outcome.error, outcome.changed) for outcome in outcomes.values()] == [
        (None, ()),
        (None, ("/srv/a/x", "/srv/b/x")),
    ]
    assert hosts["calm"].sh("cat /srv/calls") == "daemon-reload"
