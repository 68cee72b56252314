"""Gives every command `-v` and `-vv`, which print the log on standard error."""

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from rich.console import Console

_HELP = "Log what is sent to devices and tools. -vv adds the details."
_Option = Annotated[int, typer.Option("--verbose", "-v", count=True, show_default=False, metavar="", help=_HELP)]
_VERBOSITY = ContextVar("verbosity", default=0)


def add_verbose_option(app: typer.Typer) -> None:
    """Adds the option to `app`, to its commands, and to those of its groups."""
    callback = app.registered_callback.callback if app.registered_callback else None
    app.callback()(_with_option(callback or (lambda: None)))
    for command in app.registered_commands:
        assert command.callback
        command.callback = _with_option(command.callback)
    for group in app.registered_groups:
        assert group.typer_instance
        add_verbose_option(group.typer_instance)


def _with_option(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*, verbose: int, **arguments: Any) -> Any:
        _VERBOSITY.set(_VERBOSITY.get() + verbose)
        return function(**arguments)

    # Typer reads a command's options from its signature.
    signature = inspect.signature(function)
    option = inspect.Parameter("verbose", inspect.Parameter.KEYWORD_ONLY, default=0, annotation=_Option)
    call.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    call.__annotations__ = {**function.__annotations__, "verbose": _Option}
    return call


class _ConsoleHandler(logging.Handler):
    """Writes through the console that the progress display uses, so the lines appear above that."""

    def __init__(self, console: "Console") -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        from lifecycle.report.lines import write
        from lifecycle.report.log import log_line

        time = datetime.fromtimestamp(record.created, UTC)
        with contextlib.suppress(OSError):  # A full disk under a redirected log must not stop a run.
            write(self._console, [log_line(time, record.levelno, record.name, self.format(record))])


@contextlib.contextmanager
def printing_log(console: "Console") -> Iterator[None]:
    """Prints our log if the user asked for it. The logs of libraries stay out, because they may hold secrets."""
    logger, handler, verbosity = logging.getLogger("lifecycle"), _ConsoleHandler(console), _VERBOSITY.get()
    # A library may give the root logger a handler, which must not print our records.
    logger.propagate = False
    if verbosity:
        logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
        logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
