"""The tenants' ACLs on NX-OS, on the ports that their nodes send into."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from ipaddress import IPv4Network

from lifecycle.sdk.document import Address
from lifecycle.stages.fabric.intent import Acl
from lifecycle.stages.fabric.nxos.dialect import NXOS
from lifecycle.stages.fabric.vendor_config.parts import Lines, Section, line_of
from lifecycle.stages.fabric.vendor_config.resources import Owned

_BLOCK = 10**9


def refusals(acls: Sequence[Acl]) -> Iterator[str]:
    """Yields a reason for each ACL that NX-OS cannot apply."""
    for acl in acls:
        if not re.fullmatch(r"[\w.:-]{1,64}", acl.name, re.ASCII):
            yield f"{acl.name!r} cannot name an ACL: use up to 64 letters, digits, hyphens and underscores"


def owned(acls: Sequence[Acl]) -> dict[Address, Owned]:
    """Returns the parts of the config for the ACLs and their ports."""
    result = {("acls", acl.name): _rules(acl.name, tuple(acl.permit), tuple(acl.deny)) for acl in acls}
    return result | {("acl ports", port): _on_port(port, acl.name) for acl in acls for port in acl.ports}


@lru_cache(maxsize=4096)
def _on_port(port: str, name: str) -> Owned:
    return Owned(Lines((line_of(NXOS, (f"interface {port}",), f"ip access-group {name} in"),)))


@lru_cache(maxsize=256)
def _rules(name: str, permit: tuple[str, ...], deny: tuple[str, ...]) -> Owned:
    """Returns an ACL's section.

    A rule's number follows from its network, so adding or removing a rule renumbers no other.
    """
    rules = {3 * _BLOCK: "permit ip any any"}
    for start, action, networks in ((_BLOCK, "permit", permit), (2 * _BLOCK, "deny", deny)):
        for network in sorted(set(map(IPv4Network, networks))):
            place = (int(network.network_address) + network.num_addresses // 2) % _BLOCK
            while start + place in rules:
                place = (place + 1) % _BLOCK
            rules[start + place] = f"{action} ip any {network if network.prefixlen else 'any'}"
    return Owned(Section(f"ip access-list {name}", {f"{number} {rules[number]}": {} for number in sorted(rules)}))
