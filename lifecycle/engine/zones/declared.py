"""Keeps declared content, and so secrets, out of shards. A worker takes it from its own copy of the site."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError
from lifecycle.sdk.document import Address, Document, Resource, Work, describe


@dataclass(frozen=True)
class Placeholder:
    """Stands for a declared resource in a shard."""

    resource: Resource
    """The resource without its fields, and with only what a run has added to its payload."""
    digest: str
    """The keyed digest of what was left out."""


StrippedWork = Mapping[str, Mapping[Address, Resource | Placeholder]]


class DeclaredContent:
    """Replaces one stage's declared resources by placeholders, and back."""

    def __init__(self, env: ZoneEnvironment, stage: str) -> None:
        self._env, self._stage = env, stage
        self._digests: dict[int, str] = {}

    def strip(self, work: Work) -> StrippedWork:
        """Returns `work` with placeholders. A rollback that has not compiled the site gets it back unchanged."""
        return self._convert(work, self._strip_resource) if self._env.compiled.is_compiled else work

    def fill(self, work: StrippedWork) -> dict[str, Document]:
        """Returns `work` without placeholders. Raises LifecycleError if this site declares other content."""
        documents = {id(document): document for document in work.values()}.values()
        has_placeholders = any(isinstance(item, Placeholder) for document in documents for item in document.values())
        return self._convert(work, self._fill_resource, needs_site=has_placeholders)

    def _convert(self, work: StrippedWork, convert: Callable[..., Any], *, needs_site: bool = True) -> dict[str, Any]:
        """Calls `convert` with each address, its resource, and the resources that the site declares there."""
        compiled = self._env.compiled.by_family.values() if needs_site else ()
        by_family = [stages.get(self._stage, {}) for stages in compiled]
        # A document that thousands of nodes share is converted once, and stays shared.
        converted, results = {}, {}
        for target, document in work.items():
            variants = [documents[target] for documents in by_family if target in documents]
            if (key := tuple(map(id, (document, *variants)))) not in converted:
                converted[key] = {
                    address: convert(address, item, [variant[address] for variant in variants if address in variant])
                    for address, item in document.items()
                }
            results[target] = converted[key]
        return results

    def _strip_resource(self, _: Address, resource: Resource, candidates: list[Resource]) -> Resource | Placeholder:
        for declared in candidates:
            if declared.fields == resource.fields and declared.payload.items() <= resource.payload.items():
                added = {key: value for key, value in resource.payload.items() if key not in declared.payload}
                return Placeholder(replace(resource, fields=None, payload=added), self._digest(declared))
        return resource

    def _fill_resource(self, address: Address, sent: Resource | Placeholder, candidates: list[Resource]) -> Resource:
        if isinstance(sent, Resource):
            return sent
        for declared in candidates:
            if self._digest(declared) == sent.digest:
                return replace(sent.resource, fields=declared.fields, payload=declared.payload | sent.resource.payload)
        raise LifecycleError(f"its copy of a file or secret for {describe(address)} differs from this command's")

    def _digest(self, declared: Resource) -> str:
        if id(declared) not in self._digests:
            self._digests[id(declared)] = self._env.digest([declared.fields, declared.payload])
        return self._digests[id(declared)]
