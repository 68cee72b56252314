"""The part of a plan that a run stores, so that another process can resume the run."""

from dataclasses import asdict, dataclass, field

from lifecycle.engine.options import RunOptions
from lifecycle.engine.plan.fingerprint import Fingerprint
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.records.plan import ConsentModel, HoldRow, StoredPlanModel
from lifecycle.engine.run_settings import save_settings
from lifecycle.engine.scan.selection import Selection
from lifecycle.engine.workspace import Workspace
from lifecycle.sdk.consent import Consent
from lifecycle.state.rows import Hold


@dataclass(frozen=True)
class StoredPlan:
    """What a run was approved to do. `StoredPlanModel` is its form in the state."""

    selection: Selection
    waves: list[Wave]
    fingerprint: Fingerprint
    consent: Consent
    left_out: frozenset[str]
    """Targets that the plan leaves out. No check expects them to work."""
    passed_before: frozenset[tuple[str, ...]]
    """The stage, name and target of each check that passed before the first change."""
    holds: list[Hold]
    is_repair: bool = False
    known_faults: dict[str, list[str]] = field(default_factory=dict)
    not_to_reboot: frozenset[str] = frozenset()
    is_of_an_earlier_release: bool = False

    @property
    def options(self) -> RunOptions:
        return RunOptions(tuple(self.holds), self.not_to_reboot, self.is_repair)

    def save(self, workspace: Workspace) -> str:
        """Stores the plan with the site's current settings, and returns its name in the vault."""
        model = StoredPlanModel(
            stages=self.selection.stages,
            targets=self.selection.targets,
            waves=[wave.to_model() for wave in self.waves],
            fingerprint=self.fingerprint.to_model(),
            consent=ConsentModel(**asdict(self.consent)),
            left_out=self.left_out,
            passed_before=self.passed_before,
            holds=[
                HoldRow(hold.target, hold.kind, hold.key, hold.reason, hold.actor, hold.since) for hold in self.holds
            ],
            is_repair=self.is_repair,
            known_faults=self.known_faults,
            not_to_reboot=self.not_to_reboot,
            settings=save_settings(workspace),
        )
        return workspace.store.vault.put(model.to_json())

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> "StoredPlan":
        """Returns the plan with this name in the vault. Raises StateError or DamagedRecordError."""
        model = StoredPlanModel.from_json(workspace.store.vault.get(name))
        return cls(
            selection=Selection(model.stages, model.targets),
            waves=[Wave.from_model(wave, workspace.catalog) for wave in model.waves],
            fingerprint=Fingerprint.from_model(model.fingerprint),
            consent=Consent(**dict(model.consent)),
            left_out=model.left_out,
            passed_before=model.passed_before,
            holds=[Hold(**hold._asdict(), until=None) for hold in model.holds],
            is_repair=model.is_repair,
            known_faults=model.known_faults,
            not_to_reboot=model.not_to_reboot,
            is_of_an_earlier_release=model.settings is None,
        )
