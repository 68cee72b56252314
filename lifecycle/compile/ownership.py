"""The rule that every resource has one owner."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from lifecycle.sdk.document import Address, Desired, Document, describe
from lifecycle.sdk.stage import Catalog
from lifecycle.site.diagnostics import Diagnostic, Place
from lifecycle.site.fields import Model
from lifecycle.site.site import Site

"""Documents by stage and target."""

# Current distributions make /bin, /sbin and /lib links into /usr.
_LINKED_INTO_USR = re.compile(r"^file:(?=/(s?bin|lib|lib64)/)")


def conflicts(catalog: Catalog, desired: Desired, site: Site | None = None) -> Iterator[Diagnostic]:
    """With `site`, also covers what the stages' files reserve, and names those files as they are spelt there."""
    rule = _Rule(catalog, site)
    examined: set[object] = set()
    for target in dict.fromkeys(target for documents in desired.values() for target in documents):
        documents = {stage: by_target[target] for stage, by_target in desired.items() if target in by_target}
        # Nodes of one kind differ in content at most, so most need no look of their own.
        claims = tuple(
            (stage, *((it.claims, it.reserves, it.place) for it in document.values() if it.claims or it.reserves))
            for stage, document in documents.items()
        )
        if claims not in examined:
            examined.add(claims)
            yield from rule.on_target(documents)


class _Rule:
    def __init__(self, catalog: Catalog, site: Site | None) -> None:
        self._files = {name: stage.manifest.path for name, stage in catalog.items()}
        self._patterns = {name: stage.manifest.reserves for name, stage in catalog.items()}
        self._reserved: dict[str, tuple[str, ...]] = {}
        if site:
            self._files |= {name: source.name for name, source in site.sources.items()}
            configs = site.configs | site.drafts
            self._reserved = {name: each.reserved_claims() for name, each in configs.items() if isinstance(each, Model)}

    def on_target(self, documents: Mapping[str, Document]) -> Iterator[Diagnostic]:
        claims = [
            (stage, address, claim, resource.place or Place(self._files[stage]))
            for stage, document in documents.items()
            for address, resource in document.items()
            for claim in resource.claims
        ]
        made = {(stage, claim) for stage, _, claim, _ in claims}
        patterns = {
            stage: [each for resource in document.values() for each in resource.reserves] or self._patterns[stage]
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
