"""The design review as text, as JSON, and as a page of its own."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lifecycle.names import brief, count_of, fold
from lifecycle.report.lines import Line, grouped
from lifecycle.review.judgement import Verdict
from lifecycle.review.reviewing import Review
from lifecycle.site.inventories.site_entries import valid_name

_STYLES = {Verdict.FINDING: "bold red", Verdict.WAIVED: "cyan", Verdict.OK: "green"}
_PAGE = Path(__file__).with_name("page")


def _folded(subjects: Sequence[str]) -> str:
    return fold(subjects) if all(valid_name(subject) == subject for subject in subjects) else brief(subjects)


def summary_of(review: Review) -> str:
    findings, waived, unread, fine = map(review.count, Verdict)
    return f"Review: {count_of(findings, 'finding')}, {waived} waived, {fine} in order, {unread} not reviewed."


def judgements_json(review: Review) -> list[dict[str, Any]]:
    in_order = sorted(review.judgements, key=lambda judgement: list(Verdict).index(judgement.verdict))
    return [vars(judgement) | {"folded": _folded(judgement.subjects)} for judgement in in_order]


def review_json(review: Review) -> dict[str, Any]:
    judgements = judgements_json(review)
    findings = [judgement for judgement in judgements if judgement["verdict"] is Verdict.FINDING]
    return {"findings": findings, "review": judgements, "idle_waivers": review.idle_waivers}


def review_lines(review: Review, *, in_full: bool) -> Iterator[Line]:
    by_verdict = grouped(review.judgements, lambda judgement: judgement.verdict)
    for verdict in (Verdict.OK, Verdict.WAIVED, Verdict.FINDING):
        for judgement in by_verdict.get(verdict, ()):
            title = "  ".join(filter(None, (verdict.ljust(7), judgement.rule, _folded(judgement.subjects))))
            yield Line(f"{title}: {judgement.summary}", _STYLES[verdict])
            yield from (Line(f"    {line}") for line in judgement.arithmetic if in_full or verdict is Verdict.FINDING)
            if judgement.remedy:
                yield Line(
                    f"    waived: {judgement.reason}" if judgement.reason else f"    remedy: {judgement.remedy}",
                    "yellow",
                )
    unread = by_verdict.get(Verdict.NOT_REVIEWED, [])
    for (subjects, summary), alike in grouped(
        unread, lambda judgement: (judgement.subjects, judgement.summary)
    ).items():
        title = "  ".join(filter(None, (", ".join(judgement.rule for judgement in alike), _folded(subjects))))
        yield Line(f"not reviewed  {title}: {summary}", "dim")
    yield from (Line(f"The waiver of {waiver} covers no finding.", "yellow") for waiver in review.idle_waivers)
    yield Line(summary_of(review), "bold")


def review_page(site: str, review: Review) -> str:
    import jinja2

    template = jinja2.Environment(autoescape=True).from_string((_PAGE / "review.html").read_text(encoding="utf-8"))
    style = (_PAGE / "page.css").read_text(encoding="utf-8")
    return template.render(site=site, style=style, summary=summary_of(review), judgements=judgements_json(review))
