import asyncio

import pytest

from lifecycle.access.concurrency import Allowance, ConcurrencyLimit
from lifecycle.errors import TargetError
from tests.access.overlap import Overlap


def most_at_once(room, silent):
    """Silent targets end only when as many wait as there is room for."""
    waiting, most = set(), 0

    async def scan():
        full = asyncio.Event()

        async def work(target):
            nonlocal most
            waiting.add(target)
            most = max(most, len(waiting))
            if len(waiting) == min(room, silent):
                full.set()
            await full.wait()
            waiting.remove(target)
            raise TargetError(target)

        return await asyncio.wait_for(
            ConcurrencyLimit(room, timeout=0.01).each(list(map(str, range(silent))), work), 60
        )

    assert list(map(str, asyncio.run(scan()))) == list(map(str, range(silent)))
    return most


def test_silent_targets_are_all_waited_for_together_as_far_as_open_files_allow():
    assert most_at_once(room=500, silent=300) == 300
    assert most_at_once(room=200, silent=300) == 200


@pytest.mark.parametrize("limit", [256, 1024, 16384])
@pytest.mark.parametrize("proxied", [False, True])
def test_the_allowance_leaves_files_for_all_else(monkeypatch, limit, proxied):
    monkeypatch.setattr("resource.getrlimit", lambda _: (limit, limit))
    allowance = Allowance.of(10**6, proxied=proxied, tunnelled=False)
    assert allowance.in_use > 0
    assert (1 + proxied) * (allowance.kept + allowance.lingering + allowance.in_use) <= limit - 128
    assert 0 < 3 * Allowance.of(0, proxied=proxied, tunnelled=False).relayed <= limit - 128


@pytest.mark.parametrize("steps", range(1, 16))
def test_no_slot_is_lost_or_gained_when_work_is_cancelled(steps):
    async def scan():
        crowd, overlap = ConcurrencyLimit(3, timeout=60), Overlap(0)
        cancelled = asyncio.create_task(crowd.each("abcde", lambda _: crowd.each("xyz", lambda _: asyncio.sleep(0))))
        for _ in range(steps):
            await asyncio.sleep(0)
        cancelled.cancel()
        for _ in range(20):
            await asyncio.sleep(0)
        await asyncio.wait_for(crowd.each("abcdefgh", overlap.work), 10)
        return overlap.most

    assert asyncio.run(scan()) == 3
