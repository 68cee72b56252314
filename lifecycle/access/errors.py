"""The ways in which a connection to a device fails."""

import os

from lifecycle.errors import TargetError

COMMAND_IS_ENDING = "the command is ending"


class UntrustedError(TargetError):
    """The host answered with a key or certificate that is not trusted."""


class UnresponsiveError(TargetError):
    """A BMC or a switch's API does not answer at all: the connection is refused or reset, or time runs out."""


class ProcessLostError(TargetError):
    """A process on the device has ended before it answered, or its SSH connection has."""


class ProcessTimeoutError(TargetError):
    """A process on the device did not start or answer in time. Another try would take as long again."""


def failure_reason(error: BaseException, timeout: float) -> str:
    """Returns why a connection failed. It leaves out the address, so that equal failures fold into one line."""
    if isinstance(error, TimeoutError):
        return f"no answer within {timeout:g} s"
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__
