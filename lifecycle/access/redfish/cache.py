"""Keeps answers with their ETags, so that a BMC need not send again what has not changed."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from lifecycle.access.redfish.channel import Answer
from lifecycle.units import MIB

ValueT = TypeVar("ValueT")
MAX_BYTES = 32 * MIB
# An ETag need not change with every property, so no answer is kept for ever.
MAX_SECONDS = 1800
_BYTES_PER_ENTRY = 600


class Cache:
    """A cache of answers for all BMCs, which takes nothing more when it is full.

    Scans read resources in the same order each time, so evicting the oldest would leave no hit at all.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[float, Answer]] = {}
        self._size = 0
        self._loaded: dict[Hashable, tuple[threading.Lock, list[Any]]] = {}

    def get(self, key: Hashable) -> Answer | None:
        with self._lock:
            while self._entries:
                oldest = next(iter(self._entries))
                if time.monotonic() - self._entries[oldest][0] < MAX_SECONDS:
                    break
                self._drop(oldest)
            return self._entries[key][1] if key in self._entries else None

    def put(self, key: Hashable, answer: Answer) -> None:
        with self._lock:
            self._drop(key)
            size = len(answer.body) + _BYTES_PER_ENTRY
            if answer.ok and (etag := answer.headers.get("ETag")) and self._size + size <= MAX_BYTES:
                self._entries[key] = (time.monotonic(), Answer(answer.status, {"ETag": etag}, answer.body))
                self._size += size

    def load_once(self, key: Hashable, load: Callable[[], ValueT]) -> ValueT:
        """Returns the result of `load`, which only the first caller for each key runs."""
        with self._lock:
            loading, loaded = self._loaded.setdefault(key, (threading.Lock(), []))
        with loading:
            if not loaded:
                loaded.append(load())
            return cast(ValueT, loaded[0])

    def forget_loaded(self) -> None:
        """Forgets the results of `load_once`, which have no ETag to check them by."""
        with self._lock:
            self._loaded = {}

    def _drop(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self._size -= len(entry[1].body) + _BYTES_PER_ENTRY
