"""Commands for a server that is tested, swapped or taken out."""

from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    Exit,
    IrreversibleOption,
    JsonOption,
    LimitOption,
    OutsideWindowOption,
    OverwriteOption,
    ReplaceExistingOption,
    SiteOption,
    SkipDrainOption,
    WipeOption,
    YesOption,
)
from lifecycle.errors import LifecycleError, NeedsAPersonError

if TYPE_CHECKING:
    from lifecycle.access.trust import Identity
    from lifecycle.cli.terminal import Terminal
    from lifecycle.engine.drain.quarantine import Why
    from lifecycle.engine.plan.consent import Waivers
    from lifecycle.engine.workspace import Workspace
    from lifecycle.sdk.consent import Consent

NodeArgument = Annotated[str, typer.Argument(help="One node of site.yaml.")]


def acceptance(
    site: SiteOption = HERE, limit: LimitOption = None, yes: YesOption = False, json: JsonOption = False
) -> None:
    """Run the acceptance tests on idle nodes. One that fails stays out of service."""
    from lifecycle.engine.runs import sole_writer
    from lifecycle.engine.scan.selection import select
    from lifecycle.names import fold
    from lifecycle.report import data, faults, text
    from lifecycle.servicing.acceptance import nodes_with_tests, put_to_the_test

    with command(json) as terminal, terminal.open_site(site) as workspace, sole_writer(workspace, "acceptance"):
        if not (nodes := nodes_with_tests(workspace, select(workspace, (), limit).targets)):
            raise LifecycleError("none of these nodes has acceptance tests; add `acceptance` to their profile")
        terminal.ask(f"Drain those of {fold(nodes)} that are idle, and test them?", yes=yes)
        tested = put_to_the_test(workspace, nodes)
        terminal.report(
            {"checks": data.checks_json(tested.checks, terminal.redact)}
            | data.sidelining_json(tested.quarantine, terminal.redact),
            [*text.check_lines(tested.checks), *faults.quarantine_lines(tested.quarantine, is_done=True)],
        )
        raise typer.Exit(Exit.findings_if(tested.quarantine.trouble or not all(each.passed for each in tested.checks)))


def retire(
    node: NodeArgument,
    reason: Annotated[str | None, typer.Option(help="Why, for whoever finds it later.")] = None,
    site: SiteOption = HERE,
    yes: YesOption = False,
    skip_drain: SkipDrainOption = False,
    json: JsonOption = False,
) -> None:
    """Take a node out of service for good: no run touches it again, and no scan waits for it."""
    from lifecycle.engine.drain.quarantine import Why
    from lifecycle.engine.runs import refuse_if_unfinished, sole_writer
    from lifecycle.report.lines import Line
    from lifecycle.servicing import replacement

    with command(json) as terminal, terminal.open_site(site) as workspace, sole_writer(workspace, "retire"):
        replacement.one_node(workspace, node)
        refuse_if_unfinished(workspace)
        terminal.ask(f"Drain {node} and hold it?", yes=yes)
        _empty(terminal, workspace, node, Why.RETIRED, reason or "no reason given", skip_drain)
        replacement.retire(workspace, node, reason)
        terminal.list_holds(workspace)
        note = f"{node} is retired. Its power and disks are as they were. `lifecycle replace {node}` fills its place."
        terminal.report({"node": node, "state": "retired"}, [Line(note, "bold")])


def replace(
    node: NodeArgument,
    blank: Annotated[bool, typer.Option("--blank", help="Its boot disk is new: power it off and image it.")] = False,
    site: SiteOption = HERE,
    yes: YesOption = False,
    allow_irreversible: IrreversibleOption = None,
    wipe: WipeOption = None,
    overwrite_drift: OverwriteOption = False,
    replace_existing: ReplaceExistingOption = False,
    skip_drain: SkipDrainOption = False,
    skip_acceptance: Annotated[bool, typer.Option("--skip-acceptance", help="Return it untested.")] = False,
    outside_window: OutsideWindowOption = False,
    json: JsonOption = False,
) -> None:
    """After a server or a part was swapped: enrol it, take it through the stages and tests, and return it."""
    from lifecycle.engine.drain.quarantine import Why
    from lifecycle.engine.plan.consent import Waivers
    from lifecycle.engine.runs import refuse_if_unfinished, sole_writer
    from lifecycle.engine.scan.selection import named_nodes, select_in_use, select_targets
    from lifecycle.sdk.consent import Consent
    from lifecycle.servicing import replacement

    with command(json) as terminal, terminal.open_site(site) as workspace, sole_writer(workspace, "replace"):
        replacement.one_node(workspace, node)
        select_in_use(workspace)
        allowed = (select_targets(workspace, each, "--allow-irreversible") for each in allow_irreversible or ())
        to_wipe = named_nodes(workspace, wipe or (), "--wipe")
        consent = Consent(overwrite_drift, replace_existing, frozenset().union(*allowed), to_wipe)
        if blank and not replacement.is_installed_by_us(workspace, node):
            raise LifecycleError(f"--blank: no stage installs {node}, so install it first")
        if blank:
            replacement.refuse_to_blank_own_node(workspace, node)
        refuse_if_unfinished(workspace)
        terminal.ask(f"Drain {node}, and take the server in its place as new?", yes=yes)
        _empty(terminal, workspace, node, Why.SWAP, "not yet back", skip_drain)
        try:
            _take_in(terminal, workspace, node, blank=blank, yes=yes)
            _converge(terminal, workspace, node, consent, Waivers(skip_drain, outside_window), yes=yes)
            _test_and_return(terminal, workspace, node, skip_acceptance=skip_acceptance)
        except NeedsAPersonError as error:
            raise NeedsAPersonError(error.run, f"{error} Then run `lifecycle replace {node}` again.") from None
        except (LifecycleError, KeyboardInterrupt) as error:
            again = f"Once that is settled, run `lifecycle replace {node}` again."
            raise NeedsAPersonError(
                None, f"{node} stays out of service: {str(error) or 'interrupted'}\n{again}"
            ) from None


