"""Helpers for Pulumi's Automation API, for the scheduling stage and for the process that runs a site's program."""

import contextlib
import itertools
import json
import logging
import re
from pathlib import Path
from typing import Any, ClassVar

from pulumi import automation

from lifecycle.log import logged

log = logging.getLogger(__name__)


class LoggedCommand(automation.PulumiCommand):
    """The `pulumi` in ROOT/bin. Each call is logged without its options and output, which may hold a site's values."""

    _versions: ClassVar[dict[bytes, Any]] = {}

    def __init__(self, root: str) -> None:
        """Checks the version of each program only once, since that takes a start of Pulumi."""
        path = Path(root, "bin/pulumi")
        if (launcher := path.read_bytes()) not in self._versions:
            super().__init__(root)
            self._versions[launcher] = self.version
        self.command, self.version = str(path), self._versions[launcher]

    def run(self, args: list[str], *arguments: Any, **keywords: Any) -> automation.CommandResult:
        words = itertools.takewhile(lambda word: not word.startswith("-"), args[:2])
        failure: automation.CommandError | None = None
        with logged(log, "localhost", f"pulumi {' '.join(words)}") as exchange:
            try:
                result = super().run(args, *arguments, **keywords)
            except automation.StackNotFoundError as error:  # Expected before a stack's first update.
                failure, exchange.result = error, "no such stack yet"
            except automation.CommandError as error:
                failure, exchange.result = error, "failed"
        if failure:
            raise failure
        return result


def skip_summaries(stack: automation.Stack) -> None:
    """Stops `up` from fetching outputs and history, which takes as long as the update. The SDK has no option for it."""
    vars(stack).update(outputs=dict, info=lambda *_: "not fetched")


def clear_lock(stack: automation.Stack) -> None:
    """Removes the lock of a killed update. Call it only if that was ours: on a shared backend a lock may be live."""
    with contextlib.suppress(automation.CommandError):  # Pulumi Cloud objects if there is nothing to cancel.
        stack.cancel()


def state_of(stack: automation.Stack) -> automation.Deployment:
    """Returns the stack's state, or raises StackNotFoundError. Unlike the SDK, it leaves the secrets encrypted."""
    workspace = stack.workspace
    variables = {**({"PULUMI_HOME": workspace.pulumi_home} if workspace.pulumi_home else {}), **workspace.env_vars}
    result = workspace.pulumi_command.run(["stack", "export", "--stack", stack.name], workspace.work_dir, variables)
    exported = json.loads(result.stdout)
    return automation.Deployment(exported.get("version"), exported.get("deployment"))


def clear_pending_operations(stack: automation.Stack) -> automation.Deployment:
    """Removes the steps that a killed update had begun from the stack, and returns the stack's state."""
    state = state_of(stack)
    if isinstance(state.deployment, dict) and state.deployment.pop("pending_operations", None):
        stack.import_stack(state)
    return state


def resources_in(state: automation.Deployment) -> list[dict[str, Any]]:
    """Returns a stack's resources, without the stack itself and its providers."""
    resources = (state.deployment or {}).get("resources") or ()
    return [resource for resource in resources if not resource["type"].startswith("pulumi:")]


def failure_cause(error: BaseException) -> str:
    """Returns the lines of Pulumi's output that say why it failed."""
    pattern = r"(?m)^\s*(?:stderr: )?(?:error: (?!update failed|preview failed)|(?=\w+Error: ))(.+)"
    causes = dict.fromkeys(re.findall(pattern, str(error)))
    return ("; ".join(causes) or " ".join(str(error).split()))[-600:]
