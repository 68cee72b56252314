"""The log of one command or API call: what it is, the engine's events, and how it ends."""

import contextlib
import logging
import platform
import traceback
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from lifecycle.engine.run_hooks import RunHooks
from lifecycle.engine.workspace import Workspace
from lifecycle.logs.origin import origin_of
from lifecycle.logs.router import masking
from lifecycle.logs.writer import LogWriter
from lifecycle.names import fold
from lifecycle.sdk.events import Event
from lifecycle.state.rows import RunOrigin

log = logging.getLogger(__name__)
_LEVELS = {"working": logging.DEBUG, "started": logging.DEBUG, "failed": logging.WARNING, "noted": logging.WARNING}


class CommandLog(RunHooks):
    """With `is_kept`, the whole log is stored with the run that the command starts or takes up."""

    def __init__(self, command: str, *, is_kept: bool = False, message: str | None = None) -> None:
        self._command, self._is_kept, self._message = command, is_kept, message
        self._workspace: Workspace | None = None
        self._writer: LogWriter | None = None
        self._origin = RunOrigin()

    @property
    def storage_error(self) -> str | None:
        """Why the end of the log could not be stored."""
        return self._writer.error if self._writer else None

    @contextlib.contextmanager
    def recording(self, workspace: Workspace) -> Iterator[None]:
        """Masks the site's secrets in all that the block logs, and logs the error that ends it."""
        self._workspace, redact = workspace, workspace.references.redact
        with contextlib.ExitStack() as stack:
            if self._is_kept:
                self._writer = stack.enter_context(contextlib.closing(LogWriter(redact)))
            stack.enter_context(masking(redact, self._writer.add if self._writer else None))
            if log.isEnabledFor(logging.INFO):
                log.info("%s (%s)", self._command, _versions())
            if self._is_kept:
                # Asked right after the files were read, since they may be edited while the plan waits for an answer.
                self._origin = origin_of(workspace.site.root)
            try:
                yield
            except BaseException as error:
                log.error("%s: %s", type(error).__name__, error)
                log.debug("%s", _stacks(error))
                raise

    def origin(self) -> RunOrigin:
        assert self._workspace
        return replace(self._origin, message=self._message and self._workspace.references.redact(self._message))

    def run_started(self, run: int) -> None:
        """Stores the log with `run`, from the start of the command. Also for a run that the command takes up."""
        assert self._workspace
        log.info("working on run %d", run)
        if self._writer:
            self._writer.start(partial(self._workspace.store.append_log, run))


def log_event(event: Event) -> None:
    level = _LEVELS.get(event.state, logging.INFO)
    if not log.isEnabledFor(level):
        return
    if event.state in ("working", "noted"):
        text = event.detail
    else:
        text = f"{event.activity} {event.state}" + ("" if event.state == "started" else f" ({event.seconds:.2f} s)")
    log.log(level, "%s on %s: %s", event.stage, fold(event.targets), text)


def _versions() -> str:
    from importlib.metadata import version

    return f"lifecycle {version('lifecycle')}, Python {platform.python_version()}, {platform.release()}"


def _stacks(error: BaseException) -> str:
    """Returns the traceback of an error and its causes, without their messages: a library's may quote a secret."""
    chain = [error]
    while cause := chain[-1].__cause__ or (None if chain[-1].__suppress_context__ else chain[-1].__context__):
        if cause in chain:
            break
        chain.append(cause)
    stacks = (f"{type(link).__name__} came from:\n{''.join(traceback.format_tb(link.__traceback__))}" for link in chain)
    return "".join(stacks).rstrip()
