"""Runs one task on all hosts of the play at once, in the runtime that `lifecycle` has started on each.

Use it with `run_once`: a task for each host would cost a fork for each. The hosts' arguments stay in `lifecycle`, since
they may be secret or large. The result has an entry for each host under `hosts`.
"""

from typing import Any

from ansible.plugins.action import ActionBase

from lifecycle.access.relay_client import ask


class ActionModule(ActionBase):  # type: ignore[misc]
    _requires_connection = False
    _VALID_ARGS = frozenset({"number"})

    def run(self, tmp: None = None, task_vars: Any = None) -> Any:
        super().run(tmp, task_vars)
        return ask({"batch": self._task.args["number"], "hosts": list(task_vars["ansible_play_hosts"])})
