"""The methods for devices that are new, tested, swapped or taken out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from lifecycle.api.changes import Changes, resolve_consent
from lifecycle.api.results import Plan, RunResult
from lifecycle.api.session import Confirm, ask
from lifecycle.errors import LifecycleError, NeedsAPersonError
from lifecycle.names import as_names
from lifecycle.sdk.consent import NO_CONSENT, Consent

if TYPE_CHECKING:
    from lifecycle.access.trust import Identity
    from lifecycle.engine.drain.quarantine import QuarantineReason
    from lifecycle.engine.plan.consent import Waivers
    from lifecycle.engine.scan.checks import CheckResult
    from lifecycle.engine.workspace import Workspace
    from lifecycle.servicing.acceptance import AcceptanceResult
    from lifecycle.state.rows import Hold


class ServerState(StrEnum):
    DRAINING = "draining"
    """It is drained and still has jobs. Call again once they have ended."""
    RETIRED = "retired"
    OUT_OF_SERVICE = "out_of_service"
    READY = "ready"
    """It is as declared, and belongs to no scheduler."""
    IN_SERVICE = "in_service"


@dataclass(frozen=True)
class Replacement:
    """How a node stands after `replace` or `retire`."""

    node: str
    state: ServerState
    reason: str | None = None
    """Why it is draining or out of service."""
    unfinished: RunResult | None = None
    """The run that did not bring it to the declared state."""
    holds: Sequence[Hold] = ()
    """The site's holds, after `retire`."""


class ReplaceObserver:
    """Follows the steps of `Site.replace`, in this order. Override the methods that you need."""

    def drained(self) -> None:
        """The node is drained and idle."""

    def untrusted(self, identity: Identity) -> None:
        """The server shows a new host key or certificate. `confirm` is asked next."""

    def pinned(self, identity: Identity) -> None:
        """That key or certificate is trusted from now on."""

    def swapped(self, changes: Sequence[str]) -> None:
        """These parts have other serial numbers than those on record."""

    def planned(self, plan: Plan) -> None:
        """This plan brings the node to the declared state."""

    def applied(self, result: RunResult) -> None:
        """The plan's run has ended."""

    def tested(self, checks: Sequence[CheckResult], *, is_ready: bool) -> None:
        """The acceptance tests have run, unless they were skipped or the node is not as declared."""

    def returned(self, checks: Sequence[CheckResult]) -> None:
        """The node was undrained, and these checks have run on it."""


