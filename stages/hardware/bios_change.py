"""Changes BIOS settings: staged in the BMC, made current by a reboot, and believed only once the BMC shows them."""

import contextlib
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from lifecycle.access import power
from lifecycle.access.bmc import Redfish
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.names import brief
from lifecycle.owners.leftovers import activity_on, await_quiet
from lifecycle.owners.reboot import reboot
from lifecycle.sdk.document import Document, Listing, RestoreEffects, Snapshot, Work
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Outcome, Outcomes
from lifecycle.stages.hardware import bios_restore, bios_settings, bios_snapshot
from lifecycle.stages.hardware.addresses import NAME
from lifecycle.stages.hardware.bios_aim import aim_of
from lifecycle.stages.hardware.bios_staging import Staging
from lifecycle.stages.hardware.bmc.bios import NotReadyError, read_bios

ValueT = TypeVar("ValueT")
# Servers that were off, and are on only so that their firmware takes the settings. It outlasts a killed command.
_WOKEN = "woken for its BIOS"
# Servers that were on, and that a reset by their BMC may have left off.
_RESET = "reset for its BIOS"
# Tells what a change has forced from a hand edit, once the setting that forced it has another value.
_LEFT = "BIOS values as left"
DETOUR = "BIOS values on the way"
_FIRST_POLL, _LONGEST_POLL = 0.5, 15.0
# Once the system is up the firmware has run, but a BMC can take a while to hear of it.
_REPORTED_WITHIN = 120


