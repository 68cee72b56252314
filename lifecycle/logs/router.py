"""Stands between our loggers and all handlers while a site is open, so that no handler sees a secret.

A run's log needs every record, so our logger is set to DEBUG while one is kept. The program's own handlers still get
only the levels that it asked for.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

_LOGGER = logging.getLogger("lifecycle")
_FORMATTER = logging.Formatter()


@dataclass(frozen=True, eq=False)
class _Route:
    redact: Callable[[str], str]
    keep: Callable[[logging.LogRecord, str], None] | None


_CURRENT: ContextVar[_Route | None] = ContextVar("log route", default=None)


class _Router(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._routes: tuple[_Route, ...] = ()
        self._changing = threading.Lock()
        # How the program had set our logger up.
        self._handlers: list[logging.Handler] = []
        self._level, self._propagates = logging.NOTSET, True

    def add(self, route: _Route) -> None:
        with self._changing:
            if not self._routes:
                self._level, self._propagates = _LOGGER.level, _LOGGER.propagate
                self._handlers, _LOGGER.handlers, _LOGGER.propagate = _LOGGER.handlers, [self], False
            self._routes += (route,)
            self._set_level()

    def remove(self, route: _Route) -> None:
        with self._changing:
            self._routes = tuple(other for other in self._routes if other is not route)
            self._set_level()
            if not self._routes:
                added = [handler for handler in _LOGGER.handlers if handler is not self]
                _LOGGER.handlers, _LOGGER.propagate = [*self._handlers, *added], self._propagates

    def emit(self, record: logging.LogRecord) -> None:
        try:
            text, routes, own = _FORMATTER.format(record), self._routes, _CURRENT.get()
            # A thread pool does not pass the context on, so its records may belong to any open site.
            for route in (own,) if own and own in routes else routes:
                if route.keep:
                    route.keep(record, text if route is own else _masked(text, routes, besides=route))
            if record.levelno >= self._level_asked_for(record.name):
                self._forward(record, _masked(text, routes))
            elif len(_LOGGER.handlers) > 1:  # One that was added since gets the record right after this one.
                _set_text(record, _masked(text, routes))
        except Exception as error:
            # `handleError` would print the record's arguments, which are not masked.
            where = f"{record.pathname}:{record.lineno}"
            self._forward(record, f"the log message at {where} could not be written: {type(error).__name__}")

    def _set_level(self) -> None:
        _LOGGER.setLevel(logging.DEBUG if any(route.keep for route in self._routes) else self._level)

    def _level_asked_for(self, name: str) -> int:
        logger: logging.Logger | None = logging.getLogger(name)
        while logger and logger is not _LOGGER:
            if logger.level:
                return logger.level
            logger = logger.parent
        return self._level or logging.root.level

    def _forward(self, record: logging.LogRecord, text: str) -> None:
        _set_text(record, text)
        for handler in (*self._handlers, *(logging.root.handlers if self._propagates else ())):
            if record.levelno >= handler.level:
                handler.handle(record)


def _set_text(record: logging.LogRecord, text: str) -> None:
    record.msg, record.message, record.args = text, text, None
    record.exc_info = record.exc_text = record.stack_info = None


def _masked(text: str, routes: tuple[_Route, ...], besides: _Route | None = None) -> str:
    for route in routes:
        if route is not besides:
            text = route.redact(text)
    return text


_ROUTER = _Router()


@contextlib.contextmanager
def masking(
    redact: Callable[[str], str], keep: Callable[[logging.LogRecord, str], None] | None = None
) -> Iterator[None]:
    """Passes each record through `redact` before a handler gets it.

    `keep` is called with every record down to DEBUG and its text, which it must pass through `redact` itself.
    """
    route = _Route(redact, keep)
    _ROUTER.add(route)
    _CURRENT.set(route)
    try:
        yield
    finally:
        _ROUTER.remove(route)
