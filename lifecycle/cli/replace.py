"""The `replace` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from lifecycle import api
from lifecycle.cli.command import command
from lifecycle.cli.options import (
    HERE,
    AllDiffsOption,
    Exit,
    IrreversibleOption,
    JsonOption,
    MessageOption,
    NodeArgument,
    OutsideWindowOption,
    OverwriteOption,
    ReplaceExistingOption,
    SiteOption,
    SkipDrainOption,
    WipeOption,
    YesOption,
    consent_of,
)
from lifecycle.cli.run_output import exit_code_of, exit_if_draining, show_plan

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal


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
    message: MessageOption = None,
    all_diffs: AllDiffsOption = False,
    json: JsonOption = False,
) -> None:
    """After a server or a part was swapped: enroll it, take it through the stages and tests, and return it."""
    from lifecycle.report.lines import Line

    consent = consent_of(
        allow_irreversible,
        wipe,
        overwrite_drift=overwrite_drift,
        replace_existing=replace_existing,
    )
    with command(json) as terminal:
        result = terminal.open(site).replace(
            node,
            blank=blank,
            consent=consent,
            skip_drain=skip_drain,
            skip_acceptance=skip_acceptance,
            outside_window=outside_window,
            message=message,
            observer=_Steps(terminal, node, skip_acceptance, all_diffs),
            confirm=terminal.asking(yes),
        )
        exit_if_draining(terminal, result)
        report = {"state": result.state, "reason": result.reason}
        if result.state is not api.ServerState.OUT_OF_SERVICE:
            terminal.report(report, [Line(f"{node} is {result.state.replace('_', ' ')}.", "bold green")])
            return
        again = Line(f"Once that is settled, run `lifecycle replace {node}` again.")
        terminal.report(report, [Line(f"{node} stays out of service: {result.reason}", "bold red"), again])
        raise typer.Exit(exit_code_of(result.unfinished) if result.unfinished else Exit.FINDINGS)


class _Steps(api.ReplaceObserver):
    """Prints each step as it ends. The JSON report keeps them too, also if a later step fails."""

    def __init__(self, terminal: "Terminal", node: str, skips_acceptance: bool, all_diffs: bool) -> None:
        self._terminal, self._node, self._skips_acceptance = terminal, node, skips_acceptance
        self._all_diffs = all_diffs
        self._pinned: list[dict[str, str]] = []

    def drained(self) -> None:
        self._terminal.add_to_report(node=self._node, pinned=self._pinned)

    def untrusted(self, identity: "api.Identity") -> None:
        from lifecycle.report.lines import Line

        self._terminal.preview([Line(f"{self._node} has a {identity.status} {identity.kind}: {identity.detail}")])

    def pinned(self, identity: "api.Identity") -> None:
        self._pinned.append({"kind": identity.kind, "fingerprint": identity.detail})

    def swapped(self, changes: Sequence[str]) -> None:
        from lifecycle.report.lines import Line

        self._terminal.add_to_report(swapped=changes)
        self._terminal.show(
            Line(f"{self._node}: {text}") for text in changes or ["no part has another serial than on record"]
        )

    def planned(self, plan: api.Plan) -> None:
        show_plan(self._terminal, plan, all_diffs=self._all_diffs)

    def applied(self, result: api.RunResult) -> None:
        self._terminal.add_to_report(**result.to_json())
        self._terminal.show(result.lines())

    def tested(self, checks: "Sequence[api.CheckResult]", *, is_ready: bool) -> None:
        from lifecycle.report.lines import Line

        self._show_checks("acceptance", checks)
        if is_ready and not checks:
            why = "was not tested" if self._skips_acceptance else "has no acceptance tests"
            self._terminal.show([Line(f"{self._node} {why}.", "yellow")])

    def returned(self, checks: "Sequence[api.CheckResult]") -> None:
        self._show_checks("service_checks", checks)

    def _show_checks(self, key: str, checks: "Sequence[api.CheckResult]") -> None:
        from lifecycle.report.data import checks_json
        from lifecycle.report.text import check_lines

        self._terminal.show(check_lines(checks))
        self._terminal.add_to_report(**{key: checks_json(checks, self._terminal.redact)})
