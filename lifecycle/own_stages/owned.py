"""Reads and restores the files, packages, services and kernel parameters that a stage lists as its own."""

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
"""A kind, a key and the resource as JSON, for each resource."""


@dataclass(frozen=True)
class OwnedState:
    """What a stage owns on one target: the probe's readings, and a digest of each."""

    incarnation: str | None
    readings: dict[Address, Reading]
    digests: dict[str, str]


class OwnedResources:
    def __init__(self, env: Environment, stage: str) -> None:
        self._env, self._stage = env, stage
        self._config = env.site.configs[stage]

    def read(self, targets: Collection[str], *, with_content: bool = False) -> Mapping[str, OwnedState | TargetError]:
        addresses = self._config.owns.readable
        # A switch may have no shell, and a Pulumi program's target is only a name.
        if not addresses and (self._config.switches or self._config.pulumi):
            return dict.fromkeys(targets, OwnedState(None, {}, {}))
        return {
            target: answer if isinstance(answer, TargetError) else OwnedState(*answer, self._digests(answer[1]))
            for target, answer in read_nodes(self._env, targets, addresses, with_content=with_content).items()
        }

    def _digests(self, readings: Mapping[Address, Reading]) -> dict[str, str]:
        def compared_fields(kind: str, reading: Reading) -> Any:
            if kind == "files":
                return [reading.get(name) for name in ("type", "link", "content", "mode", "uid", "gid")]
            if kind == "services":
                return KINDS[kind].snapshot(Resource(None), reading).resource.fields
            return reading["builds" if kind == "packages" else "value"]

        digest = self._env.digest
        return {
            describe(address): digest(compared_fields(address[0], reading))[:16]
            for address, reading in readings.items()
        }

    def save(self, state: OwnedState) -> tuple[Saved, str | None]:
        """Returns snapshots of the resources, and the reason if one of them cannot be saved."""
        snapshots = {address: _snapshot_of(address, reading) for address, reading in state.readings.items()}
        saved = [[*address, taken.resource.to_json()] for address, taken in snapshots.items() if not taken.refused]
        refusals = (f"{describe(address)}: {taken.refused}" for address, taken in snapshots.items() if taken.refused)
        return saved, next(refusals, None)

    def restore(self, saved: Mapping[str, Saved], consent: Consent) -> dict[str, str]:
        """Restores what `save` returned, and returns the errors. A file that changes restarts the stage's services."""
        owner = NodeOwner(self._env, self._stage)
        restarts = tuple(("restart", unit) for unit in self._config.owns.services)
        whole = {
            name: {(kind, key): Resource.from_json(data) for kind, key, data in rows} for name, rows in saved.items()
        }
        errors, work = {}, dict[str, Document]()
        for target, observation in answers.observe(owner, whole).items():
            differing = {difference.address for difference in compare(whole[target], observation)}
            if why := answers.why_unknown(observation):
                errors[target] = why
            elif differing:
                work[target] = {
                    address: replace(resource, triggers=restarts) if address[0] == "files" else resource
                    for address, resource in whole[target].items()
                    if address in differing or address[0] == "services"
                }
        return errors | {
            name: outcome.error
            for name, outcome in answers.outcomes(partial(owner.restore, consent=consent), work).items()
            if outcome.error
        }


def _snapshot_of(address: Address, reading: Reading) -> ResourceSnapshot:
    kind, key = address
    if kind == "packages" and len(versions := {version for _, version, _ in reading["builds"]}) == 1:
        return ResourceSnapshot(package_resource(key, versions.pop()))
    wanted = {"files": file_resource(key, b""), "packages": package_resource(key)}.get(kind, Resource(None))
    return KINDS[kind].snapshot(wanted, reading)
