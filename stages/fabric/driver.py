"""The interface to a switch's operating system. A package adds one by subclassing `Platform` and `Driver`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document
from lifecycle.sdk.machines import Machine
from lifecycle.sdk.observation import Observation
from lifecycle.sdk.snapshot import Snapshot
from lifecycle.stages.fabric.intent import SwitchIntent

if TYPE_CHECKING:
    from nornir.core.task import Task


class Neighbour(NamedTuple):
    """The device and port at the far end of a cable, as LLDP names them."""

    device: str
    port: str
    age_seconds: float | None = None
    """The time since LLDP first heard this neighbour."""


@dataclass(frozen=True)
class PortState:
    """The state of one port. A value that the switch does not report is None."""

    is_up: bool
    speed_gbps: float | None = None
    mtu: int | None = None
    errors: int | None = None
    """The errors in both directions, since the counters were cleared."""
    pauses: int | None = None
    """The PFC frames in both directions, since the counters were cleared."""


class Driver(ABC):
    """Reads and changes one switch.

    It lives for one Nornir task, and keeps nothing between tasks. Methods raise TargetError, whose message is shown and
    logged, and so must hold no secret.
    """

    name: str
    longest_timer: ClassVar[float] = math.inf
    """The longest revert timer that the switch takes, in seconds. The plan refuses a change that needs more."""
    can_prolong: ClassVar[bool] = False
    """Whether the driver has `prolong`.

    If not, the timer must cover the site's gates from the start, so a lock-out lasts that much longer.
    """

    @abstractmethod
    def observe(self, wanted: Document, *, saved_too: bool) -> Observation:
        """Returns the running state of the resources in `wanted`.

        With `saved_too`, a resource that a reboot would lose differs in the field `saved`.
        """

    def machine(self) -> Machine | None:
        """Returns what tells the switch from its clones, if the `incarnation` does not. Called after `observe`."""
        return None

    def list_config(self, ours: Document) -> list[tuple[str, str]] | None:
        """Returns each line of the running config with those above it: once without its secrets, and once whole.

        Loading `ours`, the timer, a diversion and the passing of time must make no difference to the answer. With
        None, a change outside the plan is not noticed. A driver that has this needs `end_timer` too.
        """
        return None

    def commands(self, document: Document) -> list[str]:
        """Returns the commands that `load` would send for it, without their secrets."""
        raise TargetError("its platform does not support printing commands")

    @abstractmethod
    def snapshot(self, wanted: Document) -> Snapshot:
        """Returns the resources in `wanted` as they are, so that `load` can restore them.

        It lists those that this switch cannot apply as refused.
        """

    @abstractmethod
    def differing(self, document: Document) -> list[str]:
        """Returns the names of what `load` would change."""

    @abstractmethod
    def load(self, document: Document, revert_within: float | None) -> list[str]:
        """Changes the running config without saving it, and returns the names of what changed.

        First it arms a timer on the switch that reverts the change after `revert_within` seconds. With None, the timer
        is running already.
        """

    def prolong(self, revert_within: float) -> None:
        """Restarts the running timer with a new time. Raises if it has fired."""
        raise NotImplementedError

    def test_timer(self) -> None:
        """Lets the timer fire on a harmless change, and raises unless the switch reverted it."""
        raise NotImplementedError

    def timer_test_commands(self) -> list[str]:
        """Returns the commands that `test_timer` sends when it passes, except for reads."""
        raise TargetError("its platform does not support printing the commands of its timer's test")

    def end_timer(self) -> None:
        """Ends the timer and a diversion. The change stays, and is not saved."""
        raise NotImplementedError

    @abstractmethod
    def confirm(self, document: Document) -> None:
        """Ends the timer and saves. Raises if the timer has fired, or the switch has restarted."""

    def saved_config_matches(self, snapshot: Document) -> bool | None:
        """Returns whether the saved config has nothing for a restore of the snapshot to undo, or None if unknown.

        If so, a rollback writes nothing to a switch whose running config matches too.
        """
        return None

    def has_unconfirmed(self) -> bool:
        """Returns False only if `revert` is sure to change no config, so that no traffic must be moved for it."""
        return True

    @abstractmethod
    def revert(self) -> None:
        """Reverts an unconfirmed change at once, and ends a diversion. With neither, it does nothing."""

    @abstractmethod
    def divert(self, within: float) -> None:
        """Makes the switch's BGP peers prefer other paths.

        The diversion is never saved, and ends by itself after `within` seconds.
        """

    @abstractmethod
    def end_diversion(self) -> None:
        """Ends the diversion, even while a change is unconfirmed."""

    @abstractmethod
    def version(self) -> str:
        """Returns the version of the switch's operating system."""

    @abstractmethod
    def bgp_states(self) -> dict[str, str]:
        """Returns each BGP session's state, such as `Established`, by the peer's address or else by the port.

        Outside the default VRF, a peer is named like `10.0.0.1 vrf red`.
        """

    @abstractmethod
    def paths(self, addresses: Collection[str]) -> dict[str, set[str]]:
        """Returns, for each of these loopback addresses, the ports or next hops that traffic to it takes."""

    @abstractmethod
    def reaches(self, addresses: Collection[str], source: str) -> set[str]:
        """Returns the addresses that answer a ping from `source`."""

    @abstractmethod
    def neighbours(self) -> dict[str, list[Neighbour]]:
        """Returns the LLDP neighbours by port. For a while after recabling, a port has two."""

    @abstractmethod
    def ports(self) -> dict[str, PortState]:
        """Returns the state of every port, by name."""


class Platform(ABC):
    """Turns an intent into one vendor's config. It works offline, and imports no device library until `connect`."""

    is_unnumbered: ClassVar[bool] = False
    """Whether BGP between two such switches needs no addresses."""
    has_pfc: ClassVar[bool] = True
    """Whether it has priority flow control. If not, a switch gets no `Lossless`, and the site must accept that."""
    needs_timer_test: ClassVar[bool] = False
    """Whether `Driver.test_timer` has to pass, once for each version, before a switch is changed."""
    policy_names: ClassVar[Mapping[str, str]] = {}
    """The QoS objects that a site can name under `roce.names`, each with its default name."""

    @abstractmethod
    def port_name(self, number: int) -> str:
        """Returns the name of a front port. Ports are numbered from 1."""

    def canonical_port(self, name: str) -> str:
        """Returns a port's name as the switch's config spells it."""
        return name

    @abstractmethod
    def refusals(self, intent: SwitchIntent) -> list[str]:
        """Returns a reason for each part of the intent that the platform cannot apply.

        It is also called with parts of the intent left out, to find the key that causes a reason.
        """

    @abstractmethod
    def document(self, intent: SwitchIntent) -> Document:
        """Returns the resources that we manage on the switch."""

    @abstractmethod
    def render(self, intent: SwitchIntent) -> str:
        """Returns the same resources as a config file, in the switch's own syntax."""

    @abstractmethod
    def connect(self, task: "Task") -> Driver:
        """Returns the driver for the task's switch."""
