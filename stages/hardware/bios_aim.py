"""What a BIOS is to have, in the vendor's terms, and the requests that get it there."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.names import brief
from lifecycle.sdk.document import Document, Resource
from lifecycle.stages.hardware.addresses import BIOS
from lifecycle.stages.hardware.bmc.bios import Bios, translate
from lifecycle.stages.hardware.bmc.registry import Rule

Attributes = dict[str, Any]


@dataclass(frozen=True)
class Aim:
    now: Attributes = field(default_factory=dict)
    after_reboot: Attributes = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    """By attribute, the setting that asks for it."""
    optional: set[str] = field(default_factory=set)
    """What the firmware changed unasked. If it insists, the rest still has to go back."""

    def differing(self, bios: Bios) -> list[str]:
        """What only a reboot can bring about."""
        return [name for name, value in self.now.items() if bios.current.get(name) != value]

    def add(self, setting: str, attributes: Attributes) -> None:
        """Raises TargetError if another setting asks for another value."""
        for attribute, value in attributes.items():
            if self.now.setdefault(attribute, value) != value:
                raise TargetError(f"{self.settings[attribute]} and {setting} both set {attribute}, and disagree")
            self.settings[attribute] = setting

    def changes_besides(self, bios: Bios) -> list[str]:
        """Returns the other attributes that the BIOS will force to a new value."""
        forced = bios.dependencies.forced(bios.current, self.now)
        return [name for name, each in forced.items() if name not in self.now and each.value != bios.current[name]]

    def to_stage(self, bios: Bios) -> Attributes:
        due = self.now if self.differing(bios) else self.after_reboot
        return {name: value for name, value in due.items() if bios.after_reboot.get(name) != value}

    def obstacle(self, bios: Bios) -> str | None:
        if not (bios.pending and self.differing(bios)):
            return None
        # Some BMCs show what a request forces as pending too.
        forced = {name: each.value for name, each in bios.dependencies.forced(bios.current, self.now).items()}
        foreign = [name for name, value in bios.pending.items() if name not in self.now and forced.get(name) != value]
        if foreign:
            return f"the reboot would also apply {brief(foreign)}, which somebody has left pending in the BMC"
        return None

    def leaving(self, names: Collection[str], bios: Bios) -> "Aim":
        """Returns the aim with these attributes staying as they are."""
        kept = {name: bios.current[name] for name in names if name in bios.current}
        return replace(self, now=self.now | kept, after_reboot=self.after_reboot | kept)

    def requests(self, bios: Bios) -> Iterator[Attributes]:
        """Yields what to stage next, and then smaller requests for a BIOS that refuses it."""
        if detour := self.detour(bios):
            yield from replace(self, now=self.now | detour)._direct_requests(bios)
        yield from self._direct_requests(bios)

    def detour(self, bios: Bios) -> Attributes:
        """Returns a value to pass through, where both the present and the wanted one lock an attribute that differs.

        Between two of HPE's profiles, that is `Custom`.
        """
        stuck = self.stuck(bios)
        ways = [
            {lock: value}
            for lock in sorted({each for locks in stuck.values() for each in locks if each in self.now})
            for value in bios.rules.get(lock, Rule()).choices(bios.current[lock])
        ]
        for way in ways:
            through = replace(self, now=self.now | way)
            forced = bios.dependencies.forced(bios.current, through.now)
            is_harmless = all(each.value == self.now.get(name, bios.current[name]) for name, each in forced.items())
            if is_harmless and not through.stuck(bios):
                return way
        return {}

    def stuck(self, bios: Bios) -> dict[str, tuple[str, ...]]:
        """Returns what differs, is not forced, and is locked both now and in the end, with what locks it then."""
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
        # Most BIOSes take an attribute along with the one that unlocks it, which saves a reboot.
        for names in (differing, differing - self.optional, writable, writable - self.optional):
            if (sent := self._one_boot(names, bios)) & writable:
                yield withdrawn | self._pick(sent)
        # The registry shows no way, so the BIOS has the last word.
        yield withdrawn | self._pick(differing - self.optional)

    def certain(self, request: Attributes, bios: Bios) -> Attributes:
        """Returns the part of a request that any BIOS must have taken after one boot."""
        changes = {name: value for name, value in request.items() if bios.current.get(name) != value}
        result = bios.dependencies.result(bios.current, changes)
        unlocked = (name for name in changes if not bios.dependencies.locked_by(name, bios.current))
        return {name: changes[name] for name in unlocked if result[name] == changes[name]} or changes

    def _pick(self, names: Collection[str]) -> Attributes:
        return {name: value for name, value in self.now.items() if name in names}

    def _one_boot(self, names: set[str], bios: Bios) -> set[str]:
        """Leaves out what the result locks, and holds back what would lock an attribute before it is set."""
        locked_by = bios.dependencies.locked_by

        def result(of: set[str]) -> Attributes:
            return bios.dependencies.result(bios.current, self._pick(of))

        after = result(names)
        sent = {name for name in names if not locked_by(name, after)}
        after, forced = result(sent), bios.dependencies.forced(bios.current, self._pick(sent))
        for name in (each for each in self.differing(bios) if after.get(each) != self.now[each]):
            locks = locked_by(name, after)
            early = sent & {*locks, *(cause for each in locks if each in forced for cause in forced[each].causes)}
            if early and not locked_by(name, result(sent - early)):
                return self._one_boot(names - early, bios)
        return sent


def settings_in(document: Document) -> dict[str, Resource]:
    return {key: resource for (kind, key), resource in document.items() if kind == BIOS}


def declared_aims(declared: Document, bios: Bios) -> Iterator[tuple[str, Attributes]]:
    """Yields each setting that this BIOS can take, with its attributes."""
    for name, resource in settings_in(declared).items():
        with contextlib.suppress(TargetError):
            yield name, aim_of({(BIOS, name): resource}, bios).now


def aim_of(document: Document, bios: Bios) -> Aim:
    """A snapshot has the vendor's own values, so it also restores a mixture that no alias stands for."""
    aim = Aim()
    for name, resource in settings_in(document).items():
        payload = resource.payload
        try:
            now = payload.get("now") or translate(name, (resource.fields or {})["value"], bios)
        except TargetError:
            if payload.get("is_unplanned"):
                continue
            raise
        aim.add(name, now | payload.get("also", {}))
        aim.after_reboot.update(payload.get("after_reboot", now) | payload.get("also", {}))
        aim.optional.update(now if payload.get("is_unplanned") else ())
    return aim
