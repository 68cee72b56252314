"""Errors that are shown to the user as a message, never as a traceback."""


class LifecycleError(Exception):
    """Something the user can act on. The message names the cause."""


class TargetError(LifecycleError):
    """One target could not be reached, read or changed. Other targets are not affected."""


class RunInterruptedError(LifecycleError):
    """A run stopped half way, and a person has to decide what becomes of it."""

    def __init__(self, run: int, cause: str) -> None:
        super().__init__(
            f"run {run} was interrupted ({cause}), and changes may be half made. "
            f"`lifecycle runs {run}` lists them, and `lifecycle rollback {run}` undoes them."
        )
        self.run = run
