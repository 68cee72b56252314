"""Commands that change the cluster."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    ForceDeleteOption,
    IncludeDownOption,
    IrreversibleOption,
    JsonOption,
    LimitOption,
    LockOutOption,
    OutsideWindowOption,
    OverwriteOption,
    ReplaceExistingOption,
    SiteOption,
    SkipDrainOption,
    StageOption,
    WipeOption,
    YesOption,
)
from lifecycle.errors import LifecycleError

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal
    from lifecycle.engine.plan.consent import Waivers
    from lifecycle.engine.plan.plan import Plan
    from lifecycle.engine.run.apply import Applied
    from lifecycle.engine.scan.scan import Result
    from lifecycle.engine.workspace import Workspace
    from lifecycle.sdk.consent import Consent

UnfinishedRun = Annotated[int | None, typer.Argument(help="By default, the run that is unfinished.")]
ForceOption = Annotated[
    bool,
    typer.Option("--force", "--overwrite-drift", help="Save and overwrite what others have changed since the run."),
]


def apply(
    saved: Annotated[Path | None, typer.Argument(metavar="[PLAN]", help="A file from `plan --out`.")] = None,
    site: SiteOption = HERE,
    stage: StageOption = None,
    limit: LimitOption = None,
    yes: YesOption = False,
    overwrite_drift: OverwriteOption = False,
    allow_irreversible: IrreversibleOption = None,
    wipe: WipeOption = None,
    replace_existing: ReplaceExistingOption = False,
    force_delete: ForceDeleteOption = False,
    lock_out_users: LockOutOption = False,
    include_down: IncludeDownOption = False,
    skip_drain: SkipDrainOption = False,
    outside_window: OutsideWindowOption = False,
    json: JsonOption = False,
) -> None:
    """Make the changes in waves, prove them, and roll back if one fails."""
    from lifecycle.engine.plan.consent import Waivers
    from lifecycle.engine.plan.plan import make_plan
    from lifecycle.engine.plan.saved_plan import plan_again
    from lifecycle.engine.runs import refuse_if_unfinished, sole_writer
    from lifecycle.engine.scan.selection import named_nodes, select_in_use, select_targets
    from lifecycle.report import plan_file
    from lifecycle.sdk.consent import Consent

    with command(json) as terminal, terminal.open_site(site, keeps_log=True) as workspace:
        if saved and (stage or limit is not None or include_down):
            raise LifecycleError("a saved plan has its own --stage, --limit and --include-down; give them to `plan`")
        selection = select_in_use(workspace, stage or (), limit)
        allowed = (select_targets(workspace, each, "--allow-irreversible") for each in allow_irreversible or ())
        to_wipe = named_nodes(workspace, wipe or (), "--wipe")
        irreversible = frozenset[str]().union(*allowed)
        consent = Consent(overwrite_drift, replace_existing, irreversible, to_wipe, force_delete, lock_out_users)
        with sole_writer(workspace, "apply"):
            refuse_if_unfinished(workspace)
            if saved:
                plan = plan_again(workspace, plan_file.read_plan(saved), str(saved))
            else:
                plan = make_plan(workspace, selection, include_down=include_down)
            applied = show_and_apply(terminal, workspace, plan, consent, Waivers(skip_drain, outside_window), yes=yes)
        _finish(terminal, applied, plan.results, quietly=not plan.steps)


def show_and_apply(
    terminal: "Terminal", workspace: "Workspace", plan: "Plan", consent: "Consent", waivers: "Waivers", *, yes: bool
) -> "Applied":
    """Shows the plan, and applies it if it has the consent that it needs."""
    from lifecycle.engine.plan.consent import objections
    from lifecycle.engine.run.apply import apply_plan
    from lifecycle.report import text

    terminal.list_holds(workspace)
    lines = list(text.plan_lines(plan, workspace.site.rollout))
    terminal.show(lines)
    if refusals := [*objections(plan.steps, consent), *plan.obstacles(skip_drain=waivers.skip_drain)]:
        raise LifecycleError("nothing was changed, because:\n  " + "\n  ".join(refusals))
    if plan.steps or plan.quarantine:
        terminal.ask("Apply this plan?", lines, yes=yes)
    with terminal.running(workspace):
        applied = apply_plan(workspace, plan, consent, waivers)
    seen_again = {(each.stage, each.target) for each in applied.validated}
    applied.left_out |= {each.target for each in plan.left_out if (each.stage, each.target) not in seen_again}
    return applied


def repair(
    site: SiteOption = HERE,
    retry: Annotated[
        bool, typer.Option("--retry", help="Also take up what an earlier repair refused or failed at.")
    ] = False,
    yes: YesOption = False,
    json: JsonOption = False,
) -> None:
    """Return the drift that scans have found to what was last applied, as far as drift.yaml allows."""
    from lifecycle.cli.watching import deliver
    from lifecycle.drift.repair import carry_out, plan_repair
    from lifecycle.engine.runs import refuse_if_unfinished, sole_writer
    from lifecycle.report import text
    from lifecycle.report.drift.text import refusal_lines
    from lifecycle.report.lines import Line

    with command(json) as terminal, terminal.open_site(site, keeps_log=True) as workspace:
        with sole_writer(workspace, "repair"):
            refuse_if_unfinished(workspace)
            planned = plan_repair(workspace, retry=retry)
            terminal.list_holds(workspace)
            terminal.add_to_report(
                not_repaired=[
                    {"stage": each.stage, "target": each.target, "path": each.path, "reason": why}
                    for each, why in planned.refused.items()
                ]
            )
            plan = planned.plan if planned.chosen else None
            lines = [*refusal_lines(planned.refused), *(text.plan_lines(plan, workspace.site.rollout) if plan else ())]
            terminal.show(
                lines
                or [Line("No scan has recorded drift that is still to be repaired; see `lifecycle drift --history`.")]
            )
            if plan:
                terminal.ask("Repair this?", lines, yes=yes)
            with terminal.running(workspace):
                applied = carry_out(workspace, planned)
        deliver(terminal, workspace)
        if plan and applied:
            _finish(terminal, applied, plan.results, has_findings=bool(planned.refused))
        terminal.report({"run": None})
        raise typer.Exit(Exit.findings_if(planned.refused))


def approve(
    run: UnfinishedRun = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    skip_drain: SkipDrainOption = False,
    outside_window: OutsideWindowOption = False,
    json: JsonOption = False,
) -> None:
    """Approve a paused run's next waves, and carry them out."""
    _go_on("approve", run, site, yes=yes, skip_drain=skip_drain, outside_window=outside_window, json=json)


