"""Whether this process may act on devices. With a shared state, that lasts only while its lock is seen to be held."""

import math
import time
from collections.abc import Callable

from lifecycle.errors import LifecycleError

_NAP_SECONDS = 0.05
# This clock goes on while a laptop sleeps.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def now() -> float:
    return time.clock_gettime(_CLOCK)


class Lease:
    """Whoever sets `valid_until` must go on to extend it or to revoke the permit, since users wait in between."""

    def __init__(self) -> None:
        self.valid_until = math.inf
        self._refusal: Callable[[], LifecycleError] | None = None

    @property
    def is_revoked(self) -> bool:
        return self._refusal is not None

    def revoke(self, refusal: Callable[[], LifecycleError]) -> None:
        self._refusal = self._refusal or refusal

    def is_valid(self) -> bool:
        """Raises once it is revoked."""
        if self._refusal:
            raise self._refusal()
        return now() < self.valid_until

    def wait(self) -> None:
        while not self.is_valid():
            time.sleep(_NAP_SECONDS)

    async def granted(self) -> None:
        while not self.is_valid():
            await _nap()

    async def revoked(self) -> None:
        while not self.is_revoked:
            await _nap()


async def _nap() -> None:
    import asyncio  # Every command has a permit, and offline ones need not load this.

    await asyncio.sleep(_NAP_SECONDS)
