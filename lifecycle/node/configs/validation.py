"""Validates configuration files, before a change and after it."""

import base64
import os
import re
from typing import Any, Dict, List

from lifecycle.node.changes import NotWrittenError
from lifecycle.node.commands import run
from lifecycle.node.configs.activation import (
    activate,
    failed_links,
    running_state,
    unloaded_profiles,
)
from lifecycle.node.configs.preview import in_preview
from lifecycle.node.configs.read import OverrideReason, ignored_files
from lifecycle.node.reading import UnreadableError, has_program

_CHECK_SECONDS = 45


def validator_errors(check: Dict[str, Any]) -> List[str]:
    """Returns the errors that a program finds, without the lines of the file that it quotes: they may be secret."""
    if not has_program(check["program"]) or (check["only_if"] and not os.path.exists(check["only_if"])):
        return []
    done = run(check["command"], _CHECK_SECONDS, merged=True)
    if done.status is None:
        return [f"it did not finish within {_CHECK_SECONDS} s"]
    if not done.status:
        return []
    output = re.sub(r"(?m)^.*\n[ \t]*[~^][~^ \t]*$", "", done.output)
    lines = [
        line.strip() for line in output.splitlines() if not re.search(check["harmless_lines"], line) and line.strip()
    ]
    return lines or [f"exit status {done.status}"]


def _verdict(check: Dict[str, Any], errors: List[str], known: List[str]) -> str:
    new = [line for line in errors if line not in known]
    return "{} rejects it: {}".format(check["program"], "; ".join(new)[:400]) if new else ""


def _changes_content(item: Dict[str, Any]) -> bool:
    try:
        with open(item["path"].encode(), "rb") as stream:
            return item["data"] is not None and stream.read() != base64.b64decode(item["data"])
    except OSError:
        return True


def preview(request: Dict[str, Any]) -> Dict[str, Any]:
    """Returns, for each check, the errors that the node has already in other files, and those that the change adds."""
    checks, files = request["checks"], request["files"]
    rewritten = [item["path"] for item in files if _changes_content(item)]

    def run_checks() -> Dict[str, Any]:
        errors, ignored = list(map(validator_errors, checks)), ignored_files(request["managed"], False)
        overridden_by = {path: why.by for path, why in ignored.items() if isinstance(why, OverrideReason)}
        return {"errors": errors, "ignored": ignored, "overridden_by": overridden_by}

    after = in_preview(files, run_checks) or {"errors": [None] * len(checks), "ignored": {}, "overridden_by": {}}
    results = []
    for check, errors in zip(checks, after["errors"]):
        before = validator_errors(check) if errors != [] and not check["is_strict"] else []
        known = [line for line in before if not any(path + ":" in line for path in rewritten)]
        results.append({"known": known, "error": _verdict(check, errors or [], known)})
    return {"checks": results, "ignored": after["ignored"], "overridden_by": after["overridden_by"]}


def _activation_errors(program: str, paths: List[str], is_rollback: bool) -> List[str]:
    """Makes a program load the files, and returns its errors. Restored files may never have worked, so have none."""
    # A netplan file cannot be traced to one link, so links that had failed before do not count.
    failed_before = failed_links(paths) if program == "netplan" else {}
    activate(program, paths, running_state(program))
    if is_rollback:
        return []
    failed = [file for index, file in failed_links(paths).items() if index not in failed_before]
    errors = [f"systemd-networkd has failed to set up the link of {file}; see its journal" for file in failed]
    return errors + [f"NetworkManager rejects {path}" for path in unloaded_profiles(paths)]


def check_and_activate(request: Dict[str, Any], check: bool) -> List[str]:
    """Validates and loads the files, after they are written and before services restart."""
    if check:
        return []
    errors = list(filter(None, (_verdict(each, validator_errors(each), each["known"]) for each in request["checks"])))
    for program, paths in [] if errors else request["activations"]:
        try:
            errors += _activation_errors(program, paths, request["is_rollback"])
        except (OSError, UnreadableError) as error:
            errors.append(f"{program}: {error}")
    if errors:
        raise NotWrittenError("; ".join(dict.fromkeys(errors)))
    return [program for program, _ in request["activations"]]
