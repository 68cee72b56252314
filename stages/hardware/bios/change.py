"""Changes BIOS settings: stages them in the BMC, reboots the server, and reads them back."""

import contextlib
import logging
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from lifecycle.access import power
from lifecycle.access.bmc import Redfish
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.waiting import backoff, poll
from lifecycle.names import brief, fold
from lifecycle.owners.leftovers import activity_on, await_quiet
from lifecycle.owners.reboot import reboot
from lifecycle.sdk.document import Document, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.observation import Listing
from lifecycle.sdk.owner import Outcome, Outcomes
from lifecycle.sdk.snapshot import RestoreEffects, Snapshot
from lifecycle.stages.hardware.addresses import NAME
from lifecycle.stages.hardware.bios import notes
from lifecycle.stages.hardware.bios import restore as bios_restore
from lifecycle.stages.hardware.bios import settings as bios_settings
from lifecycle.stages.hardware.bios import snapshot as bios_snapshot
from lifecycle.stages.hardware.bios.staging import Staging
from lifecycle.stages.hardware.bios.target_values import target_values_of
from lifecycle.stages.hardware.bmc.bios import NotReadyError, read_bios

log = logging.getLogger(__name__)

ValueT = TypeVar("ValueT")
_READ_BACK_PAUSES = backoff(0.5, longest=15, factor=1.5)
# Once the OS is up, the firmware has applied the settings, but a BMC can take this long to show them.
_REPORTED_WITHIN = 120


