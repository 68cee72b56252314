"""Logs what is sent to a device or a tool, with the answer and the time that it took."""

import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

# Without a handler, Python would print our warnings in a program that has not set logging up.
logging.getLogger("lifecycle").addHandler(logging.NullHandler())


@dataclass
class Exchange:
    """The answer to one command or request. The caller fills it in, and leaves out whatever may be secret."""

    result: str = "done"
    """A few words, such as `exit 1` or `HTTP 404`. Logged at INFO, which `-v` shows."""
    detail: str = ""
    """What was sent and received, in full. Logged at DEBUG, which `-vv` shows."""
    level: int = logging.INFO
    """The level of the result. DEBUG suits a success that a higher layer logs too. An exception is always at INFO."""


@contextlib.contextmanager
def logged(log: logging.Logger, target: str, request: str) -> Iterator[Exchange]:
    """Logs the start and the end of a block that sends `request` to `target`. An exception is logged as the answer."""
    exchange, began = Exchange(), time.monotonic()
    # If the device hangs, this is the last line of the log.
    log.debug("%s: %s ...", target, request)
    try:
        yield exchange
    except BaseException as error:
        exchange.result, exchange.level = f"failed: {str(error) or type(error).__name__}", logging.INFO
        raise
    finally:
        log.log(exchange.level, "%s: %s -> %s (%.2f s)", target, request, exchange.result, time.monotonic() - began)
        if exchange.detail:
            log.debug("%s: %s", target, exchange.detail)
