"""Turns an ACL into an nftables table."""

from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Network, collapse_addresses

from lifecycle.node.frr.acl import TABLE_PREFIX, acl_fields
from lifecycle.sdk.document import Resource
from lifecycle.stages.fabric.intent import Acl

# Before routing, so that it also covers the switch's own addresses, as an ACL on a port does.
_CHAIN = """\
  chain from_nodes {
    type filter hook prerouting priority 0; policy accept;
    iifname @ports ip saddr @sources ip daddr @permit accept
    iifname @ports ip daddr @deny drop
  }
"""


def acl_table(acl: Acl) -> str:
    """Returns the ACL as a table in nft's syntax."""
    sets = [_set("ports", "type ifname", [f'"{port}"' for port in acl.ports])]
    for name, networks in (("sources", acl.sources), ("permit", acl.permit), ("deny", acl.deny)):
        sets.append(_set(name, "type ipv4_addr; flags interval", _disjoint(tuple(networks))))
    return f"table ip {TABLE_PREFIX}{acl.name} {{\n{''.join(sets)}{_CHAIN}}}\n"


def acl_resource(table: str | None) -> Resource:
    return Resource(acl_fields(table), {"table": table})


def _set(name: str, kind: str, elements: Sequence[str]) -> str:
    listed = f"    elements = {{ {', '.join(elements)} }}\n" if elements else ""
    return f"  set {name} {{\n    {kind}\n{listed}  }}\n"


@lru_cache(maxsize=256)
def _disjoint(networks: tuple[str, ...]) -> list[str]:
    """Returns the networks as nft wants and lists them: without overlaps, and a host without its length."""
    return [str(network).removesuffix("/32") for network in collapse_addresses(map(IPv4Network, networks))]
