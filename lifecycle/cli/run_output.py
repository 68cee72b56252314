"""The output and the exit codes of the commands that start a run or take one up."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

import typer

from lifecycle import api
from lifecycle.cli.options import Exit

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal
    from lifecycle.report.lines import Line


def show_plan(terminal: "Terminal", plan: api.Plan, *, all_diffs: bool) -> None:
    terminal.show_holds(plan.holds)
    terminal.preview(change_lines(plan, all_diffs))


def change_lines(plan: api.Plan, all_diffs: bool) -> Iterator["Line"]:
    """Yields the plan's lines. Its diffs are computed only if somebody reads them."""
    yield from plan.change_lines(all_diffs=all_diffs)


def show_run(terminal: "Terminal", preview: api.RunPreview) -> None:
    terminal.show_holds(preview.holds)
    terminal.preview(preview.lines())


def finish(terminal: "Terminal", result: api.RunResult, *, has_findings: bool = False) -> NoReturn:
    """Reports how the run stands, and exits."""
    terminal.report(result.to_json(), result.lines())
    raise typer.Exit(exit_code_of(result, has_findings=has_findings))


def exit_code_of(result: api.RunResult, *, has_findings: bool = False) -> Exit:
    match result.status:
        case api.RunStatus.APPLIED if not result.details.left:
            return Exit.findings_if(has_findings or not result.succeeded)
        case api.RunStatus.PAUSED if not result.details.left:
            return Exit.PAUSED
        case api.RunStatus.ROLLED_BACK:
            return Exit.ROLLED_BACK
    return Exit.NEEDS_A_PERSON


def exit_if_draining(terminal: "Terminal", result: api.Replacement) -> None:
    from lifecycle.report.lines import Line

    if result.state is api.ServerState.DRAINING:
        report = {"node": result.node, "state": result.state, "paused": {"for": "busy", "reason": result.reason}}
        terminal.report(report, [Line(f"{result.reason}. Run this command again once that has ended.", "bold yellow")])
        raise typer.Exit(Exit.PAUSED)
