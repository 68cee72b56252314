"""Checks that every resource has one owner."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from operator import attrgetter

from lifecycle.sdk.document import Address, Desired, Document, describe
from lifecycle.sdk.stage import Catalog
from lifecycle.site.diagnostics import Diagnostic, Place
from lifecycle.site.fields import Model
from lifecycle.site.site import Site

# Current distributions make /bin, /sbin and /lib links into /usr.
_LINKED_INTO_USR = re.compile(r"^file:(?=/(s?bin|lib|lib64)/)")
_CLAIMS, _RESERVES = attrgetter("claims"), attrgetter("reserves")


def conflicts(catalog: Catalog, desired: Desired, site: Site | None = None) -> Iterator[Diagnostic]:
    """Yields an error for each claim that another stage also makes, or reserves.

    With `site`, it also covers what the stages' files reserve, and uses the names that those files have there.
    """
    checker = _ClaimChecker(catalog, site)
    # Most nodes have the same claims as some other node. Where they are declared matters only for an error.
    without_conflict: set[object] = set()
    reported: set[object] = set()
    claims_by_document: dict[int, int] = {}
    distinct_claims: dict[object, int] = {}

    def claims_of(document: Document) -> int:
        """Returns a number that is equal for documents with the same claims and reservations."""
        if id(document) not in claims_by_document:
            claims = tuple(tuple(filter(None, map(part, document.values()))) for part in (_CLAIMS, _RESERVES))
            claims_by_document[id(document)] = distinct_claims.setdefault(claims, len(distinct_claims))
        return claims_by_document[id(document)]

    for target in dict.fromkeys(target for documents in desired.values() for target in documents):
        documents = {stage: by_target[target] for stage, by_target in desired.items() if target in by_target}
        if (claims := tuple((stage, claims_of(document)) for stage, document in documents.items())) in without_conflict:
            continue
        places = tuple(resource.place for document in documents.values() for resource in document.values())
        if (claims, places) in reported:
            continue
        if found := list(checker.conflicts_in(documents)):
            reported.add((claims, places))
            yield from found
        else:
            without_conflict.add(claims)


class _ClaimChecker:
    def __init__(self, catalog: Catalog, site: Site | None) -> None:
        self._files = {name: stage.manifest.path for name, stage in catalog.items()}
        self._patterns = {name: stage.manifest.reserves for name, stage in catalog.items()}
        self._reserved: dict[str, tuple[str, ...]] = {}
        if site:
            self._files |= {name: source.name for name, source in site.sources.items()}
            configs = site.configs | site.drafts
            self._reserved = {
                name: config.reserved_claims() for name, config in configs.items() if isinstance(config, Model)
            }

    def conflicts_in(self, documents: Mapping[str, Document]) -> Iterator[Diagnostic]:
        claims = [
            (stage, address, claim, resource.place or Place(self._files[stage]))
            for stage, document in documents.items()
            for address, resource in document.items()
            for claim in resource.claims
        ]
        made = {(stage, claim) for stage, _, claim, _ in claims}
        patterns = {
            stage: [pattern for resource in document.values() for pattern in resource.reserves] or self._patterns[stage]
            for stage, document in documents.items()
        }
        holders: dict[str, tuple[str, Address, Place]] = {}
        for stage, address, claim, here in claims:
            what = claim.replace(":", " ", 1)
            holder, held_by, there = holders.setdefault(
                _LINKED_INTO_USR.sub("file:/usr", claim), (stage, address, here)
            )
            if (holder, held_by) != (stage, address):
                yield Diagnostic(
                    here,
                    f"{what} is claimed by both {stage} ({describe(address)}) and {holder} ({there})",
                    "A resource has one owner: remove it from one of the two.",
                )
            for other in documents:
                is_foreign = other != stage and (other, claim) not in made
                if is_foreign and (pattern := self._reservation(other, claim, patterns[other])):
                    yield Diagnostic(
                        here,
                        f"{what} is claimed by {stage}, "
                        f"but {other} ({self._files[other]}) reserves {pattern.partition(':')[2]}",
                        f"Change it through {self._files[other]}, and remove it here.",
                    )

    def _reservation(self, stage: str, claim: str, patterns: Sequence[str]) -> str | None:
        if claim in self._reserved.get(stage, ()):
            return claim
        return next((pattern for pattern in patterns if fnmatchcase(claim, pattern)), None)
