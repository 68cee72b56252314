"""How the transport reaches devices in another zone: through that zone's worker."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol

from lifecycle.errors import TargetError

ZONE_VARIABLE = "LIFECYCLE_ZONE"


class Command(NamedTuple):
    """A call of a method of the worker's transport. The target is its first argument, and is not in `arguments`."""

    method: Literal["execute", "answer_of", "log_in_again", "drop"]
    arguments: tuple[Any, ...]


Commands = Mapping[str, list[Command]]
"""The commands for each target."""


class ZoneWorkers(Protocol):
    """The workers of the zones that this process does not reach itself."""

    @property
    def zone_of(self) -> Mapping[str, str]:
        """The zone of each device that only a worker reaches."""

    def run(self, commands: Commands) -> Mapping[str, list[Any] | TargetError]:
        """Returns the results of each target's commands in their order, or one error for all of them."""

    def post(self, switch: str, path: str, request: Any, timeout: float) -> Any:
        """Has a worker send a request to a switch's API, and returns the answer."""


def needs_direct_access(zone: str) -> TargetError:
    """Returns the error for work that no worker can do on our behalf."""
    return TargetError(
        f"it is in the zone {zone}, and this cannot go through a worker; "
        f"run the command on a machine that reaches the zone, with {ZONE_VARIABLE}={zone}"
    )
