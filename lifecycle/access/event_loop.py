"""An event loop in a thread of its own, so that code which is not asynchronous can wait for coroutines."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from lifecycle.access.errors import COMMAND_IS_ENDING
from lifecycle.errors import TargetError

ResultT = TypeVar("ResultT")


class EventLoopThread:
    def __init__(self, name: str) -> None:
        self._is_closed = False
        self._lock = threading.Lock()
        self._loop = asyncio.new_event_loop()
        # Every failure is reported for its target; asyncio would also print those of abandoned connections.
        logging.getLogger("asyncio").setLevel(logging.CRITICAL)
        self._thread = threading.Thread(target=self._loop.run_forever, name=name, daemon=True)
        self._thread.start()

    def wait(self, work: Coroutine[Any, Any, ResultT]) -> ResultT:
        """Runs `work` on the loop and returns its result. Raises TargetError once the loop is closed."""
        # After Ctrl-C other stages' threads are still at work, and would wait for ever on a loop that has stopped.
        with self._lock:
            if self._is_closed:
                work.close()
                raise TargetError(COMMAND_IS_ENDING)
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        """Refuses further work, runs `clean_up`, cancels what is still running, and ends the thread."""

        async def shut_down() -> None:
            await clean_up()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        with self._lock:
            self._is_closed = True
        asyncio.run_coroutine_threadsafe(shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
