"""Commands that change the cluster."""

from typing import Annotated

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    JsonOption,
    LimitOption,
    OverwriteOption,
    SiteOption,
    StageOption,
    YesOption,
)
from lifecycle.errors import LifecycleError


def apply(
    site: SiteOption = HERE,
    stage: StageOption = None,
    limit: LimitOption = None,
    yes: YesOption = False,
    overwrite_drift: OverwriteOption = False,
    allow_irreversible: Annotated[
        list[str] | None, typer.Option(metavar="SELECTOR", help="Allow steps with no way back on these targets.")
    ] = None,
    replace_existing: Annotated[
        bool, typer.Option("--replace-existing", help="Replace a munge key or slurm.conf that this site did not write.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Make the changes, prove them, and roll back if one fails."""
    from lifecycle.engine.apply import apply_plan
    from lifecycle.engine.consent import Consent, objections
    from lifecycle.engine.plan import make_plan
    from lifecycle.engine.runs import refuse_if_unfinished, sole_writer
    from lifecycle.engine.selection import select_in_use, select_targets
    from lifecycle.report import data, text
    from lifecycle.state.store import RunStatus

    with command(json) as terminal, terminal.open_site(site) as context:
        for unread in context.site.unread_files:
            if unread.place.file.startswith("inventory/rollout."):
                raise LifecycleError(
                    f"{unread.place.file} asks for waves or gates, which this release cannot carry out"
                )
        selection = select_in_use(context, stage or (), limit)
        allowed = (select_targets(context, each, "--allow-irreversible") for each in allow_irreversible or ())
        consent = Consent(overwrite_drift, replace_existing, frozenset().union(*allowed))
        with sole_writer(context, "apply"):
            refuse_if_unfinished(context)
            plan = make_plan(context, selection)
            terminal.show(text.plan_lines(plan))
            if refusals := objections(plan.steps, consent):
                raise LifecycleError("nothing was changed, because:\n  " + "\n  ".join(refusals))
            if plan.steps:
                terminal.ask("Apply this plan?", text.plan_lines(plan), yes=yes)
            terminal.progress.log_activities = True
            applied = apply_plan(context, plan, consent)
        terminal.report(data.applied_json(plan, applied, terminal.redact), text.applied_lines(plan, applied))
        if applied.rollback:
            raise typer.Exit(
                Exit.ROLLED_BACK if applied.rollback.status is RunStatus.ROLLED_BACK else Exit.NEEDS_A_PERSON
            )
        raise typer.Exit(Exit.findings_if(plan.left_out or not all(check.passed for check in applied.checks)))


def rollback(
    run: Annotated[
        int | None, typer.Argument(help="The run to undo. By default, the latest that changed something.")
    ] = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    overwrite_drift: OverwriteOption = False,
    abandon: Annotated[
        bool, typer.Option("--abandon", help="Leave an unfinished run as it is, so that it no longer blocks applies.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Undo a run, and read every target back."""
    from lifecycle.engine.rollback import changed_since, roll_back
    from lifecycle.engine.runs import find_run, interruptible, latest_change, sole_writer
    from lifecycle.report import data, history, text
    from lifecycle.report.lines import Line
    from lifecycle.state.store import RunStatus

    with command(json) as terminal, terminal.open_site(site) as context, sole_writer(context, "rollback"):
        chosen = latest_change(context) if run is None else find_run(context, run)
        if chosen.status is RunStatus.ROLLED_BACK:
            note = Line(f"Run {chosen.id} is already rolled back. To undo an earlier run, give its number.")
            terminal.report({"run": {"id": chosen.id, "status": chosen.status}, "restored": [], "left": []}, [note])
            return
        lines = list(history.run_lines(chosen, context.store.steps(chosen.id)))
        terminal.show(lines)
        if abandon:
            if not chosen.status.unfinished:
                raise LifecycleError(f"run {chosen.id} is {chosen.status}; only an unfinished run can be abandoned")
            terminal.ask(f"Leave run {chosen.id} as it is?", lines, yes=yes)
            context.store.set_run(chosen.id, RunStatus.ABANDONED)
            note = Line(f"Run {chosen.id} is abandoned. `lifecycle plan` shows how things stand.")
            terminal.report({"run": {"id": chosen.id, "status": RunStatus.ABANDONED}}, [note])
            return
        if not overwrite_drift and (edits := changed_since(context, chosen.id)):
            listed = "\n  ".join(edits)
            raise LifecycleError(
                f"nothing was changed, because:\n  {listed}\nTo overwrite that, add --overwrite-drift."
            )
        terminal.ask(f"Roll back run {chosen.id}?", lines, yes=yes)
        terminal.progress.log_activities = True
        with interruptible(context, chosen.id):
            result = roll_back(context, chosen.id)
        terminal.report(data.rollback_json(result), text.rollback_lines(result))
        raise typer.Exit(Exit.DONE if result.status is RunStatus.ROLLED_BACK else Exit.NEEDS_A_PERSON)
