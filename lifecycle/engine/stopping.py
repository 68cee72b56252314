"""Lets a signal stop a run at a safe point."""

import _thread
import contextlib
import signal
import time
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_NAP_SECONDS = 0.1


class StopRequested(KeyboardInterrupt):
    """Raised at a safe point, where no change is half made."""


class Stopping:
    def __init__(self) -> None:
        self.requested = False
        self._at_once = False

    def unless_interrupted(self) -> None:
        """For handlers of any error. An interrupt that lands inside a library can come out as another error."""
        if self._at_once:
            raise KeyboardInterrupt

    def safe_point(self) -> None:
        if self.requested:
            raise StopRequested

    def sleep(self, seconds: float) -> None:
        """A wait during which it is safe to stop."""
        deadline = time.monotonic() + seconds
        self.safe_point()
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _NAP_SECONDS))
            self.safe_point()

    @contextlib.contextmanager
    def on_signal(self, acknowledge: Callable[[], None]) -> Iterator[None]:
        """The first signal asks for a stop. Ctrl-C or SIGTERM after that stops at once."""

        def handle(number: int, _: object) -> None:
            if not self.requested:
                self.requested = True
                # Not from here: the signal may have come in the middle of a write to the same stream.
                # Nor through `threading`, which waits under a lock that the next signal would leave broken.
                _thread.start_new_thread(acknowledge, ())
            elif number != signal.SIGHUP:  # A closing terminal sends it twice.
                self._at_once = True
                raise KeyboardInterrupt

        caught = [each for each in _SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
        earlier = {each: signal.signal(each, handle) for each in caught}
        try:
            yield
        finally:
            for each, handler in earlier.items():
                signal.signal(each, handler)
