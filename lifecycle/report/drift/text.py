"""The drift report, its history and its outliers, as text and as Markdown."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from lifecycle.drift.outliers import Comparison
from lifecycle.drift.report import DriftReport
from lifecycle.names import count_of, fold
from lifecycle.report.drift.data import STATES, history_rows, state_of
from lifecycle.report.holds import hold_lines
from lifecycle.report.lines import Line, fenced, folded, grouped, table
from lifecycle.report.text import drift_lines
from lifecycle.sdk.document import Address, describe
from lifecycle.state.drift_log import Ending, Episode, Subject

_UNREAD = "(could not be read)"


def standing_lines(standing: DriftReport) -> Iterator[Line]:
    yield from hold_lines(standing.holds)
    for rule in standing.expired_rules:
        yield Line(f"The rule that ignored {rule.path} has expired ({rule.reason}).", "yellow")
    yield from _ended_lines({each for scanned in standing.latest.values() for each in scanned.ended})

    def past(stage: str, address: Address, targets: Sequence[str]) -> Iterator[Line]:
        subjects = [(stage, target, *address) for target in targets]
        if (since := standing.first_seen(subjects)) and since < standing.latest[stage].started:
            yield Line(f"      first seen {since:%Y-%m-%d %H:%M} UTC", "dim")
        if flapping := [subject[1] for subject in subjects if subject in standing.flapping]:
            yield Line("      flapping" + f" on {fold(flapping)}" * (len(flapping) < len(targets)), "red")

    if standing.latest:
        yield from drift_lines(standing.results, past)
    if standing.comparison:
        yield from _outlier_lines(standing.comparison)


def _ended_lines(ended: Iterable[Episode]) -> Iterator[Line]:
    resolved = sorted((each for each in ended if each.outcome == Ending.RESOLVED and each.kind), key=lambda e: e.id)
    for (stage, what), targets in folded(((each.stage, " ".join(each.path)), each.target) for each in resolved).items():
        yield Line(f"Resolved since the last scan: {stage}  {targets}  {what}", "green")


def _outlier_lines(comparison: Comparison) -> Iterator[Line]:
    for (targets, peers), outliers in grouped(comparison.outliers, lambda e: (fold(e.targets), e.peers)).items():
        yield Line(f"outliers  {targets}  among {peers}", "bold")
        for each in outliers:
            others = f"{each.agreeing} others have {each.usual}" if each.usual else "the peers have no majority"
            yield Line(f"  ! {describe(each.path)}: {each.value}, where {others}", "yellow")
    for why, nodes in folded((why, node) for node, why in comparison.unread.items()).items():
        yield Line(f"outliers  {nodes}  unknown: {why}", "red")
    if comparison.alone:
        yield Line(f"outliers  {fold(comparison.alone)}  has no peer to be compared with", "dim")
    unlike, compared = {node for each in comparison.outliers for node in each.targets}, len(comparison.compared)
    unread = f" Not wholly read: {fold(comparison.unread)}." if comparison.unread else ""
    yield Line(
        f"Outliers: {fold(unlike) or 'none'}, of {count_of(compared, 'node')} compared.{unread}",
        "bold" if unlike or unread or not compared else "bold green",
    )


def refusal_lines(refused: Mapping[Episode, str]) -> Iterator[Line]:
    rows = folded(((each.stage, " ".join(each.path), why), each.target) for each, why in refused.items())
    for (stage, what, why), targets in rows.items():
        yield Line(f"Not repaired: {stage}  {targets}  {what}: {why}", "red")


def history_lines(episodes: Sequence[Episode], flapping: set[Subject]) -> Iterator[Line]:
    if not episodes:
        yield Line("No scan has recorded any drift.")
        return
    rows = (
        (
            row["stage"],
            row["folded"],
            " ".join(row["path"]) or _UNREAD,
            _minute(row["first_seen"]),
            f"{row['outcome']} {_minute(row['ended'])}" if row["ended"] else "open",
            "; ".join(filter(None, ("flapping" * row["flapping"], row["repair"]))),
        )
        for row in history_rows(episodes, flapping)
    )
    yield from table(("stage", "targets", "resource", "first seen (UTC)", "now", "notes"), rows)


def _minute(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp):%Y-%m-%d %H:%M}"


def markdown(standing: DriftReport, text: Sequence[str]) -> list[str]:
    """Only names stand outside the fence."""
    rows = []
    for stage, results in grouped(standing.results, lambda each: each.stage).items():
        targets = folded((state_of(each), each.target) for each in results)
        rows += [
            f"| {stage} | {state.replace('_', ' ')} | `{targets[state]}` |" for state in STATES if state in targets
        ]
    summary = ["| Stage | State | Targets |", "|---|---|---|", *rows, ""] if rows else []
    verdict = "findings" if standing.has_findings else "no findings"
    return [f"### Drift in `{standing.site}`: {verdict}", "", *summary, *fenced(text, "text")]
