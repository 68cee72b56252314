"""Holds: targets and resources that no run may touch."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from lifecycle.sdk.document import Address, Document, Resource, describe
from lifecycle.sdk.stage import Stage
from lifecycle.state.rows import Hold

WHOLE: Address = ("", "")
"""The address of a hold on a whole target."""


class Holds:
    """A set of holds, indexed by target."""

    def __init__(self, holds: Iterable[Hold], stages: Collection[Stage] = ()) -> None:
        """A hold that an earlier release stored also covers the address that one of `stages` has for it today."""
        self._by_target: dict[str, dict[Address, Hold]] = {}
        for hold in holds:
            held = self._by_target.setdefault(hold.target, {})
            held[hold.kind, hold.key] = hold
            for stage in stages:
                kind, key = address = stage.code.upgrade_address((hold.kind, hold.key))
                if address not in held:
                    held[address] = replace(hold, kind=kind, key=key)

    def on_whole(self, target: str) -> Hold | None:
        """Returns the hold on the whole target, if there is one."""
        return self._by_target.get(target, {}).get(WHOLE)

    def on_whole_targets(self) -> dict[str, Hold]:
        """Returns the holds on whole targets, by target."""
        return {target: holds[WHOLE] for target, holds in self._by_target.items() if WHOLE in holds}

    def addresses(self, target: str) -> Collection[Address]:
        """Returns the addresses that are held on the target."""
        return self._by_target.get(target, {}).keys()

    def on(self, target: str, document: Document) -> dict[Address, Hold]:
        """Returns the resources that cannot change without touching something that is held, each with that hold."""
        if not (holds := self._by_target.get(target)):
            return {}
        found = {address: _blocking_hold(holds, address, resource) for address, resource in document.items()}
        return {address: hold for address, hold in found.items() if hold}


def _blocking_hold(holds: dict[Address, Hold], address: Address, resource: Resource) -> Hold | None:
    triggered = {name for _, name in resource.triggers if name}
    # A new image replaces everything on the node, and a trigger restarts a service that may be held.
    indirect = (hold for hold in holds.values() if resource.reimages or hold.key in triggered)
    return holds.get(WHOLE) or holds.get(address) or next(indirect, None)


def describe_hold(hold: Hold) -> str:
    """Returns one line that says what is held, and why."""
    return f"{describe((hold.kind, hold.key))} is held: {hold.reason}" if hold.kind else f"held: {hold.reason}"
