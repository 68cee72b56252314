"""Two zones, each a network of its own. The commands run in a third, which has no cable to either and no SSH key."""

import contextlib

import pytest

from tests.hosts import PORT, Network, Site, wait_until
from tests.workers.processes import Worker

ZONES = {"east": ("e1", "e2"), "west": ("w1", "w2")}
SECRET = "the-token-of-the-registry"
DAY2 = 'all: {files: {/srv/motd: {content: new}, /srv/token: {secret: "env:TOKEN"}}}'


class Cluster:
    def __init__(self, folder, database, cleanup):
        def site_in(name, first_subnet):
            (folder / name).mkdir()
            network = cleanup.enter_context(contextlib.closing(Network(folder / name, first_subnet)))
            return Site(network, folder / name, DB=database, KEY="passphrase", TOKEN=SECRET)

        self.database, self.controller = database, site_in("office", 1)
        (self.controller.root / "keys/id_ed25519").unlink()
        self.workers = {zone: Worker(site_in(zone, 10 * at), zone, "-v") for at, zone in enumerate(ZONES, 1)}
        self.hosts = {name: self.workers[zone].site.network.host() for zone, names in ZONES.items() for name in names}
        self.reset()
        for worker in self.workers.values():
            cleanup.callback(worker.start().kill)

    def write(self, **files):
        for site in (self.controller, *(worker.site for worker in self.workers.values())):
            site.write(**files)

    def reset(self, deadline="60s"):
        nodes = ", ".join(f"{name}: {{address: {host.address}}}" for name, host in self.hosts.items())
        site = f"""
            name: pod1
            ssh: {{user: root, port: {PORT}, key: keys/id_ed25519}}
            state: {{url: "env:DB", key: "env:KEY"}}
            workers: {{zones: {{east: "e[1-2]", west: [w1, w2]}}, deadline: {deadline}}}
            nodes: {{{nodes}}}
        """
        self.write(site=site, day2=DAY2, rollout="waves: [100%]")

    def run(self, *arguments, code):
        return self.controller.run(*arguments, code=code)

    def having(self, path):
        return [name for name, host in self.hosts.items() if host.exists(path)]

    @contextlib.contextmanager
    def ansible_held_up_on(self, name):
        """Starts an apply whose first task, a group's, waits on that host. Our runtime, started with -I, does not."""
        self.write(day2=f"{DAY2}\n{name}: {{groups: {{first: {{gid: 4242}}}}}}")
        host, wait = self.hosts[name], "touch /tmp/waits; while test ! -e /tmp/go; do sleep 0.1; done"
        host.sh("rm -f /tmp/waits /tmp/go")
        host.sh("mv /usr/bin/python3 /usr/bin/python3.real")
        host.write("/usr/bin/python3", f'#!/bin/sh\n[ "$1" = -I ] || {{ {wait}; }}\nexec python3.real "$@"\n')
        host.sh("chmod +x /usr/bin/python3")
        try:
            with self.controller.started("apply", "--yes") as process:
                wait_until(lambda: host.exists("/tmp/waits") or process.poll() is not None, "Ansible has logged in")
                assert process.poll() is None, process.communicate()[0]
                yield process, lambda: host.write("/tmp/go", "")
        finally:
            host.sh("mv /usr/bin/python3.real /usr/bin/python3; touch /tmp/go")


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory, postgres_server):
    with contextlib.ExitStack() as cleanup:
        cluster = Cluster(tmp_path_factory.mktemp("zones"), postgres_server.new_database(), cleanup)
        cluster.run("trust", "--yes", code=0)
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    running_cluster.reset()
    for worker in running_cluster.workers.values():
        if worker.process.poll() is not None:
            worker.start().ready()
    return running_cluster
