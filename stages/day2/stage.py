"""The day2 stage: what day2.yaml declares for each node."""

import contextlib

from lifecycle.kinds.files.templates import Templates
from lifecycle.kinds.registry import KINDS
from lifecycle.sdk.document import Document
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Owner
from lifecycle.sdk.stage import Inputs, StageCode
from lifecycle.site.layering import selectors_by_node
from lifecycle.stages.day2.documents import Builder
from lifecycle.stages.day2.model import Day2File, Section
from lifecycle.stages.day2.traits import system_traits

NAME = "day2"


def desired(inputs: Inputs) -> dict[str, Document]:
    """Returns each node's document. Errors are reported to the site's source for day2.yaml."""
    site = inputs.site
    sections: dict[str, Section] = site.configs[NAME].root
    matches = selectors_by_node(site, site.sources[NAME], {selector: (selector,) for selector in sections}, site.os_of)
    nodes_by_selectors: dict[tuple[str, ...], list[str]] = {}
    for node, selectors in matches.items():
        nodes_by_selectors.setdefault(selectors, []).append(node)
    documents: dict[str, Document] = {}
    with contextlib.closing(Templates(site, inputs.references)) as templates:
        builder = Builder(inputs, site.sources[NAME], sections, templates)
        for selectors, nodes in nodes_by_selectors.items():
            documents |= builder.documents(selectors, nodes)
    return {node: documents[node] for node in matches}


def _owner(env: Environment) -> Owner:
    # Imported here, so that `validate` loads no device library.
    from lifecycle.owners.nodes import NodeOwner

    return NodeOwner(env, NAME)


BEHAVIOUR = StageCode(
    Day2File,
    desired,
    owner=_owner,
    traits=system_traits,
    shares_nodes=True,
    repairable=tuple(KINDS),
)
