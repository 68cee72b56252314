"""A lab of two spines and three leaves with a node each. It has no other stage, so a change takes seconds."""

import contextlib
import itertools
import re

from tests.end_to_end.lab_site import LabSite

SITE = """
name: fabric
ssh: {{config: .lifecycle/lab/ssh_config, key: .lifecycle/lab/id_ed25519, jump: lab-gateway, user: root}}
nodes:
  gpu[1-{count}]: {{address: "10.77.0.[11-1{count}]"}}
switches:
  spine[1-2]: {{address: "10.77.2.[1-2]", role: spine}}
  leaf[1-{count}]: {{address: "10.77.2.[11-1{count}]", role: leaf}}
"""
GATEWAY = "10.77.0.1"
RAIL = {"gpu1": "10.128.0.1", "gpu2": "10.128.0.3", "gpu3": "10.128.0.5"}

STOP = "kill -INT $(cat /run/{0}.pid); until grep -q transmitted /run/{0}.log; do sleep 0.1; done; cat /run/{0}.log"


class SmallFabric(LabSite):
    def reset_files(self, leaves=3):
        (self.root / "inventory/rollout.yaml").unlink(missing_ok=True)
        self.write(
            site=SITE.format(count=leaves), fabric="nodes: all\nrails: 1\nnodes_per_leaf: 1\nchecks: {window: 0.2s}\n"
        )

    def address_the_rails(self):
        """As bootstrap would."""
        for position, (node, address) in enumerate(RAIL.items()):
            self.on(
                node,
                f"ip link set rail0 mtu 9000 up; ip address replace {address}/31 dev rail0; "
                f"ip route replace 10.128.0.0/12 via 10.128.0.{2 * position}",
            )

    def reaches(self, node, other):
        return self.succeeds(node, f"ping -c1 -W1 {RAIL[other]}")

    def spines_between_the_leaves(self):
        return self.on("leaf1", "ip route show 10.128.0.2/31").count(" dev ")

    def packets_through(self, spine):
        return int(self.on(spine, "awk '/^Ip: [0-9]/ {print $7}' /proc/net/snmp"))

    @contextlib.contextmanager
    def under_pings(self):
        """A hundred a second from each node to each other. Yields a dictionary that gets the counts at the end."""
        counts = {}
        pairs = list(itertools.permutations(RAIL, 2))
        for node, other in pairs:
            self.on(node, f"ping -n -i 0.01 {RAIL[other]} > /run/{other}.log 2>&1 & echo $! > /run/{other}.pid")
        try:
            yield counts
        finally:
            logs = [self.on(node, STOP.format(other)) for node, other in pairs]
        counts.update(sent=0, lost=0)
        for log in logs:
            # The last may have been on its way when ping was stopped.
            sent = int(re.search(r"(\d+) packets transmitted", log)[1]) - 1
            answered = set(map(int, re.findall(r"bytes from .* icmp_seq=(\d+)", log)))
            counts["sent"] += sent
            counts["lost"] += len(set(range(1, sent + 1)) - answered)
