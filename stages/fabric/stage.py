"""The fabric stage: turns fabric.yaml into each switch's configuration."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lifecycle.sdk.document import Document
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.stage import Inputs, Rendered, StageCode
from lifecycle.site.files import stamp_of
from lifecycle.site.site import Site
from lifecycle.stages.fabric.cabling_file import cabling_csv
from lifecycle.stages.fabric.checks.catalog import CHECKS, report_unknown_names
from lifecycle.stages.fabric.intents import switch_intents
from lifecycle.stages.fabric.model import FabricFile
from lifecycle.stages.fabric.platforms import platform_named
from lifecycle.stages.fabric.refusals import accepted_intents, lossy_notes
from lifecycle.stages.fabric.topology import build_topology
from lifecycle.stages.fabric.vendor_config.stored_names import masked_address, masked_resource

# We own these as wholes, and on a running switch they also carry border peers, VRFs and EVPN.
_SHARED_WITH_OTHERS = [
    ("config", key) for key in ("router bgp", "interface lo", "interface loopback0", "interface Loopback0")
]


def desired(inputs: Inputs) -> dict[str, Document]:
    """Returns each switch's desired document. Errors in fabric.yaml go to the site's diagnostics."""
    site = inputs.site
    if cabling := site.configs["fabric"].cabling:
        path = inputs.references.path(cabling)
        inputs.references.files_read.setdefault(path, stamp_of(path))
    report_unknown_names(site)
    intents = accepted_intents(site)
    return {
        name: _guarded(platform_named(site.switches[name].platform).document(intent))
        for name, intent in intents.items()
    }


def _guarded(document: Document) -> Document:
    """Returns the document with those sections guarded that may hold other people's config on a running switch."""
    return document | {at: replace(document[at], guarded=True) for at in _SHARED_WITH_OTHERS if at in document}


def _handed_over(site: Site) -> tuple[str, ...]:
    return tuple(sorted(site.configs["fabric"].manage))


def _render(site: Site, targets: Collection[str]) -> Iterator[Rendered]:
    for switch, intent in switch_intents(site).items():
        if switch in targets and (config := platform_named(site.switches[switch].platform).render(intent)).strip():
            yield Rendered(f"{switch}.cfg", config, switch)
    if links := build_topology(site).links:
        yield Rendered("cabling.csv", cabling_csv(site, links))


def _spines(site: Site) -> list[str]:
    return [name for name, switch in site.switches.items() if switch.role == "spine"]


def _cabled_pairs(site: Site) -> list[tuple[str, str]]:
    return [(link.a.device, link.b.device) for link in build_topology(site).links]


def _leaves_of_each_unit(site: Site) -> list[list[str]]:
    topology = build_topology(site)
    return [list(dict.fromkeys(link.b.device for link in topology.links_of(unit[0]))) for unit in topology.units]


# The next two import when they are called, so that offline commands start faster.
def _owner(env: Environment) -> Owner:
    from lifecycle.stages.fabric.owner import FabricOwner

    return FabricOwner(env)


def _facts(env: Environment, switches: Sequence[str]) -> Mapping[str, tuple[dict[str, Any], str | None]]:
    from lifecycle.stages.fabric.checks.facts import switch_facts

    return switch_facts(env, switches)


BEHAVIOUR = StageCode(
    FabricFile,
    desired,
    owner=_owner,
    checks=CHECKS,
    repairable=("config", "ports"),
    managed_parts=_handed_over,
    upgrade_address=masked_address,
    upgrade_resource=masked_resource,
    render=_render,
    notes=lossy_notes,
    links=_cabled_pairs,
    controllers=_spines,
    redundant=_leaves_of_each_unit,
    facts=_facts,
    fact_columns=("version", "ports_up", "neighbour_count", "bgp_established"),
)
