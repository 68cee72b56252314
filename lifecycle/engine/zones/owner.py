"""Runs a stage's owner in each target's zone.

What the owner remembers about a target travels with every call and reply, and so survives a worker's restart.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from lifecycle.engine.zones.declared import DeclaredContent
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.document import Address, Document, Fields, Resource, Work
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.snapshot import RestoreEffects, Snapshot

Memory = dict[int, Any]
"""What an owner remembers about one target, by position in the owner's `target_caches`."""
Requests = Mapping[str, tuple[Any, Memory]]
_WRITING_METHODS = ("prepare", "apply", "restore")


@dataclass(frozen=True)
class _Answer:
    result: Any
    """None if the owner returned nothing for the target."""
    memory: Memory | None = None


class ZonedOwner(Owner):
    """Sends the calls that reach devices to the workers, and answers the others from the local owner."""

    def __init__(self, env: ZoneEnvironment, zone_of: Mapping[str, str], stage: str) -> None:
        self._env, self._zone_of, self._stage, self._local = env, zone_of, stage, env.owner(stage)
        self._declared = DeclaredContent(env, stage)
        self._target_in_zone: dict[str | None, str] = {}
        """One target of each zone that this command has used."""

    def observe(self, work: Work) -> dict[str, Observation]:
        return self._call("observe", work, lambda reason: Observation(error=reason))

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        return self._call("snapshot", work, lambda reason: Snapshot(error=reason))

    def list_all(self, work: Work) -> dict[str, Listing]:
        if self._is_inherited("list_all"):
            return super().list_all(work)
        return self._call("list_all", work, lambda reason: Listing(error=reason))

    def undo_unplanned(self, before: Mapping[Address, Fields | None]) -> Document:
        return self._local.undo_unplanned(before)

    def commands(self, work: Work) -> Outcomes:
        return {} if self._is_inherited("commands") else self._call("commands", work, _failed)

    def implied_fields(self, changes: Document, before: Document) -> dict[Address, Fields]:
        return self._local.implied_fields(changes, before)

    def fields_until_confirmed(self) -> Collection[str]:
        return self._local.fields_until_confirmed()

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        return self._local.when_dropped(address, original, declared)

    def may_lock_out(self, changes: Document) -> bool:
        return self._local.may_lock_out(changes)

    def check_tools(self) -> None:
        """Checks the tools in each zone that was used. A zone that gives no reply is already reported as unknown."""
        found = self._env.call_in_zones(
            _check_tools, list(self._target_in_zone.values()), self._stage, lost=lambda _: None
        )
        for target, reason in found.items():
            if reason:
                zone = self._zone_of.get(target)
                raise LifecycleError(f"on the worker of the zone {zone}: {reason}" if zone else reason)

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._call_unless_inherited("prepare", work, consent)

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._in_turns("apply", work, consent)

    def dry_run(self, work: Work) -> Outcomes:
        return self._call("dry_run", work, _failed)

    def confirm(self, work: Work) -> Outcomes:
        return self._call_unless_inherited("confirm", work)

    def why_not_restorable(self, snapshots: Work) -> dict[str, str]:
        return self._call("why_not_restorable", snapshots, lambda _: None)

    def removes_in_use(self, work: Work) -> dict[str, dict[Address, str]]:
        if self._is_inherited("removes_in_use"):
            return {}
        found = self._call("removes_in_use", work, LifecycleError)
        if error := next((result for result in found.values() if isinstance(result, LifecycleError)), None):
            raise error
        return found

    def restore_effects(self, snapshots: Work) -> dict[str, RestoreEffects]:
        if self._is_inherited("restore_effects"):
            return {}
        return self._call("restore_effects", snapshots, lambda reason: RestoreEffects(error=reason))

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        return self._in_turns("restore", snapshots, consent)

    def recover(self, interrupted: Work) -> Outcomes:
        return self._call("recover", interrupted, _failed)

    def _in_turns(self, method: str, work: Work, consent: Consent) -> Outcomes:
        outcomes: Outcomes = {}
        for part in self._local.ordered_batches(work):
            outcomes |= self._call(method, part, _failed, consent)
        return outcomes

    def _is_inherited(self, method: str) -> bool:
        """Returns whether the owner keeps the default of `method`, which reaches no device."""
        return getattr(type(self._local), method) is getattr(Owner, method)

    def _call_unless_inherited(self, method: str, work: Work, *arguments: Any) -> Outcomes:
        return (
            dict.fromkeys(work, Outcome())
            if self._is_inherited(method)
            else self._call(method, work, _failed, *arguments)
        )

    def _call(self, method: str, work: Work, lost: Callable[[str], Any], *arguments: Any) -> dict[str, Any]:
        """Calls `method` in each target's zone. If a zone gives no reply, its targets get `lost(reason)`."""
        self._target_in_zone |= {self._zone_of.get(target): target for target in work}
        remote = {target: document for target, document in work.items() if target in self._zone_of}
        local = {target: document for target, document in work.items() if target not in remote}

        def call_locally(part: Work) -> dict[str, Any]:
            return dict(getattr(self._local, method)(part, *arguments))

        def call_workers() -> dict[str, Any]:
            stripped = self._declared.strip(remote)
            requests = {target: (document, _memory_of(self._local, target)) for target, document in stripped.items()}
            answers = self._env.call_in_zones(
                _call_owner,
                requests,
                self._stage,
                method,
                *arguments,
                lost=lambda reason: _Answer(lost(reason)),
                when_repeated=_call_owner_again,
            )
            for target, answer in answers.items():
                if answer.memory is not None:
                    _set_memory(self._local, target, answer.memory)
            return {target: answer.result for target, answer in answers.items() if answer.result is not None}

        if not (local and remote):
            return call_workers() if remote else call_locally(work)
        both = run_in_parallel({"local": lambda: call_locally(local), "remote": call_workers})
        return both["local"] | both["remote"]


