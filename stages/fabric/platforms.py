"""Finds a switch's platform by its name."""

import pkgutil
from collections.abc import Callable, Collection
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from lifecycle.errors import TargetError
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.stages.fabric.driver import Driver, Platform

if TYPE_CHECKING:
    from lifecycle.sdk.environment import Environment

ResultT = TypeVar("ResultT")
ENTRY_POINTS = "lifecycle.switch_platforms"
_BUILT_IN = {name: f"lifecycle.stages.fabric.{name}.platform:PLATFORM" for name in ("frr", "nxos", "eos")}
_BUILT_IN["infiniband"] = "lifecycle.stages.fabric.infiniband_switch:PLATFORM"


@cache
def platform_named(name: str) -> Platform:
    if name in _BUILT_IN:
        platform = pkgutil.resolve_name(_BUILT_IN[name])
    else:
        from importlib.metadata import entry_points

        added = entry_points(group=ENTRY_POINTS)
        if name not in added.names:
            raise ProblemError(f"there is no switch platform {name!r}", suggest(name, [*_BUILT_IN, *added.names]))
        platform = added[name].load()
    if not isinstance(platform, Platform):
        raise ProblemError(f"the entry point for {name!r} is no Platform", "Point it at an instance of one.")
    return platform


@cache
def has_driver(name: str) -> bool:
    """An imported site lists its switches whatever they run."""
    from importlib.metadata import entry_points

    return name in _BUILT_IN or name in entry_points(group=ENTRY_POINTS).names


def with_drivers(
    env: "Environment", switches: Collection[str], work: Callable[[Driver], ResultT]
) -> dict[str, ResultT | TargetError]:
    from lifecycle.owners.nornir import on_switches

    return on_switches(env, switches, lambda task: work(platform_named(str(task.host.platform)).connect(task)))
