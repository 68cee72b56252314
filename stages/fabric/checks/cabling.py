"""The check of the cabling."""

from lifecycle.sdk.environment import Environment
from lifecycle.sdk.stage import CheckScope, Finding
from lifecycle.stages.fabric.checks import lldp
from lifecycle.stages.fabric.checks.cables import Comparison
from lifecycle.stages.fabric.checks.faults import findings_from, unread
from lifecycle.stages.fabric.checks.identify import Directory
from lifecycle.stages.fabric.checks.infiniband import discover
from lifecycle.stages.fabric.checks.nics import Nic
from lifecycle.stages.fabric.checks.view import Look, readable


def cabling(env: Environment, scope: CheckScope) -> list[Finding]:
    look = Look(env, scope)
    judge = _by_discovery if look.topology.is_infiniband else _by_lldp
    return look.marking_partial(look.until_converged(lambda: judge(look)))


def _by_lldp(look: Look) -> list[Finding]:
    ports = look.ports(look.targets)
    neighbours = look.neighbours(readable(ports))

    def compare(nics: dict[str, list[Nic]]) -> Comparison:
        directory = Directory(look.site, look.topology, nics)
        seen = lldp.sighting_of(
            directory, {name: each.states for name, each in readable(ports).items()}, readable(neighbours), nics
        )
        return Comparison(look.topology, look.links, look.linked, seen)

    comparison = compare({})
    # Only the nodes can say whose a MAC address is, and what else their NICs are called.
    if comparison.faults and look.nodes:
        comparison = compare(readable(look.nics(look.nodes)))
    return findings_from(look.targets, [*unread(ports), *unread(neighbours), *comparison.faults], comparison.summary)


def _by_discovery(look: Look) -> list[Finding]:
    found = discover(look)
    comparison = Comparison(look.topology, look.links, look.linked, found.sighting)
    return findings_from(look.targets, [*unread(found.missing), *comparison.faults], comparison.summary)
