"""The methods that plan changes, make them and undo them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle.api.errors import RefusedError
from lifecycle.api.results import Plan, RepairPlan, RepairResult, RollbackResult, Run, RunPreview, RunResult
from lifecycle.api.session import Confirm, SiteBase, ask, stage_notes
from lifecycle.errors import LifecycleError
from lifecycle.names import as_names
from lifecycle.sdk.consent import NO_CONSENT, Consent

if TYPE_CHECKING:
    from lifecycle.engine.plan.consent import Waivers
    from lifecycle.engine.plan.plan import Plan as EnginePlan
    from lifecycle.engine.run.apply import Applied
    from lifecycle.engine.scan.result import TargetResult
    from lifecycle.engine.workspace import Workspace
    from lifecycle.state.rows import RunRow

log = logging.getLogger(__name__)


class Changes(SiteBase):
    def plan(
        self,
        *,
        stages: Collection[str] = (),
        limit: str | None = None,
        include_down: bool = False,
        commands: bool = False,
        out: Path | str | None = None,
        all_diffs: bool = False,
        only_to_read: bool = False,
    ) -> Plan:
        """Returns what an apply would change. It changes nothing and takes no lock.

        `limit` is a selector, such as "gpu[01-04]". `commands` adds the commands for each switch. `out` saves the plan
        to a file, unless it is refused; with `all_diffs`, no diff in it is folded or cut short. With `only_to_read` a
        large site is planned sooner, but `apply` does not accept the returned object.
        """
        from lifecycle.engine.plan.plan import make_plan, with_commands
        from lifecycle.engine.plan.saved_plan import sign_plan
        from lifecycle.engine.scan.selection import select_in_use
        from lifecycle.report import plan_file

        with self._open("plan") as workspace:
            selection = select_in_use(workspace, as_names(stages), limit, only_to_read=only_to_read and not out)
            details = make_plan(workspace, selection, include_down=include_down)
            details = with_commands(workspace, details) if commands else details
            plan = replace(_plan_of(workspace, details), notes=stage_notes(workspace))
            if out and not plan.is_refused:
                text = (plan.markdown if plan_file.is_markdown(Path(out)) else plan.text)(all_diffs=all_diffs)
                plan_file.write_plan(
                    Path(out), sign_plan(workspace, details, text.split("\n"), include_down=include_down)
                )
            if only_to_read:
                return plan
            return replace(plan, _sealed=sign_plan(workspace, details, [], include_down=include_down))

    def apply(
        self,
        plan: Plan | Path | str | None = None,
        *,
        stages: Collection[str] = (),
        limit: str | None = None,
        include_down: bool = False,
        consent: Consent = NO_CONSENT,
        skip_drain: bool = False,
        outside_window: bool = False,
        message: str | None = None,
        on_plan: Callable[[Plan], None] | None = None,
        confirm: Confirm | None = None,
    ) -> RunResult:
        """Makes the changes in waves, proves them, and rolls back if one fails. Check the result's `succeeded`.

        `plan` is from `Site.plan`, or the path of a saved plan. The targets are read again, and the plan is refused if
        they or the site's files have changed. Without `plan`, one is made for `stages` and `limit`.

        In `consent`, `irreversible_on` may hold selectors, and `wipe` names and ranges. `message` is stored with the
        run. `on_plan` gets the plan before it is checked, and `confirm` is asked only if it has changes.

        Raises RefusedError if the plan needs more consent, StalePlanError if it no longer holds, UnfinishedRunError,
        and LockedError if another command is making changes.
        """
        from lifecycle.engine.plan.consent import Waivers
        from lifecycle.engine.plan.plan import make_plan
        from lifecycle.engine.run.warm_up import warm_up_for_apply
        from lifecycle.engine.runs import exclusive_writer, refuse_if_unfinished
        from lifecycle.engine.scan.selection import select_in_use

        with self._open("apply", keeps_log=True, message=message) as workspace:
            if plan is not None and (stages or limit is not None or include_down):
                raise LifecycleError(
                    "a saved plan has its own --stage, --limit and --include-down; give them to `plan`"
                )
            selection = select_in_use(workspace, as_names(stages), limit)
            consent = resolve_consent(workspace, consent)
            warm_up_for_apply(workspace, selection)
            with exclusive_writer(workspace, "apply"):
                refuse_if_unfinished(workspace)
                if plan is None:
                    details = make_plan(workspace, selection, include_down=include_down)
                else:
                    details = _plan_again(workspace, plan)
                waivers = Waivers(skip_drain, outside_window)
                result = self._check_and_apply(workspace, details, consent, waivers, on_plan, confirm)
                self._prune_after(workspace, result)
                return result

    def repair(
        self,
        *,
        retry: bool = False,
        message: str | None = None,
        on_plan: Callable[[RepairPlan], None] | None = None,
        confirm: Confirm | None = None,
    ) -> RepairResult:
        """Returns the drift that scans have found to what was last applied, as far as drift.yaml allows.

        `retry` includes what an earlier repair refused or failed at.
        """
        from lifecycle.drift.repair import carry_out, plan_repair
        from lifecycle.engine.runs import exclusive_writer, refuse_if_unfinished

        with self._open("repair", keeps_log=True, message=message) as workspace:
            with exclusive_writer(workspace, "repair"):
                refuse_if_unfinished(workspace)
                repair = plan_repair(workspace, retry=retry)
                plan = _plan_of(workspace, repair.plan) if repair.plan and repair.chosen else None
                preview = RepairPlan(plan, repair.refused, workspace.store.holds())
                if on_plan:
                    on_plan(preview)
                if plan:
                    ask(confirm, "Repair this?", preview)
                with self._observer.running(workspace.stopping):
                    applied = carry_out(workspace, repair)
                result = _result(workspace, applied, plan.results) if plan and applied else None
                self._prune_after(workspace, result)
            self._send_notifications(workspace)
            return RepairResult(result, repair.refused)

    def approve(
        self,
        run: int | None = None,
        *,
        skip_drain: bool = False,
        outside_window: bool = False,
        on_run: Callable[[RunPreview], None] | None = None,
        confirm: Confirm | None = None,
    ) -> RunResult:
        """Approves the next waves of a paused run, and carries them out. The default is the unfinished run."""
        from lifecycle.engine.plan.consent import Waivers

        return self._take_up(run, Waivers(skip_drain, outside_window), on_run, confirm, approving=True)

    def resume(
        self,
        run: int | None = None,
        *,
        force: bool = False,
        skip_drain: bool = False,
        outside_window: bool = False,
        on_run: Callable[[RunPreview], None] | None = None,
        confirm: Confirm | None = None,
    ) -> RunResult:
        """Finishes a run that is paused, stopped or interrupted. The default is the unfinished run.

        `force` saves and then overwrites what others have changed since.
        """
        from lifecycle.engine.plan.consent import Waivers

        return self._take_up(run, Waivers(skip_drain, outside_window), on_run, confirm, force=force)

    def rollback(
        self,
        run: int | None = None,
        *,
        force: bool = False,
        force_delete: bool = False,
        skip_drain: bool = False,
        on_run: Callable[[RunPreview], None] | None = None,
        confirm: Confirm | None = None,
    ) -> RollbackResult:
        """Undoes a run, and reads every target back. The default is the latest run that changed something.

        Raises HarmfulRollbackError if it would overwrite later changes; `force` saves and then overwrites them. With
        `force_delete` it may remove a tenant that has running work or data. Only site.yaml must be valid.
        """
        from lifecycle.engine.run.later_changes import refuse_harmful_rollback
        from lifecycle.engine.run.rollback import roll_back
        from lifecycle.engine.run.warm_up import warm_up_for_rollback
        from lifecycle.engine.runs import exclusive_writer, interruptible, refuse_if_a_stage_is_gone
        from lifecycle.state.rows import RunStatus

        with (
            self._open("rollback", despite_file_errors=True, keeps_log=True) as opened,
            exclusive_writer(opened, "rollback"),
        ):
            workspace, chosen = _run_to_undo(opened, run)
            redact = workspace.references.redact
            if chosen.status is RunStatus.ROLLED_BACK:
                return RollbackResult(chosen.id, chosen.status, None, redact)
            preview = _preview_undoing(workspace, chosen, on_run)
            refuse_if_a_stage_is_gone(workspace, chosen)
            warm_up_for_rollback(workspace, chosen.id)
            consent = Consent(overwrite_drift=force, force_delete=force_delete)
            refuse_harmful_rollback(workspace, chosen, consent)
            ask(confirm, f"Roll back run {chosen.id}?", preview)
            with self._observer.running(workspace.stopping), interruptible(workspace, chosen.id):
                rollback = roll_back(workspace, chosen.id, skip_drain=skip_drain, consent=consent)
            _log_outcome(chosen.id, rollback.status, rollback.left)
            return RollbackResult(chosen.id, rollback.status, rollback, redact)

    def abandon(
        self,
        run: int | None = None,
        *,
        on_run: Callable[[RunPreview], None] | None = None,
        confirm: Confirm | None = None,
    ) -> tuple[Run, list[str]]:
        """Leaves an unfinished run as it is, so that it does not block the next one.

        Returns the run, and a line for each reason why nodes stay drained. A run that is rolled back stays so.
        """
        from lifecycle.engine.run.resume import abandon
        from lifecycle.engine.runs import exclusive_writer, find_run
        from lifecycle.state.rows import RunStatus

        with (
            self._open("abandon", despite_file_errors=True, keeps_log=True) as opened,
            exclusive_writer(opened, "rollback"),
        ):
            workspace, chosen = _run_to_undo(opened, run)
            left = []
            if chosen.status is not RunStatus.ROLLED_BACK:
                preview = _preview_undoing(workspace, chosen, on_run)
                if not chosen.status.unfinished:
                    raise LifecycleError(f"run {chosen.id} is {chosen.status}; only an unfinished run can be abandoned")
                ask(confirm, f"Leave run {chosen.id} as it is?", preview)
                left = list(map(self.redact, abandon(workspace, chosen)))
                _log_outcome(chosen.id, RunStatus.ABANDONED, left)
            return Run(find_run(workspace, chosen.id), workspace.store.steps(chosen.id)), left

    def _check_and_apply(
        self,
        workspace: Workspace,
        details: EnginePlan,
        consent: Consent,
        waivers: Waivers,
        on_plan: Callable[[Plan], None] | None,
        confirm: Confirm | None,
    ) -> RunResult:
        """Applies a plan that was made under the writer's lock, if it has the consent that it needs."""
        from lifecycle.engine.plan.consent import objections
        from lifecycle.engine.run.apply import apply_plan

        plan = _plan_of(workspace, details)
        if on_plan:
            on_plan(plan)
        if reasons := [*objections(details.steps, consent), *details.obstacles(skip_drain=waivers.skip_drain)]:
            raise RefusedError(list(map(self.redact, reasons)))
        if plan.has_changes:
            ask(confirm, "Apply this plan?", plan)
        with self._observer.running(workspace.stopping):
            applied = apply_plan(workspace, details, consent, waivers)
        validated = {(result.stage, result.target) for result in applied.validated}
        applied.left_out |= {
            result.target for result in plan.left_out if (result.stage, result.target) not in validated
        }
        return _result(workspace, applied, plan.results)

    def _prune_after(self, workspace: Workspace, result: RunResult | None) -> None:
        """Prunes the state if that is due, and nobody is waiting to deal with a failure. It needs the writer's lock."""
        from lifecycle.engine.run.retention import prune_if_due
        from lifecycle.state.rows import RunStatus

        if result and result.status is RunStatus.APPLIED and not workspace.stopping.requested:
            try:
                prune_if_due(workspace)
            except (LifecycleError, OSError) as error:
                self._warn(f"the state could not be pruned: {error}")

    def _take_up(
        self,
        run: int | None,
        waivers: Waivers,
        on_run: Callable[[RunPreview], None] | None,
        confirm: Confirm | None,
        *,
        approving: bool = False,
        force: bool = False,
    ) -> RunResult:
        from lifecycle.engine.run.resume import resume, waves_to_come
        from lifecycle.engine.runs import exclusive_writer, find_run, latest_unfinished

        verb = "approve" if approving else "resume"
        with self._open(verb, keeps_log=True) as workspace, exclusive_writer(workspace, verb):
            chosen = latest_unfinished(workspace) if run is None else find_run(workspace, run)
            workspace.hooks.run_started(chosen.id)
            waves = waves_to_come(workspace, chosen, approving=approving)
            preview = RunPreview(Run(chosen, workspace.store.steps(chosen.id)), workspace.store.holds(), waves)
            if on_run:
                on_run(preview)
            ask(confirm, f"{verb.capitalize()} run {chosen.id}?", preview)
            with self._observer.running(workspace.stopping):
                applied = resume(workspace, chosen, waivers, approving=approving, force=force)
            result = _result(workspace, applied, None)
            self._prune_after(workspace, result)
            return result


