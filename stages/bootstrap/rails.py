"""Renders systemd-networkd's configuration of a node's rails."""

from lifecycle.schedulers.bootstrapping import HEADER
from lifecycle.stages.fabric.intent import Link
from lifecycle.stages.fabric.topology import Topology

_FIRST_TABLE = 100


def network_file(topology: Topology, link: Link) -> str:
    """Returns the .network file of one port. Traffic to its rail, and from its address, leaves by this port.

    The settings stay while the link is down. Otherwise a quick flap makes networkd add a route while it is still
    removing the address, and it then gives up on the port until it is restarted.
    """
    assert link.rail is not None
    gateway, table = link.b.ip, _FIRST_TABLE + link.rail
    return f"""{HEADER}[Match]
Name={link.a.port}

[Link]
MTUBytes={topology.intent.mtu}
RequiredForOnline=no

[Network]
Address={link.a.address}
LinkLocalAddressing=no
IPv6AcceptRA=no
ConfigureWithoutCarrier=yes
IgnoreCarrierLoss=yes

[Route]
Destination={topology.rail_networks[link.rail]}
Gateway={gateway}

[Route]
Destination={topology.all_rails}
Gateway={gateway}
Table={table}

[RoutingPolicyRule]
From={link.a.ip}
Table={table}
Priority={table}
"""
