"""Renders a drift report. Each format's libraries are loaded only if it is asked for."""

import json

from lifecycle.drift.report import DriftReport
from lifecycle.engine.workspace import Workspace
from lifecycle.report.drift.data import drift_json
from lifecycle.report.drift.text import markdown, report_lines
from lifecycle.report.lines import printable


def rendered(name: str, workspace: Workspace, drift: DriftReport) -> str:
    redact = workspace.references.redact
    match name:
        case "json":
            return json.dumps({"schema": 1} | drift_json(drift, redact))
        case "junit":
            from lifecycle.report.drift.junit import junit

            return junit(drift, redact)
        case "prometheus":
            from lifecycle.report.drift.metrics import metrics

            return metrics(drift, drift.latest).rstrip("\n")
        case "html":
            from lifecycle.report.drift.overview import overview
            from lifecycle.report.page.render import render_page

            return render_page(overview(workspace, drift))
    text = [part for line in report_lines(drift, redact) for part in printable(redact(line.text)).split("\n")]
    return "\n".join(markdown(drift, text) if name == "markdown" else text)
