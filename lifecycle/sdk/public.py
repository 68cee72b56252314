"""The classes and types that `lifecycle.sdk` exports."""

from lifecycle.errors import LifecycleError, TargetError
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.diagnosis import Diagnosis, DoctorInputs
from lifecycle.sdk.document import (
    ANY_VALUE,
    DRAINS,
    MAY_LOCK_OUT,
    REBOOTS,
    Address,
    Disruption,
    Document,
    Fields,
    Presumed,
    Resource,
    Work,
)
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.events import Event, Events
from lifecycle.sdk.kind import (
    BuildInputs,
    Declaration,
    Entry,
    Kind,
    Probe,
    ResourceSnapshot,
    RevertScope,
    SideEffect,
    Writer,
)
from lifecycle.sdk.observation import Fault, Listing, Observation, Survey
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.plugins import PluginError
from lifecycle.sdk.scheduler import Canary, Job, NodeState, Scheduler, SchedulerError
from lifecycle.sdk.snapshot import MissingPrerequisite, RestoreEffects, Snapshot
from lifecycle.sdk.stage import (
    Check,
    CheckScope,
    Finding,
    Inputs,
    Manifest,
    Rendered,
    Stage,
    StageCode,
    Swap,
    Traits,
    Verdict,
)
from lifecycle.site.diagnostics import ProblemError
from lifecycle.site.fields import Model
from lifecycle.site.site import Site

__all__ = [
    "ANY_VALUE",
    "DRAINS",
    "MAY_LOCK_OUT",
    "NO_CONSENT",
    "REBOOTS",
    "Address",
    "Baseline",
    "BuildInputs",
    "Canary",
    "Check",
    "CheckScope",
    "Consent",
    "Declaration",
    "Diagnosis",
    "Disruption",
    "DoctorInputs",
    "Document",
    "Entry",
    "Environment",
    "Event",
    "Events",
    "Fault",
    "Fields",
    "Finding",
    "Inputs",
    "Job",
    "Kind",
    "LifecycleError",
    "Listing",
    "Manifest",
    "MissingPrerequisite",
    "Model",
    "NodeState",
    "Observation",
    "Outcome",
    "Outcomes",
    "Owner",
    "PluginError",
    "Presumed",
    "Probe",
    "ProblemError",
    "Rendered",
    "Resource",
    "ResourceSnapshot",
    "RestoreEffects",
    "RevertScope",
    "Scheduler",
    "SchedulerError",
    "SideEffect",
    "Site",
    "Snapshot",
    "Stage",
    "StageCode",
    "Survey",
    "Swap",
    "TargetError",
    "Traits",
    "Verdict",
    "Work",
    "Writer",
]
