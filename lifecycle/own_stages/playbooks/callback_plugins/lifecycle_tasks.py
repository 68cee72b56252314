"""Records how each task ended. ansible-runner's own events do not say why a task was skipped."""

import json
import os
from typing import Any

from ansible.plugins.callback import CallbackBase

_LAST_PLAY = "End of lifecycle's run"


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "lifecycle_tasks"
    CALLBACK_NEEDS_ENABLED = False
    _is_last = False

    def _write(self, host: str, status: str, task: str = "", message: str = "") -> None:
        with open(os.environ["LIFECYCLE_TASKS"], "a") as stream:
            stream.write(json.dumps([host, status, task, message]) + "\n")

    def _ended(self, result: Any, status: str, message: str = "") -> None:
        self._write(result.host.get_name(), status, result.task.get_name(), message)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._is_last = play.get_name() == _LAST_PLAY
        for host in () if self._is_last else play.get_variable_manager().get_vars(play=play)["ansible_play_hosts_all"]:
            self._write(host, "matched")

    def v2_runner_on_ok(self, result: Any) -> None:
        if self._is_last or result.is_changed():
            self._ended(result, "finished" if self._is_last else "changed")

    def v2_runner_on_skipped(self, result: Any) -> None:
        # In a loop, each item has its own event.
        if "results" not in result.result:
            self.v2_runner_item_on_skipped(result)

    def v2_runner_item_on_skipped(self, result: Any) -> None:
        condition = result.result.get("false_condition", result.task.when if "censored" in result.result else [])
        if condition == [] or "ansible_check_mode" in str(condition):
            self._ended(result, "skipped")

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        items = [item for item in result.result.get("results", ()) if isinstance(item, dict) and item.get("failed")]
        failure = items[0] if items else result.result
        message = failure.get("stderr") or failure.get("msg") or failure.get("censored")
        self._ended(result, "ignored" if ignore_errors else "failed", str(message))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        items = [
            item for item in result.result.get("results", ()) if isinstance(item, dict) and item.get("unreachable")
        ]
        self._ended(result, "unreachable", str((items[0] if items else result.result).get("msg")))
