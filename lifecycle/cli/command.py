"""Turns whatever stops a command into a message and the right exit code."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import typer

from lifecycle.cli.options import Exit
from lifecycle.cli.verbose import printing_log
from lifecycle.errors import LifecycleError, NeedsAPersonError

if TYPE_CHECKING:
    from lifecycle.cli.terminal import Terminal


@contextlib.contextmanager
def command(as_json: bool, subject: str = "the site's files") -> Iterator["Terminal"]:
    from lifecycle.cli.terminal import Terminal
    from lifecycle.names import count_of, fold
    from lifecycle.site.diagnostics import SiteError

    terminal = Terminal(as_json)
    extra: dict[str, Any] = {}
    code = Exit.COULD_NOT_RUN
    try:
        with printing_log(terminal.errors):
            yield terminal
        return
    except typer.Exit:
        raise
    except SiteError as error:
        unchanged = "" if terminal.changes else " Nothing was changed."
        message = f"{count_of(len(error.diagnostics), 'error')} in {subject}.{unchanged}\n{error}"
        extra["errors"] = [each.to_json() | {"cause": terminal.redact(each.cause)} for each in error.diagnostics]
    except NeedsAPersonError as error:
        message, code = str(error), Exit.NEEDS_A_PERSON
        extra["run"] = error.run and {"id": error.run, "status": "interrupted"}
    except LifecycleError as error:
        message = str(error)
    except KeyboardInterrupt:
        message = "interrupted"
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except Exception as error:
        debugging = os.environ.get("LIFECYCLE_DEBUG")
        message = traceback.format_exc() if debugging else f"internal error: {error!r}. LIFECYCLE_DEBUG=1 shows where."
    if code is Exit.COULD_NOT_RUN and terminal.changes:
        code, extra["changed"] = Exit.NEEDS_A_PERSON, {verb: sorted(each) for verb, each in terminal.changes.items()}
        begun = ", ".join(f"{verb} {fold(targets)}" for verb, targets in terminal.changes.items())
        message += (
            f"\nBefore that, this command had begun to {begun}, and that is not undone. "
            "`lifecycle plan` and `lifecycle runs` show how things stand."
        )
    terminal.note(f"error: {message}", "red")
    terminal.report({"error": terminal.redact(message), **extra})
    raise typer.Exit(code)
