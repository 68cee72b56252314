"""Splits a call by zone, and puts the answers together."""

import os
import secrets
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from lifecycle.access.far import ZONE_VARIABLE
from lifecycle.compile.site import CompiledSite
from lifecycle.engine.state import SiteState
from lifecycle.engine.zones.environment import ZoneEnvironment
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.lease import Lease
from lifecycle.host.parallel import run_in_parallel
from lifecycle.sdk.environment import ResultT, ZoneFunction
from lifecycle.site.diagnostics import suggest

if TYPE_CHECKING:
    from lifecycle.engine.zones.dispatch import Dispatcher
    from lifecycle.state.task_queue import TaskQueue

_CUT_SHORT = "its worker was restarted meanwhile, and it is not known whether the request was carried out"


@dataclass(frozen=True)
class WorkerRole:
    """For a workspace in a worker: the zone that it serves, and the command for which it does."""

    zone: str
    caller: str


class Zones:
    def __init__(
        self, compiled: CompiledSite, state: SiteState, worker: WorkerRole | None, *, is_serving: bool
    ) -> None:
        self._site, self._state, self._is_serving = compiled.site, state, is_serving
        self._caller = worker.caller if worker else secrets.token_hex(8)
        self._served = worker.zone if worker else None
        self._file_digests: dict[int | None, dict[str, str]] = {}
        self._lock = threading.Lock()
        self._dispatcher: Dispatcher | None = None

    @cached_property
    def zone_of(self) -> dict[str, str]:
        """Only of the devices that this process does not reach itself."""
        site, stated = self._site, self._served or os.environ.get(ZONE_VARIABLE, "")
        near = {each.strip() for each in stated.split(",") if each.strip()}
        if site.zone_of and (unknown := near - site.workers.zones.keys()):
            advice = suggest(min(unknown), site.workers.zones)
            raise LifecycleError(f"{ZONE_VARIABLE}: site.yaml has no zone {min(unknown)!r}. {advice}")
        return {name: zone for name, zone in site.zone_of.items() if zone not in near}

    def each(
        self,
        env: ZoneEnvironment,
        function: ZoneFunction[ResultT],
        asked: Collection[str],
        *arguments: Any,
        lost: Callable[[str], ResultT],
        when_repeated: ZoneFunction[ResultT] | None = None,
    ) -> dict[str, ResultT]:
        """Calls `function` in each target's zone. `lost` makes a target's result from why its zone gave none."""
        parts = self._split(asked)
        if parts.keys() <= {None}:
            return dict(function(env, asked, *arguments))
        near = parts.pop(None, None)
        calls: dict[str, Callable[[], Mapping[str, ResultT]]] = {
            "far": partial(self._far, env, function, parts, arguments, lost, when_repeated)
        }
        if near is None:
            return dict(calls["far"]())
        calls["near"] = partial(function, env, near, *arguments)
        return {name: each for results in run_in_parallel(calls).values() for name, each in results.items()}

    def one(
        self,
        env: ZoneEnvironment,
        function: ZoneFunction[Any],
        target: str,
        *arguments: Any,
        is_repeatable: bool = True,
    ) -> Any:
        """Raises a result that is a TargetError."""
        repeat = None if is_repeatable else _not_again
        result = self.each(env, function, [target], *arguments, lost=TargetError, when_repeated=repeat)[target]
        if isinstance(result, TargetError):
            raise result
        return result

    def boot_ids(self) -> set[str]:
        """Of the machines on which workers run."""
        settings = self._site.workers
        return self._parcels().boot_ids(settings.deadline) if settings.zones else set()

    def _split(self, asked: Collection[str]) -> dict[Any, Any]:
        names: dict[str | None, list[str]] = {}
        for target in asked if self.zone_of else ():
            names.setdefault(self.zone_of.get(target), []).append(target)
        if isinstance(asked, Mapping):
            return {zone: {name: asked[name] for name in its} for zone, its in names.items()}
        return names

    def _far(
        self,
        env: ZoneEnvironment,
        function: Any,
        parts: Mapping[str, Collection[str]],
        arguments: tuple[Any, ...],
        lost: Callable[[str], ResultT],
        when_repeated: Any,
    ) -> dict[str, ResultT]:
        from lifecycle.engine.zones.shard import Shard, pack, unpack

        dispatcher, fence = self._connected(env.connections.lease), self._state.postgres.fence
        shard = partial(
            Shard,
            caller=self._caller,
            sender=self._served,
            epoch=fence.epoch if fence else None,
            files=self.file_digests(env),
            options=env.options,
            needs_only_state=env.needs_only_state,
            is_serving=self._is_serving,
            is_scanning=env.connections.ssh.is_scanning,
            function=function,
            arguments=arguments,
            when_repeated=when_repeated,
        )
        questions = {zone: pack(shard(asked=part), env.references.redact) for zone, part in parts.items()}
        results: dict[str, ResultT] = {}
        for zone, answer in dispatcher.ask(questions).items():
            if isinstance(answer, str):
                results |= {target: lost(answer) for target in parts[zone]}
                continue
            reply = unpack(answer)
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

    def _parcels(self) -> "TaskQueue":
        from lifecycle.state.task_queue import TaskQueue

        return TaskQueue(self._state.postgres, self._state.store.vault.cipher)

    def _connected(self, lease: Lease) -> "Dispatcher":
        from lifecycle.engine.zones.dispatch import Dispatcher
        from lifecycle.engine.zones.shard import release

        deadline = self._site.workers.deadline
        with self._lock:
            if self._dispatcher is None:
                self._dispatcher = Dispatcher(self._parcels(), lease, deadline, release(), self._served)
            return self._dispatcher


def _not_again(_env: ZoneEnvironment, targets: Collection[str], *_: Any) -> dict[str, Any]:
    return dict.fromkeys(targets, TargetError(_CUT_SHORT))