class BiosChange:
    """Reads, changes and restores the BIOS settings of many servers at once."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._waited_for: set[str] = set()
        """Nodes that have already been given the full time to come back from a reboot."""

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        """Returns each node's current settings, with the side effects and conflicts of the change."""
        errors: dict[str, str] = {}
        found = self._on_bmcs(work, errors, lambda _, redfish: (read_bios(redfish), power.power_state(redfish)))
        reachable = self._reachable([node for node, (_, state) in found.items() if state != "Off"])
        last_set = notes.read_values(self._env, notes.LAST_SET, work)
        return {node: Snapshot(error=why) for node, why in errors.items()} | {
            node: bios_snapshot.snapshot(
                bios, work[node], self._declared(node), last_set.get(node, {}), is_reachable=node in reachable
            )
            for node, (bios, _) in found.items()
        }

    def list_all(self, work: Work) -> dict[str, Listing]:
        """Returns all BIOS attributes of each node, so that unplanned changes can be found."""
        errors: dict[str, str] = {}
        listings = self._on_bmcs(work, errors, lambda _, redfish: bios_settings.listing(read_bios(redfish)))
        return listings | {node: Listing(error=why, is_changed_only_by_us=True) for node, why in errors.items()}

    def restore_effects(self, snapshots: Work) -> dict[str, RestoreEffects]:
        """Returns what else each node's BIOS would change if its snapshots were restored."""
        errors: dict[str, str] = {}
        declared = {node: self._declared(node) for node in snapshots}

        def predict(node: str, redfish: Redfish) -> RestoreEffects:
            return bios_restore.effects(read_bios(redfish), snapshots[node], declared[node])

        found = self._on_bmcs(snapshots, errors, predict)
        return found | {node: RestoreEffects(error=why) for node, why in errors.items()}

    def dry_run(self, work: Work) -> Outcomes:
        """Returns the attributes that `apply` would change."""

        def would_change(node: str, redfish: Redfish) -> tuple[str, ...]:
            target = target_values_of(work[node], bios := read_bios(redfish))
            return tuple(dict.fromkeys((*target.differing(bios), *target.to_stage(bios))))

        errors: dict[str, str] = {}
        changed = self._on_bmcs(work, errors, would_change)
        return {node: Outcome(changed.get(node, ()), errors.get(node)) for node in work}

    def apply(self, work: Work) -> Outcomes:
        """Stages the settings and reboots, as often as is needed. Then restores each server's power state."""
        errors: dict[str, str] = {}
        stagings = {node: Staging(node, document) for node, document in work.items()}
        # If a node was up when its snapshot was taken, its rollback is complete only when it is up again.
        must_be_up = {
            node
            for node, document in work.items()
            if any(resource.payload.get("was_reachable") for resource in document.values())
        }
        remaining = list(work)
        # The last round needs no reboot. In a rollback, it stages again what was pending before the change.
        while remaining:
            off = self._stage({node: stagings[node] for node in remaining}, must_be_up, errors)
            notes.write_values(self._env, notes.INTERMEDIATE, {node: stagings[node].intermediate for node in remaining})
            staged = (node for node in remaining if node not in errors)
            rebooting = {node: stagings[node] for node in staged if stagings[node].awaited or node in off}
            self._record_boots(rebooting)
            self._reboot(rebooting, must_be_up, errors)
            remaining = [node for node in rebooting if node not in errors]
        noted = self._env.notes(notes.INTERMEDIATE, work)
        self._env.set_notes(notes.INTERMEDIATE, {node: None for node in work if node in noted and node not in errors})
        for topic in (notes.POWERED_ON_BY_US, notes.RESET_BY_US):
            self._restore_power(topic, work, errors)
        for node, why in errors.items():
            log.info("%s: the BIOS change failed: %s", node, why)
        return {node: Outcome(tuple(stagings[node].changed), errors.get(node)) for node in work}

    def recover(self, interrupted: Work) -> Outcomes:
        """Waits for interrupted reboots, and restores the power states.

        A node that stays unreachable is not an error, because its rollback goes through the BMC.
        """
        errors: dict[str, str] = {}
        powered_on = self._env.notes(notes.POWERED_ON_BY_US, interrupted)
        self._restore_power(notes.RESET_BY_US, interrupted, errors)
        states = self._on_bmcs(interrupted, errors, lambda _, redfish: power.power_state(redfish))
        booting = [
            node for node, state in states.items() if interrupted[node] and state != "Off" and node not in powered_on
        ]
        timeouts = {node: self._reboot_timeout for node in booting if node not in self._waited_for}
        await_quiet(self._env, NAME, timeouts)
        self._restore_power(notes.POWERED_ON_BY_US, states, errors)
        return {node: Outcome(error=errors.get(node)) for node in interrupted}

    @property
    def _reboot_timeout(self) -> float:
        return self._env.site.rollout.reboot_within

    def _declared(self, node: str) -> Document:
        """Returns the node's desired document, or nothing if the site has errors. Those must not stop a rollback."""
        with contextlib.suppress(LifecycleError):
            return self._env.desired.get(NAME, {}).get(node, {})
        return {}

    def _stage(self, nodes: Mapping[str, Staging], must_be_up: set[str], errors: dict[str, str]) -> set[str]:
        """Stages the next request on each node, and returns the nodes that had to be powered off for it.

        A server that hangs in its power-on self-test accepts no settings until it is off.
        """
        results = self._env.connections.bmcs.each(nodes, lambda node, redfish: nodes[node].stage_next(redfish))
        busy = [node for node, result in results.items() if isinstance(result, NotReadyError) and node in must_be_up]
        hung = set(busy).difference(self._reachable(busy))
        errors |= {node: str(result) for node, result in results.items() if result and node not in hung}
        if hung:
            log.info("%s: powering off, because the BIOS accepts no settings and the OS is unreachable", fold(hung))
        self._env.set_notes(notes.RESET_BY_US, dict.fromkeys(hung, True))
        off = self._on_bmcs(hung, errors, lambda _, redfish: power.power_off(redfish))
        self._on_bmcs(off, errors, lambda node, redfish: nodes[node].stage_next(redfish))
        return hung

    def _record_boots(self, nodes: Mapping[str, Staging]) -> None:
        """Stores the values that the next boot will set, and reports every boot after the first."""
        earlier = notes.read_values(self._env, notes.LAST_SET, nodes)
        values = {node: earlier.get(node, {}) | staging.last_set for node, staging in nodes.items() if staging.last_set}
        notes.write_values(self._env, notes.LAST_SET, values)
        for node, staging in nodes.items():
            if staging.awaited and staging.boots > 1:
                why = "the BIOS does not take all the values in one boot"
                self._env.events.note(
                    NAME, node, f"reboot {staging.boots}, to set {brief(list(staging.awaited))}: {why}"
                )

    def _reboot(self, nodes: Mapping[str, Staging], must_be_up: set[str], errors: dict[str, str]) -> None:
        """Reboots the nodes and waits for their settings. It prefers SSH, since only that surely shuts down cleanly."""
        env = self._env
        states = self._on_bmcs(nodes, errors, lambda _, redfish: power.power_state(redfish))
        off = [node for node, state in states.items() if state == "Off"]
        running = self._reachable([node for node in states if node not in off])
        env.set_notes(notes.POWERED_ON_BY_US, {node: True for node in off if node not in must_be_up})
        unreachable = [node for node in states if node not in running]
        powered_on = env.notes(notes.POWERED_ON_BY_US, unreachable)
        env.set_notes(notes.RESET_BY_US, {node: None if node in powered_on else True for node in unreachable})
        for node, state in states.items():
            method = "over SSH" if node in running else f"through the BMC (power is {state}, the OS is unreachable)"
            log.info("%s: BIOS boot %d, %s", node, nodes[node].boots, method)

        def restart(node: str, redfish: Redfish) -> None:
            # A node that was up before the change and is unreachable hangs in its firmware, which ignores a restart.
            (power.power_cycle if node in must_be_up or node in powered_on else power.restart)(redfish)

        self._on_bmcs(unreachable, errors, restart)
        reboot_errors = reboot(env, NAME, running)
        errors |= reboot_errors
        self._waited_for.update(reboot_errors, unreachable)
        limits = {
            node: _REPORTED_WITHIN if node in running else self._reboot_timeout for node in states if node not in errors
        }
        self._await_settings(nodes, limits, errors)
        late = await_quiet(
            env, NAME, {node: self._reboot_timeout for node in unreachable if node in must_be_up and node not in errors}
        )
        errors |= {node: f"it does not come back: {why}" for node, why in late.items() if why}

    def _await_settings(self, nodes: Mapping[str, Staging], limits: dict[str, float], errors: dict[str, str]) -> None:
        """Polls each BIOS until it shows the awaited values, or until the node's time limit has passed."""
        began, waiting = time.monotonic(), dict(limits)

        def check_waiting_nodes() -> bool:
            # A BMC may refuse to answer while the firmware runs, so an error counts only at the time limit.
            found = self._env.connections.bmcs.each(waiting, lambda node, redfish: nodes[node].read_back(redfish))
            for node, missing in found.items():
                if missing and time.monotonic() - began < limits[node]:
                    self._env.events.working(NAME, node, "waiting for the BIOS to apply the settings")
                    continue
                if isinstance(missing, TargetError) or not nodes[node].tried.issuperset(missing):
                    why = missing if isinstance(missing, TargetError) else f"the BIOS has not taken {brief(missing)}"
                    errors[node] = f"{limits[node]:g} s after the reboot, {why}"
                del waiting[node]
            return not waiting

        if waiting:
            poll(check_waiting_nodes, every=_READ_BACK_PAUSES)

    def _restore_power(self, topic: str, nodes: Collection[str], errors: dict[str, str]) -> None:
        """Gives the nodes that have this note the power state that they had before the change."""
        noted = [node for node in self._env.notes(topic, nodes) if node in nodes]
        switch = power.power_off if topic == notes.POWERED_ON_BY_US else power.power_on
        if noted:
            log.info(
                "%s: restoring the power state to %s", fold(noted), "off" if topic == notes.POWERED_ON_BY_US else "on"
            )
        done = self._on_bmcs(noted, errors, lambda _, redfish: switch(redfish))
        self._env.set_notes(topic, dict.fromkeys(done))

    def _reachable(self, nodes: Collection[str]) -> list[str]:
        return [
            node for node, activity in activity_on(self._env, nodes).items() if not isinstance(activity, TargetError)
        ]

    def _on_bmcs(
        self, nodes: Collection[str], errors: dict[str, str], work: Callable[[str, Redfish], ValueT]
    ) -> dict[str, ValueT]:
        """Runs `work` on each node's BMC, and returns the results. A node's first failure is kept in `errors`."""
        results = self._env.connections.bmcs.each(nodes, work)
        errors |= {
            node: str(result)
            for node, result in results.items()
            if isinstance(result, TargetError) and node not in errors
        }
        return {node: result for node, result in results.items() if not isinstance(result, TargetError)}
