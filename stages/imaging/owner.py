"""Passes each node to the owner for its mode: images in slots, or packages."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from lifecycle.errors import TargetError
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Document, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.owner import Outcomes, Owner
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.imaging.checks import HEALTH_BEFORE, health_of
from lifecycle.stages.imaging.choices import choices
from lifecycle.stages.imaging.model import NAME
from lifecycle.stages.imaging.packages.document import STACK
from lifecycle.stages.imaging.packages.owner import PackageOwner

AnswerT = TypeVar("AnswerT")


class ImagingOwner(Owner):
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._packages = PackageOwner(env)
        self._on_trial: dict[str, str] = {}

    @cached_property
    def _slots(self) -> Owner:
        from lifecycle.stages.imaging.slots.owner import SlotOwner

        return SlotOwner(self._env, self._on_trial)

    def target_caches(self) -> tuple[dict[str, Any], ...]:
        return (self._on_trial,)

    def observe(self, work: Work) -> dict[str, Observation]:
        return self._by_mode(work, lambda owner: owner.observe)

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        """Also records the failed units of each running system, so that the health gate does not blame the change."""
        snapshots = self._by_mode(work, lambda owner: owner.snapshot)
        running = [
            node
            for node, snapshot in snapshots.items()
            if any(resource.fields for resource in snapshot.resources.values())
        ]
        for node, health in health_of(self._env, running).items():
            resources = snapshots[node].resources
            if isinstance(health, TargetError):
                snapshots[node] = Snapshot(error=str(health))
            else:
                resources |= {
                    address: replace(resource, payload=resource.payload | {HEALTH_BEFORE: health})
                    for address, resource in resources.items()
                }
        return snapshots

    def list_all(self, work: Work) -> dict[str, Listing]:
        return self._by_mode(work, lambda owner: owner.list_all)

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._by_mode(work, lambda owner: partial(owner.prepare, consent=consent))

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._by_mode(work, lambda owner: partial(owner.apply, consent=consent))

    def dry_run(self, work: Work) -> Outcomes:
        return self._by_mode(work, lambda owner: owner.dry_run)

    def confirm(self, work: Work) -> Outcomes:
        return self._by_mode(work, lambda owner: owner.confirm)

    def why_not_restorable(self, snapshots: Work) -> dict[str, str]:
        return self._by_mode(snapshots, lambda owner: owner.why_not_restorable)

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._by_mode(snapshots, lambda owner: partial(owner.restore, consent=consent))

    def recover(self, interrupted: Work) -> Outcomes:
        return self._by_mode(interrupted, lambda owner: owner.recover)

    def _by_mode(
        self, work: Work, method: Callable[[Owner], Callable[[Work], Mapping[str, AnswerT]]]
    ) -> dict[str, AnswerT]:
        stacks = {node: document for node, document in work.items() if self._has_packages(node, document)}
        images = {node: document for node, document in work.items() if node not in stacks}
        return {**(method(self._slots)(images) if images else {}), **(method(self._packages)(stacks) if stacks else {})}

    def _has_packages(self, node: str, document: Document) -> bool:
        """Returns whether the node is in package mode. The document decides, since imaging.yaml may have changed."""
        if document:
            return STACK in document or all(kind == "packages" for kind, _ in document)
        # With no change in progress, either owner only waits. The owner of slots needs a BMC for that.
        site = self._env.site
        config = site.configs.get(NAME)
        return bool(config and site.once(choices).get(node) in config.packages) or not site.nodes[node].bmc
