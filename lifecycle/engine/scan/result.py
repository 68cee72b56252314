"""The result of a scan for one stage on one target. A plan's steps are such results too."""

from dataclasses import dataclass, field
from enum import StrEnum

from lifecycle.sdk.baseline import Baseline
from lifecycle.sdk.diff import Cause, Difference
from lifecycle.sdk.document import Address, Disruption, Document
from lifecycle.sdk.observation import Fault, Observation
from lifecycle.sdk.snapshot import Snapshot


class Status(StrEnum):
    """How a target compares with a stage's source of truth."""

    IN_SYNC = "in_sync"
    DIFFERS = "differs"
    UNKNOWN = "unknown"
    """It could not be read, or not completely."""
    WAITING = "waiting"
    """It cannot be compared until an earlier stage, or a run in progress, is done with it."""
    HELD = "held"
    """It is on hold, or differs only in resources that are."""


@dataclass
class TargetResult:
    """The state of one target in one stage, and what an apply would change there."""

    stage: str
    target: str
    status: Status
    wanted: Document
    """What is declared, and the original state of the resources that were dropped from the source."""
    released: frozenset[Address] = frozenset()
    """The resources in `wanted` that were dropped from the source."""
    differences: list[Difference] = field(default_factory=list)
    reason: str | None = None
    """Why it is unknown, waiting, held or left out."""
    baseline: Baseline | None = None
    observation: Observation = field(default_factory=Observation)
    snapshot: Snapshot = field(default_factory=Snapshot)
    """Empty until a plan or a run takes one."""
    planned: bool = False
    """Whether an apply will work on it."""
    held: Document = field(default_factory=dict)
    """Resources that are kept out of `wanted`, by a hold or because of `spared`."""
    held_differences: list[Difference] = field(default_factory=list)
    spared: bool = False
    """Whether changes are left out because they would reboot the machine that runs the command."""
    in_flight: bool = False
    """Whether a run was working on it during the scan."""
    revert_timer: bool = False
    """Whether it will be changed under a revert timer."""
    ignored: list[tuple[Difference, str]] = field(default_factory=list)
    """Drift that an ignore rule keeps out of the report, with the rule's reason."""
    managed_parts: tuple[str, ...] = ()
    """The parts that the site lets the stage manage."""

    @property
    def changes(self) -> Document:
        """The resources to write. A waiting target gets its whole document."""
        if self.status is Status.WAITING:
            return self.wanted
        differing = {difference.address for difference in self.differences}
        kinds = {kind for kind, _ in differing}
        return {
            address: resource
            for address, resource in self.wanted.items()
            if resource.writable and (address in differing or not resource.follows.isdisjoint(kinds))
        }

    @property
    def disruptions(self) -> dict[Address, Disruption]:
        """The disruption of each change. On a target that is not in service, only a reboot counts."""
        changing: dict[Address, list[str | None]] = {}
        for difference in self.differences:
            changing.setdefault(difference.address, []).append(difference.field)
        whole: list[str | None] = [None] if self.status is Status.WAITING else []
        levels = {
            address: resource.disruption_of(changing.get(address, whole)) for address, resource in self.changes.items()
        }
        for address, level in self.snapshot.disruptions.items():
            if address in levels:
                levels[address] = max(level, levels[address])
        if self.observation.in_service:
            return levels
        return {
            address: level if level is Disruption.REBOOT else Disruption.HARMLESS for address, level in levels.items()
        }

    @property
    def disruption(self) -> Disruption:
        """The greatest disruption of its changes."""
        return max((*self.disruptions.values(), Disruption.DRAIN if self.removes_nodes else Disruption.HARMLESS))

    @property
    def removes_nodes(self) -> set[str]:
        """The nodes that its changes remove from the cluster."""
        return {
            node
            for address, nodes in self.observation.removes_nodes.items()
            if address in self.changes
            for node in nodes
        }

    @property
    def reboots(self) -> list[Address]:
        """The changes that reboot the target."""
        return [
            address
            for address, level in self.disruptions.items()
            if level is Disruption.REBOOT or self.wanted[address].reimages
        ]

    @property
    def disturbs(self) -> list[str]:
        """The nodes that must be idle while it changes."""
        if not self.observation.in_service:
            return []
        nodes = self.removes_nodes
        for address, level in self.disruptions.items():
            if level >= Disruption.DRAIN:
                stated = self.wanted[address].drains_nodes
                nodes.update((self.target,) if stated is None else stated)
        return sorted(nodes)

    @property
    def is_settled(self) -> bool:
        """Whether there is nothing to do: it is in sync, or on hold."""
        return self.status in (Status.IN_SYNC, Status.HELD)

    @property
    def reimages(self) -> bool:
        """Whether its changes reinstall the target."""
        return any(resource.reimages for resource in self.changes.values())

    @property
    def blockers(self) -> list[Difference]:
        """The failed validations that keep the target out of this stage's changes, and out of later stages."""
        validated = (difference for difference in self.differences if not self.wanted[difference.address].writable)
        return [difference for difference in validated if not difference.fault or difference.fault.blocks]

    @property
    def failed_validation(self) -> bool:
        return bool(self.blockers)

    @property
    def blocks_later_stages(self) -> bool:
        """Whether it keeps the target out of later stages, because it failed validation or is unknown.

        Resources that can only be read from the running OS do not count: a later stage may install the tool for that.
        """
        unreadable = self.observation.unreadable
        lacks_a_tool = (
            not self.observation.error
            and unreadable
            and all(self.wanted[address].needs_running_os for address in unreadable)
        )
        return self.failed_validation or (self.status is Status.UNKNOWN and not lacks_a_tool)

    @property
    def faults(self) -> list[tuple[Address, Fault]]:
        """Its hardware faults, without those that are held or ignored."""
        seen = self.observation
        unread = (address for address in seen.faults if address in self.wanted and address not in seen.state)
        return [
            *((address, fault) for address in unread for fault in seen.faults[address]),
            *((difference.address, difference.fault) for difference in self.differences if difference.fault),
        ]

    @property
    def why_unfit(self) -> str:
        """The faults for which it should take no work, as text. Empty if there are none."""
        return "; ".join(fault.as_text(address) for address, fault in self.faults if fault.unfit)

    @property
    def is_unread(self) -> bool:
        """Whether it could not be compared, for a reason other than a run in progress."""
        return self.status in (Status.UNKNOWN, Status.WAITING) and not self.in_flight

    @property
    def is_finding(self) -> bool:
        """Whether a drift scan reports it."""
        return self.is_unread or any(difference.cause is Cause.DRIFT for difference in self.differences)
