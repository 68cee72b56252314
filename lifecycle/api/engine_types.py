"""The engine's types that the API's results contain. Importing them loads the engine."""

from lifecycle.access.trust import Identity
from lifecycle.engine.plan.saved_plan import StalePlanError
from lifecycle.engine.plan.waves import Wave
from lifecycle.engine.run.later_changes import HarmfulRollbackError
from lifecycle.engine.run.retention import Pruning
from lifecycle.engine.runs import UnfinishedRunError
from lifecycle.engine.scan.checks import CheckResult
from lifecycle.engine.scan.result import Status, TargetResult
from lifecycle.engine.stopping import StopSignal
from lifecycle.sdk.diagnosis import Diagnosis
from lifecycle.state.database import StateError
from lifecycle.state.lock import LockedError
from lifecycle.state.rows import Hold, LogEntry, RunChanges, RunOrigin, RunStatus

__all__ = [
    "CheckResult",
    "Diagnosis",
    "HarmfulRollbackError",
    "Hold",
    "Identity",
    "LockedError",
    "LogEntry",
    "Pruning",
    "RunChanges",
    "RunOrigin",
    "RunStatus",
    "StalePlanError",
    "StateError",
    "Status",
    "StopSignal",
    "TargetResult",
    "UnfinishedRunError",
    "Wave",
]
