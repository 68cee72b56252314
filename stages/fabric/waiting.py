"""Waits for routing to converge."""

from collections.abc import Callable, Collection

from lifecycle.host.waiting import backoff, poll

CONVERGENCE_SECONDS = 45.0
_PAUSES = backoff(0.2, longest=0.5, factor=1.2)


def wait_until_empty(seconds: float, find: Callable[[], Collection[str]]) -> Collection[str]:
    """Calls `find` until it finds nothing or the time is up. Returns what it found last."""
    return poll(find, until=lambda found: not found, every=_PAUSES, timeout=seconds)


def wait_for_convergence(find: Callable[[], Collection[str]], share: float = 1) -> Collection[str]:
    """Does the same as `wait_until_empty`, for a `share` of the time that routing may take to converge."""
    return wait_until_empty(CONVERGENCE_SECONDS * share, find)
