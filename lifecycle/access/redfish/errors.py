"""The ways in which a BMC that answers can fail."""

from lifecycle.errors import TargetError


class FailingBmcError(TargetError):
    """The BMC answers one read after another with a server error."""


class UnreadableError(TargetError):
    """The BMC answers, but not with this resource."""


class MissingError(UnreadableError):
    """The resource that a link names does not exist."""
