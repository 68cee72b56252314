"""Lets a signal stop a run at a safe point."""

import _thread
import contextlib
import signal
from collections.abc import Callable, Iterator

from lifecycle.host.waiting import poll

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_CHECK_SECONDS = 0.1


class StopRequested(KeyboardInterrupt):
    """Raised at a safe point, where no change is half made."""


class StopSignal:
    """Holds a request to stop until the run reaches a safe point."""

    def __init__(self) -> None:
        self.requested = False
        self._at_once = False

    def unless_interrupted(self) -> None:
        """Raises KeyboardInterrupt after a second signal. Inside a library, that can turn into another error."""
        if self._at_once:
            raise KeyboardInterrupt

    def safe_point(self) -> None:
        """Raises StopRequested if a stop was requested."""
        if self.requested:
            raise StopRequested

    def sleep(self, seconds: float) -> None:
        """Sleeps at a safe point. Raises StopRequested as soon as a stop is requested."""
        poll(lambda: self.requested, every=_CHECK_SECONDS, timeout=seconds)
        self.safe_point()

    @contextlib.contextmanager
    def on_signal(self, acknowledge: Callable[[], None]) -> Iterator[None]:
        """Handles signals in the block. The first requests a stop; Ctrl-C or SIGTERM after it stops at once."""

        def handle(number: int, _: object) -> None:
            if not self.requested:
                self.requested = True
                # Not from here: the signal may have come in the middle of a write to the same stream.
                # Nor through `threading`, which waits under a lock that the next signal would leave broken.
                _thread.start_new_thread(acknowledge, ())
            elif number != signal.SIGHUP:  # A closing terminal sends it twice.
                self._at_once = True
                raise KeyboardInterrupt

        caught = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
        earlier = {number: signal.signal(number, handle) for number in caught}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