def resolve_consent(workspace: Workspace, consent: Consent) -> Consent:
    """Returns `consent` with the names of targets in place of its selectors and ranges."""
    from lifecycle.engine.scan.selection import named_nodes, select_targets

    wipe = named_nodes(workspace, sorted(consent.wipe), "--wipe")
    allowed = (
        select_targets(workspace, selector, "--allow-irreversible") for selector in sorted(consent.irreversible_on)
    )
    return replace(consent, irreversible_on=frozenset[str]().union(*allowed), wipe=wipe)


def _plan_of(workspace: Workspace, details: EnginePlan) -> Plan:
    site = workspace.site
    return Plan(site.name, details, workspace.store.holds(), site.rollout, workspace.references.redact)


def _plan_again(workspace: Workspace, earlier: Plan | Path | str) -> EnginePlan:
    """Returns the plan as it stands now. Raises LifecycleError if that is not what was planned earlier."""
    from lifecycle.engine.plan.saved_plan import replan_saved
    from lifecycle.report.plan_file import read_plan

    if not isinstance(earlier, Plan):
        return replan_saved(workspace, read_plan(Path(earlier)), str(earlier))
    if earlier._sealed is None:
        raise LifecycleError("this plan is only to be read; make one with Site.plan, without only_to_read")
    return replan_saved(workspace, earlier._sealed)


