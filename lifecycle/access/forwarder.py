"""Sends commands to a zone's worker. Those that are made in the same turn of the event loop go as one batch."""

import asyncio
import threading
from concurrent.futures import Future
from typing import Any

from lifecycle.access.zones import Command, ZoneWorkers
from lifecycle.errors import TargetError


class Forwarder:
    """Collects the commands for each zone. It must be used from one event loop only."""

    def __init__(self, workers: ZoneWorkers) -> None:
        self._workers = workers
        self._batches: dict[str, tuple[dict[str, list[Command]], asyncio.Future[Any]]] = {}

    async def call(self, target: str, command: Command) -> Any:
        """Returns the command's result on the worker, or raises its TargetError."""
        zone = self._workers.zone_of[target]
        if zone not in self._batches:
            future: Future[Any] = Future()
            self._batches[zone] = {}, asyncio.wrap_future(future)
            asyncio.get_running_loop().call_soon(self._send, zone, future)
        batch, batch_results = self._batches[zone]
        queued = batch.setdefault(target, [])
        position = len(queued)
        queued.append(command)
        results = (await asyncio.shield(batch_results))[target]
        result = results if isinstance(results, TargetError) else results[position]
        if isinstance(result, TargetError):
            raise result
        return result

    def _send(self, zone: str, future: "Future[Any]") -> None:
        batch, _ = self._batches.pop(zone)

        def send() -> None:
            try:
                future.set_result(self._workers.run(batch))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=send, name=f"zone {zone}", daemon=True).start()
