"""Checks that every cable is where the plan has it."""

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.fabric.checks import lldp
from lifecycle.stages.fabric.checks.cables import Comparison
from lifecycle.stages.fabric.checks.faults import findings_from, unread
from lifecycle.stages.fabric.checks.identify import NameResolver
from lifecycle.stages.fabric.checks.infiniband import discover
from lifecycle.stages.fabric.checks.nics import Nic
from lifecycle.stages.fabric.checks.view import FabricView, readable


def cabling(env: Environment, scope: CheckScope) -> list[Finding]:
    """Compares the cables that LLDP or ibnetdiscover shows with the plan."""
    view = FabricView(env, scope)
    judge = _by_discovery if view.topology.is_infiniband else _by_lldp
    return view.mark_partial(view.until_converged(lambda: judge(view)))


def _by_lldp(view: FabricView) -> list[Finding]:
    ports = view.ports(view.targets)
    neighbours = view.neighbours(readable(ports))

    def compare(nics: dict[str, list[Nic]]) -> Comparison:
        resolver = NameResolver(view.site, view.topology, nics)
        seen = lldp.observed_cabling(
            resolver, {name: reading.states for name, reading in readable(ports).items()}, readable(neighbours), nics
        )
        return Comparison(view.topology, view.links, view.linked, seen)

    comparison = compare({})
    # Only the nodes know which NIC has a MAC address, and what else their NICs are called.
    if comparison.faults and view.nodes:
        comparison = compare(readable(view.nics(view.nodes)))
    return findings_from(view.targets, [*unread(ports), *unread(neighbours), *comparison.faults], comparison.summary)


def _by_discovery(view: FabricView) -> list[Finding]:
    found = discover(view)
    comparison = Comparison(view.topology, view.links, view.linked, found.cabling)
    return findings_from(view.targets, [*unread(found.missing), *comparison.faults], comparison.summary)
