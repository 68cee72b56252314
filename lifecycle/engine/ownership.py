"""The rule that every resource has one owner."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from lifecycle.engine.catalog import Catalog
from lifecycle.engine.document import Address, Document, Resource, describe
from lifecycle.site.diagnostics import Diagnostic, Place

Desired = dict[str, dict[str, Document]]
"""Documents by stage and target."""


def conflicts(catalog: Catalog, desired: Desired) -> Iterator[Diagnostic]:
    examined: set[tuple[int, ...]] = set()
    for target in dict.fromkeys(target for documents in desired.values() for target in documents):
        documents = {stage: by_target[target] for stage, by_target in desired.items() if target in by_target}
        # Nodes of one kind share their documents, so most need no look of their own.
        if (identity := tuple(map(id, documents.values()))) not in examined:
            examined.add(identity)
            yield from _conflicts_on_target(catalog, documents)


def _conflicts_on_target(catalog: Catalog, documents: Mapping[str, Document]) -> Iterator[Diagnostic]:
    def place(stage: str, resource: Resource) -> Place:
        return resource.place or Place(f"inventory/{catalog[stage].manifest.source}")

    holders: dict[str, tuple[str, Address, Place]] = {}
    for stage, document in documents.items():
        reserved = [(other, each) for other in documents if other != stage for each in catalog[other].manifest.reserves]
        for address, resource in document.items():
            here = place(stage, resource)
            for claim in resource.claims:
                what = claim.replace(":", " ", 1)
                holder, held_by, there = holders.setdefault(claim, (stage, address, here))
                if (holder, held_by) != (stage, address):
                    yield Diagnostic(
                        here,
                        f"{what} is claimed by both {stage} ({describe(address)}) and {holder} ({there})",
                        "A resource has one owner: remove it from one of the two.",
                    )
                for other, pattern in reserved:
                    if fnmatchcase(claim, pattern):
                        source = f"inventory/{catalog[other].manifest.source}"
                        yield Diagnostic(
                            here,
                            f"{what} is claimed by {stage}, but {other} ({source}) reserves {pattern.partition(':')[2]}",
                            f"Change it through {source}, and remove it here.",
                        )
