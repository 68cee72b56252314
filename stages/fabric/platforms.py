"""Finds a switch's platform by name, and runs work with its driver."""

from collections.abc import Callable, Collection
from typing import TypeVar

from lifecycle.errors import TargetError
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.plugins import PluginError, Plugins
from lifecycle.site.diagnostics import ProblemError, suggest
from lifecycle.stages.fabric.driver import Driver, Platform

ResultT = TypeVar("ResultT")
_PLATFORMS = Plugins("lifecycle.switch_platforms", Platform)  # type: ignore[type-abstract]


def platform_named(name: str) -> Platform:
    """Returns the platform. Raises ProblemError if no package provides it, or if it cannot be loaded."""
    try:
        return _PLATFORMS[name]
    except KeyError:
        raise ProblemError(f"there is no switch platform {name!r}", suggest(name, _PLATFORMS)) from None
    except PluginError as error:
        advice = "Upgrade or repair that package. CHANGELOG.md lists what each release changes for platforms."
        raise ProblemError(str(error), advice) from None


def has_driver(name: str) -> bool:
    """Returns whether a package provides the platform. An imported site can list switches of any other."""
    return name in _PLATFORMS


def with_drivers(
    env: Environment, switches: Collection[str], work: Callable[[Driver], ResultT]
) -> dict[str, ResultT | TargetError]:
    """Calls `work` with each switch's driver, in parallel. A switch that fails has its error as its result."""
    from nornir.core.task import Task

    from lifecycle.owners.nornir import on_switches

    def connect_and_work(task: Task) -> ResultT:
        try:
            platform = platform_named(str(task.host.platform))
        except ProblemError as error:  # A rollback gets here, since it does not validate the site.
            raise TargetError(error.cause) from None
        return work(platform.connect(task))

    return on_switches(env, switches, connect_and_work)


def with_driver(env: Environment, switch: str, work: Callable[[Driver], ResultT]) -> ResultT:
    """Calls `work` with one switch's driver, and returns its result. Raises TargetError."""
    result = with_drivers(env, [switch], work)[switch]
    if isinstance(result, TargetError):
        raise result
    return result