def resume(
    run: UnfinishedRun = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    skip_drain: SkipDrainOption = False,
    outside_window: OutsideWindowOption = False,
    force: ForceOption = False,
    json: JsonOption = False,
) -> None:
    """Finish a run that was paused, stopped or interrupted."""
    _go_on("resume", run, site, yes=yes, force=force, skip_drain=skip_drain, outside_window=outside_window, json=json)


def _go_on(
    verb: str,
    run: int | None,
    site: Path,
    *,
    yes: bool,
    skip_drain: bool,
    outside_window: bool,
    json: bool,
    force: bool = False,
) -> None:
    from lifecycle.engine.plan.consent import Waivers
    from lifecycle.engine.run import resume as engine
    from lifecycle.engine.runs import find_run, latest_unfinished, sole_writer
    from lifecycle.report import history
    from lifecycle.report.lines import Line
    from lifecycle.report.waves import wave_text

    with command(json) as terminal, terminal.open_site(site, keeps_log=True) as workspace:
        with sole_writer(workspace, verb):
            chosen = latest_unfinished(workspace) if run is None else find_run(workspace, run)
            workspace.hooks.run_started(chosen.id)
            to_come = engine.waves_to_come(workspace, chosen, approving=verb == "approve")
            terminal.list_holds(workspace)
            lines = list(history.run_lines(chosen, workspace.store.steps(chosen.id)))
            lines += [Line(f"  to come: {wave_text(wave)}") for wave in to_come]
            terminal.show(lines)
            terminal.ask(f"{verb.capitalize()} run {chosen.id}?", lines, yes=yes)
            with terminal.running(workspace):
                waivers = Waivers(skip_drain, outside_window)
                applied = engine.resume(workspace, chosen, waivers, approving=verb == "approve", force=force)
        _finish(terminal, applied)


