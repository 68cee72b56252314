"""How many devices are talked to at once, so that neither open files run out nor silent devices hold up the rest."""

import asyncio
import resource
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from lifecycle.errors import TargetError

ResultT = TypeVar("ResultT")
_BUSY_AT_ONCE = 64
_FILES_FOR_ALL_ELSE = 128
_MOST_FILES = 16_384


@dataclass(frozen=True)
class Allowance:
    """The process's open files, shared out."""

    kept: int
    """Connections that stay open until the end."""
    lingering: int
    """Further ones that stay for a moment, because the next stage will want them."""
    in_use: int

    @classmethod
    def of(cls, most_kept: int, *, proxied: bool, tunnelled: bool) -> "Allowance":
        """A ProxyCommand takes two files for each connection, and so does a BMC behind a jump host."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = _MOST_FILES if limit == resource.RLIM_INFINITY else min(limit, _MOST_FILES)
        files, each = max(32, limit - _FILES_FOR_ALL_ELSE), 2 if proxied else 1
        kept, lingering = min(most_kept, files // 3 // each), min(128, files // 8 // each)
        return cls(kept, lingering, (files - each * (kept + lingering)) // (2 if proxied or tunnelled else 1))


class Crowd:
    """Used from one event loop only."""

    def __init__(self, most: int, timeout: float) -> None:
        self._room = asyncio.Semaphore(most)
        self._least_patience = timeout / 10

    async def each(
        self, targets: Collection[str], work: Callable[[str], Awaitable[ResultT]]
    ) -> list[ResultT | TargetError]:
        """A target that takes much longer than the others gives up its turn, and is waited for on the side."""
        loop, turns = asyncio.get_running_loop(), asyncio.Semaphore(_BUSY_AT_ONCE)
        usual = 0.0

        async def one(target: str) -> ResultT | TargetError:
            nonlocal usual
            began, turn = loop.time(), loop.create_future()
            turn.add_done_callback(lambda _: turns.release())
            timer = loop.call_later(max(self._least_patience, 2 * usual), turn.cancel)
            try:
                result = await work(target)
            except TargetError as error:
                return error.with_traceback(None)
            finally:
                timer.cancel()
                turn.cancel()
                self._room.release()
            usual += (loop.time() - began - usual) / 8
            return result

        tasks: list[asyncio.Task[ResultT | TargetError]] = []
        try:
            for target in targets:
                await turns.acquire()
                await self._room.acquire()
                tasks.append(asyncio.create_task(one(target)))
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
