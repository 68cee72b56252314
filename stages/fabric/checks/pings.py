"""Checks that packets get through: between switches' loopbacks, and at full size between nodes."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from lifecycle.errors import TargetError
from lifecycle.names import count_of, fold
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import as_findings, finding
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.fabric.checks.view import FabricView, readable
from lifecycle.stages.fabric.driver import Driver
from lifecycle.stages.fabric.intent import End
from lifecycle.stages.fabric.platforms import with_drivers
from lifecycle.stages.fabric.topology import Topology

_HEADER_BYTES = 28
# A vendor's switch pings one address at a time, and every pair would be 65,280 pings among 256 leaves.
_PINGS_PER_GROUP = 4


def reach(env: Environment, scope: CheckScope) -> list[Finding]:
    """Has each switch ping some of its neighbours. A leaf also pings the next leaves that share a spine with it."""
    view = FabricView(env, scope)
    places = {name: place for place, name in enumerate(view.site.switches)}
    peers = {name: {link.b.device for link in view.trunks(name)} for name in places}
    spines, routers = set(view.topology.spines), view.routers
    leaves = [name for name in places if name not in spines]
    # The run may not have changed any other leaf yet. Those that the switch has a route to should answer anyway.
    is_changing = any(name in view.sessions_before for name in view.targets)
    waiting = view.not_held(name for name in leaves if name not in routers) if is_changing else []

    def ping(driver: Driver, routes: Mapping[str, Collection[str]]) -> Finding:
        name = driver.name
        due = routers.union(leaf for leaf in waiting if routes.get(view.loopback(leaf)))
        near = peers[name] & due
        others = _some(sorted(near, key=places.__getitem__), _PINGS_PER_GROUP * places[name])
        if name not in spines:
            beyond = [leaf for leaf in leaves if leaf != name and leaf in due and not near.isdisjoint(peers[leaf])]
            others += _some(beyond, sum(places[leaf] < places[name] for leaf in beyond))
        names = {view.loopback(other): other for other in others}
        lost = names.keys() - driver.reaches(list(names), view.loopback(name)) if names else ()
        problems = [f"its loopback does not reach {fold(names[address] for address in lost)}"] if lost else []
        summary = f"{count_of(len(names), 'loopback')} reached" if names else "no other switch is expected yet"
        return finding(name, problems, summary)

    def findings() -> list[Finding]:
        paths = view.paths(view.targets) if waiting else {}
        errors = {name: reading for name, reading in paths.items() if isinstance(reading, TargetError)}
        routes, asked = readable(paths), [name for name in view.targets if name not in errors]
        return as_findings(with_drivers(env, asked, lambda driver: ping(driver, routes.get(driver.name, {}))) | errors)

    return view.until_converged(findings)


def _some(names: Sequence[str], start: int) -> list[str]:
    return [names[(start + step) % len(names)] for step in range(min(_PINGS_PER_GROUP, len(names)))]


def rails(env: Environment, scope: CheckScope) -> list[Finding]:
    """Has each node ping the next of its tenant on every rail, and once across rails, through a spine."""
    view = FabricView(env, scope)
    topology, mtu = view.topology, view.fabric.mtu
    rings: dict[str | None, list[str]] = {}
    for node in (node for unit in topology.units for node in unit if node in view.bootstrapped):
        rings.setdefault(topology.tenancy.tenants.get(node), []).append(node)
    paths = {
        node: list(_ping_paths(topology, node, ring[(index + 1) % len(ring)]))
        for ring in rings.values()
        for index, node in enumerate(ring)
    }

    async def ping(node: str) -> Finding:
        lost = []
        for source, destination in paths[node]:
            argv = ["ping", "-n", "-c1", "-W1", "-Mdo", f"-s{mtu - _HEADER_BYTES}", f"-I{source.ip}"]
            if (await env.connections.ssh.execute(node, [*argv, str(destination.ip)], b"", 30)).status:
                lost.append(f"{mtu} bytes from {source.port} do not reach {destination.device} {destination.port}")
        return finding(node, lost, f"{mtu}-byte pings pass on every rail")

    return view.until_converged(lambda: as_findings(env.connections.ssh.each(paths, ping)))


def _ping_paths(topology: Topology, node: str, peer: str) -> Iterator[tuple[End, End]]:
    own, peers = topology.links_of(node), topology.links_of(peer)
    yield from ((mine.a, mine.b if peer == node else theirs.a) for mine, theirs in zip(own, peers, strict=True))
    if len(own) > 1 and peer != node:
        yield own[0].a, peers[-1].a
