"""A leaf's intent, and carrying a document out on the stand-in's config without a connection."""

import json
from dataclasses import replace

from lifecycle.sdk.document import Resource
from lifecycle.stages.fabric.intent import Acl, Ecn, End, Link, Lossless, Routing, SwitchIntent
from lifecycle.stages.fabric.nxos.config import PortDefaults, change, obstacles, read_config
from lifecycle.stages.fabric.nxos.dialect import NXOS
from lifecycle.stages.fabric.vendor_config import readings

KB = 1024
ROCE = Lossless(26, 3, 48, None, Ecn(150 * KB, 3000 * KB, 7), 50, 100, None, 9000, ())


def leaf(ports=("Ethernet1/1", "Ethernet1/2", "Ethernet1/3", "Ethernet1/4"), roce=ROCE, **changes):
    """The last two ports lead to spines."""
    links = [
        Link(End("leaf1", port, f"10.128.0.{2 * n}"), End(f"gpu{n + 1}", "rail0", f"10.128.0.{2 * n + 1}"), 0)
        for n, port in enumerate(ports[:-2])
    ] + [
        Link(End("leaf1", port, f"10.144.0.{2 * n + 1}"), End(f"spine{n + 1}", "Ethernet1/1", f"10.144.0.{2 * n}"))
        for n, port in enumerate(ports[-2:])
    ]
    routing = Routing(65001, "10.255.0.129", {"spine1": 65000, "spine2": 65000})
    acl = Acl("RED", ["10.128.0.0/31"], ["10.128.0.0/31", "10.129.0.0/30"], ["10.128.0.0/12"], ports[:1])
    lossless = roce and replace(roce, ports=ports)
    return replace(
        SwitchIntent("leaf1", "leaf", links, 9000, routing, lossless, [acl], (), ("gpu1", "gpu2")), **changes
    )


def managed_parts(names, *stated, **values):
    return SwitchIntent(
        "leaf1", "leaf", (), None, lossless=replace(ROCE, names=names, stated=frozenset(stated), **values)
    )


def read(config):
    return read_config(config.text(), PortDefaults(config.switched, not config.switched))


def refused(config, document):
    return list((obstacles(read(config), document) | readings.snapshot(NXOS, document, read(config)).refused).values())


def carry_out(config, document):
    """Returns the commands and the way back, as it comes out of the state. Planning again must find nothing."""
    way_back = readings.snapshot(NXOS, document, read(config)).resources
    sent, mode = [line.strip() for line in change(read(config), document)], ()
    for line in sent:
        mode = config.type(mode, line)
    assert mode == ()
    assert change(read(config), document) == []
    assert readings.differing(NXOS, document, read(config)) == []
    return sent, {at: Resource.from_json(json.loads(json.dumps(each.to_json()))) for at, each in way_back.items()}
