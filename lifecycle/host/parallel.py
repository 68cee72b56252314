"""Runs calls that mostly wait for devices at the same time."""

import ast
import contextvars
import functools
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")


def _one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    lock = threading.RLock()

    @functools.wraps(function)
    def locked(*arguments: Any, **keywords: Any) -> Any:
        with lock:
            return function(*arguments, **keywords)

    return locked


# In these versions, such as Debian 12's, `ast.parse` can fail with a SystemError if two threads call it at once.
# pydantic and the `traceback` module call it too, so a lock around our own calls would not be enough.
if sys.version_info < (3, 11, 8):
    ast.parse = _one_at_a_time(ast.parse)


def run_in_parallel(calls: Mapping[str, Callable[[], ResultT]]) -> dict[str, ResultT]:
    """Runs each call in its own thread, and returns their results by name.

    Once all have ended, it raises the first call's error, if any. Unlike with an executor, Ctrl-C does not wait.
    """
    futures: dict[str, Future[ResultT]] = {name: Future() for name in calls}

    def call(name: str) -> None:
        try:
            futures[name].set_result(calls[name]())
        except BaseException as error:
            futures[name].set_exception(error)

    # In the caller's context, so that the calls can borrow its slot of the connection limit.
    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=(call, name), name=name, daemon=True)
        for name in calls
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return {name: future.result() for name, future in futures.items()}


def map_in_parallel(call: Callable[[ItemT], ResultT], items: Iterable[ItemT], at_once: int) -> list[ResultT]:
    """Returns the result of `call` for each item, in their order, and makes at most `at_once` calls at a time.

    After an error or Ctrl-C, no further call begins.
    """
    waiting = deque(enumerate(items))
    results: dict[int, ResultT] = {}

    def work() -> None:
        try:
            while True:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                results[index] = call(item)
        finally:
            waiting.clear()

    try:
        run_in_parallel({f"parallel-{number}": work for number in range(min(at_once, len(waiting)))})
    finally:
        waiting.clear()
    return [results[index] for index in sorted(results)]
