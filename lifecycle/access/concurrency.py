"""How many devices are talked to at once, so that neither open files run out nor silent devices hold up the rest."""

import asyncio
import resource
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextvars import ContextVar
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
    relayed: int
    """Those that a tool may keep open through the relay. Each takes two files here, and three in Mitogen."""

    @classmethod
    def of(cls, most_kept: int, *, proxied: bool, tunnelled: bool) -> "Allowance":
        """A ProxyCommand takes two files for each connection, and so does a BMC behind a jump host."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        limit = _MOST_FILES if limit == resource.RLIM_INFINITY else min(limit, _MOST_FILES)
        files, each = max(32, limit - _FILES_FOR_ALL_ELSE), 2 if proxied else 1
        kept, lingering = min(most_kept, files // 3 // each), min(128, files // 8 // each)
        in_use = (files - each * (kept + lingering)) // (2 if proxied or tunnelled else 1)
        return cls(kept, lingering, in_use, min(in_use // 2, files // 3))


class ConcurrencyLimit:
    """Shares out slots, one for each target that is being worked on. Used from one event loop only.

    Work that has a slot may call `each` again. It then lends its slot to the inner work, which therefore never depends
    on a free one, and should have no connection open meanwhile. The lender is found through the context, so a thread in
    between has to be given a copy of that.
    """

    def __init__(self, most: int, timeout: float) -> None:
        self._room = asyncio.Semaphore(most)
        self._lent: ContextVar[asyncio.Semaphore] = ContextVar("the caller's slot")
        self._least_patience = timeout / 10

    async def each(
        self, targets: Collection[str], work: Callable[[str], Awaitable[ResultT]]
    ) -> list[ResultT | TargetError]:
        """Does `work` for all targets. One that takes much longer than the others is waited for on the side."""
        loop, turns = asyncio.get_running_loop(), asyncio.Semaphore(_BUSY_AT_ONCE)
        lent = self._lent.get(None)
        usual = 0.0

        async def one(target: str) -> ResultT | TargetError:
            nonlocal usual
            self._lent.set(asyncio.Semaphore())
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
            usual += (loop.time() - began - usual) / 8
            return result

        def start(target: str, slot: asyncio.Semaphore) -> asyncio.Task[ResultT | TargetError]:
            task = asyncio.create_task(one(target))
            task.add_done_callback(lambda _: slot.release())  # Also if it is cancelled before it has begun.
            return task

        tasks: list[asyncio.Task[ResultT | TargetError]] = []
        try:
            for target in targets:
                await turns.acquire()
                tasks.append(start(target, await _acquire_any([lent, self._room] if lent else [self._room])))
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()


async def _acquire_any(semaphores: Sequence[asyncio.Semaphore]) -> asyncio.Semaphore:
    """Acquires whichever is free first, and returns it."""
    taken = next((each for each in semaphores if not each.locked()), None)
    if taken:
        await taken.acquire()
        return taken
    tries = {each: asyncio.create_task(each.acquire()) for each in semaphores}
    try:
        await asyncio.wait(tries.values(), return_when=asyncio.FIRST_COMPLETED)
        taken = next(each for each in semaphores if tries[each].done())
        return taken
    finally:
        for each, attempt in tries.items():
            if not attempt.cancel() and each is not taken:
                each.release()
