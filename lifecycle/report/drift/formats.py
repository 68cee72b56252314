"""Chooses the format of a drift report. Each format's libraries are loaded only if it is asked for."""

import json
from pathlib import Path

from lifecycle.drift.report import DriftReport
from lifecycle.engine.workspace import Workspace
from lifecycle.errors import LifecycleError
from lifecycle.host.files import write_durably
from lifecycle.report.drift.data import drift_json
from lifecycle.report.drift.text import markdown, report_lines
from lifecycle.report.lines import printable
from lifecycle.site.diagnostics import suggest

ENDINGS = {
    ".txt": "text",
    ".json": "json",
    ".xml": "junit",
    ".md": "markdown",
    ".prom": "prometheus",
    ".html": "html",
}


def known_format(name: str) -> str:
    if name not in ENDINGS.values():
        raise LifecycleError(f"--format: there is no format {name!r}. {suggest(name, ENDINGS.values())}")
    return name


def format_of(path: Path, stated: str | None) -> str:
    """Returns the format of an --out file, or raises LifecycleError. Call it before the scan, which takes long."""
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise LifecycleError(f"--out: {path} must be a file in a folder that exists")
    if chosen := ENDINGS.get(path.suffix.lower(), stated):
        return chosen
    raise LifecycleError(
        f"--out: the name {path.name} tells no format; end it in {', '.join(ENDINGS)}, or add --format"
    )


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
    text = [part for line in report_lines(drift) for part in printable(redact(line.text)).split("\n")]
    return "\n".join(markdown(drift, text) if name == "markdown" else text)


def write_report(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a collector or a web server never reads half of it."""
    try:
        write_durably(path.resolve(), f"{text}\n".encode(errors="backslashreplace"), 0o644)
    except OSError as error:
        raise LifecycleError(f"cannot write {path}: {error.strerror}") from None
