"""Decides which targets a run may change at this moment, and which its checks can expect to work."""

from collections.abc import Iterable

from lifecycle.engine.plan.stored_plan import StoredPlan
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.plan import Role
from lifecycle.engine.records.progress import RunProgress
from lifecycle.engine.workspace import Workspace


class EligibleTargets:
    """Combines a run's plan with its progress and the current holds."""

    def __init__(self, workspace: Workspace, progress: RunProgress, stored_plan: StoredPlan) -> None:
        self._workspace, self._progress, self._stored_plan = workspace, progress, stored_plan

    def not_held(self, targets: Iterable[str]) -> list[str]:
        holds = self._workspace.holds()
        return [target for target in targets if not holds.on_whole(target)]

    def newly_held(self) -> set[str]:
        """Returns the targets with a hold of any kind that was placed after the plan was made."""
        known = {(hold.target, hold.kind, hold.key) for hold in self._stored_plan.holds}
        return {
            hold.target for hold in self._workspace.store.holds() if (hold.target, hold.kind, hold.key) not in known
        }

    def may_change(self, wave: Wave, targets: Iterable[str]) -> list[str]:
        """Returns those of the targets that the wave may change.

        A canary with a new hold is skipped, since getting only part of its change would prove nothing.
        """
        barred = self.newly_held() if wave.role is Role.CANARY else ()
        return [name for name in self.not_held(targets) if name not in barred and name not in self._progress.tolerated]

    def to_do(self, wave: Wave) -> list[str]:
        """Returns the wave's targets that are not finished and may be changed."""
        return self.may_change(wave, self._unfinished(wave))

    def absent(self) -> frozenset[str]:
        """Returns the targets that are left out, held, failed or not yet installed."""
        blank = (name for wave in self._stored_plan.waves if wave.role is Role.NEW for name in self._unfinished(wave))
        devices = self._workspace.site.devices
        return self._stored_plan.left_out.union(
            blank, devices.keys() - self.not_held(devices), self._progress.tolerated
        )

    def unsettled(self) -> frozenset[str]:
        """Returns the `absent` targets, and those that are still to be changed."""
        return self.absent().union(
            *(self._unfinished(wave) for wave in self._stored_plan.waves if wave.role is not Role.CLUSTER)
        )

    def _unfinished(self, wave: Wave) -> list[str]:
        return [name for name in wave.all_targets if (wave.number, name) not in self._progress.finished]