def _run_to_undo(workspace: Workspace, run: int | None) -> tuple[Workspace, RunRow]:
    """Returns the run, and a workspace in which its stored settings stand in for broken files."""
    from lifecycle.engine.run_settings import for_rollback_of
    from lifecycle.engine.runs import find_run, latest_change

    chosen = latest_change(workspace) if run is None else find_run(workspace, run)
    workspace.hooks.run_started(chosen.id)
    return for_rollback_of(workspace, chosen), chosen


def _preview_undoing(workspace: Workspace, run: RunRow, on_run: Callable[[RunPreview], None] | None) -> RunPreview:
    from lifecycle.engine.runs import refuse_if_unfinished

    refuse_if_unfinished(workspace, besides=run.id)
    preview = RunPreview(Run(run, workspace.store.steps(run.id)), workspace.store.holds())
    if on_run:
        on_run(preview)
    return preview


def _result(workspace: Workspace, applied: Applied, planned: list[TargetResult] | None) -> RunResult:
    if applied.run:
        left = applied.rollback.left if applied.rollback else applied.left
        _log_outcome(applied.run, applied.status, [applied.failure or str(applied.paused or ""), *left])
    return RunResult(applied, planned, workspace.references.redact)


def _log_outcome(run: int, status: str, reasons: list[str]) -> None:
    log.info("%s", "\n".join([f"run {run} is {status.replace('_', ' ')}", *filter(None, reasons)]))
