"""What one switch must do, in no vendor's terms. A part that the site does not manage is None or empty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class End(NamedTuple):
    """One end of a cable."""

    device: str
    port: str
    ip: str | None = None
    """The address within the link's /31. None on an unnumbered link between switches."""

    @property
    def address(self) -> str:
        return f"{self.ip}/31"


class Link(NamedTuple):
    """One cable."""

    a: End
    b: End
    rail: int | None = None
    """The number of the node's rail, or None for a cable between switches."""


@dataclass(frozen=True)
class Routing:
    """eBGP with ECMP over every link to another switch. It announces the loopback and the nodes' networks."""

    asn: int
    loopback: str
    peer_asns: Mapping[str, int]
    """The AS number of each switch."""


@dataclass(frozen=True)
class Ecn:
    """The thresholds between which a queue marks packets as congested."""

    min_bytes: int
    max_bytes: int
    probability: int
    """The chance that a packet is marked at `max_bytes`, in percent."""


@dataclass(frozen=True)
class Buffers:
    """The buffer sizes of the lossless queue, which long cables need."""

    size_bytes: int
    pause_bytes: int
    resume_bytes: int


@dataclass(frozen=True)
class Lossless:
    """The QoS settings that make RoCE lossless."""

    dscp: int
    priority: int
    """The priority that PFC pauses, which is also the data's queue."""
    cnp_dscp: int
    cnp_queue: int | None
    """The strict-priority queue for congestion notifications, without PFC. None is the platform's usual one."""
    ecn: Ecn
    bandwidth: int
    """The data's share of what the strict queue leaves, in percent."""
    watchdog_ms: int | None
    buffers: Buffers | None
    mtu: int
    ports: Sequence[str]
    """The ports that get the policies and PFC. Empty if the site manages only the policies."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The names of existing policies to use, by the keys of `Platform.policy_names`."""
    stated: frozenset[str] | None = None
    """If the site manages only some values of existing policies, the keys of `roce` that it sets, like `ecn.min`.

    No other value is changed. The keys are dscp, priority, cnp_dscp, cnp_queue, ecn.min, ecn.max, ecn.probability,
    bandwidth, watchdog, buffers and mtu.
    """


class Acl(NamedTuple):
    """A filter for what nodes send.

    A destination in `permit` passes, else one in `deny` is dropped, and any other passes.
    """

    name: str
    sources: Sequence[str]
    permit: Sequence[str]
    deny: Sequence[str]
    ports: Sequence[str]


@dataclass(frozen=True)
class SwitchIntent:
    """All that the site asks of one switch."""

    name: str
    role: Literal["spine", "leaf"]
    links: Sequence[Link]
    """The planned cables, whether or not the site manages the ports. The switch's own end is `a`."""
    mtu: int | None
    """The MTU of IP packets. None if the site does not manage the ports' state, description and address."""
    routing: Routing | None = None
    lossless: Lossless | None = None
    acls: Sequence[Acl] = ()
    lines: Sequence[str] = ()
    """The site's own config lines, in the platform's syntax and with their indentation."""
    behind: tuple[str, ...] = ()
    """The nodes that lose a rail if the switch goes down."""
