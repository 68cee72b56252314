"""Logs the plays and tasks of a playbook, from ansible-runner's events.

An event holds a task's arguments and its whole result. Only what is named here is logged: never arguments, standard
output or a diff. For a task with `no_log`, Ansible has removed the result before we see it.
"""

import logging
import re
from collections.abc import Callable
from typing import Any

log = logging.getLogger(__name__)

AnsibleEvent = dict[str, Any]
TaskResult = dict[str, Any]

_LOGGED_CHARACTERS = 20_000
# Only single lines are taken, since the lines that follow quote the playbook, and with it a task's arguments.
_ERROR = re.compile(r"(?m)^(?:\[ERROR\]|ERROR[!:]).*\S")
_WARNING = re.compile(r"(?m)^\[WARNING\].*\S")
_ORIGIN = re.compile(r"(?m)^Origin: .*\S")


class PlaybookLog:
    """Logs one run of a playbook.

    `redact` masks secrets. It is applied before a text is shortened, after which they could not be found. The items of
    a loop are task arguments, so they are only counted, unless `names_items` says that they are names of resources.
    """

    def __init__(self, name: str, redact: Callable[[str], str], *, names_items: bool) -> None:
        self.name, self.redact = name, redact
        self._names_items = names_items

    def add(self, event: AnsibleEvent) -> None:
        data = event.get("event_data", {})
        result = data.get("res") or {}
        match event["event"]:
            case "playbook_on_play_start":
                log.info('playbook %s: starting the play "%s"', self.name, data.get("play"))
            case "runner_on_ok":
                self._log_task(logging.INFO, data, self._changes(result) if result.get("changed") else "ok")
            case "runner_on_skipped":
                self._log_task(logging.DEBUG, data, "skipped")
            case "runner_on_failed":
                self._log_failure(data, "failed (ignored)" if data.get("ignore_errors") else "failed", result)
            case "runner_on_unreachable":
                self._log_failure(data, "unreachable", result)
        printed = event.get("stdout", "")
        for level, lines in (
            (logging.WARNING, _WARNING.findall(printed)),
            (logging.ERROR, ansible_errors(event)),
            (logging.INFO, _ORIGIN.findall(printed)),
        ):
            for line in lines:
                log.log(level, "playbook %s: %s", self.name, one_line(self.redact(line)))

    def _log_task(self, level: int, data: dict[str, Any], status: str) -> None:
        seconds = data.get("duration") or 0
        log.log(level, '%s: task "%s" -> %s (%.2f s)', data.get("host"), data.get("task"), status, seconds)

    def _changes(self, result: TaskResult) -> str:
        if self._names_items and (names := changed_names(result)):
            return f"changed: {', '.join(names)}"
        if items := items_with(result, "changed"):
            return f"changed: {len(items)} of {len(result['results'])} items"
        return "changed"

    def _log_failure(self, data: dict[str, Any], status: str, result: TaskResult) -> None:
        items = failed_items(result)
        failures = items or [result]
        message = failures[0].get("msg") or ("hidden by no_log" if "censored" in failures[0] else "no message")
        if stderr := self.redact(str(failures[0].get("stderr") or "")).strip():
            message = f"{message}: {stderr.splitlines()[-1]}"
        self._log_task(logging.WARNING, data, f"{status}: {one_line(self.redact(str(message)))}")
        for failure in failures:
            item = f" on {item_name(failure)}" if items and self._names_items else ""
            parts = (
                f"{key}: {self.redact(str(failure[key])).strip()[-_LOGGED_CHARACTERS:]}"
                for key in ("rc", "msg", "stderr", "module_stderr")
                if failure.get(key)
            )
            if detail := "\n".join(parts):
                log.debug('%s: task "%s"%s:\n%s', data.get("host"), data.get("task"), item, detail)


def ansible_errors(event: AnsibleEvent) -> list[str]:
    """Returns the errors that Ansible itself printed with an event, as opposed to the failure of a task."""
    # ansible-runner adds whatever Ansible prints to the latest event, which may be about any host.
    return [] if event["event"].endswith(("_failed", "_unreachable")) else _ERROR.findall(event.get("stdout", ""))


def items_with(result: TaskResult, flag: str) -> list[TaskResult]:
    """Returns the results of a loop's items that have a flag such as `changed` or `failed`."""
    items = result.get("results")
    return [item for item in items if isinstance(item, dict) and item.get(flag)] if isinstance(items, list) else []


def failed_items(result: TaskResult) -> list[TaskResult]:
    """Returns the results of a loop's items that have failed, or for which the host was unreachable."""
    return items_with(result, "failed") + items_with(result, "unreachable")


def item_name(result: TaskResult) -> str:
    item = result.get("item")
    return str(item.get("name") if isinstance(item, dict) else item)


def changed_names(result: TaskResult) -> list[str]:
    """Returns the resources that a task of ours has changed, if it names them."""
    return result.get("changed_names") or [item_name(item) for item in items_with(result, "changed")]


def one_line(text: str) -> str:
    """Returns the start of `text` on one line. Mask its secrets first."""
    return " ".join(text.split())[:600]