def _failed(reason: str) -> Outcome:
    return Outcome(error=reason)


def _memory_of(owner: Owner, target: str) -> Memory:
    return {
        position: by_target[target] for position, by_target in enumerate(owner.target_caches()) if target in by_target
    }


def _set_memory(owner: Owner, target: str, memory: Memory) -> None:
    for position, by_target in enumerate(owner.target_caches()):
        if position in memory:
            by_target[target] = memory[position]
        else:
            by_target.pop(target, None)


def _call_owner(
    env: ZoneEnvironment, requests: Requests, stage: str, method: str, *arguments: Any, is_repeat: bool = False
) -> dict[str, _Answer]:
    """Runs on a worker: calls `method` of the stage's owner."""
    owner = env.owner(stage)
    work = DeclaredContent(env, stage).fill({target: document for target, (document, _) in requests.items()})
    for target, (_, memory) in requests.items():
        _set_memory(owner, target, memory)
    results: dict[str, Any] = {}
    if is_repeat and method in _WRITING_METHODS:
        # As in `resume`, what the dead worker began has to end first.
        results = {target: outcome for target, outcome in owner.before_repeating(work).items() if outcome.error}
    if ready := {target: document for target, document in work.items() if target not in results}:
        results |= getattr(owner, method)(ready, *arguments)
    return {target: _Answer(results.get(target), _memory_of(owner, target)) for target in requests}


def _call_owner_again(
    env: ZoneEnvironment, requests: Requests, stage: str, method: str, *arguments: Any
) -> dict[str, _Answer]:
    return _call_owner(env, requests, stage, method, *arguments, is_repeat=True)


def _check_tools(env: ZoneEnvironment, targets: Collection[str], stage: str) -> dict[str, str | None]:
    try:
        env.owner(stage).check_tools()
    except LifecycleError as error:
        return dict.fromkeys(targets, str(error))
    return {}
