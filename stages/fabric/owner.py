"""Reads and changes switches of any platform through Nornir, always under a revert timer."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.diff import compare, remaining
from lifecycle.sdk.document import Address, Document, Fields, Resource, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.machines import Machine, identify_switches
from lifecycle.sdk.observation import Listing, Observation
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.site.diagnostics import ProblemError
from lifecycle.stages.fabric.diversion import Diversion, LastSpineError, end_diversion
from lifecycle.stages.fabric.driver import Driver
from lifecycle.stages.fabric.intent import SwitchIntent
from lifecycle.stages.fabric.intents import switch_intents
from lifecycle.stages.fabric.platforms import with_driver, with_drivers
from lifecycle.stages.fabric.timer_check import TimerTest
from lifecycle.stages.fabric.unconfirmed import REVERT_SECONDS, UnconfirmedChanges
from lifecycle.stages.fabric.vendor_config.vlans import is_partial_list
from lifecycle.stages.fabric.waiting import wait_until_empty
from lifecycle.stages.fabric.whole_config import listing_of

log = logging.getLogger(__name__)

_SESSION_SECONDS = 20


class FabricOwner(Owner):
    """The fabric stage's owner. It decides the order of a change's steps, and each switch's driver runs them."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.unconfirmed = UnconfirmedChanges(env)

    def target_caches(self) -> tuple[dict[str, Any], ...]:
        return self.unconfirmed.target_caches()

    def before_repeating(self, work: Work) -> Outcomes:
        """Reverts what a lost call left half done. A change that an earlier call finished stays, under its timer."""
        return self.recover({name: document for name, document in work.items() if name not in self.unconfirmed})

    def observe(self, work: Work) -> dict[str, Observation]:
        machines: dict[str, Machine] = {}

        def observe(driver: Driver) -> Observation:
            found = driver.observe(work[driver.name], saved_too=driver.name not in self.unconfirmed)
            self.unconfirmed.log_read_back(driver.name, work[driver.name], found)
            if machine := driver.machine():
                machines[driver.name] = machine
            return found

        observations = {
            switch: Observation(error=str(found)) if isinstance(found, TargetError) else found
            for switch, found in with_drivers(self._env, work, observe).items()
        }
        incarnations = identify_switches(self._env, machines).items()
        return observations | {
            name: replace(observations[name], incarnation=incarnation) for name, incarnation in incarnations
        }

    def list_all(self, work: Work) -> dict[str, Listing]:
        def read(driver: Driver) -> Listing:
            return listing_of(driver.list_config(work[driver.name]) or ())

        found = with_drivers(self._env, work, read).items()
        return {
            switch: Listing(error=str(result)) if isinstance(result, TargetError) else result
            for switch, result in found
        }

    def commands(self, work: Work) -> Outcomes:
        test = TimerTest(self._env)
        return self._each(work, lambda driver: test.commands(driver) + driver.commands(work[driver.name]))

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        seconds = self._confirm_within + self._for_gates

        def take(driver: Driver) -> Snapshot:
            wanted = work[driver.name]
            taken = driver.snapshot(wanted)
            resources = {
                at: _as_disruptive_as(wanted.get(at, resource), resource) for at, resource in taken.resources.items()
            }
            if seconds > driver.longest_timer:
                why = (
                    f"its revert timer runs for {driver.longest_timer:g} s at most, and `confirm_within` and the gates "
                    f"can take {seconds:g} s; lower `confirm_within`, or the gates' `timeout`, `retries` or `soak`"
                )
                taken = replace(taken, refused=dict.fromkeys(wanted, why) | taken.refused)
            return replace(taken, resources=resources)

        return {
            switch: Snapshot(error=str(result)) if isinstance(result, TargetError) else result
            for switch, result in with_drivers(self._env, work, take).items()
        }

    def fields_until_confirmed(self) -> Collection[str]:
        return ("saved",)

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        """Returns what to restore for a resource that the site has stopped declaring.

        A stored list of VLANs is left as it is, since the site's same lines declare one resource for each VLAN instead.
        """
        if any(is_partial_list(path, name) for path, name, *_ in original.payload.get("only", ())):
            return replace(original, fields={}, payload=original.payload | {"only": []})
        return original

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        errors = TimerTest(self._env).run(work)
        return {switch: Outcome(error=str(errors[switch]) if switch in errors else None) for switch in work}

    def may_lock_out(self, changes: Document) -> bool:
        return True

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Loads the changes. A spine has its traffic back when this returns, so that the gates test it in use."""
        for_gates, new = self._for_gates, {name for name in work if name not in self.unconfirmed}
        self.unconfirmed.never_saved |= dict.fromkeys(work)
        fingerprints: dict[str, str | None] = {}

        def load(driver: Driver) -> list[str]:
            seconds = self._confirm_within + (0 if driver.can_prolong else for_gates)
            changed = self.unconfirmed.load(driver, work[driver.name], seconds)
            if driver.name in new:
                fingerprints[driver.name] = self.unconfirmed.later_edits.fingerprint(driver)
            if for_gates and driver.can_prolong and driver.name in new:
                self.unconfirmed.restart_timer(driver, self._confirm_within + for_gates)
            return changed

        def on_spine(spine: str, diversion: Diversion) -> list[str]:
            if spine in new:
                self.unconfirmed.was_diverted[spine] = False
                if self._would_disrupt(spine, work[spine]):
                    diversion.begin(self._diversion_seconds + for_gates)
                self.unconfirmed.was_diverted[spine] = diversion.has_begun
            changed = with_driver(self._env, spine, load)
            if diversion.has_begun:
                diversion.wait_until_healthy()
                diversion.end()
                diversion.wait_for_traffic(as_before=True)
            return changed

        outcomes = self._spines_one_by_one(work, on_spine, load)
        # After a failure, the switch's own revert is safer than a restore, even if it undoes somebody's edit.
        self.unconfirmed.later_edits.record(
            {name: fingerprint for name, fingerprint in fingerprints.items() if not outcomes[name].error}
        )
        return outcomes

    def dry_run(self, work: Work) -> Outcomes:
        return self._each(work, lambda driver: driver.differing(work[driver.name]))

    def confirm(self, work: Work) -> Outcomes:
        outcomes = self._each(work, lambda driver: self.unconfirmed.confirm(driver, work[driver.name]))
        saved = {switch: work[switch] for switch, outcome in outcomes.items() if not outcome.error}
        for switch, observation in self.observe(saved).items():
            if problem := remaining(work[switch], observation, "the saved config does not read back as it should"):
                outcomes[switch] = Outcome(error=problem)
            log.info("%s: read back the saved config -> %s", switch, problem or "the change is saved")
        return outcomes

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        def restore_one(driver: Driver, *, is_diverted: bool = False) -> None:
            document = snapshots[driver.name]
            # A needless write can fail, and would also save what others have left unsaved.
            if self._is_restored(driver, document):
                return
            try:
                self.unconfirmed.load(driver, document, self._confirm_within)
                if problem := _read_back(driver, document, "it does not read back"):
                    raise TargetError(problem)
            except TargetError:
                with contextlib.suppress(TargetError):  # Then it is left to the timer.
                    self.unconfirmed.revert(driver)
                raise
            was_up = self.unconfirmed.sessions_before[driver.name]
            if is_diverted:
                _wait_for_sessions(driver, was_up, min(_SESSION_SECONDS, self._confirm_within / 4))
                end_diversion(driver)
            self.unconfirmed.confirm(driver, document)
            # Its redundant peer is restored next, so wait for its sessions. The old config may not have them all.
            _wait_for_sessions(driver, was_up, _SESSION_SECONDS)

        def on_spine(spine: str, diversion: Diversion) -> None:
            if self._would_disrupt(spine, snapshots[spine]):
                with self._best_effort(spine, raising=(LastSpineError,)):
                    diversion.begin(self._diversion_seconds)
            with_driver(self._env, spine, lambda driver: restore_one(driver, is_diverted=diversion.has_begun))
            if diversion.has_begun:
                with self._best_effort(spine):
                    diversion.wait_for_traffic(as_before=False)

        return self._spines_one_by_one(snapshots, on_spine, restore_one)

    def recover(self, interrupted: Work) -> Outcomes:
        def revert(driver: Driver) -> None:
            was_up = self.unconfirmed.sessions_before.get(driver.name)
            self.unconfirmed.revert(driver)
            if interrupted[driver.name]:
                _wait_for_sessions(driver, was_up, _SESSION_SECONDS)

        def on_spine(spine: str, diversion: Diversion) -> None:
            if not (interrupted[spine] and self._was_disruptive(spine, interrupted[spine])):
                with_driver(self._env, spine, self.unconfirmed.revert)
                return
            if with_driver(self._env, spine, lambda driver: driver.has_unconfirmed()):
                with self._best_effort(spine):
                    diversion.begin(self._diversion_seconds)
            with_driver(self._env, spine, revert)
            with self._best_effort(spine):
                diversion.wait_for_traffic(as_before=False)

        self.unconfirmed.wait_until_reachable(interrupted)
        return self._spines_one_by_one(interrupted, on_spine, revert)

    @property
    def _confirm_within(self) -> float:
        intent = self._env.site.configs.get("fabric")
        return float(intent.confirm_within) if intent else 180

    @property
    def _for_gates(self) -> float:
        return self._env.seconds_for_gates("fabric")

    @property
    def _diversion_seconds(self) -> float:
        """How long a diversion may last. It must outlast the revert."""
        return self._confirm_within + REVERT_SECONDS

    def _intents(self) -> Mapping[str, SwitchIntent]:
        try:
            return switch_intents(self._env.site) if "fabric" in self._env.site.configs else {}
        except ProblemError:  # A rollback does not depend on today's fabric.yaml.
            return {}

    def _is_restored(self, driver: Driver, snapshot: Document) -> bool:
        """Returns whether the running and the saved config are both as they were when the snapshot was taken."""
        if driver.name in self.unconfirmed or _read_back(driver, snapshot, "differs"):
            return False
        matches = driver.saved_config_matches(snapshot)
        if matches is None:
            return driver.name in self.unconfirmed.never_saved
        log.info("%s: compare the saved config with the snapshot -> %s", driver.name, "same" if matches else "differs")
        return matches

    def _would_disrupt(self, spine: str, document: Document) -> bool:
        """Returns whether loading the document would disturb traffic that the spine carries."""
        if not any(resource.disruption for resource in document.values()):
            return False
        found = with_driver(self._env, spine, lambda driver: driver.observe(document, saved_too=False))
        return found.in_service and _is_disruptive(document, found)

    def _was_disruptive(self, spine: str, interrupted: Document) -> bool:
        """Returns whether the interrupted change needed the spine's traffic moved."""
        if spine in self.unconfirmed.was_diverted:
            return self.unconfirmed.was_diverted[spine]
        before = {
            at: resource.last_observed or None
            for at, resource in interrupted.items()
            if resource.last_observed is not None
        }
        return bool(before) and _is_disruptive(interrupted, Observation(before))

    @contextlib.contextmanager
    def _best_effort(self, spine: str, raising: tuple[type[TargetError], ...] = ()) -> Iterator[None]:
        """Turns an error in the block into a note, because a rollback matters more than the traffic."""
        try:
            yield
        except raising:
            raise
        except TargetError as error:
            self._env.events.note("fabric", spine, f"{error}; continuing with the rollback")

    def _spines_one_by_one(
        self,
        switches: Collection[str],
        on_spine: Callable[[str, Diversion], list[str] | None],
        on_other: Callable[[Driver], list[str] | None],
    ) -> Outcomes:
        """Handles spines that can divert their traffic one at a time, after all other switches in parallel."""
        intents = self._intents()
        spines = [name for name, intent in intents.items() if intent.role == "spine"]
        diversions = {name: Diversion(self._env, name, intents) for name in switches if name in spines and spines[1:]}
        outcomes = self._each([name for name in switches if name not in diversions], on_other)
        for spine, diversion in diversions.items():
            try:
                outcomes[spine] = Outcome(tuple(on_spine(spine, diversion) or ()))
            except TargetError as error:
                outcomes[spine] = Outcome(error=str(error))
        return outcomes

    def _each(self, switches: Collection[str], action: Callable[[Driver], list[str] | None]) -> Outcomes:
        return {
            switch: Outcome(error=str(result)) if isinstance(result, TargetError) else Outcome(tuple(result or ()))
            for switch, result in with_drivers(self._env, switches, action).items()
        }


