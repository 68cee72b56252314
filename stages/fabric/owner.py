"""Reads and changes switches through Nornir, whatever their platform, and never without a way back."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.diff import compare, remaining
from lifecycle.sdk.document import Address, Document, Fields, Listing, Observation, Resource, Snapshot, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.machines import Machine, identify_switches
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.site.diagnostics import ProblemError
from lifecycle.stages.fabric.diversion import Diversion, LastSpineError, established, on_one
from lifecycle.stages.fabric.driver import Driver
from lifecycle.stages.fabric.intent import SwitchIntent
from lifecycle.stages.fabric.intents import switch_intents
from lifecycle.stages.fabric.platforms import with_drivers
from lifecycle.stages.fabric.timer_check import TimerTest
from lifecycle.stages.fabric.vendor_config.vlans import is_partial_list
from lifecycle.stages.fabric.waiting import CONVERGENCE_SECONDS, await_none
from lifecycle.stages.fabric.whole_config import LaterEdits, listing_of

_SESSION_SECONDS = 20
_REVERT_SECONDS = 30


class FabricOwner(Owner):
    def __init__(self, env: Environment) -> None:
        self._env = env
        self.sessions_before: dict[str, set[str]] = {}
        """For each switch with an unconfirmed change, the peers whose BGP sessions were up before it."""
        self._reverts_at: dict[str, float] = {}
        """By the wall clock, as another worker may take over."""
        self._was_diverted: dict[str, bool] = {}
        """For the last change that this process began on a spine."""
        self._never_saved: dict[str, None] = {}
        """Switches on which this process began a change, and has not tried to confirm it."""
        self._later_edits = LaterEdits(env)

    def memories(self) -> tuple[dict[str, Any], ...]:
        return self.sessions_before, self._reverts_at, self._was_diverted, self._never_saved

    def before_repeating(self, work: Work) -> Outcomes:
        """A change that an earlier call has made stays, under its timer."""
        return self.recover({name: each for name, each in work.items() if name not in self.sessions_before})

    def observe(self, work: Work) -> dict[str, Observation]:
        machines: dict[str, Machine] = {}

        def observe(driver: Driver) -> Observation:
            found = driver.observe(work[driver.name], saved_too=driver.name not in self.sessions_before)
            if machine := driver.machine():
                machines[driver.name] = machine
            return found

        observations = {
            switch: Observation(error=str(found)) if isinstance(found, TargetError) else found
            for switch, found in with_drivers(self._env, work, observe).items()
        }
        incarnations = identify_switches(self._env, machines).items()
        return observations | {name: replace(observations[name], incarnation=its) for name, its in incarnations}

    def list_all(self, work: Work) -> dict[str, Listing]:
        def read(driver: Driver) -> Listing:
            return listing_of(driver.list_config(work[driver.name]) or ())

        found = with_drivers(self._env, work, read).items()
        return {switch: Listing(error=str(each)) if isinstance(each, TargetError) else each for switch, each in found}

    def commands(self, work: Work) -> Outcomes:
        test = TimerTest(self._env)
        return self._each(work, lambda driver: test.commands(driver) + driver.commands(work[driver.name]))

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        seconds = self._confirm_within + self._for_gates

        def take(driver: Driver) -> Snapshot:
            wanted = work[driver.name]
            taken = driver.snapshot(wanted)
            resources = {at: _as_disruptive_as(wanted.get(at, each), each) for at, each in taken.resources.items()}
            if seconds > driver.longest_timer:
                why = (
                    f"its revert timer runs for {driver.longest_timer:g} s at most, and `confirm_within` and the gates "
                    f"can take {seconds:g} s; lower that, or the gates' `timeout`, `retries` or `soak`"
                )
                taken = replace(taken, refused=dict.fromkeys(wanted, why) | taken.refused)
            return replace(taken, resources=resources)

        return {
            switch: Snapshot(error=str(each)) if isinstance(each, TargetError) else each
            for switch, each in with_drivers(self._env, work, take).items()
        }

    def fields_until_confirmed(self) -> Collection[str]:
        return ("saved",)

    def when_dropped(self, address: Address, original: Resource, declared: Fields | None) -> Resource:
        """A stored list of VLANs stays as it is, since the same lines of the site now make other resources."""
        if any(is_partial_list(path, name) for path, name, *_ in original.payload.get("only", ())):
            return replace(original, fields={}, payload=original.payload | {"only": []})
        return original

    def prepare(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        errors = TimerTest(self._env).run(work)
        return {switch: Outcome(error=str(errors[switch]) if switch in errors else None) for switch in work}

    def may_lock_out(self, changes: Document) -> bool:
        return True

    def apply(self, work: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        """Traffic is back on a spine when this returns, so that the gates judge it at work."""
        for_gates, new = self._for_gates, work.keys() - self.sessions_before.keys()
        self._never_saved |= dict.fromkeys(work)
        fingerprints: dict[str, str | None] = {}

        def load(driver: Driver) -> list[str]:
            changed = self._load(driver, work[driver.name], 0 if driver.can_prolong else for_gates)
            if driver.name in new:
                fingerprints[driver.name] = self._later_edits.fingerprint(driver)
            if for_gates and driver.can_prolong and driver.name in new:
                driver.prolong(self._start_clock(driver.name, for_gates))
            return changed

        def on_spine(spine: str, diversion: Diversion) -> list[str]:
            if spine in new:
                self._was_diverted[spine] = False
                if self._would_disrupt(spine, work[spine]):
                    diversion.begin(self._diversion_seconds + for_gates)
                self._was_diverted[spine] = diversion.has_begun
            changed = on_one(self._env, spine, load)
            if diversion.has_begun:
                diversion.await_health()
                diversion.end()
                diversion.await_return(as_before=True)
            return changed

        outcomes = self._spines_in_turn(work, on_spine, load)
        # Where it has failed, the switch's own revert is the safer way back, whatever else that takes along.
        self._later_edits.record({name: each for name, each in fingerprints.items() if not outcomes[name].error})
        return outcomes

    def dry_run(self, work: Work) -> Outcomes:
        return self._each(work, lambda driver: driver.differing(work[driver.name]))

    def confirm(self, work: Work) -> Outcomes:
        outcomes = self._each(work, lambda driver: self._confirm(driver, work[driver.name]))
        saved = {switch: work[switch] for switch, outcome in outcomes.items() if not outcome.error}
        for switch, observation in self.observe(saved).items():
            if problem := remaining(work[switch], observation, "the saved config does not read back as it should"):
                outcomes[switch] = Outcome(error=problem)
        return outcomes

    def restore(self, snapshots: Work, consent: Consent = NO_CONSENT) -> Outcomes:
        def put_back(driver: Driver, *, is_diverted: bool = False) -> None:
            document = snapshots[driver.name]
            # Its revert has done it all, and to save now would also save what others have left unsaved.
            if driver.name in self._never_saved and not remaining(
                document, driver.observe(document, saved_too=False), "differs"
            ):
                return
            try:
                self._load(driver, document)
                if problem := remaining(document, driver.observe(document, saved_too=False), "it does not read back"):
                    raise TargetError(problem)
            except TargetError:
                with contextlib.suppress(TargetError):  # Then it is left to the timer.
                    self._revert(driver)
                raise
            was_up = self.sessions_before[driver.name]
            if is_diverted:
                _await_sessions(driver, was_up, min(_SESSION_SECONDS, self._confirm_within / 4))
                driver.end_diversion()
            self._confirm(driver, document)
            # Its twin is restored next, so it should carry traffic again first. The old config may rightly not.
            _await_sessions(driver, was_up, _SESSION_SECONDS)

        def on_spine(spine: str, diversion: Diversion) -> None:
            if self._would_disrupt(spine, snapshots[spine]):
                with self._no_obstacle(spine, but=(LastSpineError,)):
                    diversion.begin(self._diversion_seconds)
            on_one(self._env, spine, lambda driver: put_back(driver, is_diverted=diversion.has_begun))
            if diversion.has_begun:
                with self._no_obstacle(spine):
                    diversion.await_return(as_before=False)

        return self._spines_in_turn(snapshots, on_spine, put_back)

    def recover(self, interrupted: Work) -> Outcomes:
        def revert(driver: Driver) -> None:
            was_up = self.sessions_before.get(driver.name)
            self._revert(driver)
            if interrupted[driver.name]:
                _await_sessions(driver, was_up, _SESSION_SECONDS)

        def on_spine(spine: str, diversion: Diversion) -> None:
            if not (interrupted[spine] and self._was_disruptive(spine, interrupted[spine])):
                on_one(self._env, spine, self._revert)
                return
            if on_one(self._env, spine, lambda driver: driver.has_unconfirmed()):
                with self._no_obstacle(spine):
                    diversion.begin(self._diversion_seconds)
            on_one(self._env, spine, revert)
            with self._no_obstacle(spine):
                diversion.await_return(as_before=False)

        self._await_contact(interrupted)
        return self._spines_in_turn(interrupted, on_spine, revert)

    @property
    def _confirm_within(self) -> float:
        intent = self._env.site.configs.get("fabric")
        return float(intent.confirm_within) if intent else 180

    @property
    def _for_gates(self) -> float:
        return self._env.seconds_for_gates("fabric")

    @property
    def _diversion_seconds(self) -> float:
        """It outlasts the revert."""
        return self._confirm_within + _REVERT_SECONDS

    def _intents(self) -> Mapping[str, SwitchIntent]:
        try:
            return switch_intents(self._env.site) if "fabric" in self._env.site.configs else {}
        except ProblemError:  # A rollback does not depend on today's fabric.yaml.
            return {}

    def _start_clock(self, switch: str, for_gates: float) -> float:
        """Returns the seconds for the switch's timer."""
        seconds = self._confirm_within + for_gates
        self._reverts_at[switch] = time.time() + seconds
        return seconds

    def _load(self, driver: Driver, document: Document, for_gates: float = 0) -> list[str]:
        if driver.name in self.sessions_before:
            return driver.load(document, None)
        self._later_edits.record({driver.name: None})
        self.sessions_before[driver.name] = established(driver)
        return driver.load(document, self._start_clock(driver.name, for_gates))

    def _confirm(self, driver: Driver, document: Document) -> None:
        self._never_saved.pop(driver.name, None)
        driver.confirm(document)
        self._forget_change(driver.name)

    def _revert(self, driver: Driver) -> None:
        """The switch's own revert takes back the whole config. After somebody's edit, the snapshot has to do it."""
        if self._later_edits.are_on(driver):
            driver.end_timer()
            told = "somebody has edited it since the change, so its timer is stopped and their lines stay"
            self._env.events.note("fabric", driver.name, told)
        else:
            driver.revert()
        self._forget_change(driver.name)

    def _forget_change(self, switch: str) -> None:
        self.sessions_before.pop(switch, None)
        self._later_edits.record({switch: None})

    def _await_contact(self, switches: Collection[str]) -> None:
        """A switch that our change has cut off comes back when its timer fires."""

        def back_by(switch: str) -> float:
            # A switch with only one timer keeps that of its diversion, which is longer.
            longer = _REVERT_SECONDS + CONVERGENCE_SECONDS if self._was_diverted.get(switch) else 0
            return self._reverts_at[switch] + longer + _REVERT_SECONDS

        def silent() -> list[str]:
            due = [name for name in armed if time.time() < back_by(name)]
            answers = with_drivers(self._env, due, lambda driver: driver.bgp_states())
            return [name for name, answer in answers.items() if isinstance(answer, TargetError)]

        if (armed := [name for name in switches if name in self.sessions_before]) and (armed := silent()):
            with self._env.events.activity("fabric", armed, "wait for its revert timer"):
                await_none(math.inf, silent)

    def _would_disrupt(self, spine: str, document: Document) -> bool:
        if not any(each.disruption for each in document.values()):
            return False
        found = on_one(self._env, spine, lambda driver: driver.observe(document, saved_too=False))
        return found.in_service and _is_disruptive(document, found)

    def _was_disruptive(self, spine: str, interrupted: Document) -> bool:
        """Returns whether the interrupted change needed the spine's traffic moved."""
        if spine in self._was_diverted:
            return self._was_diverted[spine]
        before = {at: resource.checked or None for at, resource in interrupted.items() if resource.checked is not None}
        return bool(before) and _is_disruptive(interrupted, Observation(before))

    @contextlib.contextmanager
    def _no_obstacle(self, spine: str, but: tuple[type[TargetError], ...] = ()) -> Iterator[None]:
        """Going back matters more than the traffic, so what fails here is only told."""
        try:
            yield
        except but:
            raise
        except TargetError as error:
            self._env.events.note("fabric", spine, f"{error}; going on")

    def _spines_in_turn(
        self,
        switches: Collection[str],
        on_spine: Callable[[str, Diversion], list[str] | None],
        on_other: Callable[[Driver], list[str] | None],
    ) -> Outcomes:
        """Spines that can hand their traffic to another go one after another, and the other switches together."""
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


def _as_disruptive_as(wanted: Resource, before: Resource) -> Resource:
    """Putting a resource back disturbs what changing it did."""
    if before.disruption:
        return before
    return replace(
        before,
        disruption=wanted.disruption,
        updatable_in_place=wanted.updatable_in_place,
        drains_nodes=wanted.drains_nodes,
    )


def _is_disruptive(document: Document, found: Observation) -> bool:
    return any(document[each.address].disruption_of([each.field]) for each in compare(document, found))


def _await_sessions(driver: Driver, peers: Collection[str] | None, seconds: float) -> None:
    """Those of the peers that are still configured. None stands for all."""

    def down() -> list[str]:
        states = driver.bgp_states().items()
        return [peer for peer, state in states if state != "Established" and (peers is None or peer in peers)]

    await_none(seconds, down)
