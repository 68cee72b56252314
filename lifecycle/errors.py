"""Errors that are shown to the user as a message, never as a traceback."""


class LifecycleError(Exception):
    """An error that the user can act on. The message names the cause."""


class TargetError(LifecycleError):
    """One target could not be reached, read or changed. Other targets are not affected."""


class NeedsAPersonError(LifecycleError):
    """A run or a node is left unfinished, and an operator must decide how to go on."""

    def __init__(self, run: int | None, message: str) -> None:
        super().__init__(message)
        self.run = run


class RunInterruptedError(NeedsAPersonError):
    """A run ended early because of `cause`. If that is None, it was asked to stop and did so at a safe point."""

    def __init__(self, run: int, cause: str | None) -> None:
        how = f"was interrupted ({cause}), and changes may be half made" if cause else "has stopped at a safe point"
        super().__init__(
            run,
            f"run {run} {how}. `lifecycle runs {run}` shows how far it got, `lifecycle resume {run}` finishes it, "
            f"and `lifecycle rollback {run}` undoes it.",
        )
