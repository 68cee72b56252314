"""Runs a site's own Nornir task."""

import contextlib
import runpy
import sys
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from nornir.core.inventory import Group, Groups, Host, ParentGroups
from nornir.core.plugins.connections import ConnectionPluginRegister
from nornir.core.task import MultiResult

from lifecycle.errors import TargetError
from lifecycle.own_stages.tool import Program, Ran, Tool
from lifecycle.owners.nornir import nornir_of
from lifecycle.site.diagnostics import ProblemError

# The user's code changes what the whole process shares: its path, its modules and its output.
_ONE_AT_A_TIME = threading.Lock()


class NornirTask(Tool):
    def run(self, program: Program, targets: Collection[str], *, check: bool) -> dict[str, Ran]:
        file, _, name = program["entry"].rpartition(":")
        path, data = self._env.references.path(file), program["vars"] | program["secrets"]
        groups = Groups({group: Group(group) for group in self._env.site.groups})
        with _as_a_script(path.parent):
            try:
                task = runpy.run_path(str(path))[name]
                hosts = [self._host(target, groups, data) for target in targets]
                ConnectionPluginRegister.auto_register()
            except ProblemError as error:
                return {target: Ran(failure=error.cause, is_unreached=True) for target in targets}
            except (Exception, SystemExit) as error:
                return {target: Ran(failure=f"{file}: {error!r}", is_unreached=True) for target in targets}
            nornir = nornir_of(self._env, hosts, groups, dry_run=check)
            try:
                results = nornir.run(task)
            finally:
                nornir.close_connections(on_failed=True)
        return {target: _ran(results[target]) for target in targets}

    def _host(self, name: str, groups: Groups, data: dict[str, Any]) -> Host:
        """With what other connection plugins need for a login of their own."""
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
    """Its neighbours can be imported, and are read anew each time. What it prints stays out of the report."""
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


def _ran(results: MultiResult) -> Ran:
    """A subtask's failure that the task has dealt with is none."""
    ran = Ran(list(dict.fromkeys(str(each.name) for each in results if each.changed)))
    if results[0].failed:
        last = [each for each in results if each.failed][-1]
        cause = last.exception if isinstance(last.exception, TargetError) else repr(last.exception or last.result)
        ran.failure, ran.is_unreached = f"{last.name}: {str(cause)[:600]}", isinstance(last.exception, TargetError)
    return ran
