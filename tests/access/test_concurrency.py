import asyncio

import pytest

from lifecycle.access.concurrency import ConcurrencyLimit, FileBudget
from lifecycle.access.keeping import FOR_MANY_VISITS, Keeping
from lifecycle.errors import TargetError
from tests.access.overlap import Overlap


def most_at_once(slots, silent):
    """Silent targets end only when as many wait as there are slots."""
    waiting, most = set(), 0

    async def scan():
        full = asyncio.Event()

        async def work(target):
            nonlocal most
            waiting.add(target)
            most = max(most, len(waiting))
            if len(waiting) == min(slots, silent):
                full.set()
            await full.wait()
            waiting.remove(target)
            raise TargetError(target)

        return await asyncio.wait_for(
            ConcurrencyLimit(slots, timeout=0.01).each(list(map(str, range(silent))), work), 60
        )

    assert list(map(str, asyncio.run(scan()))) == list(map(str, range(silent)))
    return most


def test_silent_targets_are_all_waited_for_together_as_far_as_open_files_allow():
    assert most_at_once(slots=500, silent=300) == 300
    assert most_at_once(slots=200, silent=300) == 200


@pytest.mark.parametrize("limit", [256, 1024, 16384])
@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize("comes_first", [False, True])
def test_the_budget_leaves_files_for_all_else(monkeypatch, limit, proxied, comes_first):
    monkeypatch.setattr("resource.getrlimit", lambda _: (limit, limit))
    budget = FileBudget.of(Keeping(10**6, comes_first), proxied=proxied, tunnelled=False)
    assert budget.in_use > 0
    assert (1 + proxied) * (budget.kept + budget.recent + budget.in_use) <= limit - 128


def test_the_soft_limit_on_open_files_is_raised_to_the_hard_one(monkeypatch):
    raised = []
    monkeypatch.setattr("resource.getrlimit", lambda _: (1024, 4096))
    monkeypatch.setattr("resource.setrlimit", lambda _, limits: raised.append(limits))
    assert FileBudget.of(FOR_MANY_VISITS, proxied=False, tunnelled=False).kept == FOR_MANY_VISITS.most
    assert raised == [(4096, 4096)]


@pytest.mark.parametrize("steps", range(1, 16))
def test_no_slot_is_lost_or_gained_when_work_is_cancelled(steps):
    async def scan():
        limit, overlap = ConcurrencyLimit(3, timeout=60), Overlap(0)
        cancelled = asyncio.create_task(limit.each("abcde", lambda _: limit.each("xyz", lambda _: asyncio.sleep(0))))
        for _ in range(steps):
            await asyncio.sleep(0)
        cancelled.cancel()
        for _ in range(20):
            await asyncio.sleep(0)
        await asyncio.wait_for(limit.each("abcdefgh", overlap.work), 10)
        return overlap.most

    assert asyncio.run(scan()) == 3
