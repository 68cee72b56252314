"""The part of a plan that a run keeps, so that another process can take the run up."""

from dataclasses import dataclass

from lifecycle.engine.basis import Basis
from lifecycle.engine.consent import Consent
from lifecycle.engine.context import Context
from lifecycle.engine.selection import Selection
from lifecycle.engine.waves import Wave


@dataclass(frozen=True)
class Agenda:
    selection: Selection
    waves: list[Wave]
    basis: Basis
    consent: Consent
    left_out: frozenset[str]
    """Targets from which no check can expect anything."""
    ailing: frozenset[str]
    """Nodes that the scheduler was not using before the run."""
    passed_before: frozenset[tuple[str, ...]]
    """Stage, check and target of the checks that passed before the first change."""

    def save(self, context: Context) -> str:
        return context.store.vault.put(
            {
                "stages": self.selection.stages,
                "targets": sorted(self.selection.targets),
                "waves": [wave.to_json() for wave in self.waves],
                "basis": vars(self.basis),
                "consent": vars(self.consent) | {"irreversible_on": sorted(self.consent.irreversible_on)},
                "left_out": sorted(self.left_out),
                "ailing": sorted(self.ailing),
                "passed_before": sorted(self.passed_before),
            }
        )

    @classmethod
    def load(cls, context: Context, name: str) -> "Agenda":
        data = context.store.vault.get(name)
        return cls(
            Selection(tuple(data["stages"]), frozenset(data["targets"])),
            [Wave.from_json(wave, context.catalog) for wave in data["waves"]],
            Basis(**data["basis"]),
            Consent(**data["consent"] | {"irreversible_on": frozenset(data["consent"]["irreversible_on"])}),
            frozenset(data["left_out"]),
            frozenset(data["ailing"]),
            frozenset(map(tuple, data["passed_before"])),
        )
