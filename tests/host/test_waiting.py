import asyncio
import subprocess
import sys
from types import SimpleNamespace

import pytest

from lifecycle.host import waiting
from lifecycle.host.waiting import backoff, poll, poll_async, retry, retry_async


@pytest.fixture
def pauses(monkeypatch):
    """The pauses so far, on a clock that only they advance."""
    taken = []
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: sum(taken), sleep=taken.append))
    return taken


def answering(*answers):
    left = iter(answers)

    def call():
        if isinstance(answer := next(left), BaseException):
            raise answer
        return answer

    return call


def test_poll_returns_the_first_accepted_result(pauses):
    assert poll(answering("Off", "Off", "On"), until=lambda state: state == "On", every=2) == "On"
    assert pauses == [2, 2]


def test_poll_reads_once_more_at_the_deadline_and_returns_that_result(pauses):
    assert poll(answering(1, 2, 3, 4, 5), until=lambda _: False, every=2, timeout=5) == 4
    assert pauses == [2, 2, 1]


@pytest.mark.parametrize("limits", [{"every": 1, "timeout": 0}, {"every": 1, "attempts": 1}, {"every": ()}])
def test_there_is_always_one_attempt(pauses, limits):
    assert poll(answering(0, 1), **limits) == 0
    assert pauses == []


def test_poll_raises_a_tolerated_error_only_from_its_last_attempt(pauses):
    assert poll(answering(OSError(), 0), retry_on=OSError, every=1, attempts=2) == 0
    with pytest.raises(OSError, match="last"):
        poll(answering(0, OSError("last")), retry_on=OSError, every=1, attempts=2)


def test_retry_takes_each_pause_of_a_sequence_and_raises_the_last_error(pauses):
    with pytest.raises(OSError, match="third"):
        retry(answering(OSError(), OSError(), OSError("third"), 1), on=OSError, every=(1, 5))
    assert pauses == [1, 5]


@pytest.mark.parametrize("error", [ValueError(), KeyboardInterrupt(), OSError(2, "final")])
def test_retry_raises_other_errors_at_once(pauses, error):
    with pytest.raises(type(error)):
        retry(answering(error, 1), on=OSError, when=lambda error: error.errno != 2, every=1)
    assert pauses == []


def test_backoff_grows_up_to_its_limit(pauses):
    assert retry(answering(*[OSError()] * 4, None), on=OSError, every=backoff(1, 5)) is None
    assert pauses == [1, 2, 4, 5]
    assert backoff(1, 5)(100_000) == 5


def test_an_error_from_sleep_ends_the_wait_even_if_its_type_is_retried():
    def sleep(seconds):
        raise OSError("stop")

    with pytest.raises(OSError, match="stop"):
        retry(answering(OSError(), 1), on=OSError, every=1, sleep=sleep)


def test_coroutines_are_awaited_also_behind_a_lambda():
    async def call(answers):
        return answers()

    polled, retried = answering(0, 0, 7), answering(OSError(), 8)
    assert asyncio.run(poll_async(lambda: call(polled), every=0)) == 7
    assert asyncio.run(retry_async(lambda: call(retried), on=OSError, every=0)) == 8


def test_a_cancelled_wait_ends():
    async def never():
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(retry_async(never, on=Exception, every=0), 0.01))


def test_importing_it_loads_no_library():
    code = "import sys, lifecycle.host.waiting; sys.exit(bool({'tenacity', 'asyncio'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
