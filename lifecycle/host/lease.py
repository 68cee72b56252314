"""The permission of this process to act on devices. With a shared state, it lasts while the lock is confirmed."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from lifecycle.errors import LifecycleError
from lifecycle.host.waiting import poll, poll_async

ResultT = TypeVar("ResultT")
_POLL_SECONDS = 0.05
# This clock keeps running while a laptop is suspended.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    """Returns the seconds on the clock that leases use."""
    return time.clock_gettime(_CLOCK)


class Lease:
    """A permission that expires at `valid_until`.

    Whoever sets `valid_until` must later extend or revoke the lease, because its users wait while it is expired.
    """

    def __init__(self) -> None:
        self.valid_until = math.inf
        self._refusal: Callable[[], LifecycleError] | None = None

    @property
    def is_revoked(self) -> bool:
        return self._refusal is not None

    def revoke(self, refusal: Callable[[], LifecycleError]) -> None:
        """Ends the lease for good. `refusal` creates the error that its users get."""
        self._refusal = self._refusal or refusal

    def is_valid(self) -> bool:
        """Returns whether the lease has not expired. Raises the refusal if it is revoked."""
        if self._refusal:
            raise self._refusal()
        return now() < self.valid_until

    def wait(self) -> None:
        """Waits until the lease is valid. Raises the refusal if it is revoked."""
        if not self.is_valid():  # It is asked before every write, and is nearly always valid.
            poll(self.is_valid, every=_POLL_SECONDS)

    async def granted(self) -> None:
        """The same as `wait`, for a coroutine."""
        if not self.is_valid():
            await _wait_for(self.is_valid)

    async def unless_revoked(self, work: Awaitable[ResultT]) -> ResultT:
        """Returns the result of `work`. If the lease is revoked first, cancels the work and raises the refusal."""
        import asyncio

        working, watching = asyncio.ensure_future(work), asyncio.ensure_future(self.revoked())
        try:
            await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                self.is_valid()
            return working.result()
        finally:
            working.cancel()
            watching.cancel()

    async def revoked(self) -> None:
        """Waits until the lease is revoked."""
        await _wait_for(lambda: self.is_revoked)


async def _wait_for(condition: Callable[[], bool]) -> None:
    async def read() -> bool:
        return condition()

    await poll_async(read, every=_POLL_SECONDS)
