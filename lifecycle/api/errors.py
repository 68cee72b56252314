"""The errors that the API adds to those of the engine."""

import os
import traceback
from collections.abc import Collection, Mapping, Sequence

from lifecycle.errors import LifecycleError, NeedsAPersonError
from lifecycle.site.diagnostics import SiteError


class RefusedError(LifecycleError):
    """The plan needs more consent, or cannot be carried out. Nothing was changed."""

    def __init__(self, reasons: Sequence[str]) -> None:
        super().__init__("nothing was changed, because:\n  " + "\n  ".join(reasons))
        self.reasons = list(reasons)


class NotConfirmedError(LifecycleError):
    """The `confirm` callback said no."""

    def __init__(self) -> None:
        super().__init__("not confirmed, so nothing was changed")


class ChangesBegunError(NeedsAPersonError):
    """A call failed after it had begun to change something, and that is not undone.

    `error` is what stopped it. `changes` has the targets by verb, such as "drain".
    """

    def __init__(self, error: BaseException, changes: Mapping[str, Collection[str]]) -> None:
        from lifecycle.names import fold

        begun = ", ".join(f"{verb} {fold(targets)}" for verb, targets in changes.items())
        super().__init__(
            None,
            f"{describe_error(error, has_changed=True)}\n"
            f"Before that, this command had begun to {begun}, and that is not undone. "
            "`lifecycle plan` and `lifecycle runs` show how things stand.",
        )
        self.error = error
        self.changes = {verb: sorted(targets) for verb, targets in changes.items()}


def describe_error(error: BaseException, subject: str = "the site's files", *, has_changed: bool = False) -> str:
    """Returns the message that a command shows for an exception. `subject` is what a SiteError is about."""
    from lifecycle.names import count_of
    from lifecycle.sdk.plugins import describe_bug, plugin_origin

    match error:
        case SiteError():
            unchanged = "" if has_changed else " Nothing was changed."
            return f"{count_of(len(error.diagnostics), 'error')} in {subject}.{unchanged}\n{error}"
        case LifecycleError():
            return str(error)
        case KeyboardInterrupt():
            return "interrupted"
        case OSError():
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            return cause + plugin_origin(error)
    if os.environ.get("LIFECYCLE_DEBUG"):
        return "".join(traceback.format_exception(error))
    return f"{describe_bug(error)}. LIFECYCLE_DEBUG=1 shows where."
