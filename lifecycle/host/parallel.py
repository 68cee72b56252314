"""Runs calls that mostly wait for devices at the same time."""

import contextvars
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TypeVar

ResultT = TypeVar("ResultT")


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
