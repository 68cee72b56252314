"""Gives programs what the commands have, with the same safeguards.

    from lifecycle import api

    with api.open_site("pod1") as site:
        plan = site.plan(limit="gpu01")
        print(plan.text())
        result = site.apply(plan, consent=api.Consent(overwrite_drift=True))
        if not result.succeeded:
            print(result.text())

Start at `Site`. The API prints nothing, installs no signal handlers, and can be called from any thread.

A run that fails or pauses is a result, and not an exception. An exception is a `LifecycleError` if the user can act on
it. `NeedsAPersonError` means that something may have been changed; after any other exception, no device was.
"""

from typing import TYPE_CHECKING

from lifecycle.api.errors import ChangesBegunError, NotConfirmedError, RefusedError, describe_error
from lifecycle.api.hardware import Replacement, ReplaceObserver, ServerState
from lifecycle.api.results import Plan, RepairPlan, RepairResult, RollbackResult, Run, RunPreview, RunResult
from lifecycle.api.scans import DriftHistory, DriftResult, FactsReport, VerifyResult
from lifecycle.api.session import Confirm, Observer, Question
from lifecycle.api.site import Site, open_site
from lifecycle.api.site_files import Rendering, Validation, json_schemas
from lifecycle.errors import LifecycleError, NeedsAPersonError, RunInterruptedError
from lifecycle.sdk.consent import Consent
from lifecycle.sdk.events import Event
from lifecycle.site.diagnostics import SiteError

if TYPE_CHECKING:
    from lifecycle.api.engine_types import (
        CheckResult,
        Diagnosis,
        HarmfulRollbackError,
        Hold,
        Identity,
        LockedError,
        LogEntry,
        Pruning,
        RunChanges,
        RunOrigin,
        RunStatus,
        StalePlanError,
        StateError,
        Status,
        StopSignal,
        TargetResult,
        UnfinishedRunError,
        Wave,
    )
else:

    def __getattr__(name):
        """Loads the engine's own types on first use, so that importing the API is quick."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from lifecycle.api import engine_types

        return getattr(engine_types, name)


__all__ = [
    "ChangesBegunError",
    "CheckResult",
    "Confirm",
    "Consent",
    "Diagnosis",
    "DriftHistory",
    "DriftResult",
    "Event",
    "FactsReport",
    "HarmfulRollbackError",
    "Hold",
    "Identity",
    "LifecycleError",
    "LockedError",
    "LogEntry",
    "NeedsAPersonError",
    "NotConfirmedError",
    "Observer",
    "Plan",
    "Pruning",
    "Question",
    "RefusedError",
    "Rendering",
    "RepairPlan",
    "RepairResult",
    "ReplaceObserver",
    "Replacement",
    "RollbackResult",
    "Run",
    "RunChanges",
    "RunInterruptedError",
    "RunOrigin",
    "RunPreview",
    "RunResult",
    "RunStatus",
    "ServerState",
    "Site",
    "SiteError",
    "StalePlanError",
    "StateError",
    "Status",
    "StopSignal",
    "TargetResult",
    "UnfinishedRunError",
    "Validation",
    "VerifyResult",
    "Wave",
    "describe_error",
    "json_schemas",
    "open_site",
]
