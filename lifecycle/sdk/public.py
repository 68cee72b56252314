"""The classes and types that `lifecycle.sdk` exports."""

from lifecycle.errors import LifecycleError, TargetError
from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.consent import NO_CONSENT, Consent
from lifecycle.sdk.diagnosis import Diagnosis, Examination
from lifecycle.sdk.document import (
    ANY_VALUE,
    DRAINS,
    MAY_LOCK_OUT,
    REBOOTS,
    Address,
    Disruption,
    Document,
    Fault,
    Fields,
    Lacking,
    Listing,
    Observation,
    Presumed,
    Resource,
    RestoreEffects,
    Snapshot,
    Work,
)
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.events import Event, Events
from lifecycle.sdk.kind import BuildInputs, Declaration, Entry, Kind, ResourceSnapshot, RevertScope, SideEffect
from lifecycle.sdk.owner import Outcome, Outcomes, Owner
from lifecycle.sdk.plugins import PluginError
from lifecycle.sdk.scheduler import Canary, Job, NodeState, Scheduler, SchedulerError
from lifecycle.sdk.stage import (
    Behaviour,
    Check,
    CheckScope,
    Finding,
    Inputs,
    Manifest,
    Rendered,
    Stage,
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
    "Behaviour",
    "BuildInputs",
    "Canary",
    "Check",
    "CheckScope",
    "Consent",
    "Declaration",
    "Diagnosis",
    "Disruption",
    "Document",
    "Entry",
    "Environment",
    "Event",
    "Events",
    "Examination",
    "Fault",
    "Fields",
    "Finding",
    "Inputs",
    "Job",
    "Kind",
    "Lacking",
    "LifecycleError",
    "Listing",
    "Manifest",
    "Model",
    "NodeState",
    "Observation",
    "Outcome",
    "Outcomes",
    "Owner",
    "PluginError",
    "Presumed",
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
    "Swap",
    "TargetError",
    "Traits",
    "Verdict",
    "Work",
]
