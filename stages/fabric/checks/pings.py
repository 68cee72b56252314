"""The checks that packets get through: between switches' loopbacks, and at full size between nodes."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from lifecycle.errors import TargetError
from lifecycle.names import count_of, fold
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.findings import finding, findings_of
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.fabric.checks.view import Look, readable
from lifecycle.stages.fabric.driver import Driver
from lifecycle.stages.fabric.intent import End
from lifecycle.stages.fabric.platforms import with_drivers
from lifecycle.stages.fabric.topology import Topology

_HEADER_BYTES = 28
# A vendor's switch pings one address at a time, and every pair would be 65,280 pings among 256 leaves.
_OF_EACH_SORT = 4


def reach(env: Environment, scope: CheckScope) -> list[Finding]:
    """A switch pings some of its neighbours, and a leaf also the next leaves that it shares a spine with."""
    look = Look(env, scope)
    places = {name: place for place, name in enumerate(look.site.switches)}
    peers = {name: {link.b.device for link in look.trunks(name)} for name in places}
    spines, routers = set(look.topology.spines), look.routers
    leaves = [name for name in places if name not in spines]
    # A run may have all of them still to change. Those that the switch has a route to should answer even so.
    is_changing = any(name in look.sessions_before for name in look.targets)
    waiting = look.not_held(name for name in leaves if name not in routers) if is_changing else []

    def ping(driver: Driver, routes: Mapping[str, Collection[str]]) -> Finding:
        name = driver.name
        due = routers.union(each for each in waiting if routes.get(look.loopback(each)))
        near = peers[name] & due
        others = _some(sorted(near, key=places.__getitem__), _OF_EACH_SORT * places[name])
        if name not in spines:
            beyond = [each for each in leaves if each != name and each in due and not near.isdisjoint(peers[each])]
            others += _some(beyond, sum(places[each] < places[name] for each in beyond))
        names = {look.loopback(each): each for each in others}
        lost = names.keys() - driver.reaches(list(names), look.loopback(name)) if names else ()
        problems = [f"its loopback does not reach {fold(names[each] for each in lost)}"] if lost else []
        summary = f"{count_of(len(names), 'loopback')} reached" if names else "no other switch is expected yet"
        return finding(name, problems, summary)

    def findings() -> list[Finding]:
        paths = look.paths(look.targets) if waiting else {}
        errors = {name: each for name, each in paths.items() if isinstance(each, TargetError)}
        routes, asked = readable(paths), [name for name in look.targets if name not in errors]
        return findings_of(with_drivers(env, asked, lambda each: ping(each, routes.get(each.name, {}))) | errors)

    return look.until_converged(findings)


def _some(names: Sequence[str], start: int) -> list[str]:
    return [names[(start + step) % len(names)] for step in range(min(_OF_EACH_SORT, len(names)))]


def rails(env: Environment, scope: CheckScope) -> list[Finding]:
    """Each node pings the next of its tenant on every rail, and once across rails, through a spine."""
    look = Look(env, scope)
    topology, mtu = look.topology, look.fabric.mtu
    rings: dict[str | None, list[str]] = {}
    for node in (node for unit in topology.units for node in unit if node in look.bootstrapped):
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

    return look.until_converged(lambda: findings_of(env.connections.ssh.each(paths, ping)))


def _ping_paths(topology: Topology, node: str, peer: str) -> Iterator[tuple[End, End]]:
    own, peers = topology.links_of(node), topology.links_of(peer)
    yield from ((mine.a, mine.b if peer == node else theirs.a) for mine, theirs in zip(own, peers, strict=True))
    if len(own) > 1 and peer != node:
        yield own[0].a, peers[-1].a
