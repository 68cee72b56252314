"""Turns the owned parts into resources. A large site has 50,000 for its ports, so those are not parsed one by one."""

from collections.abc import Mapping
from functools import lru_cache

from lifecycle.sdk.document import Address, Document, Resource
from lifecycle.stages.fabric.eos.dialect import EOS
from lifecycle.stages.fabric.vendor_config.parts import Lines, Section
from lifecycle.stages.fabric.vendor_config.resources import Owned, resource_of


def document_from(owned: Mapping[Address, Owned]) -> Document:
    """Returns the same as `document_of`, but faster."""
    return {address: _resource(address, entry) for address, entry in owned.items()}


def _resource(address: Address, owned: Owned) -> Resource:
    part = owned.part
    if isinstance(part, Lines) and isinstance(part.lines, tuple):
        return _shared(owned)
    # A port has claims once the site's own lines have joined it.
    if address[0] == "ports" and isinstance(part, Section) and part.body and not owned.claims:
        description, mtu, switchport, ip_address, shutdown = part.body
        fields = {
            "description": description.removeprefix("description "),
            "mtu": mtu.removeprefix("mtu "),
            "switchport": switchport,
            "ip address": ip_address.removeprefix("ip address "),
            "shutdown": shutdown,
        }
        return Resource(
            fields,
            part.payload(),
            disruption=owned.disruption,
            updatable_in_place=owned.updatable_in_place,
            drains_nodes=owned.drains_nodes,
        )
    return resource_of(EOS, owned, part.filled(EOS))


@lru_cache(maxsize=4096)
def _shared(owned: Owned) -> Resource:
    return resource_of(EOS, owned, owned.part)