class Hardware(Changes):
    def trust(
        self,
        *,
        limit: str | None = None,
        replace_changed: Collection[str] = (),
        on_seen: Callable[[Sequence[Identity]], None] | None = None,
        on_pinned: Callable[[Sequence[Identity]], None] | None = None,
        confirm: Confirm | None = None,
    ) -> list[Identity]:
        """Reads host keys and certificates, pins those seen for the first time, and returns all of them.

        A changed one is pinned only for the selectors or jump hosts in `replace_changed`. Jump hosts come first, so
        the callbacks can be called several times.
        """
        from lifecycle.access.trust import JUMP_HOST_KEY, TrustStatus
        from lifecycle.engine.scan.selection import select, select_targets
        from lifecycle.servicing.identities import identities

        with self._open("trust") as workspace:
            chosen = select(workspace, (), limit).targets
            if not (targets := [name for name in workspace.site.reached if name in chosen]):
                raise LifecycleError(f"--limit: {limit!r} matches no device that is logged in to")
            seen: list[Identity] = []
            for found in identities(workspace, targets):
                seen += found
                replacing = set(as_names(replace_changed))
                if found[0].kind != JUMP_HOST_KEY:
                    selectors = replacing - {identity.target for identity in seen if identity.kind == JUMP_HOST_KEY}
                    replacing = set().union(*(select_targets(workspace, name, "--replace") for name in selectors))
                if on_seen:
                    on_seen(found)
                to_pin = [
                    identity
                    for identity in found
                    if identity.pin and (identity.status is TrustStatus.NEW or identity.target in replacing)
                ]
                if not to_pin:
                    continue
                ask(confirm, f"Compare the fingerprints with the devices' own. Pin {len(to_pin)}?", to_pin)
                for identity in to_pin:
                    assert identity.pin is not None
                    identity.pin()
                    seen[seen.index(identity)] = replace(identity, status=TrustStatus.PINNED)
                if on_pinned:
                    on_pinned(to_pin)
            return seen

    def acceptance(self, *, limit: str | None = None, confirm: Confirm | None = None) -> AcceptanceResult:
        """Drains the idle nodes and runs their acceptance tests. A node that fails stays out of service."""
        from lifecycle.engine.runs import exclusive_writer
        from lifecycle.engine.scan.selection import select
        from lifecycle.names import fold
        from lifecycle.servicing.acceptance import nodes_with_tests, run_acceptance_tests

        with self._open("acceptance") as workspace, exclusive_writer(workspace, "acceptance"):
            if not (nodes := nodes_with_tests(workspace, select(workspace, (), limit).targets)):
                raise LifecycleError("none of these nodes has acceptance tests; add `acceptance` to their profile")
            ask(confirm, f"Drain those of {fold(nodes)} that are idle, and test them?", nodes)
            return run_acceptance_tests(workspace, nodes)

    def retire(
        self, node: str, *, reason: str | None = None, skip_drain: bool = False, confirm: Confirm | None = None
    ) -> Replacement:
        """Drains a node and holds it for good: no run touches it again, and no scan waits for it."""
        from lifecycle.engine.drain.quarantine import QuarantineReason
        from lifecycle.engine.runs import exclusive_writer, refuse_if_unfinished
        from lifecycle.servicing import replacement

        with self._open("retire") as workspace, exclusive_writer(workspace, "retire"):
            replacement.require_free_node(workspace, node)
            refuse_if_unfinished(workspace)
            ask(confirm, f"Drain {node} and hold it?", node)
            if busy := self._drain(workspace, node, QuarantineReason.RETIRED, reason or "no reason given", skip_drain):
                return busy
            replacement.retire(workspace, node, reason)
            return Replacement(node, ServerState.RETIRED, holds=workspace.store.holds())

    def replace(
        self,
        node: str,
        *,
        blank: bool = False,
        consent: Consent = NO_CONSENT,
        skip_drain: bool = False,
        skip_acceptance: bool = False,
        outside_window: bool = False,
        message: str | None = None,
        observer: ReplaceObserver | None = None,
        confirm: Confirm | None = None,
    ) -> Replacement:
        """Enrolls a swapped server, takes it through the stages and tests, and returns it to service.

        `blank` says that its boot disk is new. Once the node is drained, any error is a NeedsAPersonError.
        """
        from lifecycle.engine.drain.quarantine import QuarantineReason
        from lifecycle.engine.plan.consent import Waivers
        from lifecycle.engine.runs import exclusive_writer, refuse_if_unfinished
        from lifecycle.engine.scan.selection import select_in_use
        from lifecycle.servicing import replacement

        observer = observer or ReplaceObserver()
        with (
            self._open("replace", keeps_log=True, message=message) as workspace,
            exclusive_writer(workspace, "replace"),
        ):
            replacement.require_free_node(workspace, node)
            select_in_use(workspace)
            consent = resolve_consent(workspace, consent)
            if blank and not replacement.is_installed_by_us(workspace, node):
                raise LifecycleError(f"--blank: no stage installs {node}, so install it first")
            if blank:
                replacement.refuse_to_blank_own_node(workspace, node)
            refuse_if_unfinished(workspace)
            ask(confirm, f"Drain {node}, and take the server in its place as new?", node)
            if busy := self._drain(workspace, node, QuarantineReason.SWAP, "not yet back", skip_drain):
                return busy
            try:
                observer.drained()
                _enroll(workspace, node, observer, confirm, blank=blank)
                waivers = Waivers(skip_drain, outside_window)
                if failed := self._converge(workspace, node, consent, waivers, observer, confirm):
                    return failed
                return _test_and_return(workspace, node, observer, skip_acceptance=skip_acceptance)
            except NeedsAPersonError as error:
                raise NeedsAPersonError(error.run, f"{error} Then run `lifecycle replace {node}` again.") from None
            except (LifecycleError, KeyboardInterrupt) as error:
                again = f"Once that is settled, run `lifecycle replace {node}` again."
                cause = str(error) or "interrupted"
                raise NeedsAPersonError(None, f"{node} stays out of service: {cause}\n{again}") from None

    def _drain(
        self, workspace: Workspace, node: str, why: QuarantineReason, detail: str, skip_drain: bool
    ) -> Replacement | None:
        """Drains the node. Returns the call's result if it has to wait for the node's jobs."""
        from lifecycle.sdk.scheduler import SchedulerError
        from lifecycle.servicing.replacement import drain_for_service

        try:
            jobs = drain_for_service(workspace, node, why, detail)
        except SchedulerError as error:
            if not skip_drain:
                raise LifecycleError(f"{node} cannot be drained: {error} (or add --skip-drain)") from None
            self._warn(f"{node} is not drained: {error}")
            return None
        if jobs and not skip_drain:
            return Replacement(node, ServerState.DRAINING, f"{node} is drained, and busy with {jobs}")
        return None

    def _converge(
        self,
        workspace: Workspace,
        node: str,
        consent: Consent,
        waivers: Waivers,
        observer: ReplaceObserver,
        confirm: Confirm | None,
    ) -> Replacement | None:
        """Applies all stages to the node. Returns the call's result if the run does not finish."""
        from lifecycle.engine.plan.plan import make_plan
        from lifecycle.engine.scan.selection import Selection, select_in_use
        from lifecycle.state.rows import RunStatus

        plan = make_plan(workspace, Selection(select_in_use(workspace).stages, frozenset([node])), include_down=True)
        result = self._check_and_apply(workspace, plan, consent, waivers, observer.planned, confirm)
        observer.applied(result)
        if result.status is RunStatus.APPLIED and not result.details.left:
            return None
        reason = f"run {result.run} is {result.status.replace('_', ' ')}"
        return Replacement(node, ServerState.OUT_OF_SERVICE, reason, result)


