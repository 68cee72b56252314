"""Parses the output of `dcgmi diag -j`, for DCGM 2 to 4."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lifecycle.sdk.stage import Verdict
from lifecycle.stages.hardware.in_band.output import Output, one_line

_ROOTS = ("DCGM GPU Diagnostic", "DCGM Diagnostic")
_STATUSES = ("pass", "fail", "warn", "skip", "not run")
# This category checks only the software, and puts no load on a GPU.
_SOFTWARE = "Deployment"


@dataclass(frozen=True)
class _Result:
    category: str
    test: str
    status: str
    description: str


def evaluate_diag(output: Output) -> tuple[Verdict, str]:
    """Returns the verdict of a diagnostic run, and a line that explains it."""
    document = _document(output.out)
    if document is None:
        return Verdict.UNKNOWN, f"gave no report: {output.complaint}"
    root = next(document[name] for name in _ROOTS if name in document)
    try:
        results, error = list(_results(root, _serials(document))), root.get("runtime_error")
    except (AttributeError, KeyError, TypeError):
        return Verdict.UNKNOWN, "gave a report in an unknown layout"
    if failed := _listed(results, "fail"):
        return Verdict.FAILED, f"failed {failed}"
    if error:
        return Verdict.UNKNOWN, f"could not run: {one_line(error)}"
    if unknown := [result for result in results if result.status not in _STATUSES]:
        return Verdict.UNKNOWN, f"gave the unknown status {one_line(unknown[0].status)!r} for {unknown[0].test}"
    if output.status:
        return Verdict.UNKNOWN, f"ended with status {output.status}, and names no failed test"
    passed = {result.test for result in results if result.status == "pass"}
    on_gpus = {result.test for result in results if result.category != _SOFTWARE}
    if not passed or (on_gpus and not on_gpus & passed):
        return Verdict.UNKNOWN, "skipped every test of the GPUs" if passed else "ran no test"
    notes = [f"passed {len(passed)} {'test' if len(passed) == 1 else 'tests'}"]
    if warned := _listed(results, "warn"):
        notes.append(f"warned of {warned}")
    if skipped := _listed(results, "skip", "not run"):
        notes.append(f"skipped {skipped}")
    return Verdict.PASSED, ", ".join(notes)


def _document(text: str) -> dict[str, Any] | None:
    """Returns the JSON report in the output, which may have notices before and after it."""
    for start in re.finditer(r"^\s*(?=\{)", text, re.MULTILINE):
        try:
            found = json.JSONDecoder().raw_decode(text, start.end())[0]
        except ValueError:
            continue
        if any(name in found for name in _ROOTS):
            return dict(found)
    return None


def _serials(document: dict[str, Any]) -> dict[str, str]:
    serials = {f"GPU {index}": serial for index, serial in (document.get("GPU Device Serials") or {}).items()}
    for group in document.get("entity_groups") or ():
        for entity in group.get("entities") or ():
            serials[f"{group.get('entity_group')} {entity.get('entity_id')}"] = entity.get("serial_num")
    return serials


def _results(root: dict[str, Any], serials: dict[str, str]) -> Iterator[_Result]:
    for category in root.get("test_categories") or ():
        for test in filter(None, category.get("tests") or ()):
            # The list is indexed by GPU, with nulls for those that took no part.
            results = list(filter(None, test.get("results") or ()))
            summary = test.get("test_summary")
            if summary and summary["status"] not in {result["status"] for result in results}:
                results.append(summary)
            name = one_line(test["name"])
            for result in results:
                description = name + _where(result, serials) + _why(result)
                yield _Result(category.get("category"), name, result["status"].lower(), one_line(description, 300))


def _where(result: dict[str, Any], serials: dict[str, str]) -> str:
    number = str(next((result[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in result), ""))
    # An error that belongs to no GPU has the id -1, which may be printed as an unsigned number.
    if not re.fullmatch(r"\d{1,4}(, ?\d{1,4})*", number):
        return ""
    entity = f"{result.get('entity_group', 'GPU')} {number}"
    return f" on {entity}" + (f", serial {serials[entity]}" if serials.get(entity) else "")


def _why(result: dict[str, Any]) -> str:
    """Returns the first warning. DCGM gives a string, a list of strings, or objects with one of two keys."""
    warnings = result.get("warnings") or []
    first = next(filter(None, warnings if isinstance(warnings, list) else [warnings]), None)
    text = first.get("warning") or first.get("warnings") if isinstance(first, dict) else first
    return f" ({one_line(text)})" if text else ""


def _listed(results: list[_Result], *statuses: str) -> str:
    chosen = [result for result in results if result.status in statuses]
    names = list(
        dict.fromkeys(result.description if result.status in ("fail", "warn") else result.test for result in chosen)
    )
    return " and ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")
