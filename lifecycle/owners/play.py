"""Has Ansible run tasks on nodes, and returns the outcome on each.

Our own tasks are batches: one task for all nodes, which reaches the runtime that is already there. Other tasks run a
module on each node, as in any playbook.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lifecycle.errors import TargetError
from lifecycle.log import logged
from lifecycle.names import fold
from lifecycle.owners.ansible import LAST_TASK, why_it_ended
from lifecycle.owners.ansible_log import (
    AnsibleEvent,
    PlaybookLog,
    TaskResult,
    ansible_errors,
    changed_names,
    failed_items,
    item_name,
    one_line,
)
from lifecycle.owners.ansible_session import Sessions
from lifecycle.owners.leftovers import await_quiet
from lifecycle.owners.tasks import PYTHON_FOR_MODULES, Batch, Task
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.owner import Outcome, Outcomes

log = logging.getLogger(__name__)

_BATCH_ACTION = "lifecycle.node.batch"
_SYSTEM_PYTHON = "/usr/bin/python3"
# If the system's Python is first on the path anyway, it is not started to ask for its version.
_IS_USABLE = (
    '[ "$(command -v python3)" = "$0" ] || '
    f'"$0" -I -S -c "import sys; sys.exit(sys.version_info < {tuple(PYTHON_FOR_MODULES)})"'
)


def run_batch(env: Environment, stage: str, batch: Batch, *, check: bool = False) -> Outcomes:
    """Runs a play that has only this task."""
    return run_play(env, stage, [batch], {host: {} for host in batch.orders}, check=check)


def run_play(
    env: Environment, stage: str, tasks: Sequence[Task], hosts: Mapping[str, Mapping[str, Any]], *, check: bool = False
) -> Outcomes:
    """Runs the tasks in order. A host that fails goes no further. `hosts` has the variables for the task files."""
    if not (tasks and hosts):
        return dict.fromkeys(hosts, Outcome())
    failed = {}
    if any(isinstance(task, Path) for task in tasks):
        pythons = _interpreters(env, hosts)
        failed = {host: Outcome(error=str(why)) for host, why in pythons.items() if isinstance(why, TargetError)}
        hosts = {
            host: {**hosts[host], "ansible_python_interpreter": pythons[host]} for host in hosts if host not in failed
        }
    return failed | (_Play(env, stage, tasks, hosts, check).run() if hosts else {})


@dataclass
class _HostRun:
    """What the play has done on one host so far."""

    changed: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    remembered: dict[str, Any] = field(default_factory=dict)
    finished: bool = False
    is_cut_off: bool = False
    """Whether we have lost sight of a task, which may still be running."""

    def record(self, event: AnsibleEvent, redact: Callable[[str], str]) -> None:
        data = event["event_data"]
        result, task = data.get("res") or {}, data.get("task", "").lower()
        if event["event"] == "runner_on_ok" and result.get("changed"):
            self.changed += changed_names(result) or [task]
        elif event["event"] in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
            self.is_cut_off |= event["event"] == "runner_on_unreachable"
            items = failed_items(result)
            for failure in items or [result]:
                where = f"{task} ({item_name(failure)})" if items else task
                self.errors.append(f"{where}: {one_line(redact(_failure_reason(failure)))}")


class _Play:
    def __init__(
        self, env: Environment, stage: str, tasks: Sequence[Task], hosts: Mapping[str, Mapping[str, Any]], check: bool
    ) -> None:
        self._env, self._stage, self._hosts, self._check = env, stage, hosts, check
        # Ansible's exit status does not show that a host was left out, and a batch names the hosts that reach it.
        self._tasks: list[Task | None] = [*tasks] if isinstance(tasks[-1], Batch) else [*tasks, None]
        self._runs = {host: _HostRun() for host in hosts}
        self._failed: set[str] = set()
        """The hosts on which a batch has failed. To Ansible, a task that runs once fails on all hosts or on none."""
        self._log = PlaybookLog(stage, env.references.redact, names_items=True)
        self._ansible_errors: list[str] = []

    def run(self) -> Outcomes:
        play = {
            "name": f"Converge {self._stage}",
            "hosts": "all",
            "connection": "lifecycle.node.relay",
            "gather_facts": False,
            "tasks": list(self._ansible_tasks()),
        }
        request = f"playbook {self._stage}" + (" in check mode" if self._check else "")
        with (
            logged(log, fold(self._hosts), request) as exchange,
            Sessions.of(self._env).borrowed(self._env, check=self._check) as session,
        ):
            has_ended_well = session.run([play], self._hosts, self._follow, self._run_batch)
            cause = "" if has_ended_well else why_it_ended(self._ansible_errors, session.status, self._log.redact)
            exchange.result = cause or "done"
        # What is read next must be what the change has left, or its later writes would pass for somebody's edits.
        cut_off = (host for host, run in self._runs.items() if run.is_cut_off or not (run.finished or run.errors))
        await_quiet(self._env, self._stage, dict.fromkeys(cut_off, 0))
        unfinished = f"Ansible ended before it was done with this node. {cause}".strip()
        return {
            host: Outcome(tuple(run.changed), "; ".join(run.errors) or (None if run.finished else unfinished))
            for host, run in self._runs.items()
        }

    def _ansible_tasks(self) -> Iterator[dict[str, Any]]:
        for number, task in enumerate(self._tasks):
            if not isinstance(task, Path):
                title = task.writer.title if task else LAST_TASK
                # Each node has its own time limit.
                once = {"run_once": True, "register": "lifecycle_last_batch", "timeout": 0}
                yield {"name": title, _BATCH_ACTION: {"number": number}, **once}
                continue
            if number and isinstance(self._tasks[number - 1], Batch):
                has_failed = "inventory_hostname in lifecycle_last_batch.failed_hosts"
                yield {"ansible.builtin.meta": "end_host", "when": has_failed}
            yield {"ansible.builtin.import_tasks": str(task)}

    def _run_batch(self, question: dict[str, Any]) -> TaskResult:
        """Returns the result of a batch's task, on the hosts that Ansible names."""
        number = question["batch"]
        batch, hosts = self._tasks[number], [host for host in question["hosts"] if host not in self._failed]
        results = self._write(batch, hosts) if isinstance(batch, Batch) else {}
        self._failed.update(host for host, result in results.items() if result.get("failed"))
        return {
            "changed": any(result.get("changed") for result in results.values()),
            "hosts": results,
            "failed_hosts": sorted(self._failed),
            "finished_hosts": hosts if number == len(self._tasks) - 1 else [],
        }

    def _write(self, batch: Batch, hosts: Collection[str]) -> dict[str, TaskResult]:
        writer, transport, events = batch.writer, self._env.connections.ssh, self._env.events
        program, slots = batch.program, asyncio.Semaphore(writer.at_once)
        due = [host for host in hosts if host in batch.orders]
        for host in due:
            events.working(self._stage, host, writer.title.lower())

        async def write(host: str) -> dict[str, Any]:
            request = batch.request(host, self._runs[host].remembered, check=self._check)
            async with slots:
                began = time.monotonic()
                reply: dict[str, Any] = await transport.answer_of(host, program, request, writer.timeout)
                return reply | {"seconds": time.monotonic() - began}

        results = {}
        for host, reply in transport.each(due, write, is_long=True).items():
            if isinstance(reply, TargetError):
                self._runs[host].is_cut_off = True
                reply = {"error": str(reply), "notes": [], "remembered": {}, "seconds": 0}
            for note in reply["notes"]:
                events.note(self._stage, host, note)
            self._runs[host].remembered = reply["remembered"]
            results[host] = {"seconds": reply["seconds"]} | (
                {"failed": True, "msg": self._log.redact(reply["error"])}
                if "error" in reply
                else {"changed": bool(reply["changed"]), "changed_names": reply["changed"]}
            )
        return results

    def _follow(self, event: AnsibleEvent) -> None:
        self._ansible_errors += ansible_errors(event)
        data = event.get("event_data", {})
        is_batch = data.get("task_action") == _BATCH_ACTION
        if is_batch and event["event"] == "runner_on_ok":
            for host, result in data["res"]["hosts"].items():
                of_host = {"host": host, "task": data["task"], "res": result, "duration": result["seconds"]}
                self._record(
                    {"event": "runner_on_failed" if result.get("failed") else "runner_on_ok", "event_data": of_host}
                )
            for host in data["res"]["finished_hosts"]:
                self._runs[host].finished = True
        elif event["event"] != "runner_on_start":
            self._record(event)
        elif not is_batch:
            self._env.events.working(self._stage, data["host"], data["task"].lower())

    def _record(self, event: AnsibleEvent) -> None:
        self._log.add(event)
        if run := self._runs.get(event.get("event_data", {}).get("host")):
            run.record(event, self._log.redact)


def _failure_reason(failure: TaskResult) -> str:
    return str(failure.get("stderr") or (failure.get("stdout") if "cmd" in failure else None) or failure.get("msg"))


def _interpreters(env: Environment, hosts: Collection[str]) -> dict[str, str | TargetError]:
    """Returns the Python for each host's modules: the one that the site names, or the system's if it is new enough.

    The first on the path may be a venv's or conda's, which lacks the system's bindings, such as those of apt.
    """
    transport = env.connections.ssh
    pythons: dict[str, str | TargetError] = {host: transport.python(host) for host in hosts}
    unnamed = [host for host in hosts if not transport.endpoints.login(host).python]
    for host, done in transport.run_each(dict.fromkeys(unnamed, ("sh", "-c", _IS_USABLE, _SYSTEM_PYTHON))).items():
        if isinstance(done, TargetError):
            pythons[host] = done
        elif not done.status:
            pythons[host] = _SYSTEM_PYTHON
    return pythons
