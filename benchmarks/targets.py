"""The figures, and the sorts of target that they are held to."""

import operator
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from benchmarks.commands import Timing
from benchmarks.procedures import ROLLBACK
from benchmarks.product import SSH_TIMEOUT

OURS, PYINFRA, ANSIBLE, SSH, OTHER = "lifecycle", "pyinfra", "ansible", "ssh", "other"
TOOL_TITLES = {
    OURS: "`lifecycle`",
    PYINFRA: "pyinfra",
    ANSIBLE: "Ansible with Mitogen",
    SSH: "bare SSH",
    OTHER: "the other checkout",
}
_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class Key(NamedTuple):
    """Names a figure. In a target, an empty `job` is the one that has the target."""

    size: int
    tool: str = OURS
    step: str = ""
    job: str = ""


@dataclass(frozen=True)
class Figure:
    hosts: int
    runs: list[Timing]

    @property
    def seconds(self) -> float:
        return statistics.median(run.seconds for run in self.runs)

    @property
    def megabytes(self) -> float:
        return max(run.peak_bytes for run in self.runs) / 1e6


@dataclass(frozen=True)
class Target:
    """A limit for a value that is computed from the figures in `needs`."""

    what: str
    needs: tuple[Key, ...]
    formula: Callable[..., float]
    bound: str
    limit: float
    unit: str

    def is_met_by(self, value: float) -> bool:
        return _BOUNDS[self.bound](value, self.limit)


def _ratio(first: Figure, second: Figure) -> float:
    """For each host, where the sizes differ."""
    return (first.seconds / first.hosts) / (second.seconds / second.hosts)


def faster(size: int, peer: str, times: float, job: str = "") -> Target:
    needs = (Key(size), Key(size, peer, job=job))
    what = f"against {TOOL_TITLES[peer]}"
    return Target(what, needs, lambda ours, theirs: _ratio(theirs, ours), "at least", times, "times as fast")


def within(size: int, peer: str, times: float) -> Target:
    needs = (Key(size), Key(size, peer))
    return Target(f"against {TOOL_TITLES[peer]}", needs, _ratio, "at most", times, "times as long")


def rollback_within(size: int, times: float) -> Target:
    needs = (Key(size, step=ROLLBACK), Key(size))
    return Target("its rollback against the apply", needs, _ratio, "at most", times, "times as long")


def linear(size: int, small: int, job: str = "") -> Target:
    """With a quarter to spare for the noise of single runs."""
    needs = (Key(size), Key(small, job=job))
    return Target(f"time for each host against {small:,} hosts", needs, _ratio, "at most", 1.25, "times as long")


def memory(size: int, megabytes: float) -> Target:
    return Target("peak memory", (Key(size),), operator.attrgetter("megabytes"), "under", megabytes, "MB")


def seconds(size: int, limit: float) -> Target:
    return Target("time", (Key(size),), operator.attrgetter("seconds"), "under", limit, "s")


def adds_one_timeout(size: int, job: str) -> Target:
    def added(hanging: Figure, healthy: Figure) -> float:
        return hanging.seconds - healthy.seconds

    return Target("what they add to a scan", (Key(size), Key(size, job=job)), added, "at most", SSH_TIMEOUT, "s")
