"""Turns whatever stops a command into a message and the right exit code."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import typer

from lifecycle import api
from lifecycle.cli.options import Exit
from lifecycle.cli.verbose import printing_log

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal


@contextlib.contextmanager
def command(as_json: bool, subject: str = "the site's files") -> Iterator["Terminal"]:
    """Yields the command's terminal. `subject` is what a SiteError is about."""
    from lifecycle.cli.terminal import Terminal

    terminal = Terminal(as_json)
    try:
        with printing_log(terminal.errors):
            yield terminal
    except typer.Exit:
        raise
    except (Exception, KeyboardInterrupt) as caught:
        error: BaseException = caught
        # The API call may have ended well, and printing its result may have failed.
        if terminal.changes and not isinstance(error, api.NeedsAPersonError):
            error = api.ChangesBegunError(error, terminal.changes)
        message = api.describe_error(error, subject)
        terminal.note(f"error: {message}", "red")
        terminal.report({"error": terminal.redact(message), **_details(error, terminal)})
        raise typer.Exit(
            Exit.NEEDS_A_PERSON if isinstance(error, api.NeedsAPersonError) else Exit.COULD_NOT_RUN
        ) from None


def _details(error: BaseException, terminal: "Terminal") -> dict[str, Any]:
    """Returns the further keys of an error's JSON report."""
    match error:
        case api.ChangesBegunError():
            return _details(error.error, terminal) | {"changed": error.changes}
        case api.NeedsAPersonError():
            return {"run": error.run and {"id": error.run, "status": "interrupted"}}
        case api.SiteError():
            return {
                "errors": [found.to_json() | {"cause": terminal.redact(found.cause)} for found in error.diagnostics]
            }
    return {}