def _finish(
    terminal: "Terminal",
    applied: "Applied",
    planned: Sequence["Result"] = (),
    *,
    quietly: bool = False,
    has_findings: bool = False,
) -> NoReturn:
    from lifecycle.report import data, faults, outcome

    lines = faults.quarantine_lines(applied.quarantine, is_done=True) if quietly else outcome.applied_lines(applied)
    terminal.report(data.applied_json(planned, applied, terminal.redact), lines)
    raise typer.Exit(exit_code_of(applied, has_findings=has_findings))


def exit_code_of(applied: "Applied", *, has_findings: bool = False) -> Exit:
    from lifecycle.state.rows import RunStatus

    codes = {
        RunStatus.APPLIED: Exit.NEEDS_A_PERSON
        if applied.left
        else Exit.findings_if(has_findings or applied.has_findings),
        RunStatus.PAUSED: Exit.NEEDS_A_PERSON if applied.left else Exit.PAUSED,
        RunStatus.ROLLED_BACK: Exit.ROLLED_BACK,
    }
    return codes.get(applied.status, Exit.NEEDS_A_PERSON)


def rollback(
    run: Annotated[
        int | None, typer.Argument(help="The run to undo. By default, the latest that changed something.")
    ] = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    force: ForceOption = False,
    force_delete: ForceDeleteOption = False,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Leave an unfinished run as it is, so that it no longer blocks applies.")
    ] = False,
    skip_drain: SkipDrainOption = False,
    json: JsonOption = False,
) -> None:
    """Undo a run, and read every target back."""
    from lifecycle.engine.run import resume as engine
    from lifecycle.engine.run.later_changes import refuse_harmful_rollback
    from lifecycle.engine.run.rollback import roll_back
    from lifecycle.engine.run_settings import for_rollback_of
    from lifecycle.engine.runs import (
        find_run,
        interruptible,
        latest_change,
        refuse_if_a_stage_is_gone,
        refuse_if_unfinished,
        sole_writer,
    )
    from lifecycle.report import data, history, outcome
    from lifecycle.report.lines import Line
    from lifecycle.sdk.consent import Consent
    from lifecycle.state.rows import RunStatus

    with (
        command(json) as terminal,
        terminal.open_site(site, needs_only_state=True, keeps_log=True) as workspace,
        sole_writer(workspace, "rollback"),
    ):
        chosen = latest_change(workspace) if run is None else find_run(workspace, run)
        workspace.hooks.run_started(chosen.id)
        workspace = for_rollback_of(workspace, chosen)
        if chosen.status is RunStatus.ROLLED_BACK:
            note = Line(f"Run {chosen.id} is already rolled back. To undo an earlier run, give its number.")
            terminal.report({"run": {"id": chosen.id, "status": chosen.status}, "restored": [], "left": []}, [note])
            return
        refuse_if_unfinished(workspace, besides=chosen.id)
        terminal.list_holds(workspace)
        lines = list(history.run_lines(chosen, workspace.store.steps(chosen.id)))
        terminal.show(lines)
        if abandon:
            if not chosen.status.unfinished:
                raise LifecycleError(f"run {chosen.id} is {chosen.status}; only an unfinished run can be abandoned")
            terminal.ask(f"Leave run {chosen.id} as it is?", lines, yes=yes)
            left = engine.abandon(workspace, chosen)
            note = Line(f"Run {chosen.id} is abandoned. `lifecycle plan` shows how things stand.")
            report = {"run": {"id": chosen.id, "status": RunStatus.ABANDONED}, "left": left}
            terminal.report(report, [*(Line(each, "red") for each in left), note])
            return
        refuse_if_a_stage_is_gone(workspace, chosen)
        consent = Consent(overwrite_drift=force, force_delete=force_delete)
        refuse_harmful_rollback(workspace, chosen, consent)
        terminal.ask(f"Roll back run {chosen.id}?", lines, yes=yes)
        with terminal.running(workspace), interruptible(workspace, chosen.id):
            result = roll_back(workspace, chosen.id, skip_drain=skip_drain, consent=consent)
        terminal.report(data.rollback_json(result, terminal.redact), outcome.rollback_lines(result))
        raise typer.Exit(Exit.DONE if result.status is RunStatus.ROLLED_BACK else Exit.NEEDS_A_PERSON)
