"""Splits a call by zone, and merges the results."""

import logging
import os
import secrets
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from lifecycle.access.zones import ZONE_VARIABLE
from lifecycle.compile.site import CompiledSite
from lifecycle.engine.state import SiteState
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.lease import Lease
from lifecycle.host.parallel import run_in_parallel
from lifecycle.log import logged
from lifecycle.sdk.environment import ResultT, ZoneFunction
from lifecycle.site.diagnostics import suggest

if TYPE_CHECKING:
    from lifecycle.engine.zones.dispatch import Dispatcher
    from lifecycle.state.task_queue import TaskQueue

log = logging.getLogger(__name__)

_INTERRUPTED = "its worker was restarted meanwhile, and it is not known whether the request was carried out"


@dataclass(frozen=True)
class WorkerRole:
    """Tells a workspace in a worker which zone it serves, and for which command."""

    zone: str
    caller: str


class Zones:
    """Runs functions where their targets can be reached: in this process, or on the worker of a zone."""

    def __init__(
        self, compiled: CompiledSite, state: SiteState, worker: WorkerRole | None, *, is_serving: bool
    ) -> None:
        self._site, self._state, self._is_serving = compiled.site, state, is_serving
        self._caller = worker.caller if worker else secrets.token_hex(8)
        self._own_zone = worker.zone if worker else None
        self._file_digests: dict[int | None, dict[str, str]] = {}
        self._lock = threading.Lock()
        self._dispatcher: Dispatcher | None = None

    @cached_property
    def zone_of(self) -> dict[str, str]:
        """The zone of each device that this process reaches through a worker."""
        site, local_names = self._site, self._own_zone or os.environ.get(ZONE_VARIABLE, "")
        local = {name.strip() for name in local_names.split(",") if name.strip()}
        if site.zone_of and (unknown := local - site.workers.zones.keys()):
            advice = suggest(min(unknown), site.workers.zones)
            raise LifecycleError(f"{ZONE_VARIABLE}: site.yaml has no zone {min(unknown)!r}. {advice}")
        return {name: zone for name, zone in site.zone_of.items() if zone not in local}

    def call(
        self,
        env: ZoneEnvironment,
        function: ZoneFunction[ResultT],
        targets: Collection[str],
        *arguments: Any,
        lost: Callable[[str], ResultT],
        when_repeated: ZoneFunction[ResultT] | None = None,
    ) -> dict[str, ResultT]:
        """Calls `function(env, targets, *arguments)` in each zone with its targets, and returns the results by target.

        If a zone gives no reply, its targets get `lost(reason)`. After a worker's crash, its successor calls
        `when_repeated`, or else `function` again.
        """
        parts = self._split(targets)
        if parts.keys() <= {None}:
            return dict(function(env, targets, *arguments))
        local = parts.pop(None, None)
        calls: dict[str, Callable[[], Mapping[str, ResultT]]] = {
            "remote": partial(self._call_workers, env, function, parts, arguments, lost, when_repeated)
        }
        if local is None:
            return dict(calls["remote"]())
        calls["local"] = partial(function, env, local, *arguments)
        return {name: result for results in run_in_parallel(calls).values() for name, result in results.items()}

    def call_one(
        self,
        env: ZoneEnvironment,
        function: ZoneFunction[Any],
        target: str,
        *arguments: Any,
        is_repeatable: bool = True,
    ) -> Any:
        """Calls `function` in one target's zone, and returns its result. Raises the result if it is a TargetError."""
        repeat = None if is_repeatable else _refuse_repeat
        result = self.call(env, function, [target], *arguments, lost=TargetError, when_repeated=repeat)[target]
        if isinstance(result, TargetError):
            raise result
        return result

    def boot_ids(self) -> set[str]:
        """Returns the boot ids of the machines on which workers run."""
        settings = self._site.workers
        return self._queue().boot_ids(settings.deadline) if settings.zones else set()

    def _split(self, targets: Collection[str]) -> dict[Any, Any]:
        """Returns the targets by zone, with None for those that this process reaches itself."""
        names: dict[str | None, list[str]] = {}
        for target in targets if self.zone_of else ():
            names.setdefault(self.zone_of.get(target), []).append(target)
        if isinstance(targets, Mapping):
            return {zone: {name: targets[name] for name in members} for zone, members in names.items()}
        return names

    def _call_workers(
        self,
        env: ZoneEnvironment,
        function: Any,
        parts: Mapping[str, Collection[str]],
        arguments: tuple[Any, ...],
        lost: Callable[[str], ResultT],
        when_repeated: Any,
    ) -> dict[str, ResultT]:
        from lifecycle.engine.zones import worker_log
        from lifecycle.engine.zones.shard import Shard, pack, unpack

        dispatcher, fence = self._get_dispatcher(env.connections.lease), self._state.postgres.fence
        shard = partial(
            Shard,
            caller=self._caller,
            sender=self._own_zone,
            epoch=fence.epoch if fence else None,
            files=self.file_digests(env),
            options=env.options,
            despite_file_errors=env.despite_file_errors,
            is_serving=self._is_serving,
            is_scanning=env.connections.ssh.is_scanning,
            log_level=worker_log.wanted_level(),
            function=function,
            arguments=arguments,
            when_repeated=when_repeated,
        )
        shards = {zone: shard(targets=part) for zone, part in parts.items()}
        request = "; ".join(f"{zone}: {part.summary}" for zone, part in shards.items())
        with logged(log, "workers", request) as exchange:
            outcomes = dispatcher.run({zone: pack(part, env.references.redact) for zone, part in shards.items()})
            for zone, outcome in outcomes.items():
                worker_log.replay(zone, outcome.log)
            exchange.result = "; ".join(outcome.error for outcome in outcomes.values() if outcome.error) or "replied"
        results: dict[str, ResultT] = {}
        for zone, outcome in outcomes.items():
            if outcome.error is not None:
                results |= {target: lost(outcome.error) for target in parts[zone]}
                continue
            reply = unpack(outcome.reply)
            results |= reply.results
            for note in reply.notes:
                env.events.emit(note)
        return results

    def file_digests(self, env: ZoneEnvironment) -> dict[str, str]:
        """Returns the digests of the site's files, which must be the same for a command and its workers."""
        from lifecycle.engine.zones.shard import digests_of_files

        run = env.options.settings_of_run
        if run not in self._file_digests:
            self._file_digests[run] = digests_of_files(env.compiled, self._state.store.steps(run) if run else ())
        return self._file_digests[run]

    def _queue(self) -> "TaskQueue":
        from lifecycle.state.task_queue import TaskQueue

        return TaskQueue(self._state.postgres, self._state.store.vault.cipher)

    def _get_dispatcher(self, lease: Lease) -> "Dispatcher":
        from lifecycle.engine.zones.dispatch import Dispatcher
        from lifecycle.engine.zones.shard import code_version

        deadline = self._site.workers.deadline
        with self._lock:
            if self._dispatcher is None:
                self._dispatcher = Dispatcher(self._queue(), lease, deadline, code_version(), self._own_zone)
            return self._dispatcher


def _refuse_repeat(_env: ZoneEnvironment, targets: Collection[str], *_: Any) -> dict[str, Any]:
    return dict.fromkeys(targets, TargetError(_INTERRUPTED))
