"""The model of fabric.yaml."""

from ipaddress import IPv4Network
from typing import Annotated

from pydantic import Field

from lifecycle.site.fields import Duration, Model
from lifecycle.site.node_fields import Selector


class FabricFile(Model):
    dispensable = ("mtu", "asn", "confirm_within")

    nodes: Selector
    rails: Annotated[int, Field(ge=1, le=16)] = 1
    nodes_per_leaf: Annotated[int, Field(ge=1, le=128)] = 32
    mtu: Annotated[int, Field(ge=1280, le=9216)] = 9000
    asn: Annotated[int, Field(ge=1, le=4_294_900_000)] = 65000
    loopbacks: IPv4Network = IPv4Network("10.255.0.0/22")
    rail_network: IPv4Network = IPv4Network("10.128.0.0/12")
    confirm_within: Duration = 180
