"""The performance targets, and how the figures are compared with them."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from benchmarks.measurements import Figure
from benchmarks.product import SSH_TIMEOUT

_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    """A limit for a value that is computed from the measurements in `needs`."""

    what: str
    needs: tuple[str, ...]
    formula: Callable[..., float]
    bound: str
    limit: float
    unit: str


@dataclass(frozen=True)
class TargetResult:
    """How the figures compare with one target."""

    what: str
    value: float
    bound: str
    limit: float
    unit: str
    verdict: str


def _ratio(first: Figure, second: Figure) -> float:
    return first.seconds / second.seconds


def _ratio_per_host(first: Figure, second: Figure) -> float:
    return _ratio(first, second) * second.hosts / first.hosts


def _extra_timeouts(hanging: Figure, healthy: Figure) -> float:
    return (hanging.seconds - healthy.seconds) / SSH_TIMEOUT


_seconds = operator.attrgetter("seconds")
_memory = operator.attrgetter("peak_megabytes")

TARGETS = [
    Target(
        "`drift` on 256 hosts, against pyinfra", ("pyinfra-256", "drift-256"), _ratio, "at least", 15, "times as fast"
    ),
    Target(
        "`drift` on 1,024 hosts, against the floor",
        ("drift-1024", "floor-1024"),
        _ratio,
        "at most",
        2.5,
        "times as long",
    ),
    Target("`drift` on 4,096 hosts, peak memory", ("drift-4096",), _memory, "under", 500, "MB"),
    # Linear, with a quarter to spare for the noise of single runs.
    Target(
        "`drift` for each host, 4,096 against 1,024",
        ("drift-4096", "drift-1024"),
        _ratio_per_host,
        "at most",
        1.25,
        "times as long",
    ),
    Target(
        "What 64 hung hosts add to a scan of 256",
        ("hang-256", "drift-256"),
        _extra_timeouts,
        "at most",
        1,
        f"timeouts of {SSH_TIMEOUT} s",
    ),
    Target(
        "A repeat scan of 256 hosts, against pyinfra",
        ("pyinfra-256", "serve-256"),
        _ratio,
        "at least",
        100,
        "times as fast",
    ),
    Target(
        "A repair on 32 hosts, against Mitogen",
        ("mitogen-repair-32", "repair-32"),
        _ratio,
        "at least",
        6,
        "times as fast",
    ),
    Target(
        "A first apply on 32 hosts, against Ansible",
        ("ansible-first-apply-32", "first-apply-32"),
        _ratio,
        "at least",
        3,
        "times as fast",
    ),
    Target("`validate` of 4,096 nodes", ("validate-4096",), _seconds, "under", 3, "s"),
    Target("`render` of 1,024 nodes", ("render-1024",), _seconds, "under", 10, "s"),
    Target("`--help`", ("help",), _seconds, "under", 0.3, "s"),
]


def compare_with_targets(figures: Mapping[str, Figure], *, trial: bool) -> list[TargetResult]:
    """Returns a result for each target whose figures were all taken. A trial is too small to get verdicts."""
    target_results = []
    for target in TARGETS:
        if all(name in figures for name in target.needs):
            value = target.formula(*(figures[name] for name in target.needs))
            verdict = "trial" if trial else "met" if _BOUNDS[target.bound](value, target.limit) else "MISSED"
            target_results.append(TargetResult(target.what, value, target.bound, target.limit, target.unit, verdict))
    return target_results
