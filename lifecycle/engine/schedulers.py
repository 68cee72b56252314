"""Finds the site's workload schedulers: in site.yaml, through the stages, and in a run's stored settings."""

from collections.abc import Iterator, Sequence

from lifecycle.engine.options import StoredScheduler
from lifecycle.sdk.environment import Environment
from lifecycle.sdk.scheduler import Scheduler, SchedulerError
from lifecycle.sdk.scheduler_plugin import SCHEDULERS, connect_scheduler
from lifecycle.sdk.several_schedulers import combine_schedulers
from lifecycle.sdk.stage import Catalog
from lifecycle.site.diagnostics import ProblemError


def find_scheduler(env: Environment, catalog: Catalog, of_run: Sequence[StoredScheduler] | None) -> Scheduler | None:
    """Returns all schedulers as one. A run can install one, so the result must not be cached.

    For a rollback, `of_run` has the schedulers that its run stored.
    """
    found: list[Scheduler | None] = list(stated_schedulers(env))
    for name, stage in catalog.items():
        if name in env.site.configs and stage.code.scheduler:
            try:
                found.append(stage.code.scheduler(env))
            except ProblemError:
                # A stored file can name nodes that have left site.yaml.
                if of_run is None:
                    raise
    current = combine_schedulers(found)
    stored = [_reconnect(env, scheduler) for scheduler in of_run or () if scheduler.controller in env.site.nodes]
    if not current or not stored:
        return current or combine_schedulers(stored)
    for part in current.parts:
        # A mistake in a selector must not let a node go undrained.
        dropped = [other.nodes - current.nodes for other in stored if other.plugin == part.plugin]
        part.nodes = part.nodes.union(*dropped)
    return combine_schedulers((current, *stored))


def stated_schedulers(env: Environment) -> Iterator[Scheduler]:
    """Yields the schedulers that site.yaml names. Raises SchedulerError if one's plug-in is not installed."""
    for plugin, settings in env.site.schedulers.items():
        if plugin not in SCHEDULERS:
            raise SchedulerError(
                f"site.yaml names the scheduler {plugin}, and no installed package provides it; install that package"
            )
        nodes = env.site.select(settings.nodes or "all")
        # The controller need not run jobs, unless `nodes` selects it.
        expected = [node for node in nodes if settings.nodes or node != settings.controller]
        yield connect_scheduler(env, plugin, settings, nodes, expected)


def schedulers_to_store(env: Environment) -> Iterator[StoredScheduler]:
    """Yields what a rollback needs to connect to the site's current schedulers."""
    combined = env.scheduler()
    for part in combined.parts if combined else ():
        if part.plugin and part.settings:
            yield StoredScheduler(
                plugin=part.plugin,
                settings=part.settings.model_dump(mode="json"),
                controller=part.controller,
                nodes=sorted(part.nodes),
                expected=sorted(part.expected),
            )


def _reconnect(env: Environment, stored: StoredScheduler) -> Scheduler:
    if stored.plugin not in SCHEDULERS:
        raise SchedulerError(
            f"the run used the scheduler {stored.plugin}, and no installed package provides it; install that package"
        )
    try:
        settings = SCHEDULERS[stored.plugin].settings.model_validate(stored.settings)
    except ValueError:
        raise SchedulerError(
            f"the plug-in for the scheduler {stored.plugin} does not accept the settings that the run stored; "
            "install the version that the run used"
        ) from None
    nodes, expected = env.site.nodes.keys() & stored.nodes, env.site.nodes.keys() & stored.expected
    return connect_scheduler(env, stored.plugin, settings, nodes, expected, controller=stored.controller)