def _empty(terminal: "Terminal", workspace: "Workspace", node: str, why: "Why", detail: str, skip_drain: bool) -> None:
    from lifecycle.report.lines import Line
    from lifecycle.sdk.scheduler import SchedulerError
    from lifecycle.servicing.replacement import keep_out

    try:
        jobs = keep_out(workspace, node, why, detail)
    except SchedulerError as error:
        if not skip_drain:
            raise LifecycleError(f"{node} cannot be drained: {error} (or add --skip-drain)") from None
        terminal.note(f"warning: {node} is not drained: {error}", "yellow")
        return
    if jobs and not skip_drain:
        reason = f"{node} is drained, and busy with {jobs}"
        note = Line(f"{reason}. Run this command again once that has ended.", "bold yellow")
        terminal.report({"node": node, "state": "draining", "paused": {"for": "busy", "reason": reason}}, [note])
        raise typer.Exit(Exit.PAUSED)


def _take_in(terminal: "Terminal", workspace: "Workspace", node: str, *, blank: bool, yes: bool) -> None:
    from lifecycle.report.lines import Line
    from lifecycle.servicing.replacement import Newcomer

    pinned = []

    def enrol(identity: "Identity") -> None:
        lines = [Line(f"{node} has a {identity.status} {identity.kind}: {identity.detail}")]
        terminal.show(lines)
        terminal.ask("Compare the fingerprint with the server's own. Pin it?", lines, yes=yes)
        assert identity.pin is not None
        identity.pin()
        pinned.append({"kind": identity.kind, "fingerprint": identity.detail})
        terminal.add_to_report(pinned=pinned)

    terminal.add_to_report(node=node, pinned=pinned)
    swap = Newcomer(workspace, node, enrol).take_in(blank=blank)
    terminal.add_to_report(swapped=swap.changes)
    terminal.show([Line(f"{node}: {each}") for each in swap.changes or ["no part has another serial than on record"]])


def _converge(
    terminal: "Terminal", workspace: "Workspace", node: str, consent: "Consent", waivers: "Waivers", *, yes: bool
) -> None:
    from lifecycle.cli.changing import exit_code_of, show_and_apply
    from lifecycle.engine.plan.plan import make_plan
    from lifecycle.engine.scan.selection import Selection, select_in_use
    from lifecycle.report import data, outcome
    from lifecycle.state.rows import RunStatus

    plan = make_plan(workspace, Selection(select_in_use(workspace).stages, frozenset([node])), include_down=True)
    applied = show_and_apply(terminal, workspace, plan, consent, waivers, yes=yes)
    terminal.add_to_report(**data.applied_json(plan.results, applied, terminal.redact))
    terminal.show(outcome.applied_lines(applied) if plan.steps else ())
    if applied.status is not RunStatus.APPLIED or applied.left:
        _end(terminal, node, f"run {applied.run} is {applied.status.replace('_', ' ')}", exit_code_of(applied))


def _test_and_return(terminal: "Terminal", workspace: "Workspace", node: str, *, skip_acceptance: bool) -> NoReturn:
    from lifecycle.engine.drain.quarantine import Why
    from lifecycle.report import data, text
    from lifecycle.report.lines import Line
    from lifecycle.servicing import replacement
    from lifecycle.servicing.acceptance import run_tests

    why = replacement.not_ready(workspace, node)
    tests = [] if why or skip_acceptance else run_tests(workspace, [node])
    untested = f"{node} was not tested." if skip_acceptance else f"{node} has no acceptance tests."
    terminal.show(text.check_lines(tests) if tests or why else [Line(untested, "yellow")])
    terminal.add_to_report(acceptance=data.checks_json(tests, terminal.redact))
    if why := why or "; ".join(each.detail for each in tests if not each.passed):
        replacement.keep_out(workspace, node, Why.SWAP, why)
        _end(terminal, node, why, Exit.FINDINGS)
    checks, why = replacement.return_to_service(workspace, node)
    terminal.show(text.check_lines(checks))
    terminal.add_to_report(service_checks=data.checks_json(checks, terminal.redact))
    if why:
        _end(terminal, node, why, Exit.FINDINGS)
    state = "in service" if replacement.is_scheduled(workspace, node) else "ready"
    terminal.report({"state": state.replace(" ", "_"), "reason": None}, [Line(f"{node} is {state}.", "bold green")])
    raise typer.Exit(Exit.DONE)


def _end(terminal: "Terminal", node: str, why: str, code: Exit) -> NoReturn:
    from lifecycle.report.lines import Line

    lines = [
        Line(f"{node} stays out of service: {why}", "bold red"),
        Line(f"Once that is settled, run `lifecycle replace {node}` again."),
    ]
    terminal.report({"state": "out_of_service", "reason": terminal.redact(why)}, lines)
    raise typer.Exit(code)
