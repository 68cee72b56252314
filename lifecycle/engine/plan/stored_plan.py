"""The part of a plan that a run keeps, so that another process can take the run up."""

from dataclasses import dataclass, field
from datetime import datetime

from lifecycle.engine.options import RunOptions
from lifecycle.engine.plan.fingerprint import Fingerprint
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.run_settings import save_settings
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.consent import Consent
from lifecycle.state.rows import Hold

_SETS = ("irreversible_on", "wipe")


@dataclass(frozen=True)
class StoredPlan:
    selection: Selection
    waves: list[Wave]
    fingerprint: Fingerprint
    consent: Consent
    left_out: frozenset[str]
    """Targets from which no check can expect anything."""
    passed_before: frozenset[tuple[str, ...]]
    """Stage, check and target of the checks that passed before the first change."""
    holds: list[Hold]
    is_repair: bool = False
    known_faults: dict[str, list[str]] = field(default_factory=dict)
    not_to_reboot: frozenset[str] = frozenset()
    is_of_an_earlier_release: bool = False

    @property
    def options(self) -> RunOptions:
        return RunOptions(tuple(self.holds), self.not_to_reboot, self.is_repair)

    def save(self, workspace: Workspace) -> str:
        return workspace.store.vault.put(
            {
                "settings": save_settings(workspace),
                "is_repair": self.is_repair,
                "known_faults": self.known_faults,
                "not_to_reboot": sorted(self.not_to_reboot),
                "stages": self.selection.stages,
                "targets": sorted(self.selection.targets),
                "waves": [wave.to_json() for wave in self.waves],
                "basis": vars(self.fingerprint),
                "consent": vars(self.consent) | {name: sorted(getattr(self.consent, name)) for name in _SETS},
                "left_out": sorted(self.left_out),
                "passed_before": sorted(self.passed_before),
                "holds": [[h.target, h.kind, h.key, h.reason, h.actor, h.since.isoformat()] for h in self.holds],
            }
        )

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> "StoredPlan":
        data = workspace.store.vault.get(name)
        return cls(
            Selection(tuple(data["stages"]), frozenset(data["targets"])),
            [Wave.from_json(wave, workspace.catalog) for wave in data["waves"]],
            Fingerprint(**data["basis"]),
            Consent(**data["consent"] | {name: frozenset(data["consent"].get(name, ())) for name in _SETS}),
            frozenset(data["left_out"]),
            frozenset(map(tuple, data["passed_before"])),
            [
                Hold(target, kind, key, why, who, datetime.fromisoformat(at), None)
                for target, kind, key, why, who, at in data["holds"]
            ],
            data.get("is_repair", False),
            data.get("known_faults", {}),
            frozenset(data.get("not_to_reboot", ())),
            "settings" not in data,
        )