def _read_back(driver: Driver, snapshot: Document, preamble: str) -> str | None:
    """Returns how the running config differs from the snapshot, or None if it does not."""
    with logged(log, driver.name, "compare the running config with the snapshot") as exchange:
        problem = remaining(snapshot, driver.observe(snapshot, saved_too=False), preamble)
        exchange.result = problem or "it is as it was before the change"
    return problem


def _as_disruptive_as(wanted: Resource, before: Resource) -> Resource:
    """Returns `before` with the disruption of `wanted`, since a restore disturbs what the change did."""
    if before.disruption:
        return before
    return replace(
        before,
        disruption=wanted.disruption,
        updatable_in_place=wanted.updatable_in_place,
        drains_nodes=wanted.drains_nodes,
    )


def _is_disruptive(document: Document, found: Observation) -> bool:
    return any(
        document[difference.address].disruption_of([difference.field]) for difference in compare(document, found)
    )


def _wait_for_sessions(driver: Driver, peers: Collection[str] | None, seconds: float) -> None:
    """Waits until those of `peers` that are still configured are up, or the time is over. None means all peers."""

    def down() -> list[str]:
        states = driver.bgp_states().items()
        return [peer for peer, state in states if state != "Established" and (peers is None or peer in peers)]

    wait_until_empty(seconds, down)
