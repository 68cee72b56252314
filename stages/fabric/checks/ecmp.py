"""Checks that traffic between leaves is spread over all cables to all spines."""

from collections.abc import Collection, Iterator, Mapping

from lifecycle.errors import TargetError
from lifecycle.names import count_of, fold
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding, Verdict
from lifecycle.stages.fabric.checks.faults import Fault, findings_from, unread
from lifecycle.stages.fabric.checks.view import ESTABLISHED, FabricView, peer_of, readable
from lifecycle.stages.fabric.intent import Link

_Paths = Mapping[str, Collection[str]]


def ecmp(env: Environment, scope: CheckScope) -> list[Finding]:
    """Fails a switch if a path between two leaves is missing on it or through it."""
    view = FabricView(env, scope)
    return view.until_converged(lambda: _PathCounts(view).findings())


class _PathCounts:
    """Counts the paths between leaves. At rest, every planned path between configured switches is expected.

    While a target's change is unconfirmed, only the paths that the spines can offer are expected. So a broken
    cable elsewhere blocks no change, and a leaf can be checked while all the others are still to be changed.
    """

    def __init__(self, view: FabricView) -> None:
        self._look, self._targets = view, set(view.targets)
        self._is_changing = not self._targets.isdisjoint(view.sessions_before)
        self._spines = set(view.topology.spines)
        self._own_spines = [name for name in view.targets if name in self._spines]
        below = {link.b.device for spine in self._own_spines for link in view.trunks(spine)} & view.routers
        self._leaves = [name for name in view.site.switches if name in below | self._targets - self._spines]
        self._loopbacks = {name: view.loopback(name) for name in view.site.switches if name not in self._spines}
        self._widths: dict[str, set[int]] = {name: set() for name in view.targets}

    def findings(self) -> list[Finding]:
        view = self._look
        above = {link.b.device for leaf in self._targets - self._spines for link in view.trunks(leaf)} & self._spines
        asked = view.not_held(sorted(above)) if self._is_changing else []
        paths = view.paths([*self._leaves, *self._own_spines, *asked])
        sessions = view.sessions(readable(paths)) if self._is_changing else {}
        errors = {name: reading for name, reading in {**paths, **sessions}.items() if isinstance(reading, TargetError)}
        known = {name: reading for name, reading in readable(paths).items() if name not in errors}
        states = readable(sessions)
        faults = list(self._unread(errors))
        offers: dict[str, set[str]] = {}
        for spine in above.union(self._own_spines):
            links = self._working(spine, states.get(spine, {}))
            if spine in known:
                faults += self._of_spine(spine, links, known[spine])
            if not self._is_changing:
                offers[spine] = {link.b.device for link in links} if spine in view.routers else set()
            elif spine in known:
                offers[spine] = {link.b.device for link in links if self._is_used(link, link.b.device, known[spine])}
        for leaf in (name for name in self._leaves if name in known):
            faults += self._of_leaf(leaf, self._working(leaf, states.get(leaf, {})), offers, known[leaf])
        return findings_from(view.targets, faults, self._summary)

    def _working(self, switch: str, states: Mapping[str, str]) -> list[Link]:
        trunks = self._look.trunks(switch)
        if self._is_changing:
            return [link for link in trunks if states.get(peer_of(link)) == ESTABLISHED]
        return [link for link in trunks if link.b.device in self._look.routers]

    def _is_used(self, link: Link, leaf: str, paths: _Paths) -> bool:
        hops = paths.get(self._loopbacks.get(leaf, ""), ())
        return link.a.port in hops or link.b.ip in hops

    def _unread(self, errors: Mapping[str, TargetError]) -> Iterator[Fault]:
        yield from unread({name: errors[name] for name in self._targets & errors.keys()})
        for name in sorted(errors.keys() & self._look.routers - self._targets):
            peers = [link.b.device for link in self._look.trunks(name)]
            yield Fault(f"{name} cannot be read, and is not held: {errors[name]}", peers, Verdict.UNKNOWN)

    def _of_spine(self, spine: str, links: list[Link], paths: _Paths) -> Iterator[Fault]:
        """Yields a fault if the spine lacks a path to a leaf.

        That also catches a changed leaf that has stopped announcing itself.
        """
        leaves = self._look.routers if spine in self._targets else self._targets
        due = [link for link in links if link.b.device in leaves and link.b.device in self._loopbacks]
        if lost := [link for link in due if not self._is_used(link, link.b.device, paths)]:
            ways = ", ".join(f"{link.b.device} over {link.a.port}" for link in lost)
            yield Fault(f"{spine} has no path to {ways}", [spine, *(link.b.device for link in lost)])

    def _of_leaf(self, leaf: str, links: list[Link], offers: Mapping[str, set[str]], paths: _Paths) -> Iterator[Fault]:
        is_target = leaf in self._targets
        uplinks = [link for link in links if link.b.device in offers and (is_target or link.b.device in self._targets)]
        beside = {link.b.device for link in links} - self._spines
        narrow: dict[tuple[int, int, frozenset[str]], list[str]] = {}
        for other, loopback in self._loopbacks.items():
            due = [link for link in uplinks if other in offers[link.b.device]]
            if other == leaf or other in beside or not due:
                continue
            hops = paths.get(loopback, ())
            if lost := [link for link in due if link.a.port not in hops and link.b.ip not in hops]:
                through = frozenset(link.b.device for link in lost)
                narrow.setdefault((len(due) - len(lost), len(due), through), []).append(other)
            elif is_target:
                self._widths[leaf].add(len(due))
        for (have, want, through), others in narrow.items():
            text = f"{have} of {count_of(want, 'path')} to {fold(others)}; the missing go through {fold(through)}"
            yield Fault(text if is_target else f"{leaf} has {text}", [leaf, *sorted(through)])

    def _summary(self, switch: str) -> str:
        if switch in self._spines:
            count = len({link.b.device for link in self._look.trunks(switch)}.intersection(self._leaves))
            return f"it is on the paths of {count} of its leaves" if count else "none of its leaves is expected yet"
        if not (widths := self._widths[switch]):
            return "no path to another leaf is expected yet"
        return f"{'at least ' if len(widths) > 1 else ''}{count_of(min(widths), 'path')} to every other leaf in service"
