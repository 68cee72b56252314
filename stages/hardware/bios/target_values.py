"""The values that BIOS attributes must get, and the Redfish requests that set them."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.names import brief
from lifecycle.sdk.document import Document, Resource
from lifecycle.stages.hardware.addresses import BIOS
from lifecycle.stages.hardware.bmc.registry import Rule
from lifecycle.stages.hardware.bmc.translation import Bios, translate

Attributes = dict[str, Any]


@dataclass(frozen=True)
class TargetValues:
    """The values that one BIOS must have, by the vendor's attribute names."""

    now: Attributes = field(default_factory=dict)
    """The values that must be in effect."""
    after_reboot: Attributes = field(default_factory=dict)
    """The values that must be pending for the next boot. They differ from `now` only in a rollback."""
    settings: dict[str, str] = field(default_factory=dict)
    """Maps each attribute to the setting that asks for it."""
    optional: set[str] = field(default_factory=set)
    """Attributes that the firmware changed by itself. If they cannot be restored, the others still must be."""

    def differing(self, bios: Bios) -> list[str]:
        """Returns the attributes whose current value is not the target value. Changing them needs a reboot."""
        return [name for name, value in self.now.items() if bios.current.get(name) != value]

    def add(self, setting: str, attributes: Attributes) -> None:
        """Raises TargetError if another setting asks for another value."""
        for attribute, value in attributes.items():
            if self.now.setdefault(attribute, value) != value:
                raise TargetError(f"{self.settings[attribute]} and {setting} both set {attribute}, and disagree")
            self.settings[attribute] = setting

    def side_effects(self, bios: Bios) -> list[str]:
        """Returns the other attributes that the BIOS will force to a new value."""
        forced = bios.dependencies.forced(bios.current, self.now)
        return [name for name, change in forced.items() if name not in self.now and change.value != bios.current[name]]

    def to_stage(self, bios: Bios) -> Attributes:
        """Returns the values that are not yet set for the next boot."""
        due = self.now if self.differing(bios) else self.after_reboot
        return {name: value for name, value in due.items() if bios.after_reboot.get(name) != value}

    def obstacle(self, bios: Bios) -> str | None:
        """Returns why the server must not be rebooted, or None if it may be."""
        if not (bios.pending and self.differing(bios)):
            return None
        # Some BMCs show what a request forces as pending too.
        forced = {name: change.value for name, change in bios.dependencies.forced(bios.current, self.now).items()}
        unrelated = [name for name, value in bios.pending.items() if name not in self.now and forced.get(name) != value]
        if unrelated:
            return f"the reboot would also apply {brief(unrelated)}, which somebody has left pending in the BMC"
        return None

    def keeping(self, names: Collection[str], bios: Bios) -> "TargetValues":
        """Returns a copy in which these attributes keep their current values."""
        kept = {name: bios.current[name] for name in names if name in bios.current}
        return replace(self, now=self.now | kept, after_reboot=self.after_reboot | kept)

    def requests(self, bios: Bios) -> Iterator[Attributes]:
        """Yields the request to stage next, followed by smaller ones to try if the BIOS refuses it."""
        if intermediate := self.intermediate(bios):
            yield from replace(self, now=self.now | intermediate)._direct_requests(bios)
        yield from self._direct_requests(bios)

    def intermediate(self, bios: Bios) -> Attributes:
        """Returns an intermediate value for an attribute whose current and target values both lock another one.

        For example, a change from one of HPE's profiles to another goes through `Custom`.
        """
        locked_throughout = self.locked_throughout(bios)
        candidates = [
            {lock: value}
            for lock in sorted({cause for locks in locked_throughout.values() for cause in locks if cause in self.now})
            for value in bios.rules.get(lock, Rule()).choices(bios.current[lock])
        ]
        for candidate in candidates:
            through = replace(self, now=self.now | candidate)
            forced = bios.dependencies.forced(bios.current, through.now)
            is_harmless = all(change.value == self.now.get(name, bios.current[name]) for name, change in forced.items())
            if is_harmless and not through.locked_throughout(bios):
                return candidate
        return {}

    def locked_throughout(self, bios: Bios) -> dict[str, tuple[str, ...]]:
        """Returns attributes that must change but are read-only both before and after, with the ones that lock them."""
        dependencies = bios.dependencies
        forced, result = dependencies.forced(bios.current, self.now), dependencies.result(bios.current, self.now)
        locked = (name for name in self.differing(bios) if dependencies.locked_by(name, bios.current))
        return {
            name: locks for name in locked if name not in forced and (locks := dependencies.locked_by(name, result))
        }

    def _direct_requests(self, bios: Bios) -> Iterator[Attributes]:
        due, differing = self.to_stage(bios), set(self.differing(bios))
        if not differing:
            yield due
            yield {name: value for name, value in due.items() if not bios.dependencies.locked_by(name, bios.current)}
            return
        withdrawn = {name: value for name, value in due.items() if name not in differing}
        writable = {name for name in differing if not bios.dependencies.locked_by(name, bios.current)}
        # Most BIOSes accept an attribute together with the one that unlocks it, which saves a reboot.
        for names in (differing, differing - self.optional, writable, writable - self.optional):
            if (sent := self._one_boot(names, bios)) & writable:
                yield withdrawn | self._pick(sent)
        # By the registry nothing can be written, but the registry may be wrong. Let the BIOS decide.
        yield withdrawn | self._pick(differing - self.optional)

    def guaranteed(self, request: Attributes, bios: Bios) -> Attributes:
        """Returns the part of a request that any BIOS must have applied after one boot."""
        changes = {name: value for name, value in request.items() if bios.current.get(name) != value}
        result = bios.dependencies.result(bios.current, changes)
        unlocked = (name for name in changes if not bios.dependencies.locked_by(name, bios.current))
        return {name: changes[name] for name in unlocked if result[name] == changes[name]} or changes

    def _pick(self, names: Collection[str]) -> Attributes:
        return {name: value for name, value in self.now.items() if name in names}

    def _one_boot(self, names: set[str], bios: Bios) -> set[str]:
        """Returns those that can be set in one boot. One that would lock another before that is set has to wait."""
        locked_by = bios.dependencies.locked_by

        def result(of: set[str]) -> Attributes:
            return bios.dependencies.result(bios.current, self._pick(of))

        after = result(names)
        sent = {name for name in names if not locked_by(name, after)}
        after, forced = result(sent), bios.dependencies.forced(bios.current, self._pick(sent))
        for name in (attribute for attribute in self.differing(bios) if after.get(attribute) != self.now[attribute]):
            locks = locked_by(name, after)
            early = sent & {*locks, *(cause for lock in locks if lock in forced for cause in forced[lock].causes)}
            if early and not locked_by(name, result(sent - early)):
                return self._one_boot(names - early, bios)
        return sent


def settings_in(document: Document) -> dict[str, Resource]:
    """Returns the document's BIOS settings by name."""
    return {key: resource for (kind, key), resource in document.items() if kind == BIOS}


def declared_attributes(declared: Document, bios: Bios) -> Iterator[tuple[str, Attributes]]:
    """Yields each declared setting that this BIOS supports, with its attribute values."""
    for name, resource in settings_in(declared).items():
        with contextlib.suppress(TargetError):
            yield name, target_values_of({(BIOS, name): resource}, bios).now


def target_values_of(document: Document, bios: Bios) -> TargetValues:
    """Returns the target values for a document's BIOS settings. Raises TargetError if one is not supported.

    A snapshot holds the vendor's own values, so it can also restore a combination that no alias stands for.
    """
    target = TargetValues()
    for name, resource in settings_in(document).items():
        payload = resource.payload
        try:
            now = payload.get("now") or translate(name, (resource.fields or {})["value"], bios)
        except TargetError:
            if payload.get("is_unplanned"):
                continue
            raise
        target.add(name, now | payload.get("also", {}))
        target.after_reboot.update(payload.get("after_reboot", now) | payload.get("also", {}))
        target.optional.update(now if payload.get("is_unplanned") else ())
    return target
