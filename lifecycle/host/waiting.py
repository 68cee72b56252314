"""Waiting: `poll` until a condition holds, `retry` after an error, or `pause` for a fixed time.

`poll` and `retry` make their first attempt at once, and share these arguments:

- `every`: the pause between two attempts. It is a number of seconds, a function such as `backoff(...)`, or a sequence
  with one pause for each further attempt. The attempts end with the sequence.
- `timeout`: the seconds after which no further pause begins. No pause lasts beyond it, and an attempt is never cut
  short. With 0 there is one attempt.
- `attempts`: how many attempts there are at most, counting the first.
- `sleep`: the function that pauses. If it raises, as a run's does on a stop signal, the wait ends with that exception.
"""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

# tenacity and asyncio are imported on first use, so that commands which never wait do not load them.
if TYPE_CHECKING:
    from tenacity import RetryCallState

ResultT = TypeVar("ResultT")
Pauses = float | Sequence[float] | Callable[[int], float]
"""A function gets the number of attempts made so far, and returns the seconds until the next."""
ErrorTypes = type[Exception] | tuple[type[Exception], ...]


def pause(seconds: float) -> None:
    """Sleeps for `seconds`. Returns at once if that is zero or less."""
    if seconds > 0:
        time.sleep(seconds)


async def pause_async(seconds: float) -> None:
    """The same as `pause`, for a coroutine."""
    import asyncio

    await asyncio.sleep(seconds)


def backoff(first: float, longest: float, factor: float = 2) -> Callable[[int], float]:
    """Returns pauses for `every` that begin with `first` seconds and grow by `factor`, up to `longest`."""

    def seconds_after(attempts: int) -> float:
        try:
            return min(longest, first * float(factor) ** (attempts - 1))
        except OverflowError:
            return longest

    return seconds_after


def poll(
    read: Callable[[], ResultT],
    *,
    until: Callable[[ResultT], object] = bool,
    every: Pauses,
    timeout: float = math.inf,
    attempts: float = math.inf,
    retry_on: ErrorTypes = (),
    sleep: Callable[[float], None] = pause,
) -> ResultT:
    """Calls `read` until `until` accepts its result, and returns that result.

    When the time or the attempts run out, it returns the last result: **the caller must check it**.
    An error of a type in `retry_on` is raised only if the last attempt ends with it. Any other is raised at once.
    """
    from tenacity import Retrying

    policy = _policy(until, lambda error: isinstance(error, retry_on), every, timeout, attempts)
    return Retrying(sleep=sleep, **policy)(read)


def retry(
    call: Callable[[], ResultT],
    *,
    on: ErrorTypes,
    when: Callable[[Any], object] = lambda error: True,
    every: Pauses,
    timeout: float = math.inf,
    attempts: float = math.inf,
    sleep: Callable[[float], None] = pause,
) -> ResultT:
    """Returns the result of `call`, and calls it again after an error that has a type in `on` and that `when` accepts.

    Raises any other error at once, and the last error when the time or the attempts run out.
    """
    from tenacity import Retrying

    policy = _policy(lambda result: True, lambda error: isinstance(error, on) and when(error), every, timeout, attempts)
    return Retrying(sleep=sleep, **policy)(call)


async def poll_async(
    read: Callable[[], Awaitable[ResultT]],
    *,
    until: Callable[[ResultT], object] = bool,
    every: Pauses,
    timeout: float = math.inf,
    attempts: float = math.inf,
    retry_on: ErrorTypes = (),
    sleep: Callable[[float], Awaitable[None]] = pause_async,
) -> ResultT:
    """The same as `poll`, for a coroutine."""
    policy = _policy(until, lambda error: isinstance(error, retry_on), every, timeout, attempts)
    return await _repeat_async(read, sleep, policy)


async def retry_async(
    call: Callable[[], Awaitable[ResultT]],
    *,
    on: ErrorTypes,
    when: Callable[[Any], object] = lambda error: True,
    every: Pauses,
    timeout: float = math.inf,
    attempts: float = math.inf,
    sleep: Callable[[float], Awaitable[None]] = pause_async,
) -> ResultT:
    """The same as `retry`, for a coroutine."""
    policy = _policy(lambda result: True, lambda error: isinstance(error, on) and when(error), every, timeout, attempts)
    return await _repeat_async(call, sleep, policy)


async def _repeat_async(
    call: Callable[[], Awaitable[ResultT]], sleep: Callable[[float], Awaitable[None]], policy: dict[str, Any]
) -> ResultT:
    from tenacity import AsyncRetrying

    # tenacity awaits only an `async def`, and would take a lambda's coroutine for the result.
    async def attempt() -> ResultT:
        return await call()

    return await AsyncRetrying(sleep=sleep, **policy)(attempt)


def _policy(
    is_done: Callable[[Any], object],
    is_temporary: Callable[[BaseException], object],
    every: Pauses,
    timeout: float,
    attempts: float,
) -> dict[str, Any]:
    """Returns tenacity's arguments for one wait, which begins now."""
    deadline = time.monotonic() + timeout
    if isinstance(every, Sequence):
        attempts = min(attempts, len(every) + 1)

    def should_repeat(state: "RetryCallState") -> bool:
        assert state.outcome
        error = state.outcome.exception()
        return not is_done(state.outcome.result()) if error is None else bool(is_temporary(error))

    def next_pause(state: "RetryCallState") -> float:
        made = state.attempt_number
        if made >= attempts:  # tenacity asks for the pause before it asks whether to stop.
            return 0
        seconds = every[made - 1] if isinstance(every, Sequence) else every(made) if callable(every) else every
        return max(0, min(seconds, deadline - time.monotonic()))

    return {
        "retry": should_repeat,
        "wait": next_pause,
        "stop": lambda state: state.attempt_number >= attempts or time.monotonic() >= deadline,
        "retry_error_callback": lambda state: state.outcome.result(),
    }
