"""All that the stage needs of a switch's operating system. A package adds one as a `Platform` and its `Driver`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from lifecycle.errors import TargetError
from lifecycle.sdk.document import Document, Observation, Snapshot
from lifecycle.sdk.machines import Machine
from lifecycle.stages.fabric.intent import SwitchIntent

if TYPE_CHECKING:
    from nornir.core.task import Task


class Neighbour(NamedTuple):
    """As LLDP names it."""

    device: str
    port: str
    age_seconds: float | None = None
    """Since it was first heard."""


@dataclass(frozen=True)
class PortState:
    """None is what the switch does not report."""

    is_up: bool
    speed_gbps: float | None = None
    mtu: int | None = None
    errors: int | None = None
    """Received and sent, since the counters were cleared."""
    pauses: int | None = None
    """PFC frames, likewise."""


class Driver(ABC):
    """One switch, within one Nornir task. It keeps nothing between tasks. Methods raise TargetError."""

    name: str
    longest_timer: ClassVar[float] = math.inf
    """In seconds. A change that needs more is refused in the plan."""
    can_prolong: ClassVar[bool] = False
    """Without `prolong`, the timer covers the user's gates from the start, and a lock-out lasts that much longer."""

    @abstractmethod
    def observe(self, wanted: Document, *, saved_too: bool) -> Observation:
        """With `saved_too`, a resource that a reboot would lose differs in the field `saved`."""

    def machine(self) -> Machine | None:
        """Returns what tells the switch from its clones, if the `incarnation` does not. Asked after `observe`."""
        return None

    def list_config(self, ours: Document) -> list[tuple[str, str]] | None:
        """Returns each line of the running config with those above it: once without its secrets, and once whole.

        Loading `ours`, the timer, a diversion and the passing of time must make no difference to the answer. With
        None, a change outside the plan is not noticed. A driver that has this needs `end_timer` too.
        """
        return None

    def commands(self, document: Document) -> list[str]:
        """Returns the commands that `load` would send for it, without their secrets."""
        raise TargetError("its platform cannot print its commands")

    @abstractmethod
    def snapshot(self, wanted: Document) -> Snapshot:
        """Resources that `load` can put back. It refuses what this switch cannot carry out."""

    @abstractmethod
    def differing(self, document: Document) -> list[str]:
        """What `load` would change."""

    @abstractmethod
    def load(self, document: Document, revert_within: float | None) -> list[str]:
        """Changes the running state alone, and says what it changed.

        First it arms a timer on the switch that takes the change back, unless one is running (None).
        """

    def prolong(self, revert_within: float) -> None:
        """Starts the running timer again. Raises if it has fired."""
        raise NotImplementedError

    def test_timer(self) -> None:
        """Lets the timer fire on a change that does nothing, and raises unless that was taken back."""
        raise NotImplementedError

    def timer_test_commands(self) -> list[str]:
        """Returns all but the reads that `test_timer` sends when it passes."""
        raise TargetError("its platform cannot print the commands of its timer's test")

    def end_timer(self) -> None:
        """Ends the timer and a diversion. The change stays, and is not saved."""
        raise NotImplementedError

    @abstractmethod
    def confirm(self, document: Document) -> None:
        """Ends the timer and saves. Raises if the timer has fired, or the switch has restarted."""

    def has_unconfirmed(self) -> bool:
        """False only if `revert` is sure to change no config, so that no traffic has to be moved for it."""
        return True

    @abstractmethod
    def revert(self) -> None:
        """Takes back now whatever is unconfirmed, and a diversion. With neither, it does nothing."""

    @abstractmethod
    def divert(self, within: float) -> None:
        """Has its BGP peers prefer other paths. That is never saved, and ends by itself after `within` seconds."""

    @abstractmethod
    def end_diversion(self) -> None:
        """Also while a change is unconfirmed."""

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def bgp_states(self) -> dict[str, str]:
        """`Established` or another state, by the peer's address, or by the port if it has none.

        Outside the default VRF, like `10.0.0.1 vrf red`.
        """

    @abstractmethod
    def paths(self, addresses: Collection[str]) -> dict[str, set[str]]:
        """For each of these loopbacks, the ports or next hops that traffic to it takes."""

    @abstractmethod
    def reaches(self, addresses: Collection[str], source: str) -> set[str]:
        """Those that answer a ping from `source`."""

    @abstractmethod
    def neighbours(self) -> dict[str, list[Neighbour]]:
        """By port. For a while after recabling there are two."""

    @abstractmethod
    def ports(self) -> dict[str, PortState]: ...


class Platform(ABC):
    """Works offline, and imports no device library until `connect`."""

    is_unnumbered: ClassVar[bool] = False
    """Whether BGP between two such switches needs no addresses."""
    has_pfc: ClassVar[bool] = True
    """Without it, a switch gets no `Lossless`, and the site has to accept that."""
    needs_timer_test: ClassVar[bool] = False
    """Whether `Driver.test_timer` has to pass, once for each version, before a switch is changed."""
    policy_names: ClassVar[Mapping[str, str]] = {}
    """The QoS objects that a site can name, with our names for them."""

    @abstractmethod
    def port_name(self, number: int) -> str:
        """Of a front port, from 1."""

    def canonical_port(self, name: str) -> str:
        """As the switch's config spells it."""
        return name

    @abstractmethod
    def refusals(self, intent: SwitchIntent) -> list[str]:
        """What of it the platform cannot carry out, and why. It is also asked with parts left out."""

    @abstractmethod
    def document(self, intent: SwitchIntent) -> Document:
        """The resources that we own on the switch."""

    @abstractmethod
    def render(self, intent: SwitchIntent) -> str:
        """The same in the switch's own syntax."""

    @abstractmethod
    def connect(self, task: "Task") -> Driver: ...
