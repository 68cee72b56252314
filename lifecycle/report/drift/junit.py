"""The drift report as JUnit XML: a case for each stage and target. Drift fails it, and unknown is an error."""

from collections.abc import Callable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from lifecycle.drift.outliers import Comparison
from lifecycle.drift.report import DriftReport
from lifecycle.engine.scan.result import TargetResult
from lifecycle.names import brief
from lifecycle.report.data import Redact
from lifecycle.report.drift.data import stamp, state_of
from lifecycle.report.lines import grouped, printable
from lifecycle.sdk.diff import list_differences
from lifecycle.sdk.document import describe
from lifecycle.site.drift import OUTLIERS

_Case = tuple[str, str | None, str, str]
"""A name, the tag of its verdict, a summary and the details."""
_TAGS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def junit(drift: DriftReport, redact: Redact) -> str:
    root = Element("testsuites", name=f"drift in {drift.site}")

    def text(value: str) -> str:
        return printable(redact(value))

    for stage, results in grouped(drift.results, lambda result: result.stage).items():
        suite, scanned = _suite(root, stage, list(map(_result_case, results)), text), drift.latest[stage]
        suite.attrib |= {"timestamp": str(stamp(scanned.started)), "time": f"{scanned.seconds:.3f}"}
    if drift.comparison:
        _suite(root, OUTLIERS, _outlier_cases(drift.comparison), text)
    if expired := drift.expired_holds:
        _suite(root, "holds", [(hold.target, "failure", "the hold has expired", hold.reason) for hold in expired], text)
    for count in ("tests", *_TAGS):
        root.set(count, str(sum(int(suite.attrib[count]) for suite in root)))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}'


def _suite(root: Element, name: str, cases: list[_Case], text: Callable[[str], str]) -> Element:
    counts = {count: str(sum(case[1] == tag for case in cases)) for count, tag in _TAGS.items()}
    suite = SubElement(root, "testsuite", {"name": name, "tests": str(len(cases))} | counts)
    for target, tag, summary, details in cases:
        case = SubElement(suite, "testcase", classname=name, name=target)
        if tag:
            SubElement(case, tag, message=text(summary)).text = text(details)
    return suite


def _result_case(result: TargetResult) -> _Case:
    state = state_of(result)
    details = "\n".join(f"{difference.cause}: {list_differences([difference])}" for difference in result.differences)
    resources = brief(list(dict.fromkeys(describe(difference.address) for difference in result.differences)))
    tag = "failure" if state == "drift" else "error" if result.is_unread else None if state == "in_sync" else "skipped"
    return result.target, tag, f"{state}: {'; '.join(filter(None, (resources, result.reason)))}", details


def _outlier_cases(comparison: Comparison) -> list[_Case]:
    found: dict[str, list[str]] = {node: [] for node in (*comparison.compared, *comparison.unread)}
    for outlier in comparison.outliers:
        for node in outlier.targets:
            found[node].append(f"{describe(outlier.path)} is {outlier.value}, and usually {outlier.usual or 'varies'}")
    return [
        (node, "failure", "unlike its peers", "\n".join(lines))
        if lines
        else (node, "error" if node in comparison.unread else None, comparison.unread.get(node, ""), "")
        for node, lines in found.items()
    ]
