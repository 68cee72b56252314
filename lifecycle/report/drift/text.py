"""The drift report, its history and its outliers, as text and as Markdown."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from lifecycle.drift.outliers import Comparison
from lifecycle.drift.report import DriftReport
from lifecycle.names import count_of, fold, one_line
from lifecycle.report.drift.data import STATES, history_rows, state_of
from lifecycle.report.holds import hold_lines
from lifecycle.report.lines import Line, fenced, folded, grouped, table
from lifecycle.report.text import drift_lines
from lifecycle.sdk.document import Address, describe
from lifecycle.state.drift_log import Episode, EpisodeOutcome, Subject

_UNREAD = "(could not be read)"


def report_lines(drift: DriftReport, redact: Callable[[str], str]) -> Iterator[Line]:
    yield from hold_lines(drift.holds)
    for rule in drift.expired_rules:
        yield Line(f"The rule that ignored {rule.path} has expired ({rule.reason}).", "yellow")
    yield from _ended_lines({episode for scanned in drift.latest.values() for episode in scanned.ended})

    def history(stage: str, address: Address, targets: Sequence[str]) -> Iterator[Line]:
        subjects = [(stage, target, *address) for target in targets]
        if (since := drift.first_seen(subjects)) and since < drift.latest[stage].started:
            yield Line(f"      first seen {since:%Y-%m-%d %H:%M} UTC", "dim")
        if flapping := [subject[1] for subject in subjects if subject in drift.flapping]:
            yield Line("      flapping" + (f" on {fold(flapping)}" if len(flapping) < len(targets) else ""), "red")

    if drift.latest:
        yield from drift_lines(drift.results, redact, history)
    if drift.comparison:
        yield from _outlier_lines(drift.comparison)


def _ended_lines(ended: Iterable[Episode]) -> Iterator[Line]:
    resolved = sorted(
        (episode for episode in ended if episode.outcome == EpisodeOutcome.RESOLVED and episode.kind),
        key=lambda episode: episode.id,
    )
    for (stage, what), targets in folded(
        ((episode.stage, " ".join(episode.path)), episode.target) for episode in resolved
    ).items():
        yield Line(f"Resolved since the last scan: {stage}  {targets}  {what}", "green")


def _outlier_lines(comparison: Comparison) -> Iterator[Line]:
    for (targets, peers), outliers in grouped(
        comparison.outliers, lambda outlier: (fold(outlier.targets), outlier.peers)
    ).items():
        yield Line(f"outliers  {targets}  among {peers}", "bold")
        for outlier in outliers:
            others = (
                f"{outlier.agreeing} others have {outlier.usual}" if outlier.usual else "the peers have no majority"
            )
            yield Line(one_line(f"  ! {describe(outlier.path)}: {outlier.value}, where {others}"), "yellow")
    for why, nodes in folded((why, node) for node, why in comparison.unread.items()).items():
        yield Line(f"outliers  {nodes}  unknown: {why}", "red")
    if comparison.alone:
        yield Line(f"outliers  {fold(comparison.alone)}  has no peer to be compared with", "dim")
    unlike, compared = {node for outlier in comparison.outliers for node in outlier.targets}, len(comparison.compared)
    unread = f" Not wholly read: {fold(comparison.unread)}." if comparison.unread else ""
    yield Line(
        f"Outliers: {fold(unlike) or 'none'}, of {count_of(compared, 'node')} compared.{unread}",
        "bold" if unlike or unread or not compared else "bold green",
    )


def refusal_lines(refused: Mapping[Episode, str]) -> Iterator[Line]:
    rows = folded(((episode.stage, " ".join(episode.path), why), episode.target) for episode, why in refused.items())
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
            "; ".join(filter(None, ("flapping" if row["flapping"] else None, row["repair"]))),
        )
        for row in history_rows(episodes, flapping)
    )
    yield from table(("stage", "targets", "resource", "first seen (UTC)", "now", "notes"), rows)


def _minute(stamp: str) -> str:
    return f"{datetime.fromisoformat(stamp):%Y-%m-%d %H:%M}"


def markdown(drift: DriftReport, text: Sequence[str]) -> list[str]:
    """Returns the report as Markdown. Text from devices appears only inside the code block."""
    rows = []
    for stage, results in grouped(drift.results, lambda result: result.stage).items():
        targets = folded((state_of(result), result.target) for result in results)
        rows += [
            f"| {stage} | {state.replace('_', ' ')} | `{targets[state]}` |" for state in STATES if state in targets
        ]
    summary = ["| Stage | State | Targets |", "|---|---|---|", *rows, ""] if rows else []
    verdict = "findings" if drift.has_findings else "no findings"
    return [f"### Drift in `{drift.site}`: {verdict}", "", *summary, *fenced(text, "text")]
