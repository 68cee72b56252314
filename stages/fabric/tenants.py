"""Keeps tenants apart, with an ACL on each leaf port that a node sends into."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Address, IPv4Network, summarize_address_range
from socket import inet_aton

from lifecycle.names import fold
from lifecycle.site.site import Site
from lifecycle.stages.fabric.intent import Acl, Link
from lifecycle.stages.fabric.model import FabricFile
from lifecycle.stages.fabric.problems import Problems

_NO_TENANT = "LIFECYCLE-NO-TENANT"


@dataclass(frozen=True)
class Tenancy:
    """Which tenant each node belongs to, and which nodes all tenants share."""

    tenants: Mapping[str, str] = field(default_factory=dict)
    """The tenant of each node that has one."""
    shared: frozenset[str] = frozenset()

    def may_reach(self, node: str, other: str) -> bool:
        """Returns whether the ACLs let two nodes talk. Nodes without a tenant reach one another."""
        return node in self.shared or other in self.shared or self.tenants.get(node) == self.tenants.get(other)


def read_tenancy(site: Site, fabric: FabricFile, links: Sequence[Link], problems: Problems) -> Tenancy:
    """Returns the tenancy that fabric.yaml declares, and adds its errors to `problems`."""
    if fabric.shared and not fabric.tenants:
        problems.add(["shared"], "there are no tenants to share these nodes", "Add `tenants`, or remove `shared`.")
    if not fabric.tenants:
        return Tenancy()
    rails = [link.b for link in links if link.rail is not None]
    on_fabric, owners = {end.device for end in rails}, dict[str, tuple[str, ...]]()
    selectors = {("tenants", name): selector for name, selector in fabric.tenants.items()}
    for path, selector in (selectors | {("shared",): fabric.shared} if fabric.shared else selectors).items():
        nodes, taken = site.select(selector), dict[tuple[str, ...], list[str]]()
        if outside := set(nodes) - on_fabric:
            problems.add(path, f"{fold(outside)} is not on the fabric", "Select only nodes that are.")
        for node in nodes:
            if (first := owners.setdefault(node, path)) != path:
                taken.setdefault(first, []).append(node)
        for first, twice in taken.items():
            problems.add(
                path, f"{fold(twice)} already belongs to {first[-1]}", "A node has one tenant, or is `shared`."
            )
    spellings: dict[str, str] = {}
    for name in fabric.tenants:
        if (same := spellings.setdefault(name.upper(), name)) != name:
            problems.add(["tenants", name], f"{same} and {name} differ only in case", "Rename one.")
    stated = () if fabric.has_addresses else rails
    if unknown := {end.device for end in stated if not end.ip or IPv4Address(end.ip) not in fabric.rail_network}:
        cause = f"ACLs need the addresses of {fold(unknown)}, within rail_network {fabric.rail_network}"
        problems.add(["tenants"], cause, "State them under `devices` or in the cabling file, or manage `ports`.")
    tenants = {node: path[1] for node, path in owners.items() if path[0] == "tenants"}
    return Tenancy(tenants, frozenset(owners.keys() - tenants.keys()))


def acls_by_leaf(
    tenancy: Tenancy, links: Sequence[Link], all_rails: IPv4Network, *, owns_links: bool
) -> dict[str, list[Acl]]:
    """Returns each leaf's ACLs.

    The ACL for nodes without a tenant names only the tenants' addresses, so adding such a node changes no other leaf.
    """
    if not tenancy.tenants:
        return {}
    # On a port that we did not address, the rest of the /31 may be another host.
    networks = partial(_networks, size=2 if owns_links else 1)
    rails = [link for link in links if link.rail is not None]
    shared = [link for link in rails if link.b.device in tenancy.shared]
    of_tenant: dict[str | None, list[Link]] = {}
    on_leaf: dict[tuple[str, str | None], list[Link]] = {}
    for link in rails:
        if link.b.device not in tenancy.shared:
            tenant = tenancy.tenants.get(link.b.device)
            of_tenant.setdefault(tenant, []).append(link)
            on_leaf.setdefault((link.a.device, tenant), []).append(link)
    permitted = {tenant: networks([*members, *shared]) for tenant, members in of_tenant.items() if tenant}
    of_all_tenants = networks(link for tenant, members in of_tenant.items() if tenant for link in members)
    acls: dict[str, list[Acl]] = {}
    for (leaf, tenant), members in on_leaf.items():
        sources, ports = networks(members), [link.a.port for link in members]
        if tenant:
            acl = Acl(f"LIFECYCLE-TENANT-{tenant}", sources, permitted[tenant], (str(all_rails),), ports)
        else:
            acl = Acl(_NO_TENANT, sources, (), of_all_tenants, ports)
        acls.setdefault(leaf, []).append(acl)
    return acls


def _networks(links: Iterable[Link], size: int) -> tuple[str, ...]:
    """Returns the fewest networks that hold exactly these links' addresses. A switch has room for few ACL entries."""
    runs: list[list[int]] = []
    for first in sorted(int.from_bytes(inet_aton(str(link.b.ip))) & -size for link in links):
        if runs and runs[-1][1] + 1 == first:
            runs[-1][1] = first + size - 1
        else:
            runs.append([first, first + size - 1])
    return tuple(str(network) for run in runs for network in summarize_address_range(*map(IPv4Address, run)))
