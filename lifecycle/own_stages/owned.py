"""The files, packages, services and kernel parameters that a stage lists as its own, read by the probe."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.kinds.files.resource import file_resource
from lifecycle.kinds.packages.kind import package_resource
from lifecycle.kinds.registry import KINDS
from lifecycle.owners.nodes import NodeOwner
from lifecycle.owners.probing import read_nodes
from lifecycle.sdk import answers
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.diff import compare
from lifecycle.sdk.document import Address, Document, Resource, describe
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.kind import Reading, ResourceSnapshot

Saved = list[list[Any]]
"""Resources as JSON, each after its kind and key."""


@dataclass(frozen=True)
class Sight:
    incarnation: str | None
    readings: dict[Address, Reading]
    digests: dict[str, str]


class Owned:
    def __init__(self, env: Environment, stage: str) -> None:
        self._env, self._stage = env, stage
        self._config = env.site.configs[stage]

    def look(self, targets: Collection[str], *, with_content: bool = False) -> Mapping[str, Sight | TargetError]:
        addresses = self._config.owns.readable
        # A switch may have no shell, and a Pulumi program's target is only a name.
        if not addresses and (self._config.switches or self._config.pulumi):
            return dict.fromkeys(targets, Sight(None, {}, {}))
        return {
            target: each if isinstance(each, TargetError) else Sight(*each, self._digests(each[1]))
            for target, each in read_nodes(self._env, targets, addresses, with_content=with_content).items()
        }

    def _digests(self, readings: Mapping[Address, Reading]) -> dict[str, str]:
        def essence(kind: str, reading: Reading) -> Any:
            if kind == "files":
                return [reading.get(name) for name in ("type", "link", "content", "mode", "uid", "gid")]
            if kind == "services":
                return KINDS[kind].snapshot(Resource(None), reading).resource.fields
            return reading["builds" if kind == "packages" else "value"]

        name_of = self._env.digest
        return {describe(address): name_of(essence(address[0], each))[:16] for address, each in readings.items()}

    def save(self, sight: Sight) -> tuple[Saved, str | None]:
        """And why that is not all."""
        taken = {address: _as_it_is(address, reading) for address, reading in sight.readings.items()}
        lost = [f"{describe(address)}: {each.refused}" for address, each in taken.items() if each.refused]
        return [[*at, each.resource.to_json()] for at, each in taken.items() if not each.refused], next(
            iter(lost), None
        )

    def restore(self, saved: Mapping[str, Saved], consent: Consent) -> dict[str, str]:
        """Says why it could not. A file that changes restarts the stage's services."""
        owner = NodeOwner(self._env, self._stage)
        restarts = tuple(("restart", unit) for unit in self._config.owns.services)
        whole = {name: {(kind, key): Resource.from_json(it) for kind, key, it in its} for name, its in saved.items()}
        errors, work = {}, dict[str, Document]()
        for target, observation in answers.observe(owner, whole).items():
            differing = {each.address for each in compare(whole[target], observation)}
            if why := answers.why_unknown(observation):
                errors[target] = why
            elif differing:
                work[target] = {
                    address: replace(each, triggers=restarts) if address[0] == "files" else each
                    for address, each in whole[target].items()
                    if address in differing or address[0] == "services"
                }
        return errors | {
            name: each.error
            for name, each in answers.outcomes(partial(owner.restore, consent=consent), work).items()
            if each.error
        }


def _as_it_is(address: Address, reading: Reading) -> ResourceSnapshot:
    kind, key = address
    if kind == "packages" and len(versions := {version for _, version, _ in reading["builds"]}) == 1:
        return ResourceSnapshot(package_resource(key, versions.pop()))
    wanted = {"files": file_resource(key, b""), "packages": package_resource(key)}.get(kind, Resource(None))
    return KINDS[kind].snapshot(wanted, reading)
