"""What one switch is to do, in no vendor's terms. A part that the site has not handed over is None or empty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class End(NamedTuple):
    device: str
    port: str
    ip: str | None = None
    """In a network of two addresses. None on a link between switches that needs none."""

    @property
    def address(self) -> str:
        return f"{self.ip}/31"


class Link(NamedTuple):
    a: End
    b: End
    rail: int | None = None
    """None between switches."""


@dataclass(frozen=True)
class Routing:
    """eBGP over every link to another switch, with ECMP. It announces the loopback and the nodes' networks."""

    asn: int
    loopback: str
    peer_asns: Mapping[str, int]
    """By switch."""


@dataclass(frozen=True)
class Ecn:
    min_bytes: int
    max_bytes: int
    probability: int
    """Of a mark at `max_bytes`, in percent."""


@dataclass(frozen=True)
class Buffers:
    """Of the lossless queue, for long cables."""

    size_bytes: int
    pause_bytes: int
    resume_bytes: int


@dataclass(frozen=True)
class Lossless:
    dscp: int
    priority: int
    """The one that PFC pauses, and the data's queue."""
    cnp_dscp: int
    cnp_queue: int | None
    """Strict priority, without PFC. None is the platform's usual one."""
    ecn: Ecn
    bandwidth: int
    """The data's share of what the strict queue leaves, in percent."""
    watchdog_ms: int | None
    buffers: Buffers | None
    mtu: int
    ports: Sequence[str]
    """Where the policies are attached and PFC is on. Empty if only the policies are handed over."""
    names: Mapping[str, str] = field(default_factory=dict)
    """Existing names to use, by the keys of `Platform.policy_names`."""
    stated: frozenset[str] | None = None
    """For policies that are handed over: the keys of `roce` that the site states, like `ecn.min`. No other is owned.

    The keys: dscp, priority, cnp_dscp, cnp_queue, ecn.min, ecn.max, ecn.probability, bandwidth, watchdog, buffers, mtu.
    """


class Acl(NamedTuple):
    """For what a node sends. A destination in `permit` passes, else one in `deny` is dropped, and any other passes."""

    name: str
    sources: Sequence[str]
    permit: Sequence[str]
    deny: Sequence[str]
    ports: Sequence[str]


@dataclass(frozen=True)
class SwitchIntent:
    name: str
    role: Literal["spine", "leaf"]
    links: Sequence[Link]
    """As they are planned, whatever is handed over. The switch's own end is `a`."""
    mtu: int | None
    """Of IP packets. None if the ports, with their state, description and address, are not handed over."""
    routing: Routing | None = None
    lossless: Lossless | None = None
    acls: Sequence[Acl] = ()
    lines: Sequence[str] = ()
    """The user's own, in the platform's syntax and with their indentation."""
    behind: tuple[str, ...] = ()
    """The nodes that lose a rail with the switch."""
