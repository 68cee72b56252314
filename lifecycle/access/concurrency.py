"""Limits how many devices are worked on at once, so that open files do not run out and dead devices delay no others."""

import asyncio
import contextlib
import resource
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from lifecycle.access.keeping import Keeping
from lifecycle.errors import TargetError

ResultT = TypeVar("ResultT")
_BUSY_AT_ONCE = 64
_LEAST_IN_USE = 160
_RESERVED_FILES = 128
_MAX_FILES = 16_384


@dataclass(frozen=True)
class FileBudget:
    """How many connections of each sort fit into the process's limit on open files."""

    kept: int
    """Connections that stay open until the end."""
    recent: int
    """Further idle connections that stay open for a moment, because the next stage will need them."""
    in_use: int
    """Connections that are being worked on."""

    @classmethod
    def of(cls, keeping: Keeping, *, proxied: bool, tunnelled: bool) -> "FileBudget":
        """Divides the limit. A connection takes two files with a ProxyCommand, or to a BMC behind a jump host."""
        files, per_connection = max(32, _raised_file_limit() - _RESERVED_FILES), 2 if proxied else 1
        recent = min(128, files // 8 // per_connection)
        spare = files - per_connection * recent - _LEAST_IN_USE * (2 if proxied or tunnelled else 1)
        kept = min(keeping.most, max(files // 3, spare if keeping.comes_first else 0) // per_connection)
        in_use = (files - per_connection * (kept + recent)) // (2 if proxied or tunnelled else 1)
        return cls(kept, recent, in_use)


def _raised_file_limit() -> int:
    """Raises the soft limit on open files as far as we can use it and the hard limit allows, and returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    now, most = (_MAX_FILES if limit == resource.RLIM_INFINITY else min(limit, _MAX_FILES) for limit in (soft, hard))
    if now < most:
        with contextlib.suppress(ValueError, OSError):  # macOS allows less than its hard limit says.
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
            return most
    return now


class ConcurrencyLimit:
    """Gives one slot to each target that is being worked on. It must be used from one event loop only.

    Work that has a slot may call `each` again. It then lends its slot to the inner work, which therefore never depends
    on a free one, and should have no connection open meanwhile. The lender is found through the context, so a thread in
    between has to be given a copy of that.
    """

    def __init__(self, slots: int, timeout: float) -> None:
        self._slots = asyncio.Semaphore(slots)
        self._lent: ContextVar[asyncio.Semaphore] = ContextVar("the caller's slot")
        self._min_seconds_until_slow = timeout / 10

    async def each(
        self, targets: Collection[str], work: Callable[[str], Awaitable[ResultT]]
    ) -> list[ResultT | TargetError]:
        """Does `work` for all targets, and returns their results or errors in order.

        A target that takes much longer than the others keeps its slot, but stops counting as one of the few that are
        busy at once, so that the next can start.
        """
        loop, busy = asyncio.get_running_loop(), asyncio.Semaphore(_BUSY_AT_ONCE)
        lent = self._lent.get(None)
        average_seconds = 0.0

        async def work_on(target: str) -> ResultT | TargetError:
            nonlocal average_seconds
            self._lent.set(asyncio.Semaphore())
            began, busy_period = loop.time(), loop.create_future()
            busy_period.add_done_callback(lambda _: busy.release())
            timer = loop.call_later(max(self._min_seconds_until_slow, 2 * average_seconds), busy_period.cancel)
            try:
                result = await work(target)
            except TargetError as error:
                return error.with_traceback(None)
            finally:
                timer.cancel()
                busy_period.cancel()
            average_seconds += (loop.time() - began - average_seconds) / 8
            return result

        def start(target: str, slot: asyncio.Semaphore) -> asyncio.Task[ResultT | TargetError]:
            task = asyncio.create_task(work_on(target))
            task.add_done_callback(lambda _: slot.release())  # Also if it is cancelled before it has begun.
            return task

        tasks: list[asyncio.Task[ResultT | TargetError]] = []
        try:
            for target in targets:
                await busy.acquire()
                tasks.append(start(target, await _acquire_any([lent, self._slots] if lent else [self._slots])))
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()


async def _acquire_any(semaphores: Sequence[asyncio.Semaphore]) -> asyncio.Semaphore:
    """Acquires whichever is free first, and returns it."""
    taken = next((semaphore for semaphore in semaphores if not semaphore.locked()), None)
    if taken:
        await taken.acquire()
        return taken
    tries = {semaphore: asyncio.create_task(semaphore.acquire()) for semaphore in semaphores}
    try:
        await asyncio.wait(tries.values(), return_when=asyncio.FIRST_COMPLETED)
        taken = next(semaphore for semaphore in semaphores if tries[semaphore].done())
        return taken
    finally:
        for semaphore, attempt in tries.items():
            if not attempt.cancel() and semaphore is not taken:
                semaphore.release()