class BiosChange:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._waited_for: set[str] = set()
        """Nodes that have had their time to come back from a reboot."""

    def snapshot(self, work: Work) -> dict[str, Snapshot]:
        errors: dict[str, str] = {}
        found = self._each(work, errors, lambda _, redfish: (read_bios(redfish), power.power_state(redfish)))
        reachable = self._reachable([node for node, (_, state) in found.items() if state != "Off"])
        left = self._env.notes(_LEFT, work)
        return {node: Snapshot(error=why) for node, why in errors.items()} | {
            node: bios_snapshot.snapshot(
                bios, work[node], self._declared(node), left.get(node, {}), is_reachable=node in reachable
            )
            for node, (bios, _) in found.items()
        }

    def list_all(self, work: Work) -> dict[str, Listing]:
        errors: dict[str, str] = {}
        listings = self._each(work, errors, lambda _, redfish: bios_settings.listing(read_bios(redfish)))
        return listings | {node: Listing(error=why, is_kept=True) for node, why in errors.items()}

    def restore_effects(self, snapshots: Work) -> dict[str, RestoreEffects]:
        errors: dict[str, str] = {}
        declared = {node: self._declared(node) for node in snapshots}

        def predict(node: str, redfish: Redfish) -> RestoreEffects:
            return bios_restore.effects(read_bios(redfish), snapshots[node], declared[node])

        found = self._each(snapshots, errors, predict)
        return found | {node: RestoreEffects(error=why) for node, why in errors.items()}

    def dry_run(self, work: Work) -> Outcomes:
        def would_change(node: str, redfish: Redfish) -> tuple[str, ...]:
            aim = aim_of(work[node], bios := read_bios(redfish))
            return tuple(dict.fromkeys((*aim.differing(bios), *aim.to_stage(bios))))

        errors: dict[str, str] = {}
        changed = self._each(work, errors, would_change)
        return {node: Outcome(changed.get(node, ()), errors.get(node)) for node in work}

    def apply(self, work: Work) -> Outcomes:
        errors: dict[str, str] = {}
        stagings = {node: Staging(document) for node, document in work.items()}
        # A snapshot knows that the node ran. The way back is not done until it does again.
        must_run = {node for node, each in work.items() if any(r.payload.get("was_reachable") for r in each.values())}
        going = list(work)
        # The last round needs no reboot. It stages again what was pending before a change that is rolled back.
        while going:
            off = self._stage({node: stagings[node] for node in going}, must_run, errors)
            self._env.set_notes(DETOUR, {node: it for node in going if (it := stagings[node].detour)})
            staged = (node for node in going if node not in errors)
            rebooting = {node: stagings[node] for node in staged if stagings[node].awaited or node in off}
            self._record_boots(rebooting)
            self._reboot(rebooting, must_run, errors)
            going = [node for node in rebooting if node not in errors]
        noted = self._env.notes(DETOUR, work)
        self._env.set_notes(DETOUR, {node: None for node in work if node in noted and node not in errors})
        for topic in (_WOKEN, _RESET):
            self._switch_noted(topic, work, errors)
        return {node: Outcome(tuple(stagings[node].changed), errors.get(node)) for node in work}

    def recover(self, interrupted: Work) -> Outcomes:
        """A node may be in its reboot. One that stays silent is no obstacle: the way back goes through its BMC."""
        errors: dict[str, str] = {}
        woken = self._env.notes(_WOKEN, interrupted)
        self._switch_noted(_RESET, interrupted, errors)
        states = self._each(interrupted, errors, lambda _, redfish: power.power_state(redfish))
        booting = [node for node, state in states.items() if interrupted[node] and state != "Off" and node not in woken]
        patience = {node: self._patience for node in booting if node not in self._waited_for}
        await_quiet(self._env, NAME, patience)
        self._switch_noted(_WOKEN, states, errors)
        return {node: Outcome(error=errors.get(node)) for node in interrupted}

    @property
    def _patience(self) -> float:
        return self._env.site.rollout.reboot_within

    def _declared(self, node: str) -> Document:
        """Empty if the site's files are broken, which must not stop a rollback from saving what it overwrites."""
        with contextlib.suppress(LifecycleError):
            return self._env.desired.get(NAME, {}).get(node, {})
        return {}

    def _stage(self, nodes: Mapping[str, Staging], must_run: set[str], errors: dict[str, str]) -> set[str]:
        """Returns the nodes that it switched off, since they hang in a self-test during which no setting is taken."""
        results = self._env.connections.bmcs.each(nodes, lambda node, redfish: nodes[node].stage_next(redfish))
        busy = [node for node, each in results.items() if isinstance(each, NotReadyError) and node in must_run]
        hung = set(busy).difference(self._reachable(busy))
        errors |= {node: str(each) for node, each in results.items() if each and node not in hung}
        self._env.set_notes(_RESET, dict.fromkeys(hung, True))
        off = self._each(hung, errors, lambda _, redfish: power.power_off(redfish))
        self._each(off, errors, lambda node, redfish: nodes[node].stage_next(redfish))
        return hung

    def _record_boots(self, nodes: Mapping[str, Staging]) -> None:
        """Notes what the coming boot leaves, and announces every boot after the first."""
        earlier = self._env.notes(_LEFT, nodes)
        self._env.set_notes(
            _LEFT, {node: earlier.get(node, {}) | each.left for node, each in nodes.items() if each.left}
        )
        for node, each in nodes.items():
            if each.awaited and each.boots > 1:
                why = "the BIOS does not take all the values in one boot"
                self._env.events.note(NAME, node, f"reboot {each.boots}, to set {brief(list(each.awaited))}: {why}")

    def _reboot(self, nodes: Mapping[str, Staging], must_run: set[str], errors: dict[str, str]) -> None:
        """From inside where we can log in, since that is the one way that is sure to be orderly."""
        env = self._env
        states = self._each(nodes, errors, lambda _, redfish: power.power_state(redfish))
        off = [node for node, state in states.items() if state == "Off"]
        running = self._reachable([node for node in states if node not in off])
        env.set_notes(_WOKEN, {node: True for node in off if node not in must_run})
        dark = [node for node in states if node not in running]
        woken = env.notes(_WOKEN, dark)
        env.set_notes(_RESET, {node: None if node in woken else True for node in dark})

        def restart(node: str, redfish: Redfish) -> None:
            # One that ran before the change and is silent now hangs in its firmware, which ignores a request.
            (power.power_cycle if node in must_run or node in woken else power.restart)(redfish)

        self._each(dark, errors, restart)
        errors |= (silent := reboot(env, NAME, running))
        self._waited_for.update(silent, dark)
        limits = {
            node: _REPORTED_WITHIN if node in running else self._patience for node in states if node not in errors
        }
        self._await_settings(nodes, limits, errors)
        late = await_quiet(env, NAME, {n: self._patience for n in dark if n in must_run and n not in errors})
        errors |= {node: f"it does not come back: {why}" for node, why in late.items() if why}

    def _await_settings(self, nodes: Mapping[str, Staging], limits: dict[str, float], errors: dict[str, str]) -> None:
        began, pause = time.monotonic(), _FIRST_POLL
        while limits:
            # A BMC may refuse to answer while the firmware runs.
            found = self._env.connections.bmcs.each(
                limits, lambda node, redfish: nodes[node].not_taken(read_bios(redfish))
            )
            for node, left in found.items():
                if left and time.monotonic() - began < limits[node]:
                    self._env.events.working(NAME, node, "wait for the firmware")
                    continue
                if isinstance(left, TargetError) or not nodes[node].tried.issuperset(left):
                    why = left if isinstance(left, TargetError) else f"the BIOS has not taken {brief(left)}"
                    errors[node] = f"{limits[node]:g} s after the reboot, {why}"
                del limits[node]
            time.sleep(pause if limits else 0)
            pause = min(1.5 * pause, _LONGEST_POLL)

    def _switch_noted(self, topic: str, nodes: Collection[str], errors: dict[str, str]) -> None:
        """Gives the nodes that have this note the power state that they had before the change."""
        noted = [node for node in self._env.notes(topic, nodes) if node in nodes]
        switch = power.power_off if topic == _WOKEN else power.power_on
        done = self._each(noted, errors, lambda _, redfish: switch(redfish))
        self._env.set_notes(topic, dict.fromkeys(done))

    def _reachable(self, nodes: Collection[str]) -> list[str]:
        return [node for node, each in activity_on(self._env, nodes).items() if not isinstance(each, TargetError)]

    def _each(
        self, nodes: Collection[str], errors: dict[str, str], work: Callable[[str, Redfish], ValueT]
    ) -> dict[str, ValueT]:
        """Failures go to `errors`, where a node's first one stays."""
        results = self._env.connections.bmcs.each(nodes, work)
        errors |= {
            node: str(each) for node, each in results.items() if isinstance(each, TargetError) and node not in errors
        }
        return {node: each for node, each in results.items() if not isinstance(each, TargetError)}
