"""Errors that are shown to the user as a message, never as a traceback."""


class LifecycleError(Exception):
    """Something the user can act on. The message names the cause."""


class TargetError(LifecycleError):
    """One target could not be reached, read or changed. Other targets are not affected."""
