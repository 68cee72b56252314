"""A site with a fabric, which is only validated, in this process."""

import json

from lifecycle.compile.catalog import installed_stages
from lifecycle.compile.site import validate_offline
from lifecycle.stages.fabric.intents import switch_intents
from lifecycle.stages.fabric.topology import build_topology
from tests.site.offline import OfflineSite


class FabricSite(OfflineSite):
    def declare(self, fabric, nodes="gpu[01-04]", leaves="leaf[1-2]", spines="spine[1-2]", platform="nxos"):
        """Each of the three is a pattern, or a list of them."""

        def entries(patterns, **entry):
            return dict.fromkeys([patterns] if isinstance(patterns, str) else patterns, entry)

        switches = entries(spines, role="spine", platform=platform) | entries(leaves, role="leaf", platform=platform)
        head = {"head": {"address": "192.0.2.1"}}
        site = {"name": "pod", "nodes": head | entries(nodes, groups="gpu"), "switches": switches}
        return self.write(site=json.dumps(site), fabric=fabric)

    def with_cabling(self, content, more="rails: 2", **devices):
        self.path("cabling.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.declare(f"cabling: inventory/cabling.csv\n{more}\n", **devices)

    def valid(self):
        site = self.load()
        validate_offline(site, installed_stages())
        return site

    def topology(self):
        return build_topology(self.valid())

    def intents(self):
        return switch_intents(self.valid())

    def cables(self):
        return [f"{a.device} {a.port} {b.device} {b.port}" for a, b, _ in self.topology().links]
