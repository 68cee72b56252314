"""Runs a site's own Nornir task."""

import contextlib
import logging
import runpy
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from nornir.core.inventory import Group, Groups, Host, ParentGroups
from nornir.core.plugins.connections import ConnectionPluginRegister
from nornir.core.task import AggregatedResult, MultiResult, Result, Task

from lifecycle.errors import TargetError
from lifecycle.own_stages.tool import Program, Tool, ToolResult
from lifecycle.owners.ansible_log import one_line
from lifecycle.owners.nornir import nornir_of
from lifecycle.site.diagnostics import ProblemError

log = logging.getLogger(__name__)

# The user's code changes what the whole process shares: its path, its modules and its output.
_ONE_AT_A_TIME = threading.Lock()


class NornirTask(Tool):
    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, ToolResult]:
        file, _, name = program["entry"].rpartition(":")
        path, data = self._env.references.path(file), program["vars"] | program["secrets"]
        groups = Groups({group: Group(group) for group in self._env.site.groups})
        with _as_a_script(path.parent):
            try:
                task = runpy.run_path(str(path))[name]
                hosts = [self._host(target, groups, data) for target in targets]
                ConnectionPluginRegister.auto_register()
            except ProblemError as error:
                return {target: ToolResult(failure=error.cause, is_unreached=True) for target in targets}
            except (Exception, SystemExit) as error:
                return {target: ToolResult(failure=f"{file}: {error!r}", is_unreached=True) for target in targets}
            nornir = nornir_of(self._env, hosts, groups, dry_run=check)
            try:
                results = nornir.with_processors([_TaskLog(self._env.references.redact)]).run(task)
            finally:
                nornir.close_connections(on_failed=True)
        return {target: _result_of(results[target], self._env.references.redact) for target in targets}

    def _host(self, name: str, groups: Groups, data: dict[str, Any]) -> Host:
        """Returns a device as a Nornir host, with what other connection plugins need for their own login."""
        device, switch = self._env.site.devices[name], self._env.site.switches.get(name)
        endpoint, api = self._env.connections.ssh.endpoints.of(name), switch and switch.api
        return Host(
            name,
            endpoint.host,
            api.port if api else endpoint.port,
            api.user if api else endpoint.user,
            self._env.references.text(api.password) if api else None,
            switch.platform if switch else "linux",
            ParentGroups(groups[group] for group in dict.fromkeys(device.groups)),
            {"rack": device.rack, "role": switch.role if switch else "node"} | data,
        )


@contextlib.contextmanager
def _as_a_script(folder: Path) -> Iterator[None]:
    """Lets the block import the modules in `folder`, read again each time, and sends its prints to stderr."""
    with _ONE_AT_A_TIME, contextlib.redirect_stdout(sys.stderr):
        known = set(sys.modules)
        sys.path.insert(0, str(folder))
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            for name in sys.modules.keys() - known:
                top = name.partition(".")[0]
                if top not in known and ((folder / top).is_dir() or (folder / f"{top}.py").exists()):
                    del sys.modules[name]


class _TaskLog:
    """A Nornir processor that logs each task and subtask on each host, without its arguments, result or diff."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = redact
        self._began: dict[Task, float] = {}

    def task_started(self, task: Task) -> None:
        pass

    def task_completed(self, task: Task, result: AggregatedResult) -> None:
        pass

    def task_instance_started(self, task: Task, host: Host) -> None:
        self._began[task] = time.monotonic()
        log.debug('%s: task "%s" ...', host.name, task.name)

    def task_instance_completed(self, task: Task, host: Host, result: MultiResult) -> None:
        own, seconds = result[0], time.monotonic() - self._began.pop(task)
        if own.failed:
            level, status = logging.WARNING, f"failed: {_failure_reason(own, self._redact)}"
        else:
            level, status = logging.INFO, "changed" if own.changed else "ok"
        log.log(level, '%s: task "%s" -> %s (%.2f s)', host.name, task.name, status, seconds)

    def subtask_instance_started(self, task: Task, host: Host) -> None:
        self.task_instance_started(task, host)

    def subtask_instance_completed(self, task: Task, host: Host, result: MultiResult) -> None:
        self.task_instance_completed(task, host, result)


def _result_of(results: MultiResult, redact: Callable[[str], str]) -> ToolResult:
    """Returns the result on one host. A subtask's failure does not count if the task has handled it."""
    summary = ToolResult(list(dict.fromkeys(str(result.name) for result in results if result.changed)))
    if results[0].failed:
        last = [result for result in results if result.failed][-1]
        summary.failure = f"{last.name}: {_failure_reason(last, redact)}"
        summary.is_unreached = isinstance(last.exception, TargetError)
    return summary


def _failure_reason(result: Result, redact: Callable[[str], str]) -> str:
    # Not `repr`, whose escapes would hide a secret from `redact`.
    error = result.exception
    prefix = f"{type(error).__name__}: " if error and not isinstance(error, TargetError) else ""
    return one_line(redact(f"{prefix}{error or result.result}"))
