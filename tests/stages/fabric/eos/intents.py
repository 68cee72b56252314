"""Intents for one switch, written out."""

from dataclasses import replace

from lifecycle.stages.fabric.intent import Acl, Ecn, End, Link, Lossless, Routing, SwitchIntent

KB = 1024


def roce(**changes):
    usual = Lossless(26, 3, 48, None, Ecn(150 * KB, 3000 * KB, 7), 50, 100, None, 9000, ())
    return replace(usual, **changes)


def leaf(ports=("Ethernet1", "Ethernet2", "Ethernet3", "Ethernet4"), asn=65001, **changes):
    links = [
        Link(End("leaf1", ports[0], "10.128.0.0"), End("gpu01", "rail0", "10.128.0.1"), 0),
        Link(End("leaf1", ports[1], "10.128.0.3"), End("gpu02", "rail0", "10.128.0.2"), 0),
        Link(End("leaf1", ports[2], "10.144.0.1"), End("spine1", "Ethernet1", "10.144.0.0")),
        Link(End("leaf1", ports[3], "10.144.0.3"), End("spine2", "Ethernet1", "10.144.0.2")),
    ]
    routing = Routing(asn, "10.255.0.65", {"spine1": 65000, "spine2": 65000})
    acl = Acl("red", ["10.128.0.1/32"], ["10.128.0.0/31", "10.129.0.0/31"], ["10.128.0.0/12"], ports[:1])
    whole = SwitchIntent("leaf1", "leaf", links, 9000, routing, roce(ports=ports), [acl], behind=("gpu01", "gpu02"))
    return replace(whole, **changes)


def qos_alone(*stated, profile="LOSSLESS", **changes):
    lossless = roce(stated=frozenset(stated), names={"profile": profile}, **changes)
    return SwitchIntent("leaf1", "leaf", [], None, lossless=lossless)
