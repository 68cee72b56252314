"""What all of a site's methods share: each opens the site, does its work, and closes it again, as a command does.

The methods import the engine when they are called, so a program loads only the libraries that it needs.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from lifecycle.api.errors import ChangesBegunError, NotConfirmedError
from lifecycle.errors import LifecycleError, NeedsAPersonError
from lifecycle.sdk.events import Event, Events
from lifecycle.site.diagnostics import ProblemError

if TYPE_CHECKING:
    from lifecycle.engine.stopping import StopSignal
    from lifecycle.engine.workspace import Workspace
    from lifecycle.sdk.stage import Catalog
    from lifecycle.site.references import References

log = logging.getLogger(__name__)


class Observer:
    """Follows a site's calls while they work. Override the methods that you need."""

    def event(self, event: Event) -> None:
        """Called, from any thread, as the work goes on. An exception is logged and does not affect the run."""

    def notice(self, text: str) -> None:
        """Called with the `notice` of site.yaml."""

    def warning(self, text: str) -> None:
        """Called with a problem that does not stop the call."""

    def running(self, stopping: StopSignal) -> contextlib.AbstractContextManager[object]:
        """Returns a context for the part of a call that makes changes. The commands catch signals in it."""
        return contextlib.nullcontext()


@dataclass(frozen=True)
class Question:
    """What a command asks before it goes ahead, such as "Apply this plan?"."""

    text: str
    subject: object = None
    """What the question is about, such as a `Plan` or a `RunPreview`."""


Confirm = Callable[[Question], bool]
"""Returns whether to go ahead. A call that takes the writer's lock holds it meanwhile. None stands for `--yes`."""


def ask(confirm: Confirm | None, text: str, subject: object = None) -> None:
    """Raises NotConfirmedError unless the answer is yes."""
    if confirm and not confirm(Question(text, subject)):
        raise NotConfirmedError


def require_reference(option: str, value: str) -> None:
    """Raises LifecycleError for a secret that is given in place of a reference to it."""
    from lifecycle.site.fields import is_reference

    if not is_reference(value):
        raise LifecycleError(f"{option}: give env:NAME or file:PATH, since any user can read a command line")


@contextlib.contextmanager
def errors_of(option: str) -> Iterator[None]:
    """Reports an invalid value as an error in `option`."""
    try:
        yield
    except ProblemError as error:
        raise LifecycleError(f"{option}: {error.cause}. {error.suggestion}") from None


class SiteBase:
    def __init__(self, root: Path, observer: Observer, catalog: Catalog | None, caller: str | None) -> None:
        self.root = root
        """The site's folder."""
        self.changes: Mapping[str, set[str]] = {}
        """The targets that the latest call began to change, by verb."""
        self._observer, self._catalog, self._caller = observer, catalog, caller
        self._references: dict[str, References] = {}
        self._open_workspaces: list[Workspace] = []
        self._is_closed = False

    def redact(self, text: str) -> str:
        """Returns `text` with the secrets that the calls have read masked. Use it for text from a result's fields."""
        for references in list(self._references.values()):
            text = references.redact(text)
        return text

    def request_stop(self) -> None:
        """Asks the run in progress to stop at its next safe point. Any thread, or a signal handler, may call this."""
        for workspace in list(self._open_workspaces):
            workspace.stopping.requested = True

    def close(self) -> None:
        """Asks a run in progress to stop, and refuses further calls."""
        self._is_closed = True
        self.request_stop()

    @contextlib.contextmanager
    def _open(
        self, command: str, *, despite_file_errors: bool = False, keeps_log: bool = False, message: str | None = None
    ) -> Iterator[Workspace]:
        """Loads the site for one call. With `despite_file_errors`, errors outside site.yaml are only warnings."""
        from lifecycle.access.keeping import FOR_MANY_VISITS, FOR_ONE_VISIT
        from lifecycle.compile.catalog import stages_of
        from lifecycle.engine.workspace import open_workspace
        from lifecycle.logs.command_log import CommandLog, log_event

        if self._is_closed:
            raise LifecycleError("this site is closed; open it again with open_site")
        command_log = CommandLog(self._caller or f"API call {command}", is_kept=keeps_log, message=message)
        events = Events(log_event, self._pass_on)
        self.changes = events.changes
        catalog = self._catalog or stages_of(self.root, despite_errors=despite_file_errors)
        with self._reporting_changes(events), contextlib.ExitStack() as stack:
            workspace = stack.enter_context(
                open_workspace(
                    self.root,
                    catalog,
                    events,
                    despite_file_errors=despite_file_errors,
                    keeping=FOR_MANY_VISITS if keeps_log or command == "plan" else FOR_ONE_VISIT,
                    hooks=command_log,
                )
            )
            self._references[command] = workspace.references
            self._open_workspaces.append(workspace)
            stack.callback(self._open_workspaces.remove, workspace)
            stack.callback(lambda: self._warn_of_log(command_log.storage_error))
            stack.enter_context(command_log.recording(workspace))
            self._warn_of_files(workspace)
            yield workspace

    @contextlib.contextmanager
    def _reporting_changes(self, events: Events) -> Iterator[None]:
        """Turns any error that follows a change into a NeedsAPersonError, and masks the secrets in our messages."""
        try:
            try:
                yield
            except (Exception, KeyboardInterrupt) as error:
                if events.changes and not isinstance(error, NeedsAPersonError):
                    raise ChangesBegunError(error, events.changes) from error
                raise
        except LifecycleError as error:
            error.args = (self.redact(str(error)),)
            raise

    def _pass_on(self, event: Event) -> None:
        try:
            self._observer.event(replace(event, detail=self.redact(event.detail)) if event.detail else event)
        except Exception:  # A broken display must not fail a wave, and then its rollback too.
            log.exception("the event callback failed")

    def _warn(self, text: str) -> None:
        self._observer.warning(self.redact(text))

    def _warn_of_log(self, error: str | None) -> None:
        if error:
            self._warn(f"the end of the run's log could not be stored: {error}")

    def _warn_of_files(self, workspace: Workspace) -> None:
        from lifecycle.sdk.scheduler_plugin import SCHEDULERS

        site = workspace.site
        if site.notice:
            self._observer.notice(site.notice)
        for unread in site.unread_files:
            self._warn(str(unread))
        for first in sorted(map(min, site.file_errors.values())):
            self._warn(f"going on without {first.place.file}, which has errors; see `lifecycle validate`")
        if site.scheduler and site.scheduler.type not in SCHEDULERS:
            self._warn(f"going on without the scheduler {site.scheduler.type}, which no installed package provides")

    def _send_notifications(self, workspace: Workspace) -> None:
        from lifecycle.serve.delivery import deliver_all

        for channel, error in deliver_all(workspace).items():
            self._warn(f"notify {channel}: {error}; the next scan tries again")


def stage_notes(workspace: Workspace) -> list[str]:
    """Returns what the stages in use have to say about a valid site."""
    in_use = (stage.code for name, stage in workspace.catalog.items() if name in workspace.site.configs)
    return [note for code in in_use if code.notes for note in code.notes(workspace.site)]
