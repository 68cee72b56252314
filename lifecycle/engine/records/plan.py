"""The forms in which a plan is stored: with its run in the state, and in a file for review."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, NamedTuple

from pydantic import Field, PlainSerializer

from lifecycle.engine.options import StoredScheduler
from lifecycle.sdk.document import DisruptionLabel
from lifecycle.sdk.stored import SortedNames, StoredModel
from lifecycle.state.rows import RunRow

if TYPE_CHECKING:
    from lifecycle.state.vault import Vault

Digests = dict[str, str]
"""Keyed digests, by the name of what each stands for."""


class Role(StrEnum):
    """What a wave is for."""

    CONTROLLER = "controller"
    CANARY = "canary"
    SWITCHES = "switches"
    NODES = "nodes"
    """The only role in which a node's failure may be tolerated, or a node deferred while the run goes on."""
    NEW = "not in service"
    CLUSTER = "cluster"


class WaveModel(StoredModel):
    """A `Wave` as it is stored, and as `plan --json` shows it."""

    number: int
    role: Role
    targets: list[str]
    disruption: DisruptionLabel
    drains: dict[str, list[str]]
    approval: bool
    targets_by_stage: dict[str, list[str]] = Field(alias="stages")


class FingerprintModel(StoredModel):
    """A `Fingerprint` as it is stored."""

    sources: dict[str, dict[str, Digests]]
    observed: dict[str, dict[str, Digests | None]]


class ConsentModel(StoredModel):
    """A `Consent` as it is stored. What a record does not mention was not agreed to."""

    overwrite_drift: bool = False
    replace_existing: bool = False
    irreversible_on: SortedNames = frozenset()
    wipe: SortedNames = frozenset()
    force_delete: bool = False
    lock_out_users: bool = False


class HoldRow(NamedTuple):
    """A hold that a plan was made with. It lasts for the whole run, so it has no expiry."""

    target: str
    kind: str
    key: str
    reason: str
    actor: str
    since: Annotated[datetime, PlainSerializer(lambda moment: moment.isoformat())]


class StoredFile(NamedTuple):
    """One of the site's files, as it was when a run began."""

    name: str
    content: str
    """The vault's name for its data, as JSON text."""


class RunSettings(StoredModel):
    """What a run's rollback needs if the site's files have errors by then."""

    files: dict[str, StoredFile]
    """Each stage's file by the stage, and rollout.yaml."""
    schedulers: list[StoredScheduler]


class StoredPlanModel(StoredModel):
    """A `StoredPlan` as it is stored with its run."""

    described_as = "a run's stored plan"

    stages: tuple[str, ...]
    targets: SortedNames
    waves: list[WaveModel]
    fingerprint: FingerprintModel = Field(alias="basis")
    consent: ConsentModel
    left_out: SortedNames
    passed_before: Annotated[frozenset[tuple[str, ...]], PlainSerializer(sorted)]
    holds: list[HoldRow]
    is_repair: bool
    known_faults: dict[str, list[str]]
    not_to_reboot: SortedNames
    settings: RunSettings | None = None
    """None for a run of the first release."""


class CommandsDigest(NamedTuple):
    """The digest of the commands that a plan shows for one step."""

    stage: str
    target: str
    digest: str


class PlanFileModel(StoredModel):
    """The content of a file that `plan --out` writes, without the signature over it."""

    format: str
    site: str
    made_by: str
    made_at: str
    text: list[str]
    """What the reviewer reads."""
    waves: list[WaveModel]
    stages: tuple[str, ...]
    targets: SortedNames
    include_down: bool
    left_out: list[tuple[str, str]]
    """Pairs of a stage and a target."""
    not_to_reboot: SortedNames
    out_of_service: SortedNames
    fingerprint: FingerprintModel = Field(alias="basis")
    commands: list[CommandsDigest] = Field(default_factory=list)


def stored_plan_of(run: RunRow, vault: "Vault") -> StoredPlanModel | None:
    """Returns the run's stored plan, or None if it has none. Raises StateError or DamagedRecordError."""
    if not run.stored_plan:
        return None
    return StoredPlanModel.from_json(vault.get(run.stored_plan), f"the stored plan of run {run.id}")
