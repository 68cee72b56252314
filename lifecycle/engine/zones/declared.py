"""Declared resources travel without their content. A worker fills that in from its own files and secrets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError
from lifecycle.sdk.document import Address, Document, Resource, Work, describe


@dataclass(frozen=True)
class Stub:
    resource: Resource
    """Without its fields, and with only what a run has added to its payload."""
    digest: str


Stubs = Mapping[str, Mapping[Address, Resource | Stub]]


class Declared:
    """Of one stage."""

    def __init__(self, env: ZoneEnvironment, stage: str) -> None:
        self._env, self._stage = env, stage
        self._digests: dict[int, str] = {}

    def hollow(self, work: Work) -> Stubs:
        """A rollback may not have compiled the site, and then has only what the journal has."""
        return self._convert(work, self._stub) if self._env.compiled.is_compiled else work

    def fill(self, stubs: Stubs) -> dict[str, Document]:
        documents = {id(each): each for each in stubs.values()}.values()
        has_stubs = any(isinstance(each, Stub) for document in documents for each in document.values())
        return self._convert(stubs, self._filled, is_needed=has_stubs)

    def _convert(self, work: Stubs, one: Callable[..., Any], *, is_needed: bool = True) -> dict[str, Any]:
        """Documents that thousands of nodes share are converted once, and stay shared."""
        compiled = self._env.compiled.by_family.values() if is_needed else ()
        by_family, converted, results = [each.get(self._stage, {}) for each in compiled], {}, {}
        for target, document in work.items():
            declared = [each[target] for each in by_family if target in each]
            if (key := tuple(map(id, (document, *declared)))) not in converted:
                converted[key] = {
                    address: one(address, each, [it[address] for it in declared if address in it])
                    for address, each in document.items()
                }
            results[target] = converted[key]
        return results

    def _stub(self, _: Address, resource: Resource, declared: list[Resource]) -> Resource | Stub:
        for each in declared:
            if each.fields == resource.fields and each.payload.items() <= resource.payload.items():
                added = {key: value for key, value in resource.payload.items() if key not in each.payload}
                return Stub(replace(resource, fields=None, payload=added), self._digest(each))
        return resource

    def _filled(self, address: Address, sent: Resource | Stub, declared: list[Resource]) -> Resource:
        if isinstance(sent, Resource):
            return sent
        for each in declared:
            if self._digest(each) == sent.digest:
                return replace(sent.resource, fields=each.fields, payload=each.payload | sent.resource.payload)
        raise LifecycleError(f"a file or secret behind {describe(address)} is not the same there")

    def _digest(self, declared: Resource) -> str:
        if id(declared) not in self._digests:
            self._digests[id(declared)] = self._env.digest([declared.fields, declared.payload])
        return self._digests[id(declared)]
