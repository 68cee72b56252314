"""A stage's owner, at work in several zones. What it remembers of a target comes back, and so outlives a worker."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.engine.zones.declared import Declared
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import (
    Address,
    Document,
    Fields,
    Listing,
    Observation,
    Resource,
    RestoreEffects,
    Snapshot,
    Work,
)
from lifecycle.sdk.owner import Outcome, Outcomes, Owner

Memory = dict[int, Any]
"""Of one target, by position in the owner's `memories`."""
Asked = Mapping[str, tuple[Any, Memory]]
_WRITING = ("prepare", "apply", "apply_twice", "restore")


@dataclass(frozen=True)
class _Answer:
    result: Any
    """None where the owner had nothing to say of the target."""
    memory: Memory | None = None


class ZonedOwner(Owner):
    def __init__(self, env: ZoneEnvironment, zone_of: Mapping[str, str], stage: str) -> None:
        self._env, self._zone_of, self._stage, self._near = env, zone_of, stage, env.owner(stage)
        self._declared = Declared(env, stage)
        self._seen: dict[str | None, str] = {}
        """A target in each zone that this command has had to do with."""

    def observe(self, work: Work) -> dict[str, Observation]:
        return self._call("observe", work, lambda why: Observation(error=why))

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return self._call("snapshot", work, lambda why: Snapshot(error=why))

    def list_all(self, work: Work) -> dict[str, Listing]:
        if self._is_idle("list_all"):
            return super().list_all(work)
        return self._call("list_all", work, lambda why: Listing(error=why))

    def undo_unplanned(self, before: Mapping[Address, Fields | None]) -> Document:
        return self._near.undo_unplanned(before)

    def commands(self, work: Work) -> Outcomes:
        return {} if self._is_idle("commands") else self._call("commands", work, _failed)

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        return self._near.implied_fields(changes, before)

    def fields_until_confirmed(self) -> Collection[str]:
        return self._near.fields_until_confirmed()

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        return self._near.when_dropped(address, original, declared)

    def may_lock_out(self, changes: Document) -> bool:
        return self._near.may_lock_out(changes)

    def check_tools(self) -> None:
        """A zone that gives no answer has had its targets left out already."""
        found = self._env.call_in_zones(_check_tools, list(self._seen.values()), self._stage, lost=lambda _: None)
        for target, why in found.items():
            if why:
                zone = self._zone_of.get(target)
                raise LifecycleError(f"on the worker of the zone {zone}: {why}" if zone else why)

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._unless_idle("prepare", work, consent)

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._in_turns("apply", work, consent)

    def apply_twice(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._in_turns("apply_twice", work, consent)

    def dry_run(self, work: Work) -> Outcomes:
        return self._call("dry_run", work, _failed)

    def confirm(self, work: Work) -> Outcomes:
        return self._unless_idle("confirm", work)

    def lost_ways_back(self, snapshots: Work) -> dict[str, str]:
        return self._call("lost_ways_back", snapshots, lambda _: None)

    def destroys(self, work: Work) -> dict[str, dict[Address, str]]:
        if self._is_idle("destroys"):
            return {}
        found = self._call("destroys", work, LifecycleError)
        if error := next((each for each in found.values() if isinstance(each, LifecycleError)), None):
            raise error
        return found

    def restore_effects(self, snapshots: Work) -> dict[str, RestoreEffects]:
        if self._is_idle("restore_effects"):
            return {}
        return self._call("restore_effects", snapshots, lambda why: RestoreEffects(error=why))

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._in_turns("restore", snapshots, consent)

    def recover(self, interrupted: Work) -> Outcomes:
        return self._call("recover", interrupted, _failed)

    def _in_turns(self, method: str, work: Work, consent: Consent) -> Outcomes:
        outcomes: Outcomes = {}
        for part in self._near.in_turns(work):
            outcomes |= self._call(method, part, _failed, consent)
        return outcomes

    def _is_idle(self, method: str) -> bool:
        return getattr(type(self._near), method) is getattr(Owner, method)

    def _unless_idle(self, method: str, work: Work, *arguments: Any) -> Outcomes:
        return (
            dict.fromkeys(work, Outcome()) if self._is_idle(method) else self._call(method, work, _failed, *arguments)
        )

    def _call(self, method: str, work: Work, lost: Callable[[str], Any], *arguments: Any) -> dict[str, Any]:
        self._seen |= {self._zone_of.get(target): target for target in work}
        far = {target: each for target, each in work.items() if target in self._zone_of}
        near = {target: each for target, each in work.items() if target not in far}

        def ask_workers() -> dict[str, Any]:
            asked = {name: (each, _memory(self._near, name)) for name, each in self._declared.hollow(far).items()}
            answers = self._env.call_in_zones(
                _carry_out,
                asked,
                self._stage,
                method,
                *arguments,
                lost=lambda why: _Answer(lost(why)),
                when_repeated=_take_up,
            )
            for target, answer in answers.items():
                if answer.memory is not None:
                    _recall(self._near, target, answer.memory)
            return {target: each.result for target, each in answers.items() if each.result is not None}

        if not (near and far):
            return ask_workers() if far else dict(getattr(self._near, method)(work, *arguments))
        both = run_in_parallel({"near": lambda: getattr(self._near, method)(near, *arguments), "far": ask_workers})
        return {**both["near"], **both["far"]}


def _failed(why: str) -> Outcome:
    return Outcome(error=why)


def _memory(owner: Owner, target: str) -> Memory:
    return {at: each[target] for at, each in enumerate(owner.memories()) if target in each}


def _recall(owner: Owner, target: str, memory: Memory) -> None:
    for at, each in enumerate(owner.memories()):
        if at in memory:
            each[target] = memory[at]
        else:
            each.pop(target, None)


def _carry_out(
    env: ZoneEnvironment, asked: Asked, stage: str, method: str, *arguments: Any, is_repeat: bool = False
) -> dict[str, _Answer]:
    owner = env.owner(stage)
    work = Declared(env, stage).fill({target: stubs for target, (stubs, _) in asked.items()})
    for target, (_, memory) in asked.items():
        _recall(owner, target, memory)
    results: dict[str, Any] = {}
    if is_repeat and method in _WRITING:
        # As `resume` does: what the dead worker began has to end first.
        results = {target: each for target, each in owner.before_repeating(work).items() if each.error}
    if ready := {target: each for target, each in work.items() if target not in results}:
        results |= getattr(owner, method)(ready, *arguments)
    return {target: _Answer(results.get(target), _memory(owner, target)) for target in asked}


def _take_up(env: ZoneEnvironment, asked: Asked, stage: str, method: str, *arguments: Any) -> dict[str, _Answer]:
    return _carry_out(env, asked, stage, method, *arguments, is_repeat=True)


def _check_tools(env: ZoneEnvironment, targets: Collection[str], stage: str) -> dict[str, str | None]:
    try:
        env.owner(stage).check_tools()
    except LifecycleError as error:
        return dict.fromkeys(targets, str(error))
    return {}
