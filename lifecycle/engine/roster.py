"""Which targets a run may work on, and from which it can expect something, as of now."""

from collections.abc import Iterable

from lifecycle.engine.agenda import Agenda
from lifecycle.engine.context import Context
from lifecycle.engine.holds import Holds
from lifecycle.engine.ledger import Ledger
from lifecycle.engine.waves import Role, Wave


class Roster:
    def __init__(self, context: Context, ledger: Ledger, agenda: Agenda) -> None:
        self._context, self._ledger, self._agenda = context, ledger, agenda

    def not_held(self, targets: Iterable[str]) -> list[str]:
        holds = Holds(self._context)
        return [target for target in targets if not holds.on_whole(target)]

    def newly_held(self) -> set[str]:
        """Targets with a hold of any kind that the plan did not know of."""
        known = {(hold.target, hold.kind, hold.key) for hold in self._agenda.holds}
        return {each.target for each in self._context.store.holds() if (each.target, each.kind, each.key) not in known}

    def may_change(self, wave: Wave, targets: Iterable[str]) -> list[str]:
        """A canary that got only part of its change would prove nothing."""
        barred = self.newly_held() if wave.role is Role.CANARY else ()
        return [name for name in self.not_held(targets) if name not in barred and name not in self._ledger.tolerated]

    def to_do(self, wave: Wave) -> list[str]:
        return self.may_change(wave, self._unfinished(wave))

    def absent(self) -> frozenset[str]:
        """Targets that are left out, held, failed or not yet installed."""
        blank = (name for wave in self._agenda.waves if wave.role is Role.NEW for name in self._unfinished(wave))
        devices = self._context.site.devices
        return self._agenda.left_out.union(blank, devices.keys() - self.not_held(devices), self._ledger.tolerated)

    def unsettled(self) -> frozenset[str]:
        """The absent, and those that are still to be changed."""
        return self.absent().union(
            *(self._unfinished(wave) for wave in self._agenda.waves if wave.role is not Role.CLUSTER)
        )

    def _unfinished(self, wave: Wave) -> list[str]:
        return [name for name in wave.all_targets if (wave.number, name) not in self._ledger.finished]
