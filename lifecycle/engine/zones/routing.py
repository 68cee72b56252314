"""Splits a call by zone, and puts the answers together."""

import os
import secrets
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

from lifecycle.access.far import ZONE_VARIABLE, Commands
from lifecycle.engine.zones import commands as forwarded
from lifecycle.errors import LifecycleError, TargetError
from lifecycle.host.parallel import run_in_parallel
from lifecycle.site.diagnostics import suggest
from lifecycle.site.model import KubernetesAccess

if TYPE_CHECKING:
    from lifecycle.engine.workspace import Context
    from lifecycle.engine.zones.dispatch import Dispatcher
    from lifecycle.state.task_queue import TaskQueue

ResultT = TypeVar("ResultT")
Function = Callable[..., Mapping[str, ResultT]]
"""A module's own function. It takes a context, some targets or a mapping by target, and further arguments."""


class Zones:
    def __init__(self, context: "Context") -> None:
        self._context = context
        self.caller = secrets.token_hex(8)
        self.served: str | None = None
        """In a worker, its zone."""
        self._lock = threading.Lock()
        self._dispatcher: Dispatcher | None = None

    @cached_property
    def zone_of(self) -> dict[str, str]:
        """Only of the devices that this process does not reach itself."""
        site, stated = self._context.site, self.served or os.environ.get(ZONE_VARIABLE, "")
        near = {each.strip() for each in stated.split(",") if each.strip()}
        if site.zone_of and (unknown := near - site.workers.zones.keys()):
            advice = suggest(min(unknown), site.workers.zones)
            raise LifecycleError(f"{ZONE_VARIABLE}: site.yaml has no zone {min(unknown)!r}. {advice}")
        return {name: zone for name, zone in site.zone_of.items() if zone not in near}

    def each(
        self,
        function: Function[ResultT],
        asked: Collection[str],
        *arguments: Any,
        lost: Callable[[str], ResultT],
        when_repeated: Function[ResultT] | None = None,
    ) -> dict[str, ResultT]:
        """Calls `function` in each target's zone. `lost` makes a target's result from why its zone gave none."""
        parts = self._split(asked)
        if parts.keys() <= {None}:
            return dict(function(self._context, asked, *arguments))
        near = parts.pop(None, None)
        calls: dict[str, Callable[[], Mapping[str, ResultT]]] = {
            "far": partial(self._far, function, parts, arguments, lost, when_repeated)
        }
        if near is None:
            return dict(calls["far"]())
        calls["near"] = partial(function, self._context, near, *arguments)
        return {name: each for results in run_in_parallel(calls).values() for name, each in results.items()}

    def one(self, function: Function[Any], target: str, *arguments: Any, is_repeatable: bool = True) -> Any:
        """Raises a result that is a TargetError."""
        repeat = None if is_repeatable else forwarded.not_again
        result = self.each(function, [target], *arguments, lost=TargetError, when_repeated=repeat)[target]
        if isinstance(result, TargetError):
            raise result
        return result

    def run(self, commands: Commands) -> Mapping[str, Any]:
        return self.each(forwarded.run_commands, commands, lost=TargetError)

    def post(self, switch: str, path: str, request: Any, timeout: float) -> Any:
        return self.one(forwarded.post, switch, path, request, timeout, is_repeatable=False)

    def ask_kubernetes(self, access: KubernetesAccess, method: str, path: str, options: dict[str, Any]) -> Any:
        arguments = access, method, path, options
        return self.one(forwarded.ask_kubernetes, access.controller, *arguments, is_repeatable=method != "POST")

    def boot_ids(self) -> set[str]:
        """Of the machines on which workers run."""
        settings = self._context.site.workers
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
        function: Any,
        parts: Mapping[str, Collection[str]],
        arguments: tuple[Any, ...],
        lost: Callable[[str], ResultT],
        when_repeated: Any,
    ) -> dict[str, ResultT]:
        from lifecycle.engine.zones.shard import Shard, Standing, pack, unpack

        context, dispatcher = self._context, self._connected()
        fence, is_scanning = context.postgres.fence, context.transport.is_scanning
        standing = Standing(**{each.name: getattr(context, each.name) for each in fields(Standing)})
        common = self.caller, self.served, fence.epoch if fence else None, self.files, standing, is_scanning
        questions = {
            zone: pack(Shard(*common, function, part, arguments, when_repeated), context.references.redact)
            for zone, part in parts.items()
        }
        results: dict[str, ResultT] = {}
        for zone, answer in dispatcher.ask(questions).items():
            if isinstance(answer, str):
                results |= {target: lost(answer) for target in parts[zone]}
                continue
            reply = unpack(answer)
            results |= reply.results
            for note in reply.notes:
                context.events.emit(note)
        return results

    @cached_property
    def files(self) -> dict[str, str]:
        from lifecycle.engine.zones.shard import digests_of_files

        return digests_of_files(self._context)

    def _parcels(self) -> "TaskQueue":
        from lifecycle.state.task_queue import TaskQueue

        return TaskQueue(self._context.postgres, self._context.store.vault.cipher)

    def _connected(self) -> "Dispatcher":
        from lifecycle.engine.zones.dispatch import Dispatcher
        from lifecycle.engine.zones.shard import release

        lease, deadline = self._context.lease, self._context.site.workers.deadline
        with self._lock:
            if self._dispatcher is None:
                self._dispatcher = Dispatcher(self._parcels(), lease, deadline, release(), self.served)
            return self._dispatcher