def _enroll(
    workspace: Workspace, node: str, observer: ReplaceObserver, confirm: Confirm | None, *, blank: bool
) -> None:
    from lifecycle.servicing.replacement import ReplacementServer

    def pin(identity: Identity) -> None:
        observer.untrusted(identity)
        ask(confirm, "Compare the fingerprint with the server's own. Pin it?", identity)
        assert identity.pin is not None
        identity.pin()
        observer.pinned(identity)

    observer.swapped(ReplacementServer(workspace, node, pin).enroll(blank=blank).changes)


def _test_and_return(
    workspace: Workspace, node: str, observer: ReplaceObserver, *, skip_acceptance: bool
) -> Replacement:
    from lifecycle.engine.drain.quarantine import QuarantineReason
    from lifecycle.servicing import replacement
    from lifecycle.servicing.acceptance import run_tests

    why = replacement.why_not_ready(workspace, node)
    tests = [] if why or skip_acceptance else run_tests(workspace, [node])
    observer.tested(tests, is_ready=not why)
    if why := why or "; ".join(test.detail for test in tests if not test.passed):
        replacement.drain_for_service(workspace, node, QuarantineReason.SWAP, why)
    else:
        checks, why = replacement.return_to_service(workspace, node)
        observer.returned(checks)
    if why:
        return Replacement(node, ServerState.OUT_OF_SERVICE, workspace.references.redact(why))
    return Replacement(node, ServerState.IN_SERVICE if replacement.is_scheduled(workspace, node) else ServerState.READY)
